"""Skills on disk. A `Reject` from here may reach a model, so it names no absolute path."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from sergent.errors import Reject
from sergent.proposals.lookup import Citation, Found
from sergent.toolkits.skill_folder.front_matter import name_and_description, split

_MAX_BYTES = 100_000
_LISTED_FILES = 50


class Skill(NamedTuple):
    name: str
    description: str
    path: Path
    """The path of its SKILL.md. Links in the directory part have been resolved."""

    def read(self, file: str | None) -> Found:
        directory, file = self.path.parent, file or self.path.name
        path = _inside(directory, file)
        if path is None:
            raise Reject(f"The skill {self.name} has no file {file!r}. {self._other_files()}")
        source = f"{self.name}/{PureWindowsPath(file).as_posix()}"
        try:
            text = _text(path)
            if path == _inside(directory, self.path.name):
                _, text = split(text)
        except Reject as error:
            raise Reject(f"{source}: {error.message}") from None
        return Found(text, citations=(Citation(source),))

    def _other_files(self) -> str:
        directory, files = self.path.parent, []
        for parent, children, names in os.walk(directory):
            children[:] = sorted(child for child in children if not child.startswith("."))
            for name in sorted(names):
                file = Path(parent, name).relative_to(directory).as_posix()
                if file != self.path.name and file.isprintable() and _inside(directory, file):
                    files.append(file)
                if len(files) > _LISTED_FILES:
                    return f"Its files include: {', '.join(files[:_LISTED_FILES])}."
        return f"Its files are: {', '.join(files)}." if files else "It has only its instructions."


def skills_in(folder: Path) -> dict[str, Skill]:
    """The skills by name, sorted so that the prompt is the same on every machine."""
    found: dict[str, Skill] = {}
    try:
        if not folder.is_dir():
            raise ValueError(f"{folder} is not a folder. Give the one that holds your skills.")
        paths = list(_skill_files(folder, set()))
    except OSError as error:
        raise ValueError(
            f"{error.filename} cannot be read: {error.strerror}. Check its permissions."
        ) from None
    for path in paths:
        skill = _load(path)
        if other := found.get(skill.name):
            raise ValueError(f"{other.path} and {path} are both named {skill.name!r}. Rename one.")
        found[skill.name] = skill
    if not found:
        raise ValueError(f"{folder} has no skills. Add one as {folder / 'my-skill' / 'SKILL.md'}.")
    return dict(sorted(found.items()))


def _skill_files(directory: Path, seen: set[Path]) -> Iterator[Path]:
    """Each SKILL.md below `directory`. The search does not go on inside a skill."""
    if (real := directory.resolve()) in seen:
        return
    seen.add(real)
    names = sorted(name for name in os.listdir(directory) if not name.startswith("."))
    if own := [name for name in names if name.lower() == "skill.md"]:
        yield directory / own[0]
        return
    for name in names:
        if (directory / name).is_dir():
            yield from _skill_files(directory / name, seen)


def _load(path: Path) -> Skill:
    directory = path.parent.resolve()
    real = _inside(directory, path.name)
    if real is None:
        raise ValueError(
            f"{path}: It is not a visible file inside its own directory. If it is a link, copy "
            "the file there, or link the whole directory."
        )
    try:
        front, _ = split(_text(real))
        return Skill(*name_and_description(front), directory / path.name)
    except Reject as error:
        raise ValueError(f"{path}: {error.message}") from None


def _inside(directory: Path, file: str) -> Path | None:
    """The real path of a regular file in `directory`, or `None`.

    It is `None` too if the file is hidden or outside the directory, before or after links are
    resolved.
    """
    named = PureWindowsPath(file)  # which takes either slash, and knows every kind of root
    if named.anchor or _is_hidden(named.parts):
        return None
    try:
        path = Path(os.path.realpath(directory.joinpath(*named.parts), strict=True))
        return (
            path if not _is_hidden(path.relative_to(directory).parts) and path.is_file() else None
        )
    except (OSError, ValueError):
        return None


def _is_hidden(parts: tuple[str, ...]) -> bool:
    return any(part.startswith(".") for part in parts)  # `..` too


def _text(path: Path) -> str:
    try:
        if (size := path.stat().st_size) > _MAX_BYTES:
            raise Reject(
                f"It has {size:,} bytes, and the limit is {_MAX_BYTES:,}. "
                "Split it into smaller files."
            )
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Reject("It is not UTF-8 text. If it is text, save it as UTF-8.") from None
    except OSError as error:
        raise Reject(f"It cannot be read: {error.strerror}. Check its permissions.") from None
    if "\0" in text:
        raise Reject("It has NUL characters. If it is text, save it as UTF-8 without them.")
    return text
