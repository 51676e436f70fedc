"""Commands on S3, with pylance on the same bucket, racing writers and injected faults."""

import itertools
import json
import random
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import lance
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from lance.fragment import LanceFragment
from proxy import Answer, refusal

from support import ROOT, check_indexes, content, make_table, remap, rows, run, stock_cleanup

BY_KEY = ["--by", "key", "--target-rows", 500]


@pytest.fixture
def bucket(server):
    return pyarrow.fs.S3FileSystem(endpoint_override=server.endpoint, region="us-east-1")


def key(url):
    return url.removeprefix("s3://")


def stored(bucket, url):
    found = bucket.get_file_info(pyarrow.fs.FileSelector(key(url), recursive=True))
    return sorted(file.path for file in found if file.is_file)


def read(bucket, name):
    with bucket.open_input_stream(name, compression=None) as file:
        return file.read()


def write(bucket, url, text):
    with bucket.open_output_stream(key(url)) as file:
        file.write(text.encode())


def same_rows(read_back, written):
    """Lance stores JSON without its spaces."""
    return read_back.drop_columns("doc").equals(written.drop_columns("doc"))


def test_every_file_argument_takes_a_url(bucket, folder, path, tmp_path):
    ds = make_table(path)
    want, data = content(path), ds.to_table(with_row_address=True)
    labels, columns = data["key"].to_numpy() % 3, ds.schema.names
    pq.write_table(pa.table({"label": labels}), key(f"{folder}/labels.parquet"), filesystem=bucket)
    fragments = [LanceFragment.create(path, data.filter(labels == n).select(columns)).to_json() for n in range(3)]
    write(bucket, f"{folder}/new.json", json.dumps(fragments))
    write(bucket, f"{folder}/old.txt", "".join(f"{address}\n" for address in data["_rowaddr"].to_pylist()))
    at, local = f"{folder}/map.lance", tmp_path / "map.lance"
    for output in (at, local):
        run("rowmapgen", "--labels", f"{folder}/labels.parquet", "--table", path, "-o", output)
    assert read(bucket, key(at)) == local.read_bytes()
    given = ["--map", at, "--new-fragments", f"{folder}/new.json"]
    remap("coverage", path, *given, "-o", f"{folder}/plan.json")
    kinds = [remap("inspect", url)["kind"] for url in (path, path + "/", at, f"{folder}/plan.json")]
    assert kinds == ["table", "table", "row_map", "plan"]
    assert "does not exist" in remap("inspect", f"{folder}/none", code=1)["error"]
    assert (
        "would replace"
        in remap("translate", f"{folder}/old.txt", "-o", f"{folder}/old.txt", "--table", path, code=2)["error"]
    )

    remap("publish", path, *given, "--read-version", ds.version, "--dry-run")
    remap("apply", path, f"{folder}/plan.json")
    remap(
        "translate", f"{folder}/old.txt", "-o", f"{folder}/new.parquet", "--table", path, "--from-version", ds.version
    )
    moved = pq.read_table(key(f"{folder}/new.parquet"), filesystem=bucket).column(0).to_pylist()
    now = lance.dataset(path).to_table(["id"], with_row_address=True).to_pydict()
    assert dict(zip(moved, data["id"].to_pylist(), strict=True)) == dict(zip(now["_rowaddr"], now["id"], strict=True))
    streamed = remap("translate", f"{folder}/old.txt", "--table", path, "--from-version", ds.version)
    assert streamed["addresses"] == moved and streamed["storage"]["requests"] > 0
    remap("indexes", path)
    remap("trim", path, "--older-than", "0s")
    remap("restore", path, "--version", ds.version)
    remap("recluster", path, "--labels", f"{folder}/labels.parquet")
    assert content(path).equals(want) and len(lance.dataset(path).get_fragments()) == 3
    check_indexes(path, ["btree"])


def test_the_summary_counts_what_the_server_sees(path, proxy, via, tmp_path):
    make_table(path)
    counted = remap("recluster", path, *BY_KEY, *via)["storage"]
    assert counted["requests"] == len(proxy.requests)
    assert counted["bytes_written"] == sum(len(request.body) for request in proxy.requests)
    assert re.search(
        r"^object storage: requests \d+, read .*, written 0 B$", run("remap", "inspect", path).stdout, re.M
    )
    local = make_table(str(tmp_path / "local"), ()).uri
    assert "storage" not in remap("inspect", local) and "object storage" not in run("remap", "inspect", local).stdout


def test_opening_a_large_map_takes_one_request(folder, tmp_path):
    at = f"{folder}/map.lance"
    run("rowmapgen", "--synthetic", "uniform", "--rows", 10_000_000, "--destinations", 1000, "-o", at)
    (tmp_path / "none.txt").touch()
    counted = remap("translate", tmp_path / "none.txt", "--map", at, "--destination-ids", "1-1000")["storage"]
    assert counted["requests"] == 1 and counted["bytes_read"] < remap("inspect", at)["bytes"]


