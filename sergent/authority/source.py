"""Sources: state that other programs read and write too. The protocol here is private.

A Source's Scene is a record of Tables. `scene/fetching.py` has what fetches their rows.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import anyio.to_thread

from sergent.authority.ledger import Entry, Ledger, Store
from sergent.authority.snapshot import Version
from sergent.errors import Reject
from sergent.proposals.hooks import in_hook
from sergent.scene.fetching import reading
from sergent.scene.steps import DiffStep

S = TypeVar("S")
T = TypeVar("T")
SourceT = TypeVar("SourceT", bound="Source[Any]")


class LeftOut(NamedTuple):
    """What a commit changed that today's Scene has no place for, and so is not in its changes."""

    rows: int = 0
    values: int = 0
    """Those that it set in a row that is there, but in a column that is not."""


class PastCommit(NamedTuple):
    entry: Entry
    scenes: Callable[[], tuple[Any, Any]]
    """Gives, with no I/O, sealed Scenes with its rows at hand as they were before and after."""
    left_out: LeftOut


class SourceLedger(Ledger, Protocol):
    """Each `head()` is a new Scene that has fetched nothing.

    The head that `append` gives to `decide` reads the truth, and holds it until the commit ends.
    """

    def at(self, revision: int) -> Version:
        raise Reject(
            f"Other programs write to this Scene too, so revision {revision} cannot be read whole. "
            "Keep the Snapshot from read() to use as base=, and see history() for what changed."
        )

    def entries(self, after: int, through: int) -> Sequence[Entry]:
        return [past.entry for past in self.past(after, through)]

    def check_base(self, base: Version) -> None:
        """A restore needs no check, since a commit compares the rows."""
        return

    def pinned(self, revision: int) -> Ledger:
        return self

    def past(self, after: int, through: int) -> Sequence[PastCommit]:
        """As `entries`."""

    def undone(self, revision: int, head: Version) -> tuple[Any, Any]:
        """Inside `decide`: a Scene with a commit's rows as it left them, and one without it."""

    def write(
        self, head: Version, after: Any, steps: Sequence[DiffStep]
    ) -> tuple[Any, tuple[DiffStep, ...]]:
        """At the end of `decide`: make the changes, and give them as the Source now has them."""


class Source(ABC, Generic[S]):
    scene_type: type[S]
    _reads_only = False

    def _defaults(self, name: str | None, store: Store | None) -> tuple[str | None, Store | None]:
        """The name and the store to use, given the authority's. A Source may have its own."""
        return name, store

    @abstractmethod
    def _open(self, name: str | None, initial: Version, store: Store | None) -> SourceLedger:
        """`initial` has no value. It does no I/O that could be left until later."""


def only_to_read(source: SourceT) -> SourceT:
    """A copy whose authority stores nothing of Sergent's, and cannot commit."""
    twin = copy.copy(source)
    twin._reads_only = True
    return twin


async def call_hooks(base: Version, max_rows: int | None, work: Callable[..., T], *args: Any) -> T:
    """Call what runs hooks on `base`. If they may fetch rows, that is on a worker thread.

    A cancelled caller does not wait for the thread, so `work` must only return what it finds.
    """
    if not base.fetches:
        with in_hook:
            return work(*args)

    def fetching() -> T:
        with in_hook, reading(max_rows):
            return work(*args)

    return await anyio.to_thread.run_sync(fetching, abandon_on_cancel=True)
