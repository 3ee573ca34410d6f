"""One authority's commits to a folder. The log's COMMIT decides whether a change stands.

A commit takes the folder's lock, opens a transaction on the log, changes the files under the
journal, commits that transaction and clears the journal. If a journal is left behind, the next
holder of the lock asks the log. It keeps the files if the log has the commit, and otherwise takes
them back.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import attrs
import sqlalchemy as sa

from sergent.authority.ledger import Decide, Entry, Erasure
from sergent.authority.snapshot import Version
from sergent.authority.source import LeftOut, SourceCommit, SourceLedger
from sergent.errors import Conflict, Failure
from sergent.scene.diff import exact_diff
from sergent.scene.fetching import Fetched, fetch_scope
from sergent.scene.paths import ABSENT, value_at
from sergent.scene.source_scene import source_scene, with_rows
from sergent.scene.steps import DiffStep
from sergent.scene.table import touched_rows
from sergent.stores.database.database import Database, check_still_open
from sergent.stores.folder.case_index import CaseIndex
from sergent.stores.folder.commit_format import dump_plan, load_plans, without_files
from sergent.stores.folder.erasing import erase_file
from sergent.stores.folder.files import File
from sergent.stores.folder.journal import Journal
from sergent.stores.folder.planning import DiskPlan, FileChange, FileChanged, disk_plan
from sergent.stores.folder.reader import FolderReader, on_disk
from sergent.stores.folder.scene import FolderScene
from sergent.stores.folder.state_directory import folder_lock, make_state_directory
from sergent.stores.folder.tree import Tree
from sergent.stores.log.details import entry_of
from sergent.stores.log.opening import has_committed
from sergent.stores.log.source_log import AlreadyCommitted, SourceLog, Written
from sergent.stores.log.statements import Row
from sergent.stores.schemas import FOLDERS


@attrs.define
class _OpenCommit:
    transaction: sa.Connection
    run_id: str
    undone: DiskPlan | None = None
    """In an undo: what the undone commit did on the disk."""
    logged: str = ""
    """The text of the changes, for the log."""


class FolderLedger(SourceLedger):
    def __init__(
        self, tree: Tree, database: Database, log: SourceLog, scene_id: str, *, has_own_store: bool
    ) -> None:
        self._has_own_store = has_own_store
        self.url, self.codec = database.url, log.codec
        self._tree, self._database, self._log, self._scene_id = tree, database, log, scene_id
        self._journal, self._case_index = Journal(tree), CaseIndex(tree)
        self._readers = {"files": FolderReader(tree, self._case_index)}
        self._commit: _OpenCommit | None = None

    def head(self) -> Version:
        self.recover(seconds=0)  # if the lock is held, the journal is of a commit under way
        return self._with_scene(self._log.head())

    def oldest(self) -> int:
        return self._log.first().revision

    def find(self, run_id: str) -> int | None:
        return self._log.find(run_id)

    def commits_between(self, after: int, through: int) -> Sequence[SourceCommit]:
        self._log.check_not_pruned(after)
        if after >= through:  # a Folder that is only read may have no database yet
            return []
        origin = self._origin

        def read(connection: sa.Connection) -> Any:
            rows = self._log.commits(after, through, connection)
            return rows, load_plans(origin, [row.changes for row in rows], connection)

        # In one read, or an erase or a prune could delete the file versions that the rows name.
        return list(map(self._source_commit, *self._database.read_consistently(read)))

    def _source_commit(self, row: Row, plan: Callable[[], DiskPlan]) -> SourceCommit:
        def scenes() -> tuple[Any, Any]:
            return self._scenes(plan().files)

        return SourceCommit(entry_of(self.codec, row, exact_diff(*scenes())[1]), scenes, LeftOut())

    def undone(self, revision: int, head: Version) -> tuple[Any, Any]:
        commit = self._commit
        assert commit
        row = self._log.to_undo(revision, commit.transaction)
        [plan] = load_plans(self._origin, [row.changes], commit.transaction)
        commit.undone = plan()
        return self._scenes([FileChange(path, now, was) for path, was, now in commit.undone.files])

    def write(
        self, head: Version, after: Any, steps: Sequence[DiffStep]
    ) -> tuple[Any, tuple[DiffStep, ...]]:
        commit = self._commit
        assert commit
        check_still_open(commit.transaction)
        rows = [row for row in touched_rows(head.value.files, after.files) if row[1] != row[2]]
        try:
            with on_disk(self._tree), self._case_index.writing([path for path, _, _ in rows]):
                plan = disk_plan(self._tree, rows, commit.undone)
                commit.logged = dump_plan(commit.transaction, self._origin, plan)
                self._journal.apply(plan, self._origin, commit.run_id)
        except FileChanged as changed:
            message = f"Another program changed {changed.path!r} during the commit. Try again."
            raise Conflict(message) from None
        # A text that brings its own BOM or carriage returns reads back without them.
        return exact_diff(head.value, _with_texts(head.value, plan.files))

    def append(self, run_id: str, decide: Decide, erases: Erasure | None = None) -> Entry | int:
        self._log.first()  # opening may write, so it cannot wait for the transaction
        self._database.ensure(FOLDERS)
        with ExitStack() as stack:
            with on_disk(self._tree):
                make_state_directory(self._tree)
                if not stack.enter_context(folder_lock(self._tree, self._database.timeout)):
                    raise self._database.unavailable("another commit holds the folder's lock")
            self._resolve_journal()
            try:
                written = self._write(run_id, decide, erases)
            except AlreadyCommitted as repeat:
                return repeat.revision
            with suppress(OSError):  # the commit stands, and the next one clears up
                self._journal.clear()
        self._log.mark_committed(written)
        return written.entry

    def recover(self, *, seconds: float) -> None:
        """Finish or take back a commit whose process has died."""
        if self._journal.is_pending():
            with on_disk(self._tree), folder_lock(self._tree, seconds) as is_held:
                if is_held:
                    self._resolve_journal()

    def _write(self, run_id: str, decide: Decide, erases: Erasure | None) -> Written:
        sent: Written | None = None

        def on_head(transaction: sa.Connection, head: Version) -> tuple[Entry, str]:
            self._commit = commit = _OpenCommit(transaction, run_id)
            with fetch_scope():
                entry, _ = decide(head := self._with_scene(head), transaction)
                if erases is None:
                    return entry, commit.logged
                is_found = value_at(head.value, erases.path) is not ABSENT
            eraser = self._log.eraser(transaction, owns_database=self._has_own_store)
            erase_file(eraser, erases.path, is_found=is_found)
            return entry, without_files(commit.logged, keep=())

        def attempt(transaction: sa.Connection) -> Written:
            nonlocal sent
            sent = None
            if self._journal.is_pending():  # the last attempt lost its connection
                self._clear(take_back=True)
            sent = self._log.add(transaction, run_id, partial(on_head, transaction), None)
            return sent

        try:
            return self._database.write(attempt)
        except BaseException as error:
            if sent is None:
                self._clear(take_back=True)
                raise
            try:  # the COMMIT may have gone through, and only the log can say
                stands = self._resolve_journal()
            except Failure:
                if isinstance(error, Failure):
                    error.metadata["run_id"] = run_id
                raise error from None
            if not isinstance(error, Failure):
                raise
            if not stands:
                raise self._database.unavailable(error.__cause__) from error
            return sent
        finally:
            self._commit = None

    def _resolve_journal(self) -> bool:
        """Keep or take back the journal's commit, and clear it. Returns whether one was kept."""
        with on_disk(self._tree):
            pending = self._journal.pending()
        stands = pending and has_committed(self._database, pending.origin, pending.run_id)
        if pending and stands is None and self._journal.is_done(pending):
            raise Failure(
                f"A commit to {self._tree.root} was cut short with its files in place, and its "
                "history is in another store. Open the folder once with that store=, which keeps "
                "the commit or takes it back. If that store is gone, keep the files as they are by "
                f"moving away {self._journal.place}, where each .old is an earlier file.",
                kind="store_damaged",
            )
        self._clear(take_back=not stands)
        return bool(stands)

    def _clear(self, *, take_back: bool) -> None:
        try:
            if take_back:
                self._journal.take_back()
        except OSError as error:
            raise Failure(
                f"A commit to {self._tree.root} failed, and could not be taken back ({error}). "
                "Mend that, and open the folder again, which takes it back.",
                kind="store_damaged",
            ) from error
        with on_disk(self._tree):
            self._journal.clear()

    @property
    def _origin(self) -> str:
        return str(self._log.first().origin)

    def _with_scene(self, head: Version) -> Version:
        scene = source_scene(FolderScene, self._readers)
        return head._replace(value=scene, scene_id=self._scene_id)

    def _scenes(self, files: Sequence[FileChange]) -> tuple[Any, Any]:
        """The Scenes before and after these changes. Neither reads those files from the disk."""
        known = Fetched({path: _text(was) for path, was, _ in files}, {})
        scene = source_scene(FolderScene, self._readers, {"files": known})
        return scene, _with_texts(scene, files)


def _with_texts(scene: Any, files: Sequence[FileChange]) -> Any:
    return with_rows(scene, {("files", path): _text(now) for path, _, now in files})


def _text(file: File | None) -> Any:
    return ABSENT if file is None else file.text
