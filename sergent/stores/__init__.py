"""Scenes in SQLite or PostgreSQL: in Sergent's own log, or in your own tables."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sergent.stores.dispatcher import Dispatcher
    from sergent.stores.log.outbox import Delivery
    from sergent.stores.store import SqlStore
    from sergent.stores.tables.source import SqlTables

__all__ = ["Delivery", "Dispatcher", "SqlStore", "SqlTables"]

_HOMES = {
    "Delivery": "log.outbox",
    "Dispatcher": "dispatcher",
    "SqlStore": "store",
    "SqlTables": "tables.source",
}


def __getattr__(name: str) -> object:
    # These need SQLAlchemy, and the codec beside them must not.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise ImportError(f"{name} needs {error.name}: pip install 'sergent[sql]'") from error
