"""Each service does the main job, under each kind of credential that its server takes."""

import base64
import json
import subprocess
from urllib.parse import parse_qs

import lance
import pytest
from proxy import Answer, Proxy

from servers import azure_sas, request
from support import ROOT, check_indexes, content, files, make_table, remap, run

NAMES = ["btree", "bitmap", "inverted", "ivf_pq"]
ENDPOINTS = {"s3": "AWS_ENDPOINT", "azure": "AZURE_STORAGE_ENDPOINT", "gcs": "GOOGLE_BASE_URL"}


def flags(**options):
    return [f"--storage-option={name}={value}" for name, value in options.items()]


@pytest.mark.parametrize("kind", ENDPOINTS)
def test_the_store_keeps_its_contract(server, kind):
    command = [ROOT / "bin/cloud.test", "-bucket", server.url("")[:-1], "-endpoint-variable", ENDPOINTS[kind]]
    done = subprocess.run([*command, "-test.v", "-test.timeout=5m"], capture_output=True, text=True)
    assert done.returncode == 0 and "PASS: TestEachRequestMayFailOnce" in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("kind", ["s3", "azure"])
def test_recluster_under_an_awkward_name(folder):
    path = f"{folder}/a b+c=d&größe 表/50%25 %2541 %3F%23 100%.lance"
    make_table(path, NAMES)
    want = content(path)
    assert remap("recluster", path, "--by", "key", "--target-rows", 500)["storage"]["bytes_written"] > 100_000
    assert content(path).equals(want)
    check_indexes(path, NAMES)
    lance.dataset(path).delete("id < 100")
    remap("cleanup", path, "--older-than", "0s")
    assert remap("verify", path)["ok"]


@pytest.mark.parametrize("kind", ["azure"])
def test_azure_credentials(server, path, monkeypatch):
    make_table(path, (), deletions=False)
    account, key = (server.options[f"azure_storage_account_{part}"] for part in ("name", "key"))
    sas, wrong = azure_sas(account, key), azure_sas(account, base64.b64encode(b"wrong").decode())
    assert remap("recluster", path, "--by", "key", "--target-rows", 500, *flags(sas_token=f"?{sas}"))
    done = run("remap", "inspect", path, *flags(sas_token=wrong), code=1)
    assert "403" in done.stderr and parse_qs(wrong)["sig"][0][:8] not in done.stderr and "sig=" not in done.stderr
    assert "base64" in remap("inspect", path, *flags(account_key="!"), code=2)["error"]
    monkeypatch.delenv("AZURE_STORAGE_ENDPOINT")
    monkeypatch.delenv("AZURE_ALLOW_HTTP")
    monkeypatch.setenv("AZURITE_BLOB_STORAGE_URL", server.endpoint)
    assert remap("verify", path, *flags(use_emulator="true"))["ok"]
    assert len(lance.dataset(path, storage_options=server.options).get_fragments()) == 4


@pytest.mark.parametrize("kind", ["gcs"])
def test_recluster_of_a_copy(server, path, tmp_path):
    """Lance cannot use the emulator, so it writes and judges the table on the disk."""
    source, result, prefix = tmp_path / "source", tmp_path / "result", path.removeprefix(server.url(""))
    make_table(str(source), NAMES)
    objects = f"storage/v1/b/{server.bucket}/o"
    for file in files(source):
        name = f"{prefix}/{file.relative_to(source)}"
        request("POST", f"{server.endpoint}/upload/{objects}?uploadType=media&name={name}", file.read_bytes())
    remap("recluster", path, "--by", "key", "--target-rows", 500)
    assert remap("verify", path, "--deep")["ok"]
    for item in json.loads(request("GET", f"{server.endpoint}/{objects}?prefix={prefix}/"))["items"]:
        file = result / item["name"].removeprefix(f"{prefix}/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(request("GET", f"{server.endpoint}/{server.bucket}/{item['name']}"))
    assert content(result).equals(content(source)) and lance.dataset(result).get_fragments()[0].fragment_id > 3
    check_indexes(result, NAMES)


@pytest.mark.parametrize("kind", ["gcs"])
def test_a_service_account_signs_requests(server, folder, proxy, tmp_path, monkeypatch):
    monkeypatch.delenv("GOOGLE_SKIP_SIGNATURE")
    monkeypatch.delenv("GOOGLE_BASE_URL")
    key = subprocess.run(["openssl", "genrsa", "2048"], capture_output=True, text=True, check=True).stdout
    token = b'{"access_token": "granted", "token_type": "Bearer", "expires_in": 3600}'
    with Proxy(server.endpoint) as issuer:
        issuer.rule = lambda _: Answer(200, [("Content-Length", str(len(token)))], token)
        account = {"type": "service_account", "client_email": "tests@example.com", "private_key": key}
        account |= {"token_uri": issuer.endpoint, "gcs_base_url": proxy.endpoint}
        (tmp_path / "key.json").write_text(json.dumps(account))
        synthetic = ["--synthetic", "uniform", "--rows", 1000, "--destinations", 3, "-o", f"{folder}/map.lance"]
        run("rowmapgen", *synthetic, *flags(service_account=tmp_path / "key.json"))
        monkeypatch.setenv("GOOGLE_SERVICE_ACCOUNT_KEY", json.dumps(account))
        assert remap("inspect", f"{folder}/map.lance")["rows"] == 1000
    assert {request.headers["Authorization"] for request in proxy.requests} == {"Bearer granted"}
