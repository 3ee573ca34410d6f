import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def root(tmp_path):
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"
