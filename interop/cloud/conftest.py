import os
import uuid
from contextlib import ExitStack

import pytest
from proxy import Proxy

import servers

STARTERS = {"s3": servers.s3_server, "azure": servers.azure_server, "gcs": servers.gcs_server}


@pytest.fixture(scope="session")
def started():
    """Returns the server of a kind, which starts when it is first asked for."""
    running = {}
    with ExitStack() as stack:
        yield lambda kind: running.get(kind) or running.setdefault(kind, stack.enter_context(STARTERS[kind]()))


@pytest.fixture
def kind():
    """Tests of another service parametrize this."""
    return "s3"


@pytest.fixture
def server(started, kind, monkeypatch):
    """The environment points at this server and at nothing else."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "AZURITE_", "GOOGLE_", "STORAGE_EMULATOR")):
            monkeypatch.delenv(name)
    for name, value in started(kind).env.items():
        monkeypatch.setenv(name, value)
    return started(kind)


@pytest.fixture
def folder(server):
    return server.url(uuid.uuid4().hex)


@pytest.fixture
def path(folder):
    return f"{folder}/table.lance"


@pytest.fixture
def proxy(server):
    with Proxy(server.endpoint) as proxy:
        yield proxy


@pytest.fixture
def via(proxy):
    return ["--storage-option", f"endpoint={proxy.endpoint}"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """All tests of a service go to one process, so that its server starts once."""
    for item in items:
        kind = getattr(item, "callspec", None) and item.callspec.params.get("kind")
        item.add_marker(pytest.mark.xdist_group(kind or "s3"))
