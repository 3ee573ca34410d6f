"""Fixtures for a fresh SQLite or PostgreSQL store. One server serves the whole test session."""

import pytest

from sergent.stores import SqlStore
from sergent.stores.log import head
from tests.needs import missing
from tests.postgres import Postgres, find_binaries


@pytest.fixture(autouse=True)
def frequent_snapshots(monkeypatch):
    """So that a test meets them within a few dozen commits."""
    monkeypatch.setattr(head, "_SMALLEST_INTERVAL", 8192)


@pytest.fixture(scope="session")
def postgres():
    binaries = find_binaries()
    if binaries is None:
        missing("PostgreSQL is not installed: no initdb on PATH or in /usr/lib/postgresql")
    with Postgres(binaries) as server:
        yield server


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture
def postgres_url(postgres):
    return postgres.new_schema()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_store():
    """Opens stores that share nothing but the database, as those of two processes would."""
    opened = []

    def open_one(url, **options):
        opened.append(SqlStore(url, **{"poll_seconds": 0.01, **options}))
        return opened[-1]

    yield open_one
    for store in opened:
        store.close()


@pytest.fixture
def store(open_store, database_url):
    return open_store(database_url)


@pytest.fixture
def sqlite_store(open_store, sqlite_url):
    return open_store(sqlite_url)


@pytest.fixture
def postgres_store(open_store, postgres_url):
    return open_store(postgres_url)
