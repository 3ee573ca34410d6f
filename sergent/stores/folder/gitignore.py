"""What `.gitignore` files exclude, by git's rules."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pathspec import PathSpec, Pattern, lookup_pattern

IGNORE_FILE = ".gitignore"
_CLASSES = {  # which pathspec does not know
    "digit": "0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "xdigit": "0-9a-fA-F",
    "space": " \t",
    "blank": " \t",
}


class IgnoreRules(NamedTuple):
    """The ignore rules that apply in one directory."""

    specs: tuple[tuple[str, PathSpec[Pattern]], ...] = ()
    """Each ignore file's patterns, innermost first, with the path from that file to here."""

    def exclude(self, name: str, *, is_directory: bool) -> bool:
        for prefix, spec in self.specs:
            found = spec.check_file(f"{prefix}{name}/\0{'d' if is_directory else 'f'}").include
            if found is not None:
                return found
        return False

    def below(self, name: str, place: str) -> "IgnoreRules":
        """The rules of the subdirectory `name`, which is at `place`."""
        outer = IgnoreRules(tuple((f"{prefix}{name}/", spec) for prefix, spec in self.specs))
        return outer._with_those_at(Path(place))

    def _with_those_at(self, directory: Path) -> "IgnoreRules":
        specs = list(self.specs)
        for file in (_git_directory(directory) / "info/exclude", directory / IGNORE_FILE):
            try:
                # The file is read each time, and only its compiled patterns are cached, since its
                # time of modification can miss a change.
                text = file.read_text("utf-8-sig", "replace") if os.path.isfile(file) else ""
            except OSError:
                text = "*"  # it cannot be read, so exclude everything
            specs[:0] = [("", _spec(text))] if text else []
        return IgnoreRules(tuple(specs))


def rules_at(root: str) -> IgnoreRules:
    """The rules of the folder itself. If it is inside a repository, those above it apply too."""
    folder = Path(root)
    top = next((p for p in (folder, *folder.parents) if os.path.lexists(p / ".git")), folder)
    rules = IgnoreRules()._with_those_at(top)
    for name in folder.relative_to(top).parts:
        top /= name
        rules = rules.below(name, str(top))
    return rules


def _git_directory(directory: Path) -> Path:
    """In a submodule or a linked worktree, `.git` is a file that says where it is."""
    git = directory / ".git"
    if os.path.isfile(git):
        with suppress(OSError, ValueError):
            git = directory / git.read_text("utf-8").removeprefix("gitdir:").strip()
            git /= (git / "commondir").read_text("utf-8").strip()
    return git


@lru_cache(maxsize=256)
def _spec(text: str) -> PathSpec[Pattern]:
    return PathSpec(list(_patterns(text)))


def _patterns(text: str) -> Iterator[Pattern]:
    """Compile the lines of an ignore file.

    git tests each directory on its own, whereas pathspec lets a pattern match all that is below a
    directory. So patterns and paths both get an extra last part, a NUL with `d` or `f`, and then
    only whole paths match.
    """
    for line in text.split("\n"):
        line = line if line.endswith("\\ ") else line.rstrip(" ")
        sign, glob = ("!", line[1:]) if line.startswith("!") else ("", line)
        kind, glob = ("d", glob[:-1]) if glob.endswith("/") else ("?", glob)
        if glob and not line.startswith("#"):
            glob = re.sub(r"\[:(\w+):\]", lambda name: _CLASSES.get(name[1], "0-~ -."), glob)
            glob = re.sub(r"\*{3,}", "**", glob)
            glob = glob if "/" in glob else f"**/{glob}"
            glob = f"{glob}/*" if glob.endswith("/**") else glob
            with suppress(ValueError, re.error):  # git passes over a bad pattern too
                yield lookup_pattern("gitignore")(f"{sign}/{glob.removeprefix('/')}/\0{kind}")
