"""Conversations over a Scene, where they are kept, and what wraps a turn."""

from sergent.session.middleware import (
    Middleware,
    TurnRequest,
    authenticate,
    log_turns,
    rate_limit,
)
from sergent.session.one_shot import ask
from sergent.session.session import Session
from sergent.session.stores import (
    FolderSessionStore,
    MemorySessionStore,
    SessionStore,
    SqlSessionStore,
)
from sergent.session.streaming import TurnStream
from sergent.session.turns import Reply, Turn

__all__ = [
    "FolderSessionStore",
    "MemorySessionStore",
    "Middleware",
    "Reply",
    "Session",
    "SessionStore",
    "SqlSessionStore",
    "Turn",
    "TurnRequest",
    "TurnStream",
    "ask",
    "authenticate",
    "log_turns",
    "rate_limit",
]
