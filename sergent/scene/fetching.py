"""Fetching the rows of a Scene that lives in a Source, and keeping what was fetched."""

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
"""Like every question, it is kept as a digest."""


class Reader(Protocol):
    """One Table of a Source. Its rows are new and sealed. Every call may block."""

    def get(self, key: Any) -> Any:
        """The row, or `ABSENT`, which it also is for what could be no key of this Table."""

    def prefetch(self, keys: Sequence[Any]) -> list[Pair]:
        """Those of the rows that are quicker to get together. Any may be left out."""

    def find(self, query: Query, skipped: Collection[Any]) -> list[Pair]:
        """The rows that match, less those whose keys are `skipped`, in order."""

    def count(self, query: Query, skipped: Collection[Any]) -> int: ...

    def collate(self, name: str | int, texts: Collection[str]) -> Mapping[str, int]:
        """See `query.Collate`."""

    def new_key(self, above: int) -> int:
        """The next of a sequence, or else one more than every key and than `above`."""

    def problem(self, rows: Sequence[Touched], scene: Any) -> str | None:
        """Why the Source would not take these changes. `scene` is given once the plan is whole."""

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
    """A column goes by the name of its field, or by its own if it is only in the key."""

    key: list[str]
    columns: dict[str, ColumnLayout]
    references: list[Reference]
    is_read_only: bool


class Fetched(NamedTuple):
    """All that one Table of a Snapshot has learnt from its Source."""

    rows: dict[Any, Any]
    """Each as it was first seen, which may be `ABSENT`."""
    answers: dict[str, Any]
    """By a digest of the question: a list of keys, a number, a problem or the layout."""


class TooManyRows(Reject):
    """It is a refusal, so that a model is told and can ask for fewer."""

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
def reading(max_rows: int | None = None) -> Iterator[None]:
    """Around hooks that may fetch. If the Source fails, so does the block, whoever caught that."""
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
    """One Table's rows as one Snapshot knows them. The first sight of a row is the one that counts.

    `written` are the rows that a version has put in place of the Source's, or `ABSENT`.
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
        # A refusal is kept as the limit that was passed, so that a replay is refused too.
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
        """It is kept among the answers, so that a replay with no database has it too."""
        answers = self.fetched.answers
        if _LAYOUT not in answers and (text := self._ask(self.reader.layout)):
            answers[_LAYOUT] = text
        return json.loads(answers[_LAYOUT]) if _LAYOUT in answers else None

    def check(self, rows: Sequence[Touched], scene: Any, others: Callable[[], object]) -> None:
        """Raise `Reject` if the Source would not take the changes. `others` gives all the rest."""
        answers = self.fetched.answers
        problem = self._ask(self.reader.problem, rows, scene)
        if problem or any(type(a) is str and q != _LAYOUT for q, a in [*answers.items()]):
            # A refusal is kept, so that a replay with no database is refused too.
            question = _digest("problem", {key: row for key, _, row in rows}, others())
            problem = answers.setdefault(question, problem) if problem else answers.get(question)
        if problem:
            raise Reject(problem, metadata={"verification_issues": [problem]})

    def _find(self, query: Query, written: Mapping[Any, Any], most: int) -> list[Any] | None:
        """`None` if the Source has more than `most` such rows."""
        from sergent.scene.equality import same  # which is built on this module

        bounded = query._replace(
            limit=min(most + 1, most + 1 if query.limit is None else query.limit)
        )
        known = self.fetched.rows
        # The Source is told to skip only the written rows that may match, or that it may give.
        before = {key: known.get(key, ABSENT) for key in written}
        own = {k: written[k] for k in query.asked_values(before) | query.asked_values(written)}
        while True:
            found = self._ask(self.reader.find, bounded, own.keys())
            if len(found) > most:
                return None
            # A row that has changed since its first sight is judged as this version has it.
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
        except (Reject, TypeError, ValueError):  # the question was at fault, and not the Source
            raise
        except Exception as failure:
            if reads := _READS.get():
                reads.failures.append(failure)
            raise


def _question(verb: str, query: Query, written: Mapping[Any, Any]) -> str:
    """It leaves out what the written rows were before, which a record may not hold."""
    return _digest(verb, query, frozenset(written), query.asked_values(written))


def _digest(*question: object) -> str:
    from sergent.scene.fingerprint import fingerprint

    return fingerprint(question)
