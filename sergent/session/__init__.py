"""Conversations about a Scene, in which each request is a turn that knows of the earlier ones.

Modules:

- `session`, `turns`, `streaming`, `middleware`: `Session`, and what a turn takes and gives.
- `transcript`, `stores`, `sql_backend`: a session's stored form, and where it is kept.
- `turn_lock`: one turn at a time, within a process and between processes.
- `interrupted`: the result of a flow that was cancelled or raised.
- `model_names`: the stored name of a session's model.
- `job`: one request, as the web app and workers carry it out.
- `one_shot`: `ask`, which has no Scene and no conversation.
"""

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
