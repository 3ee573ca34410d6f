"""Pauses the garbage collector while a large value is built.

The collector would walk the growing value again and again, which costs more than building it. It
would find nothing, since a Scene has no cycles.
"""

import gc
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_pausing = threading.Lock()


@contextmanager
def collector_paused(wanted: bool = True) -> Iterator[None]:
    """Of overlapping pauses only the first counts, so busy threads cannot pause it for ever."""
    lock = _pausing
    if not (wanted and gc.isenabled() and lock.acquire(blocking=False)):
        yield
        return
    try:
        gc.disable()
        yield
        _make_old()
    finally:
        gc.enable()
        lock.release()


def _make_old() -> None:
    """Move everything to the oldest generation.

    Otherwise each generation would walk the new value in turn, and delay some later commit.
    """
    if gc.get_freeze_count():  # what the application has frozen must stay so
        gc.collect()
    else:
        gc.freeze()
        gc.unfreeze()  # which puts everything in the oldest generation, without a walk


def _resume_in_child() -> None:
    """End a pause after `os.fork`, since the thread that began it does not exist in the child."""
    global _pausing
    if _pausing.locked():
        _pausing = threading.Lock()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
