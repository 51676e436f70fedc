"""A table in a bucket that maintain keeps."""

import lance

from maintained import append, assert_clustered, assert_idle, create, live, maintain, narrow
from support import remap


def test_a_run_with_nothing_due_takes_few_requests_however_many_fragments(path, proxy, via):
    create(path)
    remap("maintain", path, "--by", "key", "--target-rows", 20)
    append(path, narrow(600, 100))
    maintain(path)
    assert_clustered(path, most=2)
    lance.dataset(path).delete("id = 3")

    assert assert_idle(path, *via)["within_policy"] and len(live(path)) == 35
    asked = [(request.method, request.path) for request in proxy.requests]
    assert 0 < len(asked) <= 30, asked
    assert all(method in ["GET", "HEAD"] and "/data/" not in name for method, name in asked), asked
