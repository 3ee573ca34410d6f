"""Writes snapshots. A large text is stored in pieces, so that no transaction is long.

The snapshot's own row is written last, so a reader never finds a snapshot that lacks a piece.
Pieces that belong to no snapshot are *strays*, which a later snapshot deletes.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import sqlalchemy as sa

from sergent.stores.database.database import Database
from sergent.stores.database.prepared import PreparedStatement
from sergent.stores.log.schema import new_stamp, pieces, snapshots
from sergent.stores.log.statements import Log, Rewritten, Row

Columns = dict[str, Any]


def _insert_if_new(table: sa.Table) -> PreparedStatement:
    """An INSERT that skips a row that exists, as text that both databases take.

    SQLAlchemy would compile its own form of this again at every call.
    """
    names = table.c.keys()
    values = ", ".join(f":{name}" for name in names)
    text = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({values}) ON CONFLICT DO NOTHING"
    return PreparedStatement(sa.text(text), has_rows=False)


_ADD_PIECE, _ADD_SNAPSHOT = _insert_if_new(pieces), _insert_if_new(snapshots)


class Header(NamedTuple):
    """A snapshot's row, without its text."""

    scene: int
    revision: int
    epoch: int
    upgrades: int
    layout: str
    stamp: int
    defaults: str | None

    @classmethod
    def of(cls, row: Row) -> "Header":
        return cls(*(getattr(row, name) for name in cls._fields))


def put_snapshot(transaction: sa.Connection, header: Header, text: Iterable[str]) -> int:
    """Write a snapshot within a transaction that holds the Scene's lock. Returns its size."""
    row = _with_pieces(header, text, partial(transaction.execute, pieces.insert()))
    transaction.execute(snapshots.insert(), row)
    return int(row["size"])


def write_snapshot(database: Database, log: Log, header: Header, text: Iterable[str]) -> None:
    """Write a snapshot while others commit, with one transaction for each piece.

    Raises `Rewritten` if an erase or a prune has outdated the text.
    """
    count = 0

    def add_piece(piece: Columns, transaction: sa.Connection) -> None:
        log.within(transaction).lock_history(header.revision, share=True)
        _ADD_PIECE.run(transaction, piece)

    def finish(transaction: sa.Connection) -> None:
        scene = log.within(transaction).lock_history(header.revision, share=False)
        if not count:
            _ADD_SNAPSHOT.run(transaction, row)
            return
        ours = {"scene": header.scene, "revision": header.revision, "token": row["pieces"]}
        if transaction.scalar(sa.select(sa.func.count(pieces.c.number)).filter_by(**ours)) != count:
            raise Rewritten(scene.first_revision)  # a later snapshot took them for strays
        _ADD_SNAPSHOT.run(transaction, row)
        drop_stray_pieces(transaction, header.scene, header.revision)

    def store(piece: Columns) -> None:
        nonlocal count
        database.write(partial(add_piece, piece), idempotent=True)
        count += 1

    row = _with_pieces(header, text, store)
    database.write(finish, idempotent=True)


def replace_snapshot(transaction: sa.Connection, header: Header, text: Iterable[str]) -> None:
    """Give a snapshot a new text. The pieces of the old text become strays."""
    key = (snapshots.c[name] == getattr(header, name) for name in ("scene", "revision", "epoch"))
    transaction.execute(snapshots.delete().where(*key))
    put_snapshot(transaction, header, text)


def drop_stray_pieces(transaction: sa.Connection, scene: int, through: int) -> None:
    """Delete the pieces of no snapshot, as a dead writer leaves. It needs the Scene's lock."""
    has_snapshot = sa.exists().where(
        snapshots.c.scene == pieces.c.scene,
        snapshots.c.revision == pieces.c.revision,
        snapshots.c.pieces == pieces.c.token,
    )
    strays = pieces.c.scene == scene, pieces.c.revision <= through, ~has_snapshot
    transaction.execute(pieces.delete().where(*strays))


def _with_pieces(
    header: Header, text: Iterable[str], store: Callable[[Columns], object]
) -> Columns:
    """The snapshot's own row, which holds the last piece. `store` is given the others."""
    place = {"scene": header.scene, "revision": header.revision, "token": new_stamp()}
    row: Columns = header._asdict() | {"size": 0, "pieces": None}
    for number, piece in enumerate(text):
        if number:
            store(place | {"number": number, "text": row["value"]})
            row["pieces"] = place["token"]
        row["value"] = piece
        row["size"] += len(piece)
    return row
