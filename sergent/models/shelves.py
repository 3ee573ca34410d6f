"""Where cached replies are kept."""

import logging
import os
import threading
import uuid
from collections import OrderedDict
from pathlib import Path

import anyio.to_thread

_LOG = logging.getLogger("sergent.models")


class MemoryShelf:
    """Keeps the entries most recently used."""

    def __init__(self, max_entries: int) -> None:
        self._max_entries = max_entries
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._lock = threading.Lock()

    async def get(self, key: str) -> bytes | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    async def put(self, key: str, entry: bytes) -> None:
        with self._lock:
            self._entries[key] = entry
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)


class FolderShelf:
    """One file an entry, renamed into place, so no process ever reads half of one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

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

    def _write(self, key: str, entry: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        unfinished = self._folder / f".{uuid.uuid4().hex}.tmp"
        try:
            unfinished.touch(mode=0o600)
            unfinished.write_bytes(entry)
            os.replace(unfinished, self._folder / f"{key}.json")
        finally:
            unfinished.unlink(missing_ok=True)
