"""Every text that a folder's commits have found in a file or left there.

The versions of a file are numbered. Some are stored whole, and the others as splices to the version
before. A whole version and the splices after it make a *chain*.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from hashlib import sha256
from typing import Any

import sqlalchemy as sa

from sergent.scene.text.splices import spliced, splices_between
from sergent.stores.database.database import check_format
from sergent.stores.database.errors import damaged
from sergent.stores.log.schema import commits
from sergent.stores.log.statements import Row
from sergent.stores.schemas import file_versions as _table
from sergent.stores.schemas import has_table

FORMAT = 1
"""The format of a folder's commits, which `folder/commit_format.py` describes."""
_LONGEST_CHAIN = 250
"""The most versions that may follow a whole one as splices."""

_of_file = (_table.c.origin == sa.bindparam("origin")) & (_table.c.file == sa.bindparam("file"))
_HEADER = sa.select(_table.c.number, _table.c.start, _table.c.digest).where(_of_file)
_LAST = _HEADER.order_by(_table.c.number.desc()).limit(1)
_start = sa.select(_table.c.start).where(_of_file, _table.c.number == sa.bindparam("first"))
_CHAIN = (
    sa.select(_table.c.number, _table.c.start, _table.c.body)
    .where(_of_file, _table.c.number <= sa.bindparam("last"))
    .where(_table.c.number >= _start.correlate(None).scalar_subquery())
    .order_by(_table.c.number)
)


class Chain:
    """Consecutive versions of a file, already fetched. It is quickest to ask for them in order."""

    def __init__(self, rows: Sequence[Any]) -> None:
        self._rows = {row.number: row for row in rows}
        self._cursor = -1, ""

    def text(self, number: int) -> str:
        try:
            start, (at, text) = self._rows[number].start, self._cursor
            if not start <= at <= number:
                at, text = start, json.loads(self._rows[start].body)
            for each in range(at + 1, number + 1):
                text = spliced(text, *json.loads(self._rows[each].body))
        except LookupError:
            raise damaged("The history lacks versions of a file") from None
        self._cursor = number, text
        return text


class Versions:
    """The stored versions of one file, in the history that `origin` identifies."""

    def __init__(self, connection: sa.Connection, origin: str, path: str) -> None:
        self._connection, self._which = connection, {"origin": origin, "file": digest(path)}
        self._latest: str | None = None

    def chain(self, numbers: Collection[int]) -> Chain:
        span = {"first": min(numbers), "last": max(numbers)}
        return Chain(self._connection.execute(_CHAIN, self._which | span).all())

    def digest_of(self, number: int) -> str:
        """A digest of the version's text. For an empty file it is empty, as that proves no move."""
        row = self._connection.execute(_HEADER.filter_by(number=number), self._which).one()
        return "" if row.digest == digest("") else str(row.digest)

    def keep_only(self, numbers: Collection[int]) -> None:
        """Delete the other versions. One that was a splice to a deleted version is stored whole."""
        run, ours = self._connection.execute, _table.update().filter_by(**self._which)
        start_of = {row.number: row.start for row in run(_HEADER, self._which)}
        for number in sorted(numbers):
            if start_of[number] != number and number - 1 not in numbers:
                body = json.dumps(self.chain([number]).text(number), ensure_ascii=False)
                later = ours.filter_by(start=start_of[number]).where(_table.c.number >= number)
                run(later.values(start=number))
                run(ours.filter_by(number=number).values(body=body))
                start_of = {row.number: row.start for row in run(_HEADER, self._which)}
        for number in start_of.keys() - numbers:
            run(_table.delete().filter_by(**self._which, number=number))

    def keep(self, text: str) -> int:
        """Store `text` as the next version, unless it is the latest already. Returns its number."""
        last, ours = self._connection.execute(_LAST, self._which).first(), digest(text)
        latest, self._latest = self._latest, text
        if last and last.digest == ours:
            return int(last.number)
        number, splices = last.number + 1 if last else 0, None
        if last and number - last.start <= _LONGEST_CHAIN:
            latest = self.chain([last.number]).text(last.number) if latest is None else latest
            splices = splices_between(latest, text)
        row = {"number": number, "start": last.start if last and splices else number}
        row |= {"digest": ours, "body": json.dumps(splices or text, ensure_ascii=False)}
        self._connection.execute(_table.insert(), self._which | row)
        return number


def load_commit(text: str) -> Any:
    commit = json.loads(text)
    check_format("A commit's files", commit["format"], FORMAT)
    return commit


def drop_unused_versions(transaction: sa.Connection, scene: Row) -> None:
    """Delete the versions that no commit refers to. The caller must hold the Scene's lock."""
    used = defaultdict[str, set[int]](set)
    with_text = sa.select(commits.c.changes).where(
        commits.c.scene == scene.id, commits.c.changes != ""
    )
    for text in transaction.scalars(with_text):
        for path, *sides in load_commit(text)["files"]:
            used[path].update(side[0] for side in sides if side)
    paths = {digest(path): path for path in used}
    counts = sa.select(_table.c.file, sa.func.count()).filter_by(origin=scene.origin)
    for file, count in transaction.execute(counts.group_by(_table.c.file)).all():
        if file not in paths:
            transaction.execute(_table.delete().filter_by(origin=scene.origin, file=file))
        elif count > len(numbers := used[paths[file]]):
            Versions(transaction, scene.origin, paths[file]).keep_only(numbers)


def has_versions(connection: sa.Connection, scene: Row) -> bool:
    any_of_it = sa.select(sa.exists().where(_table.c.origin == scene.origin))
    return has_table(connection, _table) and bool(connection.scalar(any_of_it))


def digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
