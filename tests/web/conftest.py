import contextlib

import pytest

import sergent as sg
from sergent.web import SceneApp
from tests.web.desk import Count, Give, Parrot, Shred, Write, by_header, new_desk
from tests.web.serving import Client, served


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def parrot():
    return Parrot()


@pytest.fixture
def desk():
    return sg.SharedSceneAuthority(new_desk(), policy="rebase", name="desk")


@pytest.fixture
async def serve(parrot, desk):
    """Serves an app with the given options, and returns a client for Ann and one for Bob."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(authority=desk, run=None, **options):
            defaults = {"authenticate": by_header, "edits": [Write, Give, Shred, Count]}
            app = SceneApp(run or parrot.run(), authority, **defaults | options)
            url = await stack.enter_async_context(served(app))
            clients = [
                Client(base_url=url, headers={"x-user": name}, verify=False, trust_env=False)
                for name in ("ann", "bob")
            ]
            return [await stack.enter_async_context(client) for client in clients]

        yield start
