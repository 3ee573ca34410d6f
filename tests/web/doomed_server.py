"""A process for a test to kill. It prints its URL. Its model never answers a request to wait."""

import asyncio
import sys

from sergent.session import SqlSessionStore
from sergent.stores import SqlStore
from sergent.web import SceneApp, lease
from tests.web.cluster import desk_in
from tests.web.desk import Parrot, by_header
from tests.web.serving import served


class Stubborn(Parrot):
    async def reply(self, request):
        if "wait" in request.messages[-1].content.rpartition("Request: ")[2]:
            await asyncio.Event().wait()
        return await super().reply(request)


async def main(url):
    lease.LEASE_SECONDS = 1
    store = SqlStore(url)
    sessions = SqlSessionStore(store)
    app = SceneApp(Stubborn().run(), desk_in(store), authenticate=by_header, sessions=sessions)
    async with served(app) as address:
        print(address, flush=True)
        await asyncio.Event().wait()


asyncio.run(main(sys.argv[1]))
