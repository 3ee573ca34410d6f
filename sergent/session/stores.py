"""Where sessions are kept. A store holds each session as a text, under its owner and its ID."""

import json
import os
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar

import anyio.to_thread

from sergent.ids import derived_id
from sergent.policy import Principal

if TYPE_CHECKING:
    from sergent.stores import SqlStore

T = TypeVar("T")

_SESSION_ID = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_FILE_NAME = re.compile(rf"[0-9a-f]{{8}}\.({_SESSION_ID.pattern})\.json")
_LOCK_SECONDS = 30


class SessionStore(Protocol):
    """Where sessions are kept. Implement it to keep them in a backend of your own.

    Each session is a text. A store must keep different owners' sessions apart, even when their IDs
    are equal.
    """

    async def load(self, session_id: str, /, *, owner: Principal | None = None) -> str | None:
        """Read a session.

        Args:
            session_id: The session's ID.
            owner: The principal whom it belongs to, if any.

        Returns:
            The session's text, or `None` if there is no such session.
        """

    async def save(
        self, session_id: str, text: str, /, *, expected: str | None, owner: Principal | None = None
    ) -> bool:
        """Store a session's text, unless it has changed since it was read. This must be atomic.

        Args:
            session_id: The session's ID.
            text: The new text.
            expected: What `load` must still return: the old text, or `None` for a new session.
            owner: The principal whom it belongs to, if any.

        Returns:
            Whether the text was stored.
        """

    async def list(self, *, owner: Principal | None = None) -> list[str]:
        """List one owner's sessions.

        Args:
            owner: The principal, or `None` for the sessions that have no owner.

        Returns:
            Their IDs, sorted.
        """

    async def delete(self, session_id: str, /, *, owner: Principal | None = None) -> None:
        """Remove a session, if it exists.

        Args:
            session_id: The session's ID.
            owner: The principal whom it belongs to, if any.
        """


def is_session_id(value: object) -> bool:
    return isinstance(value, str) and _SESSION_ID.fullmatch(value) is not None


def check_session_id(session_id: str) -> str:
    if not is_session_id(session_id):
        raise ValueError(
            "A session's ID is up to 128 ASCII letters, digits, '_', '.' and '-', and starts with "
            f"neither '.' nor '-'. {repr(session_id)[:140]} is not."
        )
    return session_id


def check_store(name: str, store: object) -> None:
    if store is not None and not (hasattr(store, "load") and hasattr(store, "save")):
        raise TypeError(
            f"{name} is a SessionStore, such as FolderSessionStore(path) or "
            f"SqlSessionStore(sql_store), not {type(store).__name__}."
        )


class SessionBackend(Protocol):
    """The blocking part of a built-in store. `owner` is a key that is safe as a file's name."""

    def load(self, owner: str, session_id: str) -> str | None: ...
    def save(self, owner: str, session_id: str, text: str, expected: str | None) -> bool: ...
    def list(self, owner: str) -> list[str]: ...
    def delete(self, owner: str, session_id: str) -> None: ...


class _BuiltInStore(SessionStore):
    _backend: SessionBackend

    async def load(self, session_id: str, /, *, owner: Principal | None = None) -> str | None:
        return await self._call(self._backend.load, _key(owner), check_session_id(session_id))

    async def save(
        self, session_id: str, text: str, /, *, expected: str | None, owner: Principal | None = None
    ) -> bool:
        place = _key(owner), check_session_id(session_id)
        return await self._call(self._backend.save, *place, text, expected)

    async def list(self, *, owner: Principal | None = None) -> list[str]:
        return sorted(await self._call(self._backend.list, _key(owner)))

    async def delete(self, session_id: str, /, *, owner: Principal | None = None) -> None:
        await self._call(self._backend.delete, _key(owner), check_session_id(session_id))

    async def _call(self, method: Callable[..., T], *arguments: object) -> T:
        if isinstance(self._backend, _MemoryBackend):
            return method(*arguments)
        return await anyio.to_thread.run_sync(method, *arguments)


class MemorySessionStore(_BuiltInStore):
    """A `SessionStore` that keeps sessions in memory, until the process ends."""

    def __init__(self) -> None:
        self._backend = _MemoryBackend()


class FolderSessionStore(_BuiltInStore):
    """A `SessionStore` that keeps each session in a file. Processes may share the folder.

    Only the operating system's user who wrote a file can read it.

    Args:
        folder: The folder's path. It is created when it is first needed.
    """

    def __init__(self, folder: str | os.PathLike[str], /) -> None:
        self._backend = _FolderBackend(Path(folder).expanduser().absolute())


class SqlSessionStore(_BuiltInStore):
    """A `SessionStore` that keeps sessions in the table `sergent_sessions`.

    Args:
        store: The `SqlStore` of the database.
    """

    def __init__(self, store: "SqlStore", /) -> None:
        from sergent.session.sql_backend import SqlBackend

        self._backend = SqlBackend(store)


def _key(owner: Principal | None) -> str:
    if not isinstance(owner, Principal | None):
        raise TypeError(f"owner= is a Principal, such as actor.principal, not {owner!r}.")
    return derived_id("owner", json.dumps([owner.tenant, owner.id])) if owner else "unowned"


class _MemoryBackend:
    def __init__(self) -> None:
        self._by_owner: dict[str, dict[str, str]] = {}
        self._lock = threading.Lock()

    def load(self, owner: str, session_id: str) -> str | None:
        return self._by_owner.get(owner, {}).get(session_id)

    def save(self, owner: str, session_id: str, text: str, expected: str | None) -> bool:
        with self._lock:
            if self.load(owner, session_id) != expected:
                return False
            self._by_owner.setdefault(owner, {})[session_id] = text
            return True

    def list(self, owner: str) -> list[str]:
        return [*self._by_owner.get(owner, {})]

    def delete(self, owner: str, session_id: str) -> None:
        with self._lock:
            self._by_owner.get(owner, {}).pop(session_id, None)


class _FolderBackend:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, owner: str, session_id: str) -> str | None:
        try:
            return self._file(owner, session_id).read_text("utf-8-sig")
        except FileNotFoundError:
            return None

    def save(self, owner: str, session_id: str, text: str, expected: str | None) -> bool:
        with self._locked(owner):
            if self.load(owner, session_id) != expected:
                return False
            unfinished = self._folder / owner / ".unfinished"
            unfinished.touch(mode=0o600)
            with unfinished.open("w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(self._file(owner, session_id))
            return True

    def list(self, owner: str) -> list[str]:
        names = (_FILE_NAME.fullmatch(path.name) for path in (self._folder / owner).glob("*.json"))
        return [name[1] for name in names if name]

    def delete(self, owner: str, session_id: str) -> None:
        with self._locked(owner):
            self._file(owner, session_id).unlink(missing_ok=True)

    def _file(self, owner: str, session_id: str) -> Path:
        # The hash keeps "A" and "a" apart where case is ignored, and avoids Windows's name "nul".
        return self._folder / owner / f"{derived_id('file', session_id)[-8:]}.{session_id}.json"

    def _locked(self, owner: str) -> AbstractContextManager[object]:
        from filelock import FileLock

        (self._folder / owner).mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self._folder / owner / ".lock", timeout=_LOCK_SECONDS)
