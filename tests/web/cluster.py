"""Apps that share nothing but a database, as those of several processes would."""

import contextlib
from typing import NamedTuple

import pytest

import sergent as sg
from sergent.policy import Policy, SqlPolicyStore
from sergent.review import Proposals
from sergent.session import SqlSessionStore
from sergent.stores import SqlStore
from sergent.web import SceneApp
from tests.web.desk import Count, Write, by_header, new_desk
from tests.web.serving import Client, served


class Node(NamedTuple):
    ann: Client
    app: SceneApp
    authority: sg.SharedSceneAuthority
    store: SqlStore
    policy: Policy | None


def desk_in(store):
    return sg.SharedSceneAuthority(new_desk(), name="desk", store=store, policy="rebase")


@pytest.fixture
async def node(parrot, open_store, database_url):
    """Starts one more app. With `grant`, that is what a policy gives everyone."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(run=None, grant=None, scene=desk_in, url=database_url, **options):
            store = open_store(url)
            policy = grant and Policy(ceiling=grant, default=grant, store=SqlPolicyStore(store))
            if policy:
                authority = policy.authority(new_desk(), name="desk", policy="rebase")
            else:
                authority = scene(store)
            defaults = {"edits": [Write, Count], "sessions": SqlSessionStore(store)}
            options = defaults | {"authenticate": by_header, "policy": policy} | options
            app = SceneApp(run or parrot.run(), authority, **options)
            base_url = await stack.enter_async_context(served(app))
            ann = Client(
                base_url=base_url,
                headers={"x-user": "ann"},
                trust_env=False,
                verify=False,
                timeout=30,
            )
            return Node(await stack.enter_async_context(ann), app, authority, store, policy)

        yield start


@pytest.fixture
def reviewer(parrot, open_store, database_url):
    return Proposals(parrot.run(), desk_in(open_store(database_url)))


async def previewed(client, *operations, **options):
    """The path of a new Run, and the body that approves it."""
    run_id = await client.start(*operations, **options)
    return f"/runs/{run_id}", {"digest": (await client.until(run_id, "preview"))["digest"]}


async def all_events(client, path, after=None):
    headers = {"last-event-id": after} if after else {}
    async with client.events(f"{path}/events", headers=headers) as events:
        return [event async for event in events]


async def result_of(client, path):
    return (await all_events(client, path))[-1].data


async def text_of(node, note="a"):
    return (await node.authority.aread()).scene.notes[note].text
