"""`for_tables` in a conversation, in the web app and on a worker."""

import json

import pytest

from sergent.session import Session
from sergent.stores import SqlTables
from sergent.testing import ScriptedModel
from sergent.web import SceneApp, open_access
from tests.distributed.conftest import cluster_on, postgres_url
from tests.stores.processes import kill
from tests.toolkits.library import ADD_DI, FIND_ANN, SCHEMA, rounds_run
from tests.toolkits.test_on_a_database import opened
from tests.web.serving import Client, served

__all__ = ["cluster_on", "postgres_url"]


@pytest.fixture
def run_and_library(app, store):
    app.run(SCHEMA)
    kit, library = opened(SqlTables.reflect(store), store)
    return rounds_run(kit, ScriptedModel(*map(json.dumps, [FIND_ANN, ADD_DI] * 2))), library


def has_di(app):
    return app.rows("SELECT name FROM author WHERE id > 3") == [("Di",)]


@pytest.mark.anyio
async def test_a_conversation(run_and_library, app):
    session = Session(*run_and_library)
    assert (await session.chat("Add Di")).result.committed and has_di(app)
    assert (await session.chat("Again")).result.error.kind == "validation_error"
    assert "Salt" in str(run_and_library[0].model.requests[2].messages)


@pytest.mark.anyio
async def test_the_web_app(run_and_library, app):
    api = SceneApp(*run_and_library, authenticate=open_access)
    async with served(api) as url, Client(base_url=url) as client:
        assert (await client.approve(await client.start()))["committed"]
    assert has_di(app)


@pytest.mark.slow
def test_a_worker_that_is_killed_between_rounds(cluster_on, app):
    app.run(SCHEMA)
    app.run("UPDATE book SET price = '' WHERE id = 1", postgres="UPDATE book SET price = 'NaN'")
    cluster = cluster_on(app.url)
    cluster._environment["APP"] = "tests.toolkits.worker_app"
    run_id = cluster.submit("model:", "tables", "library")
    worker = cluster.start("a")
    cluster.wait_at_gate("model:")
    kill(worker)
    cluster.open_gates()
    cluster.start("a")
    assert cluster.result(run_id).status == "success" and has_di(app)
