"""Each test here runs on a new database and on one that 0.1.0 wrote, in SQLite and PostgreSQL."""

from functools import partial

import pytest

from sergent.stores.codec.codec import Codec
from sergent.stores.store import database_of
from tests.stores.test_migration import load_released


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def released(open_store, database_url):
    """Opens a store, as another process would. It has the Scene "board", at revision 30."""
    database_of(open_store(database_url)).write(load_released)
    return partial(open_store, database_url)


@pytest.fixture(params=["new", "released"])
def process(request, open_store, database_url):
    if request.param == "released":
        return request.getfixturevalue("released")
    return partial(open_store, database_url)


@pytest.fixture
def small_pieces(monkeypatch):
    """Every snapshot is stored in several pieces."""

    def dump_pieces(codec, value):
        text = codec.dumps(value)
        return (text[start : start + 150] for start in range(0, len(text), 150))

    monkeypatch.setattr(Codec, "dump_pieces", dump_pieces)
