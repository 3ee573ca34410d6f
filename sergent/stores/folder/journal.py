"""Changing many files so that all of it can be taken back, even by another process after a crash.

The journal is a directory. File number N of the plan has its new bytes in `N.new` until they are
renamed into place, and its old self in `N.old`. So what is left there tells how far a commit got,
and taking it back needs only renames, which a full disk allows. `plan.json` is written last and
removed first: without it, no file of the folder is in doubt.
"""

import json
import logging
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from sergent.errors import Failure
from sergent.stores.folder.files import File, read_file
from sergent.stores.folder.planning import Directory, DiskPlan, FileChanged
from sergent.stores.folder.scene import parents_of
from sergent.stores.folder.tree import STATE_DIRECTORY, Tree

FORMAT = "sergent.journal.v1"
_logger = logging.getLogger("sergent.stores")


class Pending(NamedTuple):
    """The contents of `plan.json`: a commit that stands if the log of `origin` has its Run ID."""

    origin: str
    run_id: str
    files: list[tuple[str, bool, str | None]]
    """Each path, whether there was a file, and a digest of the new one."""
    made: list[str]
    emptied: dict[str, Directory]


class Journal:
    """Whoever calls anything but `is_pending` must hold the folder's lock."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.place = tree.place(f"{STATE_DIRECTORY}/journal")
        self._plan = os.path.join(self.place, "plan.json")

    def is_pending(self) -> bool:
        return os.path.exists(self._plan)

    def pending(self) -> Pending | None:
        if not self.is_pending():
            return None
        try:
            data = json.loads(Path(self._plan).read_bytes())
        except ValueError:
            raise Failure(
                f"{self._plan} is damaged, so a commit that was cut short cannot be taken back. "
                "Move that directory away, and check the files. Each .old in it is an earlier one.",
                kind="store_damaged",
            ) from None
        if (found := data.pop("format")) != FORMAT:
            raise Failure(
                f"{self._plan} has the format {found!r}, and this release reads {FORMAT!r}. "
                "Upgrade Sergent. Nothing was changed.",
                kind="store_format",
            )
        return Pending(**data)

    def apply(self, plan: DiskPlan, origin: str, run_id: str) -> None:
        """Make the changes durably. They can be taken back until `clear` is called."""
        self._stage(plan, origin, run_id)
        numbered = list(enumerate(plan.files))
        for number, (path, before, after) in numbered:
            if after is None:
                os.replace(self._unchanged(path, before), self._old(number))
        self._remove_if_empty(plan.emptied)
        for directory, like in plan.made.items():
            _make(self._unchanged(directory, None), like)
        for number, (path, before, after) in numbered:
            if after is not None:
                os.replace(self._new(number), self._unchanged(path, before))
        for number, (path, before, _) in numbered:  # a program may have had the old file open
            if before and read_file(self._old(number)) != before:
                raise FileChanged(path)
        self._sync_parents(change.path for change in plan.files)

    def is_done(self, pending: Pending) -> bool:
        """Whether every file is in place. If not, no log can have the commit."""
        return all(
            not os.path.exists(self._new(number)) if digest else os.path.exists(self._old(number))
            for number, (_, _, digest) in enumerate(pending.files)
        )

    def take_back(self) -> None:
        """Restore each file that nobody has changed since. It may be cut short and done again."""
        if pending := self.pending():
            numbered = [(n, *file) for n, file in enumerate(pending.files)]
            for number, path, existed, digest in numbered:
                if digest and not os.path.exists(self._new(number)):
                    self._put_back(pending, number, path, existed, digest)
            self._remove_if_empty(pending.made)
            for number, path, existed, digest in numbered:
                if not digest:
                    self._put_back(pending, number, path, existed, digest)
            self._sync_parents(path for path, _, _ in pending.files)

    def clear(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._plan)
        for name in os.listdir(self.place):
            os.unlink(os.path.join(self.place, name))

    def _stage(self, plan: DiskPlan, origin: str, run_id: str) -> None:
        """Write the new files, link the old ones, then write the plan, all in the journal."""
        for number, (path, before, after) in enumerate(plan.files):
            if after:
                _write(self._new(number), after)
            if before and after:
                place = self._unchanged(path, before)
                try:
                    os.link(place, self._old(number))
                except OSError:  # some file systems have no hard links
                    _write(self._old(number), before)
        files = [(path, bool(before), _digest(after)) for path, before, after in plan.files]
        pending = Pending(origin, run_id, files, [*plan.made], {**plan.emptied})
        _write(f"{self._plan}.new", File(json.dumps({"format": FORMAT, **pending._asdict()})))
        # Otherwise a power cut could lose a staged file, which would then seem to have been renamed
        # into place.
        _sync(self.place)
        os.replace(f"{self._plan}.new", self._plan)
        _sync(self.place)

    def _unchanged(self, path: str, file: File | None) -> str:
        """The place of `path`, which must still hold `file`, or nothing if that is `None`."""
        place = self._tree.place(path)
        if self._tree.why_outside(path) or (
            read_file(place) != file if file else os.path.lexists(place)
        ):
            raise FileChanged(path)
        return place

    def _put_back(
        self, pending: Pending, number: int, path: str, existed: bool, digest: str | None
    ) -> None:
        tree, old = self._tree, self._old(number)
        if existed and not os.path.exists(old):  # it was never moved, or is back already
            return
        place, parents = tree.place(path), [(p, tree.place(p)) for p in parents_of(path)]
        is_as_left = not tree.why_outside(path) and (
            _digest(read_file(place)) == digest
            if digest
            else not (os.path.lexists(place) or any(os.path.isfile(p) for _, p in parents))
        )
        if not is_as_left:
            self._save_old_copy(pending, old, path)
        elif existed:
            for parent, parent_place in parents:
                if not os.path.isdir(parent_place):
                    _make(parent_place, pending.emptied.get(parent))
            os.replace(old, place)
        else:
            os.replace(place, self._new(number))

    def _save_old_copy(self, pending: Pending, old: str, path: str) -> None:
        """Save the earlier contents of a file that someone has changed since the commit."""
        if os.path.exists(old):
            name = sha256(f"{pending.run_id}/{path}".encode(errors="replace")).hexdigest()[:16]
            os.replace(old, kept := self._tree.place(f"{STATE_DIRECTORY}/kept-{name}"))
            _logger.warning(
                "A commit was taken back, but %r has been changed since, and stays as it is. "
                "What it held before the commit is in %s.",
                *(path, kept),
            )

    def _remove_if_empty(self, directories: Iterable[str]) -> None:
        for directory in reversed([*directories]):
            if not self._tree.why_outside(directory):
                with suppress(OSError):
                    os.rmdir(self._tree.place(directory))

    def _sync_parents(self, paths: Iterable[str]) -> None:
        for parent in {parent for path in paths for parent in ("", *parents_of(path))}:
            # It may have been emptied, or be one that this user can only pass through.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                _sync(self._tree.place(parent))

    def _new(self, number: int) -> str:
        return os.path.join(self.place, f"{number}.new")

    def _old(self, number: int) -> str:
        return os.path.join(self.place, f"{number}.old")


def _digest(file: File | None) -> str | None:
    return None if file is None else sha256(file.saved.encode()).hexdigest()


def _write(place: str, file: File) -> None:
    with open(place, "xb") as opened:
        opened.write(file.saved.encode())
        opened.flush()
        _set_permissions(place, file.mode, file.owner)
        os.fsync(opened.fileno())


def _make(place: str, like: Directory | None) -> None:
    os.mkdir(place)
    if like:
        _set_permissions(place, like[0], like[1:])


def _set_permissions(place: str, mode: int | None, owner: Sequence[int] | None) -> None:
    if owner and os.name == "posix":
        for user, group in (owner, (-1, owner[1])):  # only root may set the user
            with suppress(PermissionError):
                os.chown(place, user, group)
    if mode is not None:
        os.chmod(place, mode)


def _sync(directory: str) -> None:
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
