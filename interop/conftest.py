import gc
import zlib

import pytest

import cores

pytest.register_assert_rewrite("support", "maintained")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "table.lance")


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, default=1, help="run one test in so many")
    parser.addoption("--own-cores", action="store_true", help="keep each worker of -n to its share of the cores")


def pytest_configure(config):
    worker = getattr(config, "workerinput", None)
    if worker and config.getoption("--own-cores"):
        cores.keep_to_share(int(worker["workerid"].removeprefix("gw")), worker["workercount"])


def pytest_collection_modifyitems(config, items):
    """The sample goes by a test's name, so that a new test does not change which of the others run."""
    step = config.getoption("--sample")
    kept, left_out = [], []
    for item in items:
        in_sample = zlib.crc32(item.name.encode()) % step == 0
        (kept if in_sample else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks all imported modules again.
