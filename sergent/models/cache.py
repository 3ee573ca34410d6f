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
from sergent.times import check_before

# The key and the entry are a stored format. A change to either needs a new version.
_VERSION = "sergent.model_cache.v1"


class CachingModel:
    """Wraps any client, and answers a repeated request without calling the model.

    Failures, and replies that are not a JSON object, are not cached.

    Args:
        model: The client to wrap, or its name.
        folder: A folder for the replies, which processes may share. It grows until you call
            `prune`. By default they are kept in memory.
        on_miss: With `"fail"` the wrapped client is never called, and a request that is not in the
            cache fails with `cache_miss`.
        max_entries: How many replies are kept in memory. It does not apply to a folder.

    Raises:
        ValueError: `on_miss`, `max_entries` or the model's name is not valid.
        TypeError: `model` is neither a name nor a client.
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
        """The wrapped client's name."""
        return self._model.name

    @property
    def endpoint(self) -> str:
        """The wrapped client's base URL, or "" if it has none. It is part of the cache key."""
        return _endpoint_of(self._current())

    def __repr__(self) -> str:
        return f"CachingModel({self.name!r})"

    def _current(self) -> ModelClient:
        return self._model.current() if isinstance(self._model, Route) else self._model

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Give the cached reply, or else ask the wrapped client and cache its reply.

        Args:
            request: The messages, the schema of the reply, and the settings.
            listener: Is told of each attempt, and of the text as it arrives.

        Returns:
            The model's text, with its tokens and cost where they are known.

        Raises:
            ModelError: The wrapped client failed, or there is no cached reply and `on_miss` is
                `"fail"`.
        """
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
        """Remove old replies from the cache, whichever model gave them.

        Args:
            before: Replies that were stored before this time are removed.

        Returns:
            How many were removed.

        Raises:
            ValueError: `before` has no time zone.
        """
        check_before(before)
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
    """Whether these bytes are a cache entry. One that was cut short counts, so it is pruned too."""
    opening = f'{{\n "version": "{_VERSION}"'.encode()
    return stored.startswith(opening) or _decode(stored) is not None


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False
