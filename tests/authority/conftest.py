import functools
import itertools
import sys

import pytest

import sergent as sg
from sergent.stores import SqlStore
from tests.authority.two_boards import json_board, typed_board

_names = (f"scene {number}" for number in itertools.count())


@pytest.fixture(scope="session")
def open_once(request, tmp_path_factory):
    """One database of each kind serves every test, since Scenes never see each other."""

    @functools.cache
    def open_store(kind):
        if kind == "sqlite":
            url = f"sqlite:///{tmp_path_factory.mktemp('authority') / 'store.db'}"
        else:
            url = request.getfixturevalue("postgres").new_database()
        store = SqlStore(url)
        request.addfinalizer(store.close)
        return store

    return open_store


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def store(request, open_once):
    return None if request.param == "memory" else open_once(request.param)


@pytest.fixture
def share(store):
    """Makes an authority, in memory and on each store. Its policy is "rebase" unless told."""

    def make(scene, **options):
        defaults = {"policy": "rebase", "name": next(_names), "store": store}
        return sg.SharedSceneAuthority(scene, **defaults | options)

    return make


@pytest.fixture
def board(share):
    return share(typed_board())


@pytest.fixture(params=[typed_board, json_board], ids=["typed", "json"])
def any_board(request, share):
    return share(request.param())


@pytest.fixture
def eager_threads():
    """Threads switch far more often than usual, so that races show."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)
