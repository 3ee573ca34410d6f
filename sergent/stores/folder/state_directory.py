"""The folder's `.sergent` directory, and the lock that admits one commit at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from sergent.errors import Failure
from sergent.stores.folder.tree import STATE_DIRECTORY, Tree

HISTORY = f"{STATE_DIRECTORY}/history.db"


def check_state_directory(tree: Tree) -> None:
    """Refuse links where Sergent is about to write, since the folder may come from a stranger."""
    for place in map(
        tree.place,
        (STATE_DIRECTORY, HISTORY, f"{STATE_DIRECTORY}/journal", f"{STATE_DIRECTORY}/lock"),
    ):
        if os.path.islink(place):
            raise Failure(f"{place} is a link. Remove it, and try again.", kind="store_damaged")


def make_state_directory(tree: Tree) -> None:
    """Create it for its owner alone, since the history holds files that others may not read."""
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
    """Wait up to `seconds` for the lock, and yield whether it was acquired."""
    lock = FileLock(tree.place(f"{STATE_DIRECTORY}/lock"))
    with suppress(Timeout):
        lock.acquire(seconds, poll_interval=0.002)
    try:
        yield lock.is_locked
    finally:
        lock.release()
