"""Finding names that differ only in case, without listing a large directory for each new file."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sergent.stores.folder.scene import parents_of
from sergent.stores.folder.tree import Tree, folded


class CaseIndex:
    """A cache of directory listings, each of which holds until its directory's time changes."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._listings: dict[str, tuple[int, dict[str, set[str]]]] = {}
        """By directory: when it was last changed, and its names by their folded form."""

    def matching(self, path: str) -> list[str]:
        """The existing paths in the directory of `path` that have its name, in any case."""
        parent, slash, name = path.rpartition("/")
        if (changed_at := self._changed_at(parent)) is None:
            return []
        if not self._is_current(parent):
            listing: dict[str, set[str]] = {}
            for each in os.listdir(self._tree.place(parent)):
                listing.setdefault(folded(each), set()).add(each)
            self._listings[parent] = changed_at, listing
        names = sorted({name, *self._listings[parent][1].get(folded(name), ())})
        return [*filter(self._tree.has, (parent + slash + each for each in names))]

    @contextmanager
    def writing(self, paths: Collection[str]) -> Iterator[None]:
        """Wrap a commit. Its own names are added to the listings, so that those stay valid."""
        parts = {part.rpartition("/") for path in paths for part in (*parents_of(path), path)}
        current = [(parent, name) for parent, _, name in parts if self._is_current(parent)]
        yield
        for parent, name in current:
            listing = self._listings[parent][1]
            listing.setdefault(folded(name), set()).add(name)
            self._listings[parent] = self._changed_at(parent) or 0, listing

    def _is_current(self, directory: str) -> bool:
        kept = self._listings.get(directory)
        return kept is not None and kept[0] == self._changed_at(directory)

    def _changed_at(self, directory: str) -> int | None:
        place = self._tree.place(directory)
        return os.stat(place).st_mtime_ns if os.path.isdir(place) else None
