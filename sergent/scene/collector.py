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
        _make_old()
    finally:
        gc.enable()
        lock.release()


def _make_old() -> None:
    """Or each generation would walk the new value in turn, and hold up some later commit."""
    if gc.get_freeze_count():  # what the application has frozen must stay so
        gc.collect()
    else:
        gc.freeze()
        gc.unfreeze()  # which puts everything in the oldest generation, without a walk


def _resume_in_child() -> None:
    """The thread that would have ended the pause is not there."""
    global _pausing
    if _pausing.locked():
        _pausing = threading.Lock()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
