"""A new, private file that grows by whole lines, and is synced to disk by a background thread."""

import logging
import os
import threading
from pathlib import Path

_log = logging.getLogger("sergent.records")


class LineFile:
    """Once `append` returns true the system has the bytes, and they outlive this process.

    After one failure nothing more is written, so a torn line can only be the last.
    """

    error: OSError | None = None

    def __init__(self, path: Path) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(path, flags, 0o600)
        self._path = path
        self._lock = threading.Lock()
        self._closing = threading.Lock()
        self._closed = False
        self._unsynced = False
        self._named_on_disk = os.name != "posix"  # elsewhere a folder cannot be synced
        self._syncer: threading.Thread | None = None

    def append(self, lines: bytes, *, sync: bool = False) -> bool:
        with self._lock:
            if self._closed:
                raise ValueError(f"{self._path} is closed. Close it after its Runs have ended.")
            if self.error:
                return False
            try:
                rest = memoryview(lines)
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            except OSError as error:
                self._disable(error)
                return False
            if sync:
                self._unsynced = True
                if not (self._syncer and self._syncer.is_alive()):
                    # No daemon: a program that forgets to close still waits for the disk.
                    self._syncer = threading.Thread(
                        target=self._keep_synced, name="sergent-record-sync", daemon=False
                    )
                    self._syncer.start()
        return True

    def close(self) -> None:
        with self._closing:
            with self._lock:
                if self._closed:
                    return
                self._closed, syncer = True, self._syncer
            if syncer:
                syncer.join()
            self._sync()
            os.close(self._descriptor)

    def _keep_synced(self) -> None:
        """One sync covers all the lines that arrived during the one before."""
        while True:
            with self._lock:
                if not self._unsynced:
                    self._syncer = None
                    return
                self._unsynced = False
            self._sync()

    def _sync(self) -> None:
        try:
            os.fsync(self._descriptor)
            if not self._named_on_disk:
                self._named_on_disk = True
                sync_folder(self._path.parent)
        except OSError as error:
            self._disable(error)

    def _disable(self, error: OSError) -> None:
        if self.error is None:
            self.error = error
            _log.error("Nothing more is recorded in %s: %s", self._path, error)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
