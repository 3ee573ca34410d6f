import itertools

import pytest

import sergent as sg
from tests.authority.conftest import open_once  # noqa: F401
from tests.transaction.toolkit_parts import Outside, Weather, new_board

SQL = ["sqlite-trio", "postgres-asyncio"]
_names = (f"board {number}" for number in itertools.count())


def pytest_generate_tests(metafunc):
    """A test runs on each store if it takes `share` or `board`, and on a plain Scene too if it
    takes `scene`. With `outside` it runs on both event loops, and otherwise just once."""
    names = metafunc.fixturenames
    if "scene" in names:
        metafunc.parametrize("setting", ["plain-asyncio", "memory-trio", *SQL])
    elif "share" in names:
        metafunc.parametrize("setting", ["memory-asyncio", *SQL])
    elif "outside" in names:
        metafunc.parametrize("setting", ["memory-asyncio", "memory-trio"])


@pytest.fixture
def setting():
    return "memory-asyncio"


@pytest.fixture
def anyio_backend(setting):
    return setting.partition("-")[2]


@pytest.fixture
def store(setting, open_once):  # noqa: F811
    kind = setting.partition("-")[0]
    return None if kind in ("plain", "memory") else open_once(kind)


@pytest.fixture
def share(store):
    def make(**options):
        defaults = {"policy": "rebase", "name": next(_names), "store": store}
        return sg.SharedSceneAuthority(new_board(), **defaults | options)

    return make


@pytest.fixture
def board(share):
    return share()


@pytest.fixture
def scene(setting, share):
    return new_board() if setting.startswith("plain") else share()


@pytest.fixture
async def outside():
    Weather.outside = Outside()
    yield Weather.outside
    del Weather.outside
