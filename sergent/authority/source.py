"""What the commit path needs of a Source, which is state that other programs write too.

A Source's Scene is a record of Tables whose rows are fetched on demand, as `scene/fetching.py`
describes. Its revision counts only Sergent's commits, so an equal revision does not show that
nothing has changed. The protocol here is private.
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
from sergent.scene.fetching import fetch_scope
from sergent.scene.steps import DiffStep

S = TypeVar("S")
T = TypeVar("T")
SourceT = TypeVar("SourceT", bound="Source[Any]")


class LeftOut(NamedTuple):
    """Counts the changes of a past commit that the Scene's present classes cannot represent."""

    rows: int = 0
    values: int = 0
    """Values in a column that the Scene lacks, of a row that it has."""


class SourceCommit(NamedTuple):
    entry: Entry
    scenes: Callable[[], tuple[Any, Any]]
    """Gives two sealed Scenes that hold the commit's rows before and after it. It does no I/O."""
    left_out: LeftOut


class SourceLedger(Ledger, Protocol):
    """The ledger of a Source. Each `head()` is a new Scene that has fetched nothing.

    The head that `append` gives to `decide` reads current data, and locks it until the commit ends.
    """

    def at(self, revision: int) -> Version:
        raise Reject(
            f"Other programs write to this Scene too, so revision {revision} cannot be read whole. "
            "Keep the Snapshot from read() to use as base=, and see history() for what changed."
        )

    def entries(self, after: int, through: int) -> Sequence[Entry]:
        return [commit.entry for commit in self.commits_between(after, through)]

    def check_base(self, base: Version) -> None:
        """A restore needs no check, since a commit compares the rows."""
        return

    def pinned(self, revision: int) -> Ledger:
        return self

    def commits_between(self, after: int, through: int) -> Sequence[SourceCommit]:
        """As `entries`, with the rows of each commit."""

    def undone(self, revision: int, head: Version) -> tuple[Any, Any]:
        """Inside `decide`: two Scenes, with a commit's rows as it left and as it found them."""

    def write(
        self, head: Version, after: Any, steps: Sequence[DiffStep]
    ) -> tuple[Any, tuple[DiffStep, ...]]:
        """At the end of `decide`: write the changes to the Source.

        Returns the Scene and the diff as the Source stored them, with any generated values.
        """


class Source(ABC, Generic[S]):
    scene_type: type[S]
    _reads_only = False

    def _defaults(self, name: str | None, store: Store | None) -> tuple[str | None, Store | None]:
        """The name and the store to use, given the authority's. A Source may have its own."""
        return name, store

    @abstractmethod
    def _open(self, name: str | None, initial: Version, store: Store | None) -> SourceLedger:
        """Open the ledger, and leave any I/O that can wait until later. `initial` has no value."""


def only_to_read(source: SourceT) -> SourceT:
    """A copy of `source` whose authority cannot commit, and stores nothing of its own."""
    twin = copy.copy(source)
    twin._reads_only = True
    return twin


async def call_hooks(base: Version, max_rows: int | None, work: Callable[..., T], *args: Any) -> T:
    """Call `work`, which runs the user's hooks on `base`. For a Source it runs on a worker thread.

    A cancelled caller does not wait for that thread, so `work` must have no side effects.
    """
    if not base.fetches:
        with in_hook:
            return work(*args)

    def fetching() -> T:
        with in_hook, fetch_scope(max_rows):
            return work(*args)

    return await anyio.to_thread.run_sync(fetching, abandon_on_cancel=True)
