import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "table.lance")
