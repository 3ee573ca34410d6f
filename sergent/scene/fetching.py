"""Fetches the rows of a Scene that lives in a Source, and caches them.

A Source supplies a `Reader` for each Table. Each Snapshot puts a `RowCache` in front of it, which
keeps every row and every query's answer as it was first seen. So a Snapshot does not change under
its reader while other programs write, and a Run can be replayed from its cache with no Source.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple, Protocol, TypedDict, TypeVar

from sergent.errors import Reject
from sergent.scene.pages import Touched
from sergent.scene.query import Pair, Query
from sergent.scene.shapes import ABSENT

T = TypeVar("T")

MAX_ROWS_READ = 10_000
UNREAD = "\0unread"
"""What `Reader.find` may give for a row that is a text, if the query did not need to read it."""
_LAYOUT = sha256(b"layout").hexdigest()
"""The key of the layout in `Fetched.answers`, whose keys are all digests."""


class Reader(Protocol):
    """One Table of a Source. Its rows are new and sealed. Every call may block."""

    def get(self, key: Any) -> Any:
        """The row, or `ABSENT` if there is none or `key` could not be a key of this Table."""

    def prefetch(self, keys: Sequence[Any]) -> list[Pair]:
        """Fetch several rows at once, where that is quicker. Any of them may be left out."""

    def find(self, query: Query, skipped: Collection[Any]) -> list[Pair]:
        """The rows that match, less those whose keys are `skipped`, in order."""

    def count(self, query: Query, skipped: Collection[Any]) -> int: ...

    def collate(self, name: str | int, texts: Collection[str]) -> Mapping[str, int]:
        """See `query.Collate`."""

    def new_key(self, above: int) -> int:
        """The next value of a sequence, or else one more than both `above` and every key."""

    def problem(self, rows: Sequence[Touched], scene: Any) -> str | None:
        """Why the Source would refuse these rows, or `None`.

        `scene` is `None` until the plan is complete.
        """

    def layout(self) -> str | None:
        """What the Source knows of the Table that its classes do not say: a `Layout`, as JSON."""


class ColumnLayout(TypedDict):
    type: str
    takes_null: bool
    is_generated: bool


class Reference(TypedDict):
    """Columns that hold the key of a row of `table`."""

    columns: list[str]
    table: str


class Layout(TypedDict):
    """A Table's key, columns and references. A column has the name of its field, if it has one."""

    key: list[str]
    columns: dict[str, ColumnLayout]
    references: list[Reference]
    is_read_only: bool


class Fetched(NamedTuple):
    """All that one Table of a Snapshot has learnt from its Source."""

    rows: dict[Any, Any]
    """Each row as it was first seen, or `ABSENT` if it was not there."""
    answers: dict[str, Any]
    """Each answer under a digest of its question.

    It is a list of keys, a number, a problem or the layout.
    """


class TooManyRows(Reject):
    """A read passed `max_rows_read`. It is a `Reject`, so a model is told and can ask for less."""

    kind = "limit_exceeded"

    def __init__(self, name: str, most: int) -> None:
        super().__init__(
            f"This would read more than {most:,} rows of {name}. Ask for fewer, with "
            f"{name}.find(where, limit=...), or raise sg.Limits(max_rows_read=...).",
            metadata={"limit": "max_rows_read", "allowed": most},
        )


class _Reads(NamedTuple):
    max_rows: int
    failures: list[Exception]


_READS: ContextVar[_Reads | None] = ContextVar("reads", default=None)


@contextmanager
def fetch_scope(max_rows: int | None = None) -> Iterator[None]:
    """Wraps hooks that may fetch rows, and sets their limit.

    If the Source fails, the block raises that error, even if a hook has caught it.
    """
    outer = _READS.get() or _Reads(MAX_ROWS_READ, [])
    reads = _Reads(max_rows or outer.max_rows, [])
    token = _READS.set(reads)
    try:
        yield
    except Exception as error:
        if not reads.failures or reads.failures[0] is error:
            raise
    finally:
        _READS.reset(token)
        outer.failures.extend(reads.failures)
    if reads.failures:
        raise reads.failures[0]


