import contextlib
import os
import shutil

import pytest

from cluster import ray_cluster
from gate import Gate
from servers import NO_LOOKUPS, s3_server
from support import make_table
from tables import INDEXES, Bucket


@pytest.fixture(scope="session", autouse=True)
def cluster():
    # The nodes have no credentials of their own, and no Go.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    folders = os.environ["PATH"].split(os.pathsep)
    os.environ |= NO_LOOKUPS | {"PATH": os.pathsep.join(path for path in folders if not shutil.which("go", path=path))}
    with ray_cluster() as started:
        yield started


@pytest.fixture(scope="session")
def s3():
    with s3_server() as server:
        yield Bucket(server)


@pytest.fixture
def gate(s3):
    with contextlib.closing(Gate(s3.server.endpoint)) as relay:
        relay.options = s3.options | {"aws_endpoint": relay.endpoint}
        yield relay


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "table.lance"
    make_table(str(path), INDEXES)
    return path


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original, tmp_path / "table.lance")
