"""What the tests behind a pooler share."""

import psycopg
import pytest
import sqlalchemy as sa

ENGINES = {
    "own": None,
    "psycopg": ("psycopg", {}),
    "psycopg, autocommit": ("psycopg", {"isolation_level": "AUTOCOMMIT", "pool_pre_ping": True}),
    "psycopg2": ("psycopg2", {"isolation_level": "SERIALIZABLE"}),
    "psycopg2, autocommit": ("psycopg2", {"isolation_level": "AUTOCOMMIT"}),
}

_LEFT_IN_A_SESSION = """
    SELECT name || ' = ' || setting FROM pg_settings
        WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
    UNION ALL SELECT statement FROM pg_prepared_statements
    UNION ALL SELECT 'a lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'a tenant' WHERE current_setting('app.tenant', true) <> ''
    ORDER BY 1"""


@pytest.fixture(params=ENGINES)
def connect_by(request):
    """Gives what a store is opened with: the URL itself, or an application's Engine on it."""

    def given(url):
        if ENGINES[request.param] is None:
            return url
        driver, options = ENGINES[request.param]
        engine = sa.create_engine(
            sa.make_url(url).set(drivername=f"postgresql+{driver}"), **options
        )
        request.addfinalizer(engine.dispose)
        return engine

    return given


def left_in_sessions(url, count):
    """What another client finds in each of a pooler's `count` sessions, by holding all at once."""
    clients = [psycopg.connect(url) for _ in range(count)]
    found = [[row for (row,) in each.execute(_LEFT_IN_A_SESSION)] for each in clients]
    for each in clients:
        each.rollback()
        each.close()
    return found
