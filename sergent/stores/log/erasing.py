"""The part of an erase that all logs share. It runs in the erase's own transaction.

`scene_erasing`, `tables/erasing` and `folder/erasing` each find the row in their kind of commit.
`Eraser` then stores the rewritten commits, and clears the details, effects, proposals and web Runs
that may quote the row.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence

import sqlalchemy as sa

from sergent.authority.history_rewrite import no_such_row
from sergent.authority.proposal_table import holds_row
from sergent.scene.paths import Path
from sergent.stores.codec.encoding import to_text
from sergent.stores.database.database import Database
from sergent.stores.log.details import erased_details
from sergent.stores.log.pruning import clear_through
from sergent.stores.log.schema import commits, outbox
from sergent.stores.log.statements import Log, Row
from sergent.stores.schemas import has_table, proposals, web_runs

_BATCH = 500


def search_text_for(key: object) -> str:
    """A substring of any stored text that has `key`, so that other texts need not be decoded.

    It is empty, and so matches everything, if the key has no single sure spelling.
    """
    if type(key) is str and key.isascii():
        return to_text(key)[1:-1]
    return str(key) if type(key) is int and key.bit_length() < 64 else ""


class Eraser:
    def __init__(
        self,
        database: Database,
        transaction: sa.Connection,
        log: Log,
        *,
        owns_database: bool = False,
    ) -> None:
        """With `owns_database`, every proposal and web Run is this Scene's, under any name."""
        self._owns_database = owns_database
        self.transaction = transaction
        # This waits for any piece of a snapshot that is being written.
        self.scene = log.scene(lock=True)
        self._database, self._log = database, log
        self._ours = commits.c.scene == self.scene.id

    def commits_with(self, text: str) -> Iterator[Row]:
        """The commits whose changes contain `text`, oldest first.

        A pruned commit is included if it still has its changes, as it does while its effects are
        queued.
        """
        find = sa.func.instr if self._database.is_sqlite else sa.func.strpos
        query = sa.select(commits.c.revision, commits.c.changes).order_by(commits.c.revision)
        query = query.where(self._ours, commits.c.changes != "", find(commits.c.changes, text) > 0)
        last = -1
        while rows := self.transaction.execute(
            query.where(commits.c.revision > last).limit(_BATCH)
        ).all():
            yield from rows
            last = rows[-1].revision

    def finish(
        self,
        paths: Sequence[Path],
        changes: Mapping[int, str],
        touched: Collection[int],
        *,
        is_found: bool,
    ) -> None:
        """Store the commits' new `changes`, and clear all else about those that `touched` the row.

        `paths` are the places that the row has had. `is_found` says that the caller saw the row
        outside the commits, as in a snapshot. If it was nowhere, this raises `Reject`.
        """
        run, run_ids = self.transaction.execute, []
        for revision, text in changes.items():
            one, values = (self._ours, commits.c.revision == revision), {"changes": text}
            if revision in touched:
                old = run(sa.select(commits.c.run_id, commits.c.details).where(*one)).one()
                values["details"] = erased_details(old.details)
                run_ids.append(old.run_id)
            run(commits.update().where(*one).values(values))
        queued = sa.select(outbox.c.revision).where(outbox.c.scene == self.scene.id).distinct()
        for revision in set(self.transaction.scalars(queued)).intersection(touched):
            run(outbox.delete().filter_by(scene=self.scene.id, revision=revision))
        clear_through(self._log, -1, self.scene.first_revision, self.transaction)
        ended = self._end_proposals(paths, touched)
        if not (is_found or touched or ended):
            raise no_such_row(paths[0])
        self._drop_web_runs({*run_ids, *ended})

    def _rows_in(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return sa.true() if self._owns_database else table.c.scene_id == self.scene.scene_id

    def _end_proposals(self, paths: Sequence[Path], touched: Collection[int]) -> list[str]:
        """Delete the Patch of each proposal that has the row, and return their IDs."""
        if not has_table(self.transaction, proposals):
            return []
        ours = self._rows_in(proposals)
        with_bodies = sa.select(proposals).where(ours, proposals.c.body.is_not(None))
        rows = self.transaction.execute(with_bodies.with_for_update()).all()
        oldest = self.scene.first_revision
        ended = [row for row in rows if holds_row(row.body, paths, touched, oldest)]
        for row in ended:
            end = {"status": "expired", "ends_at": time.time()} if row.status == "waiting" else {}
            update = proposals.update().filter_by(scene_id=row.scene_id, id=row.id)
            self.transaction.execute(update.values(body=None, **end))
        return [row.id for row in ended]

    def _drop_web_runs(self, run_ids: set[str]) -> None:
        """Delete these Runs. Settled ones all go too, as their previews cannot be searched."""
        if not has_table(self.transaction, web_runs):
            return
        ours = self._rows_in(web_runs)
        self.transaction.execute(web_runs.delete().where(ours, web_runs.c.is_settled))
        live = self.transaction.scalars(sa.select(web_runs.c.run_id).where(ours))
        gone = web_runs.c.run_id.in_(run_ids.intersection(live))
        self.transaction.execute(web_runs.delete().where(ours, gone))
