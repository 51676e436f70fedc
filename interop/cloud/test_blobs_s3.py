"""In a bucket the service copies the dedicated sidecars."""

import lance
import pytest

from census import numbered
from support import remap
from test_blobs import SORT, assert_same_after_cleanup, blob_array, blob_field, payloads, read, write

DEDICATED_BYTES = 400_000


def sort_blobs(path):
    """Returns the bytes that remap sent, as a share of those in dedicated sidecars."""
    values = blob_array(payloads(0, 30, [7, DEDICATED_BYTES, None, 300, 0]))
    want = read(write(path, numbered(0, 30).append_column(blob_field("b"), values)))
    dedicated = sum(len(row["b"]) for row in want.values() if len(row["b"] or b"") == DEDICATED_BYTES)
    report = remap("recluster", path, *SORT)
    assert report["bytes_written"] > dedicated
    assert_same_after_cleanup(path, want)
    assert lance.dataset(path).get_fragment(0) is None
    return report["storage"]["bytes_written"] / dedicated


def test_the_service_copies_dedicated_sidecars(path):
    assert sort_blobs(path) < 0.1


@pytest.mark.parametrize("kind", ["azure"])
def test_sidecars_that_the_service_will_not_copy_are_sent(path):
    """Azurite has no Put Block From URL."""
    assert sort_blobs(path) > 1


def test_a_copy_by_the_service_is_read_back(path, proxy, via):
    values = blob_array(payloads(0, 6, [DEDICATED_BYTES]))
    ds = write(path, numbered(0, 6).append_column(blob_field("b"), values))
    want = read(ds)
    source = ds.get_fragment(0).data_files()[0].path.removesuffix(".lance")

    def garble_the_copies(request):
        answer = request.forward()
        if request.method == "GET" and ".blob" in request.path and source not in request.path:
            answer.body = answer.body[::-1]
        return answer

    proxy.rule = garble_the_copies
    assert 'blobs of field "b", read back' in remap("recluster", path, *SORT, *via, code=1)["error"]
    assert any("x-amz-copy-source" in map(str.lower, request.headers) for request in proxy.requests)
    assert lance.dataset(path).get_fragment(0) and read(lance.dataset(path)) == want
