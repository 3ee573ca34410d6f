"""Keeps connections and locks sound across `os.fork()`. This is not about forks of a Scene.

Only the forking thread lives on in the child. Any lock or SQLite transaction that another thread
held would stay held there for ever. So:

- Work that must not be cut in two runs under `without_forking`. A fork waits for that work, for up
  to `_PATIENCE` seconds, and new work waits for the fork.
- Objects register `in_child` hooks, which give them new locks and connections.
- A child never closes its parent's connection (`keep_forever`).
"""

import ctypes
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

T = TypeVar("T")
_Hooks = weakref.WeakKeyDictionary[Any, Callable[[Any], None]]

_PATIENCE = 3.0
"""Seconds that a fork waits at most, since it may be waiting for a guard that waits for it."""

_before: _Hooks = weakref.WeakKeyDictionary()
_in_child: _Hooks = weakref.WeakKeyDictionary()


def before_fork(owner: T, hook: Callable[[T], None]) -> None:
    """While `owner` lives, call `hook(owner)` just before each fork, once the fork has waited."""
    with _gate.lock:
        _before[owner] = hook


def in_child(owner: T, hook: Callable[[T], None]) -> None:
    """While `owner` lives, call `hook(owner)` in each forked child."""
    _in_child[owner] = hook


def without_forking(work: Callable[[], T], *, writes: bool = False) -> T:
    """Do `work` while forks of this process wait. `writes` says that it is a write transaction."""
    gate, thread = _gate, threading.get_ident()
    if thread in gate.inside or thread in gate.forking:
        return work()
    try:
        with gate.lock:
            # While a commit is under way reads go on, since its guard may be waiting for one.
            while gate.forking and (writes or not any(gate.inside.values())):
                gate.changed.wait()
            gate.inside[thread] = writes
        return work()
    finally:
        with gate.lock:
            gate.inside.pop(thread, None)
            if gate.forking:
                gate.changed.notify_all()


def keep_forever(connection: object) -> None:
    """Leak a connection on purpose. Python would otherwise close it, at the latest on exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


class _Gate:
    """Which threads are about to fork, and which are doing work that a fork waits for."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.changed = threading.Condition(self.lock)
        self.forking: set[int] = set()
        """The threads that are about to fork."""
        self.inside: dict[int, bool] = {}
        """The threads that are in `without_forking`, and whether each of them writes."""

    def is_clear(self) -> bool:
        """Whether this thread may fork now."""
        # A guard is forking. The other writers are waiting for its commit, so it cannot wait for
        # them.
        if self.inside.get(threading.get_ident()):
            return all(self.inside.values())
        return self.inside.keys() <= {threading.get_ident()}


_gate = _Gate()


def _before_fork() -> None:
    _gate.lock.acquire()
    _gate.forking.add(threading.get_ident())
    _gate.changed.wait_for(_gate.is_clear, _PATIENCE)
    for owner, hook in list(_before.items()):
        hook(owner)


def _in_parent() -> None:
    _gate.forking.discard(threading.get_ident())
    _gate.changed.notify_all()
    _gate.lock.release()


def _in_forked_child() -> None:
    global _gate
    _gate = _Gate()
    for owner, hook in list(_in_child.items()):
        hook(owner)
    if sys.version_info < (3, 12):
        _unlock_cached_properties()


def _unlock_cached_properties() -> None:
    """In Python 3.11 a `cached_property` has one lock, which a parent's thread may have held."""
    ours = [module for name, module in sys.modules.items() if name.startswith("sergent.")]
    for cls in {each for module in ours for each in vars(module).values() if type(each) is type}:
        for member in vars(cls).values():
            if type(member) is cached_property:
                vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_forked_child
    )