class RowCache:
    """One Table's rows as one Snapshot knows them. A row stays as it was first seen.

    Several versions share a cache. Each passes its own `written`: the rows that it has changed,
    with `ABSENT` for those that it has deleted.
    """

    __slots__ = ("fetched", "name", "reader")

    def __init__(self, name: str, reader: Reader, fetched: Fetched | None = None) -> None:
        self.name, self.reader = name, reader
        self.fetched = fetched or Fetched({}, {})

    def get(self, key: Any) -> Any:
        rows = self.fetched.rows
        if key in rows:
            return rows[key]
        return rows.setdefault(key, self._ask(self.reader.get, key))

    def prefetch(self, keys: Iterable[Any]) -> None:
        rows = self.fetched.rows
        if len(wanted := [key for key in keys if key not in rows]) > 1:
            for key, row in self._ask(self.reader.prefetch, wanted):
                rows.setdefault(key, row)

    def find(self, query: Query, written: Mapping[Any, Any]) -> list[Any]:
        most = reads.max_rows if (reads := _READS.get()) else MAX_ROWS_READ
        answers, question = self.fetched.answers, _question("find", query, written)
        # A refusal is cached as the limit that was passed, so that a replay is refused too.
        known = answers.get(question, 0)
        if type(known) is int and known < most:
            found = self._find(query, written, most)
            known = answers[question] = most if found is None else found
        if type(known) is int:
            raise TooManyRows(self.name, most)
        return list(known)

    def count(self, query: Query, written: Mapping[Any, Any]) -> int:
        answers, question = self.fetched.answers, _question("count", query, written)
        if question not in answers:
            others = self._ask(self.reader.count, query, written.keys())
            answers.setdefault(question, others + len(self._matching(query, written)))
        return int(answers[question])

    def new_key(self, above: int) -> int:
        return self._ask(self.reader.new_key, above)

    def layout(self) -> Layout | None:
        """The Table's layout. It is cached with the answers, so a replay with no Source has it."""
        answers = self.fetched.answers
        if _LAYOUT not in answers and (text := self._ask(self.reader.layout)):
            answers[_LAYOUT] = text
        return json.loads(answers[_LAYOUT]) if _LAYOUT in answers else None

    def check(self, rows: Sequence[Touched], scene: Any, others: Callable[[], object]) -> None:
        """Raise `Reject` if the Source would refuse `rows`.

        `others` gives the plan's other writes.
        """
        answers = self.fetched.answers
        problem = self._ask(self.reader.problem, rows, scene)
        if problem or any(type(a) is str and q != _LAYOUT for q, a in [*answers.items()]):
            # A refusal is kept, so that a replay with no database is refused too.
            question = _digest("problem", {key: row for key, _, row in rows}, others())
            problem = answers.setdefault(question, problem) if problem else answers.get(question)
        if problem:
            raise Reject(problem, metadata={"verification_issues": [problem]})

    def _find(self, query: Query, written: Mapping[Any, Any], most: int) -> list[Any] | None:
        """The keys that match in this version, or `None` if the Source has more than `most`."""
        from sergent.scene.equality import same  # imported here to avoid a cycle

        bounded = query._replace(
            limit=min(most + 1, most + 1 if query.limit is None else query.limit)
        )
        known = self.fetched.rows
        # Written rows are matched here, and the Source is told to skip them. To keep that list
        # short it starts with those that may match, and grows if the Source returns any other.
        before = {key: known.get(key, ABSENT) for key in written}
        own = {k: written[k] for k in query.asked_values(before) | query.asked_values(written)}
        while True:
            found = self._ask(self.reader.find, bounded, own.keys())
            if len(found) > most:
                return None
            # A row that another program has changed is matched as this version has it.
            stale = [
                k
                for k, row in found
                if k in written
                or (
                    known.get(k) is ABSENT
                    if row is UNREAD
                    else not same(known.setdefault(k, row), row)
                )
            ]
            if not stale:
                break
            own |= {key: written[key] if key in written else known[key] for key in stale}
        if not (matches := self._matching(query, own)):
            return [key for key, _ in found]
        return query.first_keys(found + matches, partial(self._ask, self.reader.collate))

    def _matching(self, query: Query, rows: Mapping[Any, Any]) -> list[Pair]:
        present = [pair for pair in rows.items() if pair[1] is not ABSENT]
        return present and query.matching(present, partial(self._ask, self.reader.collate))

    def _ask(self, question: Callable[..., T], *arguments: object) -> T:
        try:
            return question(*arguments)
        except (Reject, TypeError, ValueError):  # a bad query, not a failure of the Source
            raise
        except Exception as failure:
            if reads := _READS.get():
                reads.failures.append(failure)
            raise


def _question(verb: str, query: Query, written: Mapping[Any, Any]) -> str:
    """The cache key of a query. It omits the written rows' old values, which a record may lack."""
    return _digest(verb, query, frozenset(written), query.asked_values(written))


def _digest(*question: object) -> str:
    from sergent.scene.fingerprint import fingerprint

    return fingerprint(question)
