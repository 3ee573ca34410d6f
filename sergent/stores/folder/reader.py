"""The files of a folder, as the rows of a Table. See `scene.fetching.Reader`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from sergent.errors import Failure
from sergent.scene.fetching import UNREAD
from sergent.scene.pages import Touched
from sergent.scene.query import Pair, Query, Range
from sergent.scene.shapes import ABSENT
from sergent.stores.folder.case_index import CaseIndex
from sergent.stores.folder.files import read_file
from sergent.stores.folder.refusals import refusals
from sergent.stores.folder.scene import why_not_text
from sergent.stores.folder.tree import Tree
from sergent.waiting import on_event_loop


@contextmanager
def on_disk(tree: Tree) -> Iterator[None]:
    """Turn an `OSError` into `store_unavailable`. Use it only where nothing has been changed."""
    try:
        yield
    except OSError as error:
        raise Failure(
            f"The folder {tree.root} is not available ({error}), and nothing was changed. "
            "Check its disk for space, and its permissions, and try again.",
            kind="store_unavailable",
            metadata={"retryable": True},
        ) from error


class FolderReader:
    def __init__(self, tree: Tree, case_index: CaseIndex) -> None:
        self._tree, self._case_index = tree, case_index

    def get(self, key: Any) -> Any:
        with self._reading():
            file = self._tree.read(key)
        return ABSENT if file is None else file.text

    def prefetch(self, keys: Sequence[Any]) -> list[Pair]:
        return []

    def find(self, query: Query, skipped: Collection[Any]) -> list[Pair]:
        with self._reading():
            matches = self._matches(query, skipped)
            rows = dict(matches if query.order else islice(matches, query.limit))
        return [(path, rows[path]) for path in query.first_keys([*rows.items()])]

    def count(self, query: Query, skipped: Collection[Any]) -> int:
        with self._reading():
            return sum(1 for _ in self._matches(query, skipped))

    def collate(self, name: str | int, texts: Collection[str]) -> Mapping[str, int]:
        return {text: rank for rank, text in enumerate(sorted(texts))}

    def new_key(self, above: int) -> int:
        raise TypeError("new_key gives an int, and a file's key is its path.")

    def problem(self, rows: Sequence[Touched], scene: Any) -> str | None:
        with on_disk(self._tree):
            return next(
                refusals(self._tree, self._case_index, rows, is_whole=scene is not None), None
            )

    def layout(self) -> None:
        return None

    def _matches(self, query: Query, skipped: Collection[Any]) -> Iterator[Pair]:
        """The matching files, in order of path.

        Files are read only if the query is about their text, and then those that are not text are
        skipped.
        """
        by_path = Query(tuple(each for each in query.where if each[0] != "text"))
        reads = "text" in dict([*query.where, *query.order])
        span = dict(query.where).get("key")
        for path in self._tree.paths(*((span.min or "", span.max) if type(span) is Range else ())):
            if path not in skipped and by_path.matching([(path, UNREAD)]):
                if not reads:
                    yield path, UNREAD
                elif (file := read_file(self._tree.place(path))) and not why_not_text(file.saved):
                    yield from query.matching([(path, file.text)])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if on_event_loop():
            raise RuntimeError(
                "Reading a file would block the event loop. "
                "Use `await authority.aquery(function)`, or a lookup in a Transaction."
            )
        with on_disk(self._tree):
            yield
