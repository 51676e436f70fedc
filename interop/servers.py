"""Real object stores on loopback, each of which lasts as long as its `with` block."""

import base64
import hmac
import json
import os
import secrets
import socket
import subprocess
import tempfile
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

HOST = "127.0.0.1"
BUCKET = "tables"
# No SDK may look for credentials on the network.
NO_LOOKUPS = {"AWS_EC2_METADATA_DISABLED": "true"}


@dataclass(frozen=True)
class Server:
    scheme: str
    bucket: str
    endpoint: str
    # For pylance's storage_options, and for --storage-option.
    options: dict[str, str]
    pid: int

    @property
    def env(self) -> dict[str, str]:
        """The options as environment variables."""
        return {name.upper(): value for name, value in self.options.items()} | NO_LOOKUPS

    def url(self, key: str) -> str:
        return f"{self.scheme}://{self.bucket}/{key}"


def program(variable: str) -> str:
    path = os.environ.get(variable, "")
    if not Path(path).is_file():
        raise RuntimeError(f"{variable} must name the server's program; cloud/cloud.mk installs it and sets that")
    return path


def free_ports(count: int) -> list[int]:
    """Ports below the range from which the system serves outgoing connections, which might take one first."""
    ports: list[int] = []
    while len(ports) < count:
        port = 10000 + secrets.randbelow(20000)
        with socket.socket() as probe:
            if port not in ports and probe.connect_ex((HOST, port)) != 0:
                ports.append(port)
    return ports


def request(method: str, url: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> bytes:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, body, headers or {}, method=method), timeout=10) as response:
        return bytes(response.read())


@contextmanager
def running(command: list[str], folder: Path, prepare: Callable[[], object]) -> Iterator[int]:
    """Starts a server, and calls prepare until that succeeds."""
    log = folder / "log"
    with log.open("wb") as out:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    try:
        deadline = time.monotonic() + 120
        while True:
            try:
                prepare()
                break
            except OSError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-4000:]}") from error
                time.sleep(0.1)
        yield process.pid
    finally:
        process.kill()
        process.wait()


def s3_credentials() -> tuple[str, str]:
    return "AKIA" + secrets.token_hex(8).upper(), secrets.token_urlsafe(30)


def s3_at(endpoint: str, key: str, secret: str, pid: int) -> Server:
    options = {
        "aws_endpoint": endpoint,
        "aws_allow_http": "true",
        "aws_region": "us-east-1",
        "aws_access_key_id": key,
        "aws_secret_access_key": secret,
    }
    return Server("s3", BUCKET, endpoint, options, pid)


@contextmanager
def s3_server() -> Iterator[Server]:
    """SeaweedFS, which checks signatures and honours If-None-Match, with one empty bucket."""
    key, secret = s3_credentials()
    roles = [f"{role}.port{kind}" for role in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(roles, free_ports(len(roles)), strict=True))
    endpoint = f"http://{HOST}:{ports['s3.port']}"

    def prepare() -> None:
        # A write through the filer makes the bucket, and shows that there is a volume for it.
        first = f"http://{HOST}:{ports['filer.port']}/buckets/{BUCKET}/first"
        request("PUT", first, b"x", {"Content-Type": "application/octet-stream"})
        request("DELETE", first)
        request("GET", f"{endpoint}/status")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="s3-")))
        user = {"name": "tests", "credentials": [{"accessKey": key, "secretKey": secret}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
        flags = ports | {
            "dir": folder,
            "ip": HOST,
            "ip.bind": HOST,
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 4096,
            "volume.max": 64,
            "filer.localSocket": folder / "filer.sock",
            "s3.localSocket": folder / "s3.sock",
            "s3.config": folder / "s3.json",
            "s3.port.iceberg": 0,
        }
        command = [program("WEED"), "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
        yield s3_at(endpoint, key, secret, stack.enter_context(running(command, folder, prepare)))


@contextmanager
def minio_server() -> Iterator[Server]:
    """MinIO, with one empty bucket. It takes less CPU than SeaweedFS, as --no-compat has it compute no MD5."""
    (key, secret), [port] = s3_credentials(), free_ports(1)
    endpoint = f"http://{HOST}:{port}"
    settings = {"ROOT_USER": key, "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off", "API_ODIRECT": "off"}
    command = ["env", *(f"MINIO_{name}={value}" for name, value in settings.items()), program("MINIO")]
    command += ["--no-compat", "server", "--address", f"{HOST}:{port}", "--certs-dir", "certs", "data"]
    with tempfile.TemporaryDirectory(prefix="minio-") as folder:
        Path(folder, "data", BUCKET).mkdir(parents=True)
        with running(command, Path(folder), lambda: request("GET", f"{endpoint}/minio/health/cluster")) as pid:
            yield s3_at(endpoint, key, secret, pid)


def azure_signature(account: str, key: str, *lines: str) -> str:
    digest = hmac.digest(base64.b64decode(key), "\n".join((account, *lines, "")).encode(), "sha256")
    return base64.b64encode(digest).decode()


def azure_sas(account: str, key: str) -> str:
    """A shared access signature for all blobs of an account."""
    fields = {"sp": "rwdlac", "ss": "b", "srt": "sco", "st": "", "se": "2999-01-01", "sip": "", "spr": ""}
    fields["sv"] = "2019-12-12"
    fields["sig"] = azure_signature(account, key, *fields.values())
    return urllib.parse.urlencode({name: value for name, value in fields.items() if value})


@contextmanager
def azure_server() -> Iterator[Server]:
    """Azurite, with one empty container."""
    account, key, [port] = "tests", base64.b64encode(secrets.token_bytes(32)).decode(), free_ports(1)
    endpoint = f"http://{HOST}:{port}"
    command = ["env", f"AZURITE_ACCOUNTS={account}:{key}", program("AZURITE"), "--blobHost", HOST]
    command += ["--blobPort", str(port), "--silent", "--disableTelemetry", "--skipApiVersionCheck"]

    def prepare() -> None:
        request("PUT", f"{endpoint}/{account}/{BUCKET}?restype=container&{azure_sas(account, key)}", b"")

    with tempfile.TemporaryDirectory(prefix="azure-") as folder, running(command, Path(folder), prepare) as pid:
        options = {
            "azure_storage_endpoint": f"{endpoint}/{account}",
            "azure_storage_account_name": account,
            "azure_storage_account_key": key,
            "azure_allow_http": "true",
        }
        yield Server("az", BUCKET, endpoint, options, pid)


@contextmanager
def gcs_server() -> Iterator[Server]:
    """fake-gcs-server, with one empty bucket. It checks no credentials, and lacks the API that Lance writes with."""
    [port] = free_ports(1)
    endpoint = f"http://{HOST}:{port}"
    command = [program("FAKE_GCS"), "-scheme=http", f"-host={HOST}", f"-port={port}", f"-public-host={HOST}"]
    command += [f"-external-url={endpoint}", "-backend=memory", "-log-level=error"]

    def prepare() -> None:
        request("POST", f"{endpoint}/storage/v1/b", json.dumps({"name": BUCKET}).encode())

    with tempfile.TemporaryDirectory(prefix="gcs-") as folder, running(command, Path(folder), prepare) as pid:
        options = {"google_base_url": endpoint, "google_allow_http": "true", "google_skip_signature": "true"}
        yield Server("gs", BUCKET, endpoint, options, pid)
