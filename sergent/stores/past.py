"""Past versions and commits, in today's classes."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sergent.authority.ledger import Entry
from sergent.scene.diff import apply_changes, inverse, settle
from sergent.stores.form import Form
from sergent.stores.head import Head
from sergent.stores.log import ROW_COST, Log, Row


def value_at(log: Log, form: Form, head: Head, revision: int) -> Any:
    """Rewind from the head, or from a snapshot where that is less work."""
    if revision < head.upgraded_at:
        snapshot, plain = _plain_at(log, form, revision, head.epoch)
        return form.upgraded(plain, snapshot.upgrades)
    decoder, value, start = form.codec.decoder(), head.version.value, head.version.revision
    snapshot = log.snapshot_after(revision, form.upgrades)
    if snapshot and (start - snapshot.revision) * ROW_COST > snapshot.size:
        value, start = form.codec.loads(log.value_of(snapshot), decoder), snapshot.revision
    for row in reversed(log.commits(revision, start)):
        value = apply_changes(value, inverse(form.codec.load_changes(row.changes, decoder)))
    return value


def entries_between(log: Log, form: Form, head: Head, after: int, through: int) -> list[Entry]:
    rows, decoder = log.commits(after, through, details=True), form.codec.decoder()
    old = max(0, head.upgraded_at - after)
    entries = list(_upgraded_entries(log, form, rows[:old]))
    for row in rows[old:]:
        entries.append(form.entry(row, form.codec.load_changes(row.changes, decoder)))
    return entries


def _plain_at(log: Log, form: Form, revision: int, epoch: int) -> tuple[Row, Any]:
    snapshot, decoder = log.snapshot_before(revision, epoch), form.codec.decoder(plain=True)
    plain = form.codec.loads(log.value_of(snapshot), decoder)
    return snapshot, form.replay(plain, log.commits(snapshot.revision, revision), decoder)


def _upgraded_entries(log: Log, form: Form, rows: Sequence[Row]) -> Iterator[Entry]:
    """An upgrade function converts Scenes, so a commit is the difference of two converted ones."""
    for epoch, group in groupby(rows, lambda row: row.epoch):
        of_epoch = list(group)
        snapshot, plain = _plain_at(log, form, of_epoch[0].revision - 1, epoch)
        value = form.upgraded(plain, snapshot.upgrades)
        for row in of_epoch:
            plain = form.replay(plain, [row], form.codec.decoder(plain=True))
            value, changes = settle(value, form.upgraded(plain, snapshot.upgrades))
            yield form.entry(row, changes)
