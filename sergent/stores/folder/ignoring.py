"""What `.gitignore` files exclude, by git's rules."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import PathSpec, Pattern, lookup_pattern

IGNORE_FILE = ".gitignore"


class Rules(NamedTuple):
    """Those that bind in one directory: each file's, with the way from there, innermost first."""

    specs: tuple[tuple[str, PathSpec[Pattern]], ...] = ()

    def exclude(self, name: str, *, is_directory: bool) -> bool:
        for way, spec in self.specs:
            found = spec.check_file(f"{way}{name}/\0{'d' if is_directory else 'f'}").include
            if found is not None:
                return found
        return False

    def below(self, name: str, place: str) -> "Rules":
        """The rules of the subdirectory `name`, which is at `place`."""
        outer = Rules(tuple((f"{way}{name}/", spec) for way, spec in self.specs))
        return outer._with(os.path.join(place, IGNORE_FILE))

    def _with(self, file: str) -> "Rules":
        try:
            # Its text is the key, since a file's time can miss a change.
            text = Path(file).read_text("utf-8-sig", "replace") if os.path.isfile(file) else ""
        except FileNotFoundError:
            return self
        return Rules((("", _spec(text)), *self.specs)) if text else self


def rules_at(root: str) -> Rules:
    """If the folder is inside a repository, the rules above it bind too."""
    folder = Path(root)
    top = next((p for p in (folder, *folder.parents) if os.path.lexists(p / ".git")), folder)
    rules = Rules()._with(str(top / ".git/info/exclude"))._with(str(top / IGNORE_FILE))
    for name in folder.relative_to(top).parts:
        top /= name
        rules = rules.below(name, str(top))
    return rules


@lru_cache(maxsize=256)
def _spec(text: str) -> PathSpec[Pattern]:
    return PathSpec(list(_patterns(text)))


def _patterns(text: str) -> Iterator[Pattern]:
    """git asks about each directory in turn, where pathspec lets a pattern match all that is below
    one. So patterns and paths both get a last part, and then only whole paths match."""
    for line in text.split("\n"):
        line = line if line.endswith("\\ ") else line.rstrip(" ")
        sign, glob = ("!", line[1:]) if line.startswith("!") else ("", line)
        kind, glob = ("d", glob[:-1]) if glob.endswith("/") else ("?", glob)
        if glob and not line.startswith("#"):
            glob = glob if "/" in glob else f"**/{glob}"
            glob = f"{glob}/*" if glob.endswith("/**") else glob
            with suppress(ValueError):  # git passes over a bad pattern too
                yield lookup_pattern("gitignore")(f"{sign}/{glob.removeprefix('/')}/\0{kind}")
