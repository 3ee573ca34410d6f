"""Scenes that outlive the process: in Sergent's own SQL log, in your own tables, or in a folder.

These need the `sql` extra, and PostgreSQL needs the `postgres` extra too.

The modules, from the top layer down:

- `tables/` and `folder/`: the two Sources, `SqlTables` and `Folder`.
- `dispatcher`: delivers the effects that commits have queued.
- `store`: `SqlStore`, which opens the ledger of each Scene.
- `web_runs` and `proposals`: the SQL tables of the web app's Runs, and of proposals.
- `log/`: the log of commits, with its snapshots and the outbox.
- `schemas`: the definitions of the SQL tables that are not the log's own.
- `database/`: connections, transactions and retries.
- `codec/`: values to JSON text and back.
- `fork_safety`: keeps connections and locks sound across `os.fork()`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sergent.stores.dispatcher import Dispatcher
    from sergent.stores.folder.scene import FolderScene
    from sergent.stores.folder.source import Folder
    from sergent.stores.log.outbox import Delivery
    from sergent.stores.store import SqlStore
    from sergent.stores.tables.source import SqlTables

__all__ = ["Delivery", "Dispatcher", "Folder", "FolderScene", "SqlStore", "SqlTables"]

_MODULES = {
    "Delivery": "log.outbox",
    "Dispatcher": "dispatcher",
    "Folder": "folder.source",
    "FolderScene": "folder.scene",
    "SqlStore": "store",
    "SqlTables": "tables.source",
}


def __getattr__(name: str) -> object:
    # The import is lazy because these need SQLAlchemy, and the codec must work without it.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs {error.name}: pip install 'sergent[sql]'") from error
