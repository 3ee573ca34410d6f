"""Where `CachingModel` keeps its entries: in memory, or in a folder."""

import logging
import os
import re
import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import anyio.to_thread

_LOG = logging.getLogger("sergent.models")
_ENTRY = re.compile(r"[0-9a-f]{64}\.json")
_UNFINISHED = re.compile(r"\.[0-9a-f]{32}\.tmp")


class MemoryStorage:
    """Keeps the entries most recently used."""

    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries
        self._entries: OrderedDict[str, tuple[datetime, bytes]] = OrderedDict()
        self._lock = threading.Lock()

    async def get(self, key: str) -> bytes | None:
        with self._lock:
            if key not in self._entries:
                return None
            self._entries.move_to_end(key)
            return self._entries[key][1]

    async def put(self, key: str, entry: bytes) -> None:
        with self._lock:
            self._entries[key] = datetime.now(UTC), entry
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)

    async def prune(self, before: datetime) -> int:
        with self._lock:
            old = [key for key, (stored, _) in self._entries.items() if stored < before]
            for key in old:
                del self._entries[key]
        return len(old)


class FolderStorage:
    """Keeps one file for each entry. It is renamed into place, so nobody reads half of one."""

    def __init__(self, folder: Path, is_entry: Callable[[bytes], bool]) -> None:
        """`is_entry` tells an entry, or the start of one, from another program's file."""
        self._folder = folder
        self._is_entry = is_entry

    async def get(self, key: str) -> bytes | None:
        try:
            return await anyio.Path(self._folder, f"{key}.json").read_bytes()
        except OSError:
            return None

    async def put(self, key: str, entry: bytes) -> None:
        try:
            await anyio.to_thread.run_sync(self._write, key, entry)
        except OSError as error:  # the reply is paid for, and still good
            _LOG.warning("A reply could not be cached in %s: %s", self._folder, error)

    async def prune(self, before: datetime) -> int:
        return await anyio.to_thread.run_sync(self._prune, before.timestamp())

    def _write(self, key: str, entry: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        unfinished = self._folder / f".{uuid.uuid4().hex}.tmp"
        try:
            with open(unfinished, "xb", opener=partial(os.open, mode=0o600)) as file:
                file.write(entry)
            with suppress(FileNotFoundError):  # it was pruned already
                os.replace(unfinished, self._folder / f"{key}.json")
        finally:
            unfinished.unlink(missing_ok=True)

    def _prune(self, before: float) -> int:
        pruned = 0
        for path in self._folder.iterdir() if self._folder.is_dir() else ():
            try:
                if self._is_ours_and_older(path, before):
                    path.unlink()
                    pruned += path.suffix == ".json"
            except FileNotFoundError:  # another process renamed or pruned it
                pass
            except OSError as error:
                _LOG.warning("A cached reply could not be pruned: %s", error)
        return pruned

    def _is_ours_and_older(self, path: Path, before: float) -> bool:
        is_unfinished = bool(_UNFINISHED.fullmatch(path.name))  # as a killed writer leaves it
        if not (is_unfinished or _ENTRY.fullmatch(path.name)) or not path.is_file():
            return False
        if path.stat().st_mtime >= before:
            return False
        stored = path.read_bytes()
        return self._is_entry(stored) or (is_unfinished and not stored)
