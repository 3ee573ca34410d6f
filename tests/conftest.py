"""Settings for every test, and which tests are slow.

`make test` leaves out the tests marked `slow`, and `make test-all` runs them too. A test is slow if
it is of one of these kinds:

- It needs a real model, a browser, Node or PgBouncer.
- It builds the wheel or the site, or runs a type checker.
- It runs whole programs: the manual's pages, the examples, the demo's server or workers.
- It kills processes, or races several against each other.
- It checks a long random history on a database, or a fault at each step of a commit.
- It repeats on PostgreSQL what it has checked on SQLite, in a file marked `slow_on_postgres`.
  Those files open many stores, and each store costs PostgreSQL new server processes.
"""

import gc

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.databases", "tests.pgbouncer", "tests.pooling"]

# The tests import about a million objects. At the default threshold of 700, the garbage collector
# would walk them again and again.
gc.set_threshold(20_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects tests by their marks
def pytest_collection_modifyitems(items):
    for item in items:
        case = item.callspec.id if hasattr(item, "callspec") else ""
        on_postgres = "postgres" in case or "psycopg" in case
        is_slow_repeat = on_postgres and item.get_closest_marker("slow_on_postgres")
        if is_slow_repeat or "start_pgbouncer" in item.fixturenames:
            item.add_marker(pytest.mark.slow)


def pytest_sessionfinish():
    gc.freeze()  # or pytest and Python spend seconds collecting garbage just before the exit


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param
