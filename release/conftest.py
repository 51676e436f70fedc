import os
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def dist():
    """The folder with this machine's archive and wheel."""
    return Path(os.environ["REMAP_DIST"])


@pytest.fixture(scope="session")
def unpacked(dist, tmp_path_factory):
    (path,) = dist.glob("*.tar.gz")
    folder = tmp_path_factory.mktemp("archive")
    with tarfile.open(path) as archive:
        archive.extractall(folder, filter="data")
    return folder / path.name.removesuffix(".tar.gz")
