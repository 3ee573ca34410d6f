import pytest

from tests.tables.application import Application
from tests.tables.shop import SCHEMA, open_shop


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def app(database_url):
    """The application whose database it is. `store` is on the same one."""
    application = Application(database_url)
    yield application
    application.connection.close()


@pytest.fixture
def postgres_app(postgres_url):
    application = Application(postgres_url)
    yield application
    application.connection.close()


@pytest.fixture
def shop(app, store):
    app.run(SCHEMA)
    return open_shop(store)


@pytest.fixture
def sqlite_app(sqlite_url):
    application = Application(sqlite_url)
    yield application
    application.connection.close()
