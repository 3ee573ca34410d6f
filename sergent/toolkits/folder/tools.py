"""`for_folder` and its tools.

The docstrings and field descriptions of the tool classes are sent to the model.
"""

from typing import Annotated, Any

from pydantic import Field

from sergent.errors import Reject
from sergent.proposals.context import Context
from sergent.proposals.lookup import SceneLookup
from sergent.proposals.operation import Operation
from sergent.stores.folder.scene import MAX_PATH_BYTES, FolderScene
from sergent.toolkits.folder import reading
from sergent.toolkits.folder.paths import check_free, text_at, tidied
from sergent.transaction.toolkit import Toolkit, configure_toolkit

Path = Annotated[str, Field(description='Relative to the folder, as in "notes/may.md".')]


class ListFiles(SceneLookup[FolderScene]):
    """List the paths of files. If they are many, a path that ends in / stands for a directory."""

    path: str = Field("", description="A directory. Empty means the whole folder.")
    after: str = Field("", description="To go on with a long list: the last path that it gave.")

    def read(self, scene: FolderScene, context: Context[Any]) -> object:
        return reading.listing(scene.files, tidied(self.path), self.after)


class ReadFile(SceneLookup[FolderScene]):
    """Read a text file, with your own changes. A long one comes in parts."""

    path: Path
    line: int = Field(1, ge=1, description="The line to start at.")
    column: int = Field(1, ge=1, description="The character of that line to start at.")

    def read(self, scene: FolderScene, context: Context[Any]) -> object:
        return reading.page(scene.files, tidied(self.path), self.line, self.column)


class Search(SceneLookup[FolderScene]):
    """Find the lines that hold a text, in any case. It is no pattern: each character is itself."""

    text: str
    path: str = Field("", description="A file or a directory. Empty means the whole folder.")

    def read(self, scene: FolderScene, context: Context[Any]) -> object:
        if not self.text or "\n" in self.text:
            raise Reject("Search for some text within one line.")
        return reading.matches(scene.files, self.text, tidied(self.path))


class WriteFile(Operation[FolderScene]):
    """Create a file, with any directories that it needs, or replace all of its text."""

    path: Path
    text: str

    def apply(self, scene: FolderScene, context: Context[Any]) -> None:
        files, path = scene.files, _new_path(self.path)
        if is_new := path not in files:
            check_free(files, path)
        elif reading.holds_a_cut(self.text) > reading.holds_a_cut(text_at(files, path)):
            raise Reject(
                "That is only a part of the file, and the rest would be lost. Use replace."
            )
        files[path] = self.text if is_new else _with_line_feeds(self.text)
        context.report(f"{'Created' if is_new else 'Rewrote'} {path}.")


class Replace(Operation[FolderScene]):
    """Replace a passage of a file. It must be there exactly as given, and only once."""

    path: Path
    old: str
    new: str
    all: bool = Field(False, description="Replace it wherever it is, and not just once.")

    def apply(self, scene: FolderScene, context: Context[Any]) -> None:
        path = tidied(self.path)
        text, old, new = text_at(scene.files, path), self.old, self.new
        if "\r\n" not in text:  # only a file that is not yet saved can have CRLF
            old, new = _with_line_feeds(old), _with_line_feeds(new)
        if not old:
            raise Reject(
                "`old` is empty. To insert, give the text beside the place, and repeat it."
            )
        if (at := text.find(old)) < 0:
            raise Reject(
                f"{path!r} does not have that text. Read it, and copy the passage exactly."
            )
        if not self.all and text.find(old, at + 1) >= 0:
            raise Reject(
                f"{path!r} has that text more than once. Give more of what is around it, or set "
                "`all`."
            )
        scene.files[path] = text.replace(old, new)
        count, line = text.count(old), text.count("\n", 0, at) + 1
        where = f"at line {line:,}" if count == 1 else f"in {count:,} places"
        context.report(f"Replaced in {path}, {where}.")


class MoveFile(Operation[FolderScene]):
    """Move or rename one file. Nothing may be at the new path."""

    path: Path
    to: Path

    def apply(self, scene: FolderScene, context: Context[Any]) -> None:
        files, path, to = scene.files, tidied(self.path), _new_path(self.to)
        text = text_at(files, path)
        if to in files:
            raise Reject(f"{to!r} exists. Choose another path, or delete that file first.")
        del files[path]
        check_free(files, to)
        files[to] = text
        context.report(f"Moved {path} to {to}.")


class DeleteFile(Operation[FolderScene], risk="destructive"):
    """Delete one file. A directory goes with its last file."""

    path: Path

    def apply(self, scene: FolderScene, context: Context[Any]) -> None:
        text_at(scene.files, path := tidied(self.path))
        del scene.files[path]
        context.report(f"Deleted {path}.")


def _new_path(path: str) -> str:
    if path.endswith("/") or not tidied(path):
        raise Reject(f"{path!r} names a directory. Give the whole path of the file.")
    if len(path) > MAX_PATH_BYTES:
        raise Reject(f"A path has at most {MAX_PATH_BYTES:,} bytes. Choose a shorter one.")
    return tidied(path)


def _with_line_feeds(text: str) -> str:
    """CRLF as LF. A file is always read with LF, and gets its own line ends back when saved."""
    return text.replace("\r\n", "\n")


def for_folder(*, writable: bool = True) -> Toolkit[FolderScene]:
    """Make a Toolkit with which a model reads and edits the text files of a `Folder`.

    Its lookups are `list_files`, `read_file` and `search`. Its Operations are `write_file`,
    `replace`, `move_file` and `delete_file`.

    Args:
        writable: Pass `False` to offer only the lookups.

    Returns:
        The Toolkit, for `begin` or an MCP server.

    Raises:
        TypeError: `writable` is not a bool.
    """
    if not isinstance(writable, bool):
        raise TypeError(f"writable= is True or False, not {writable!r}.")
    return configure_toolkit(
        FolderScene,
        operations=[WriteFile, Replace, MoveFile, DeleteFile] if writable else [],
        lookups=[ListFiles, ReadFile, Search],
    )
