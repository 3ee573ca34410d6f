"""Which paths of a folder can be reached, and what is at them. Every call may block."""

import os
import re
import unicodedata
from collections.abc import Iterator

from sergent.stores.folder.files import File, read_file
from sergent.stores.folder.gitignore import IgnoreRules, rules_at
from sergent.stores.folder.scene import parents_of

STATE_DIRECTORY = ".sergent"
_MAX_DEPTH = 64
_RESERVED = (".git", STATE_DIRECTORY)
_INVALID_NAME = re.compile(r"\A\.{0,2}\Z|[\x00\n\ud800-\udfff]")


def folded(name: str) -> str:
    """The same for two names that macOS or Windows takes for one."""
    return unicodedata.normalize("NFD", name).casefold().rstrip(". ")


class Tree:
    """The files under `root`. A path is relative to it, and a place is an absolute path."""

    def __init__(self, root: str) -> None:
        self.root = root

    def place(self, path: str) -> str:
        return os.path.join(self.root, *path.split("/")) if path else self.root

    def why_outside(self, path: object) -> str | None:
        """Why `path` is malformed, is reserved or goes through a link, or `None` if it is not."""
        if type(path) is not str or any(map(_INVALID_NAME.search, names := path.split("/"))):
            return 'is no path within the folder. Write it as in "notes/may.md"'
        if len(names) > _MAX_DEPTH:
            return f"is more than {_MAX_DEPTH} levels deep"
        if any(folded(name) in _RESERVED for name in names):
            return f"is in {' or '.join(_RESERVED)}, which cannot be read or changed"
        place = self.place(path)
        is_inside = place.startswith(os.path.join(self.root, ""))
        if not is_inside or os.path.normcase(os.path.realpath(place)) != os.path.normcase(place):
            return "is a link, or goes through one. Links are not followed"
        return None

    def why_hidden(self, path: str) -> str | None:
        """As `why_outside`, and also if a `.gitignore` excludes the path."""
        if why := self.why_outside(path):
            return why
        directory, _, name = path.rpartition("/")
        rules = self._rules_in(directory)
        if rules is None or rules.exclude(name, is_directory=False):
            return "is excluded by a .gitignore, so it cannot be read or changed"
        return None

    def _rules_in(self, directory: str) -> IgnoreRules | None:
        """The ignore rules in a directory, or `None` if the directory is itself excluded."""
        rules = rules_at(self.root)
        for path in parents_of(f"{directory}/") if directory else ():
            if rules.exclude(name := path.rpartition("/")[2], is_directory=True):
                return None
            rules = rules.below(name, self.place(path))
        return rules

    def read(self, path: str) -> File | None:
        if self.why_hidden(path) or not self._has_all(path):
            return None
        return read_file(self.place(path))

    def has(self, path: str) -> bool:
        """Whether something has exactly this last name.

        Some file systems ignore case or accents' form.
        """
        directory, name = os.path.split(place := self.place(path))
        if not os.path.lexists(place):
            return False
        others = {name.swapcase(), *(unicodedata.normalize(form, name) for form in ("NFC", "NFD"))}
        is_unsure = any(os.path.lexists(os.path.join(directory, x)) for x in others - {name})
        return not is_unsure or name in os.listdir(directory)

    def has_directory(self, path: str) -> bool:
        return self.has(path) and os.path.isdir(self.place(path))

    def nearest_directory(self, path: str) -> str:
        """The place of the innermost directory above `path` that exists."""
        return next(filter(os.path.isdir, map(self.place, parents_of(path)[::-1])), self.root)

    def _has_all(self, path: str) -> bool:
        return all(map(self.has, [*parents_of(path), path]))

    def paths(self, first: str = "", last: str | None = None) -> Iterator[str]:
        """The files from `first` to `last`, in order. It opens only the directories between."""

        def walk(prefix: str, rules: IgnoreRules) -> Iterator[str]:
            for path, name in sorted(self._entries(prefix)):
                if last is not None and path > last:
                    return
                is_directory = path.endswith("/")
                if path < first and not (is_directory and first.startswith(path)):
                    continue
                is_hidden = (
                    path.count("/") >= _MAX_DEPTH
                    or _INVALID_NAME.search(name)
                    or folded(name) in _RESERVED
                )
                if is_hidden or rules.exclude(name, is_directory=is_directory):
                    continue
                if not is_directory:
                    yield path
                elif not self.why_outside(path[:-1]):
                    yield from walk(path, rules.below(name, self.place(path[:-1])))

        top = os.path.commonprefix([first, last or ""]).rpartition("/")[0]  # noqa: RUF071
        if top and (self.why_outside(top) or not self._has_all(top)):
            return iter(())
        rules = self._rules_in(top)
        return iter(()) if rules is None else walk(top and f"{top}/", rules)

    def _entries(self, prefix: str) -> Iterator[tuple[str, str]]:
        try:
            with os.scandir(self.place(prefix[:-1])) as entries:
                for entry in entries:
                    if entry.is_file(follow_symlinks=False):
                        yield prefix + entry.name, entry.name
                    elif entry.is_dir(follow_symlinks=False):
                        yield f"{prefix}{entry.name}/", entry.name
        except (PermissionError, FileNotFoundError, NotADirectoryError):
            if not prefix:
                raise
