"""Where a Scene's proposals wait. This protocol between an authority and its store is private."""

from __future__ import annotations

import json
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from sergent.errors import Failure
from sergent.scene.json_form import json_path
from sergent.scene.paths import Path

Status = Literal["waiting", "committed", "declined", "expired"]

MAX_WAITING, MAX_WAITING_PER_AUTHOR = 1000, 100
KEPT_SECONDS = 7 * 24 * 3600
"""How long the outcome of a proposal can still be read."""


class ProposalRow(NamedTuple):
    id: str
    author: str
    """The principal as JSON, or an empty string."""
    digest: str
    created_at: float
    ends_at: float | None
    """When it was answered or, while it waits, when it will expire."""
    body: str | None
    """The proposal as JSON. It holds rows of the Scene, so it is dropped once it is answered."""
    status: Status = "waiting"
    revision: int | None = None

    def as_of(self, now: float) -> ProposalRow:
        if self.status == "waiting" and self.ends_at is not None and self.ends_at <= now:
            return self._replace(status="expired", body=None)
        return self

    def gives_way_to(self, new: ProposalRow) -> bool:
        """Whether `new` may replace this row, which has the same ID.

        Its author may replace it with other work, or after it has expired, but never once it is
        committed.
        """
        is_other = self.digest != new.digest or self.status == "expired"
        return self.author == new.author and self.status != "committed" and is_other


class ProposalTable(Protocol):
    """The proposals of one Scene. Any call may block. Only `add` creates anything."""

    def add(self, row: ProposalRow) -> ProposalRow:
        """Store `row`, unless an existing one does not `gives_way_to` it. Returns the one kept."""

    def get(self, id: str) -> ProposalRow | None: ...

    def waiting(self, author: str | None) -> list[ProposalRow]:
        """The proposals that wait, oldest first. With `None`, those of every author."""

    def answer(self, id: str, digest: str, revision: int | None, commit: Any = None) -> bool:
        """Mark a waiting proposal as committed at `revision`, or as declined if that is `None`.

        Returns `False` if it is not waiting or has another digest. Given a `PendingCommit`, the
        mark is rolled back if that commit fails.
        """


def holds_row(body: str, paths: Sequence[Path], commits: Collection[int], oldest: int) -> bool:
    """Whether a proposal changes the row at one of `paths`, or undoes one of `commits`.

    An undo of a commit that is no longer kept counts too, since nobody can tell what it changed.
    """
    proposal = json.loads(body)
    if "patch" not in proposal:
        return proposal["undoes"] in commits or bool(proposal["undoes"] <= oldest)
    patch = json.loads(proposal["patch"])
    changed = [each["path"] for each in (*patch["rows"], *patch["preview"]["changes"])]
    rows = list(map(json_path, paths))
    return any(row[: len(path)] == path[: len(row)] for row in rows for path in changed)


def check_room(authors: list[str], author: str) -> None:
    """Raise if `author` may not add a proposal. `authors` are those of the ones that wait."""
    if len(authors) >= MAX_WAITING:
        who, most = "This Scene has", MAX_WAITING
    elif author and authors.count(author) >= MAX_WAITING_PER_AUTHOR:
        who, most = "You have", MAX_WAITING_PER_AUTHOR
    else:
        return
    raise Failure(
        f"{who} {most:,} proposals waiting, which is the limit. Have some approved or declined.",
        kind="limit_exceeded",
        metadata={"limit": "waiting_proposals", "allowed": most},
    )


class MemoryProposals:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._rows: dict[str, ProposalRow] = {}

    def add(self, row: ProposalRow) -> ProposalRow:
        with self._lock:
            if (old := self.get(row.id)) and not old.gives_way_to(row):
                return old
            check_room([each.author for each in self._waiting() if each.id != row.id], row.author)
            # Old outcomes make room, so that memory is bounded however many there are.
            ended = [id for id in self._rows if self._status(id) != "waiting"]
            for id in ended[:-MAX_WAITING]:
                del self._rows[id]
            self._rows.pop(row.id, None)
            self._rows[row.id] = row
            return row

    def get(self, id: str) -> ProposalRow | None:
        row = self._rows.get(id)
        return row and row.as_of(time.time())

    def waiting(self, author: str | None) -> list[ProposalRow]:
        with self._lock:
            return [row for row in self._waiting() if author in (None, row.author)]

    def answer(self, id: str, digest: str, revision: int | None, commit: Any = None) -> bool:
        with self._lock:
            row = self.get(id)
            if not (row and row.status == "waiting" and row.digest == digest):
                return False
            status: Status = "declined" if revision is None else "committed"
            self._rows[id] = row._replace(
                status=status, revision=revision, ends_at=time.time(), body=None
            )
        if commit:
            commit.on_rollback(lambda: self._put_back(row))
        return True

    def end(self, is_wanted: Callable[[str], bool]) -> bool:
        """Expire each proposal whose body `is_wanted` picks. Returns whether there were any."""
        with self._lock:
            rows = [row for row in self._rows.values() if row.body and is_wanted(row.body)]
            for row in rows:
                self._rows[row.id] = row._replace(status="expired", ends_at=time.time(), body=None)
        return bool(rows)

    def _put_back(self, row: ProposalRow) -> None:
        with self._lock:
            self._rows[row.id] = row

    def _status(self, id: str) -> Status:
        return self._rows[id].as_of(time.time()).status

    def _waiting(self) -> list[ProposalRow]:
        return [row for id, row in self._rows.items() if self._status(id) == "waiting"]