def test_many_destinations_through_spills_give_the_local_result(path, tmp_path):
    rng = np.random.default_rng(0)
    data = pa.table({"key": rng.integers(0, 1 << 40, 300_000), "text": [f"row {n}" for n in range(300_000)]})
    for where in (path, tmp_path / "local"):
        lance.write_dataset(data, where, max_rows_per_file=60_000)
        remap("recluster", where, "--by", "key", "--target-rows", 2000, "--memory", "16MiB")
    assert lance.dataset(path).to_table().equals(lance.dataset(tmp_path / "local").to_table())


def test_a_scan_of_large_pages_takes_few_requests(path):
    vectors = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(40_000 * 128, "f4"), 128)
    data = pa.table({"id": np.arange(40_000), "key": np.arange(40_000) % 2, "vector": vectors})
    lance.write_dataset(data, path, max_rows_per_file=20_000)
    counted = remap("recluster", path, "--by", "key", "--target-rows", 20_000)["storage"]
    assert content(path).equals(data)
    assert counted["requests"] < 140 and counted["bytes_read"] < 2.1 * data.nbytes  # the rows, and reading them back


def test_faults_on_one_request_in_six(path, proxy, via, bucket):
    names = ["btree", "inverted"]
    version, want, dice, struck = make_table(path, names).version, content(path), random.Random(1), set()

    def cut(request):
        answer = request.forward()
        return Answer(answer.status, answer.headers, answer.body[: len(answer.body) // 2])

    faults = [
        lambda _: refusal(500, "InternalError"),
        lambda _: refusal(503, "SlowDown"),
        lambda _: None,
        lambda request: request.forward() and None,
        cut,
    ]

    def rule(request):
        fault = dice.randrange(6 * len(faults))
        struck.add(fault)
        return faults[fault](request) if fault < len(faults) else request.forward()

    proxy.rule = rule
    remap("recluster", path, *BY_KEY, *via)
    assert struck >= set(range(len(faults)))
    assert content(path).equals(want) and lance.dataset(path).version == version + 2  # a reservation, and the rewrite
    check_indexes(path, names)
    assert not [name for name in stored(bucket, path) if ".tmp" in name or "/jobs/" in name]


def test_every_creation_meets_a_409_and_then_loses_its_answer(path, proxy, via):
    version, want, attempts = make_table(path).version, content(path), {}

    def rule(request):
        attempt = (
            next(attempts.setdefault(request.path, itertools.count())) if "If-None-Match" in request.headers else 2
        )
        if attempt == 0:
            return refusal(409, "ConditionalRequestConflict")
        answer = request.forward()
        return None if attempt == 1 else answer

    proxy.rule = rule
    remap("recluster", path, *BY_KEY, *via)
    assert sum(request.commits for request in proxy.requests) == 2 * 3
    assert content(path).equals(want) and lance.dataset(path).version == version + 2
    check_indexes(path, ["btree"])


def test_stock_lance_takes_the_version_at_the_last_moment(path, proxy, via):
    ds, rivals = make_table(path), [rows(3000, 5), rows(4000, 5), rows(5000, 5)]
    want = pa.concat_tables([content(path), *rivals])

    def rule(request):
        if request.commits and rivals:
            ds.insert(rivals.pop(0))
        return request.forward()

    proxy.rule = rule
    remap("recluster", path, *BY_KEY, *via)
    assert not rivals and same_rows(content(path), want)
    check_indexes(path, ["btree"], whole=False)


def test_two_reclusters_and_stock_appends_race(path):
    ds, stop = make_table(path), threading.Event()
    parts = [content(path)]

    def append():
        while not stop.wait(0.05) and len(parts) < 12:
            parts.append(rows(2000 + 10 * len(parts), 10))
            ds.insert(parts[-1])

    with ThreadPoolExecutor() as pool:
        appending = pool.submit(append)
        command = [ROOT / "bin/remap", "recluster", path, "--target-rows", "500", "--by"]
        done = list(pool.map(lambda by: subprocess.run([*command, by], capture_output=True), ["key", "num"]))
        stop.set()
        appending.result()
    assert sorted(each.returncode for each in done) in ([0, 0], [0, 3]), done
    assert same_rows(content(path), pa.concat_tables(parts))
    check_indexes(path, ["btree"], whole=False)


def test_an_outage_during_the_commit_leaves_the_outcome_unknown(path, proxy, via):
    ds = make_table(path, ())

    def rule(request):
        if request.commits:
            proxy.rule = lambda _: refusal(503, "ServiceUnavailable")
        return request.forward() if not request.commits else request.forward() and None

    proxy.rule = rule
    remap("restore", path, "--version", 1, *via, "--storage-option", "client_max_retries=1", code=5)
    assert lance.dataset(path).version == ds.version + 1 and remap("verify", path)["ok"]


@pytest.mark.parametrize("command", [["recluster", *BY_KEY], ["restore", "--version", 1]], ids=lambda words: words[0])
def test_a_store_that_ignores_the_condition_is_refused(bucket, path, proxy, via, command):
    make_table(path, ())
    before = stored(bucket, path)

    def rule(request):
        answer = request.forward()
        return Answer(200, [("Content-Length", "0")], b"") if answer.status == 412 else answer

    proxy.rule = rule
    assert "ignores the condition" in remap(command[0], path, *command[1:], *via, code=4)["error"]
    assert not any(request.commits for request in proxy.requests) and stored(bucket, path) == before


def test_the_region_comes_from_the_bucket(path, proxy, via, monkeypatch, tmp_path):
    make_table(path, (), deletions=False)
    monkeypatch.delenv("AWS_REGION")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    moved = Answer(301, [("X-Amz-Bucket-Region", "eu-north-1"), ("Content-Length", "0")], b"")
    proxy.rule = lambda request: request.forward() if "/eu-north-1/" in request.headers["Authorization"] else moved
    assert remap("inspect", path, *via)["version"] == 1
    assert "set region=eu-north-1" in remap("inspect", path, *via, "--storage-option=region=us-west-1", code=1)["error"]


def test_credentials_come_from_a_profile(server, path, monkeypatch, tmp_path):
    make_table(path, (), deletions=False)
    lines = [f"{name} = {server.options[name]}" for name in ("aws_access_key_id", "aws_secret_access_key")]
    (tmp_path / "credentials").write_text("\n".join(["[tests]", *lines]))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "403" in remap("inspect", path, code=1)["error"]
    assert remap("inspect", path, "--storage-option", "profile=tests")["version"] == 1


def test_secrets_reach_no_output_and_no_file(server, bucket, path, proxy, via):
    make_table(path)
    secrets = [server.options[name] for name in ("aws_access_key_id", "aws_secret_access_key")]
    options = [f"--storage-option={name}={value}" for name, value in server.options.items()]
    outputs = [run("remap", "job", "plan", path, *BY_KEY, *options), run("remap", "job", "work", path, *options)]
    written = [read(bucket, name) for name in stored(bucket, path)]
    assert any("/jobs/" in name for name in stored(bucket, path))
    outputs.append(run("remap", "job", "commit", path, "--json", *options))
    proxy.rule = lambda request: refusal(403, "AccessDenied", f"{secrets} {request.headers['Authorization']}")
    outputs.append(run("remap", "inspect", path, "--json", *via, code=1))
    assert "403 AccessDenied" in outputs[-1].stderr
    with_password = path.replace("://", f"://{secrets[0]}:{secrets[1]}@")
    for wrong in (with_password, f"{path}?signature={secrets[1]}"):
        outputs.append(run("remap", "recluster", wrong, *BY_KEY, "--json", code=2))
        outputs.append(run("remap", "coverage", path, "--map", wrong, code=2))
        outputs.append(run("remap", "verify", path, wrong, code=2))
    for wrong in (
        secrets[1],
        f"{secrets[1]}=",
        f"allow_http={secrets[1]}",
        f"endpoint=http://a:{secrets[1]}@127.0.0.1",
    ):
        outputs.append(run("remap", "inspect", path, f"--storage-option={wrong}", code=2))
    everything = b"".join(written) + "".join(done.stdout + done.stderr for done in outputs).encode()
    assert not [secret for secret in secrets if secret.encode() in everything]


def test_abort_and_cleanup_leave_nothing_of_a_job_and_pins_hold(bucket, path):
    def keys():
        found = bucket.get_file_info(pyarrow.fs.FileSelector(path.removeprefix("s3://"), recursive=True))
        return {
            info.path for info in found if info.is_file and "/_versions/" not in info.path and info.extension != "txn"
        }

    make_table(path)
    before = keys()
    for remove in [["job", "abort", path], ["cleanup", path, "--delete", "--older-than", "0s"]]:
        remap("job", "plan", path, *BY_KEY, "--pin", "--lease", "1ns")
        remap("job", "work", path, "--lease", "1ns")
        assert len(keys()) > len(before) + 10
        remap(*remove)
        assert keys() == before
    pin = remap("pin", "add", path, "--ttl", "1h")
    remap("recluster", path, *BY_KEY)
    stock_cleanup(path)
    assert lance.dataset(path, version=f"remap-pin-{pin['id']}").to_table().num_rows == content(path).num_rows
    check_indexes(path, ["btree"])
