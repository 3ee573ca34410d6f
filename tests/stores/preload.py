"""What the fork server does once, so that each of its children need not."""

import gc
from importlib import import_module

from sergent.stores.log import head

for name in (
    "pytest",
    "psycopg",
    "anyio._backends._asyncio",
    "sqlalchemy.dialects.postgresql.psycopg",
    "sergent.distributed",
    "sergent.stores.dispatcher",
    "sergent_harness.cli",
    "tests.stores.stored_scene",
):
    import_module(name)
head._SMALLEST_INTERVAL = 8192  # as `frequent_snapshots` has it in the tests' own process
gc.freeze()  # a child's first collection would otherwise copy every page
