"""The ready-made tools on reflected tables, as a worker runs them. See `distributed/app.py`."""

import json
import os

import anyio

import sergent as sg
from sergent.distributed import RunQueue
from sergent.stores import SqlStore, SqlTables
from sergent.testing import FunctionModel
from sergent.toolkits import for_tables
from tests.distributed.app import is_shut
from tests.toolkits.library import ADD_DI, FIND_ANN, rounds_run


async def reply(asked):
    if len(asked.messages) == 2:
        return json.dumps(FIND_ANN)
    while is_shut("model", "model:"):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    return json.dumps(ADD_DI)


store = SqlStore(os.environ["DATABASE"], poll_seconds=0.05)
source = SqlTables.reflect(store, only=["author", "book"])
queue = RunQueue(
    store,
    runs={"tables": rounds_run(for_tables(source.scene_type), FunctionModel(reply))},
    scenes=lambda name: sg.SharedSceneAuthority(source, name=name, store=store, policy="rebase"),
)
