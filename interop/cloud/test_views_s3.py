"""A view of a table in a bucket, with one target there and one on disk."""

from datetime import timedelta

import lance
import pyarrow as pa
from proxy import refusal
from pyarrow import fs

from support import remap
from views import View, assert_same, events


def test_a_views_life(server, path, folder, proxy, tmp_path):
    lance.write_dataset(events(0, 2000), path, max_rows_per_file=100)
    view, default = View(path, targets=[f"{folder}/state.lance", tmp_path / "local.lance"]), View(path, "", name="w")
    view.create()
    default.create()
    lance.dataset(path).delete("id < 50")
    view.check(scanned=1)

    version, by_region = lance.dataset(path).version, ["--by", "region", "--target-rows", 100]
    denied = refusal(403, "AccessDenied")
    proxy.rule = lambda request: denied if request.commits and "/state.lance/" in request.path else request.forward()
    failed = remap("recluster", path, *by_region, "--storage-option", f"endpoint={proxy.endpoint}", code=1)
    assert "state.lance" in failed["error"] and lance.dataset(path).version == version
    assert remap("recluster", path, *by_region)["resumed_tasks"] > 0
    for each in view, default:
        each.check_targets()
    # The requests do not grow with the fragments.
    assert view.check()["storage"]["requests"] < 10

    lance.dataset(path).cleanup_old_versions(timedelta(0))
    upkeep = remap("cleanup", path, "--delete", "--older-than", "0s")["targets"]
    assert [target["orphan_states"] for target in upkeep] == [20] * 3
    assert lance.dataset(view.targets[0]).count_rows() == view.check()["state_rows"]
    view.run("query", "-o", f"{folder}/answer.arrow")
    bucket = fs.S3FileSystem(endpoint_override=server.endpoint, region="us-east-1")
    answer = pa.ipc.open_file(bucket.open_input_file(f"{folder}/answer.arrow".removeprefix("s3://"))).read_all()
    assert_same(answer, view.expected(), 1)
    inside = default.status()["targets"][0]["location"]
    default.run("drop")
    left = bucket.get_file_info(fs.FileSelector(inside.removeprefix("s3://"), allow_not_found=True, recursive=True))
    assert not any(info.is_file for info in left)
