"""`Folder`: a directory of text files as a Scene."""

import os

import sqlalchemy as sa

from sergent.authority.ledger import Store
from sergent.authority.snapshot import Version
from sergent.authority.source import Source, SourceLedger
from sergent.ids import derived_id
from sergent.stores.folder.ledger import FolderLedger
from sergent.stores.folder.reader import on_disk
from sergent.stores.folder.scene import FolderScene
from sergent.stores.folder.state_directory import (
    HISTORY,
    check_state_directory,
    make_state_directory,
)
from sergent.stores.folder.tree import Tree
from sergent.stores.log.opening import FOLDER_BINDING
from sergent.stores.store import SqlStore, database_of

_NAME = "folder"


class Folder(Source[FolderScene]):
    """A directory of text files, to give to an authority in place of a Scene's value.

    The Scene is a `FolderScene`, and each file is read when it is first touched. A commit changes
    all of its files or none, even if the process dies. Links, `.git`, `.sergent` and whatever a
    `.gitignore` excludes can be neither read nor changed.

        notes = sg.SharedSceneAuthority(Folder("notes"))
        print(notes.read().scene.files["may.md"])

    The history is kept in the folder's `.sergent` directory, unless the authority is given a
    `store=`.

    Args:
        path: A directory that exists.

    Attributes:
        scene_type: The class of the Scene, which is always `FolderScene`.

    Raises:
        ValueError: `path` is not a directory.
    """

    scene_type = FolderScene

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not os.path.isdir(path):
            raise ValueError(f"{os.fspath(path)!r} is no directory. Make it, or correct the path.")
        self._tree = Tree(os.path.realpath(path))
        self._own_store = SqlStore(sa.URL.create("sqlite", database=self._tree.place(HISTORY)))
        database_of(self._own_store).may_be_absent = True

    def __repr__(self) -> str:
        return f"<Folder {self._tree.root}>"

    def _defaults(self, name: str | None, store: Store | None) -> tuple[str | None, Store | None]:
        return (name, store) if store else (_NAME if name is None else name, self._own_store)

    def _open(self, name: str | None, initial: Version, store: Store | None) -> SourceLedger:
        assert name is not None and isinstance(store, SqlStore)
        first, database = initial, database_of(store)
        check_state_directory(self._tree)
        # The folder's own store has one history, whatever the authority is called.
        if is_own := store is self._own_store:
            name, first = _NAME, initial._replace(scene_id=derived_id("scene", _NAME))
            if not self._reads_only:
                with on_disk(self._tree):
                    make_state_directory(self._tree)
        log = store._open_log(name, first, FolderScene, FOLDER_BINDING, reads_only=self._reads_only)
        ledger = FolderLedger(self._tree, database, log, initial.scene_id, has_own_store=is_own)
        ledger.recover(seconds=database.timeout)
        return ledger


def own_store(folder: Folder) -> SqlStore:
    """The store in the folder's `.sergent` directory."""
    return folder._own_store


def has_history(folder: Folder) -> bool:
    """Whether the folder's own store exists. This creates nothing."""
    check_state_directory(folder._tree)
    return os.path.isfile(folder._tree.place(HISTORY))
