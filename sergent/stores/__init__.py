"""Scenes that last: in Sergent's own log in SQL, in your own tables, or in a folder."""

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
    # These need SQLAlchemy, and the codec beside them must not.
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs {error.name}: pip install 'sergent[sql]'") from error
