"""A folder, as a worker edits it. See `distributed/app.py`."""

import os

import anyio

import sergent as sg
from sergent.distributed import RunQueue
from sergent.stores import Folder, SqlStore
from sergent.testing import FunctionModel
from tests.distributed.app import is_shut
from tests.folder.disk import READ, REPLACE, rounds_run


async def reply(asked):
    if len(asked.messages) == 2:
        return READ
    while is_shut("model", "model:"):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    return REPLACE


store = SqlStore(os.environ["DATABASE"], poll_seconds=0.05)
folder = Folder(os.environ["FOLDER"])
queue = RunQueue(
    store,
    runs={"files": rounds_run(FunctionModel(reply))},
    scenes=lambda name: sg.SharedSceneAuthority(folder, name=name, store=store, policy="rebase"),
)
