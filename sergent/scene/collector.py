"""Keeping the garbage collector out of the way while a large value is built.

It would walk the growing value again and again, and find nothing, since a Scene is a tree. That
costs more than building does.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing = threading.Lock()


@contextmanager
def collector_paused(wanted: bool = True) -> Iterator[None]:
    """Only the first of several pauses counts, so that busy threads cannot prolong one for ever."""
    lock = _pausing
    if not (wanted and gc.isenabled() and lock.acquire(blocking=False)):
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        lock.release()


def _resume_in_child() -> None:
    """The thread that would have ended the pause is not there."""
    global _pausing
    if _pausing.locked():
        _pausing = threading.Lock()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
