"""The folder's `.sergent` directory, and the lock that makes its commits take turns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from sergent.errors import Failure
from sergent.stores.folder.tree import HOME, Tree

HISTORY = f"{HOME}/history.db"


def check_home(tree: Tree) -> None:
    """A folder may have come from a stranger, with links where Sergent is about to write."""
    for place in map(tree.place, (HOME, HISTORY, f"{HOME}/journal", f"{HOME}/lock")):
        if os.path.islink(place):
            raise Failure(f"{place} is a link. Remove it, and try again.", kind="store_damaged")


def make_home(tree: Tree) -> None:
    """Only its owner may enter it, since history holds files that others may not read."""
    check_home(tree)
    if not os.path.isdir(journal := tree.place(f"{HOME}/journal")):
        with suppress(FileExistsError):
            os.mkdir(tree.place(HOME), 0o700)
        with suppress(FileExistsError), open(tree.place(f"{HOME}/.gitignore"), "x") as file:
            file.write("*\n")
        os.makedirs(journal, exist_ok=True)


@contextmanager
def folder_lock(tree: Tree, seconds: float) -> Iterator[bool]:
    """It gives whether the lock was had in time."""
    lock = FileLock(tree.place(f"{HOME}/lock"))
    with suppress(Timeout):
        lock.acquire(seconds, poll_interval=0.002)
    try:
        yield lock.is_locked
    finally:
        lock.release()
