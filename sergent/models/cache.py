"""A client that answers a repeated request without calling the model."""

import hashlib
import json
import os
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Literal

import attrs
import pydantic
from pyrsistent import thaw

from sergent.models import CallListener, ModelClient, ModelError, ModelIdentity, ModelReply, Tokens
from sergent.models.adapter import unbilled
from sergent.models.cache_storage import FolderStorage, MemoryStorage
from sergent.models.names import as_client
from sergent.models.request import ModelRequest
from sergent.models.routing import Route
from sergent.times import check_time

# The key and the entry are a stored format. A change to either needs a new version.
_VERSION = "sergent.model_cache.v1"


class CachingModel:
    """Wraps any client and keeps its replies, in memory or in a folder that processes may share.

    With `on_miss="fail"` the wrapped client is never called, and a miss is a `cache_miss`.
    `max_entries` bounds the memory; a folder grows until you call `prune`.
    """

    def __init__(
        self,
        model: str | ModelClient,
        *,
        folder: str | os.PathLike[str] | None = None,
        on_miss: Literal["call", "fail"] = "call",
        max_entries: int = 1024,
    ) -> None:
        if on_miss not in ("call", "fail"):
            raise ValueError(f"on_miss is 'call' or 'fail', not {on_miss!r}.")
        if max_entries < 1:
            raise ValueError(f"max_entries must be at least 1, not {max_entries!r}.")
        self._model = as_client(model)
        self._on_miss = on_miss
        self._storage: MemoryStorage | FolderStorage = MemoryStorage(max_entries)
        if folder is not None:
            self._storage = FolderStorage(Path(folder).expanduser().absolute(), _is_entry)

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def endpoint(self) -> str:
        return _endpoint_of(self._current())

    def __repr__(self) -> str:
        return f"CachingModel({self.name!r})"

    def _current(self) -> ModelClient:
        return self._model.current() if isinstance(self._model, Route) else self._model

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        model = self._current()  # once, so that the key names the model that answers
        key = _key(model, request)
        reply = _decode(await self._storage.get(key))
        if reply is not None:
            if len(reply.text) <= request.max_reply_bytes:  # the Run refuses a longer one
                listener.delta(reply.text)
            return reply
        if self._on_miss == "fail":
            raise unbilled(
                ModelError(
                    "cache_miss",
                    f"The cache has no reply from {model.name} to this request (key {key}). "
                    "Run it once with on_miss='call' to record one.",
                )
            )
        reply = await model.complete(request, listener)
        if _is_json_object(reply.text):  # anything else would fail every later Run too
            await self._storage.put(key, _encode(reply))
        return reply

    async def prune(self, *, before: datetime) -> int:
        """Remove the replies that were stored before then, of any model, and tell how many."""
        check_time("before", before)
        return await self._storage.prune(before)


def _endpoint_of(model: ModelClient) -> str:
    return str(getattr(model, "endpoint", ""))


def _key(model: ModelClient, request: ModelRequest) -> str:
    settings = request.settings
    messages = [
        [m.role, m.content, [[i.media_type, hashlib.sha256(i.data).hexdigest()] for i in m.images]]
        for m in request.messages
    ]
    shape = [
        _VERSION,
        model.name,
        _endpoint_of(model),
        request.cache_scope,
        messages,
        [request.schema_name, request.schema_json],
        [settings.max_output_tokens, settings.thinking_effort, thaw(settings.extra)],
    ]
    return hashlib.sha256(json.dumps(shape, sort_keys=True, default=repr).encode()).hexdigest()


def _encode(reply: ModelReply) -> bytes:
    entry = {
        "version": _VERSION,
        "text": reply.text,
        "identity": reply.identity and attrs.asdict(reply.identity),
        "tokens": reply.tokens and attrs.asdict(reply.tokens),
        "cost": None if reply.cost is None else str(reply.cost),
    }
    return json.dumps(entry, indent=1).encode() + b"\n"


class _Counts(pydantic.BaseModel, strict=True):
    input: int
    output: int


class _Entry(pydantic.BaseModel, strict=True):
    version: Literal["sergent.model_cache.v1"]
    text: str
    identity: dict[str, str | None] | None
    tokens: _Counts | None
    cost: Decimal | None = pydantic.Field(default=None, strict=False)


def _decode(stored: bytes | None) -> ModelReply | None:
    """A damaged entry is a miss, and the next reply replaces it."""
    if stored is None:
        return None
    try:
        entry = json.loads(stored)
        cost = _Entry.model_validate(entry).cost
        return ModelReply(
            text=entry["text"],
            identity=ModelIdentity(**entry["identity"]) if entry["identity"] else None,
            tokens=Tokens(**entry["tokens"]) if entry["tokens"] else None,
            cost=cost,
            cached=True,
        )
    except (ValueError, TypeError, RecursionError):
        return None


def _is_entry(stored: bytes) -> bool:
    """Even one that was cut short, which still holds some of its reply."""
    opening = f'{{\n "version": "{_VERSION}"'.encode()
    return stored.startswith(opening) or _decode(stored) is not None


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
