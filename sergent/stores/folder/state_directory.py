"""The folder's `.sergent` directory, and the lock that makes its commits take turns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from sergent.errors import Failure
from sergent.stores.folder.tree import STATE_DIRECTORY, Tree

HISTORY = f"{STATE_DIRECTORY}/history.db"


def check_state_directory(tree: Tree) -> None:
    """A folder may have come from a stranger, with links where Sergent is about to write."""
    for place in map(
        tree.place,
        (STATE_DIRECTORY, HISTORY, f"{STATE_DIRECTORY}/journal", f"{STATE_DIRECTORY}/lock"),
    ):
        if os.path.islink(place):
            raise Failure(f"{place} is a link. Remove it, and try again.", kind="store_damaged")


def make_state_directory(tree: Tree) -> None:
    """Only its owner may enter it, since history holds files that others may not read."""
    check_state_directory(tree)
    if not os.path.isdir(journal := tree.place(f"{STATE_DIRECTORY}/journal")):
        with suppress(FileExistsError):
            os.mkdir(tree.place(STATE_DIRECTORY), 0o700)
        with (
            suppress(FileExistsError),
            open(tree.place(f"{STATE_DIRECTORY}/.gitignore"), "x") as file,
        ):
            file.write("*\n")
        os.makedirs(journal, exist_ok=True)


@contextmanager
def folder_lock(tree: Tree, seconds: float) -> Iterator[bool]:
    """It gives whether the lock was had in time."""
    lock = FileLock(tree.place(f"{STATE_DIRECTORY}/lock"))
    with suppress(Timeout):
        lock.acquire(seconds, poll_interval=0.002)
    try:
        yield lock.is_locked
    finally:
        lock.release()
