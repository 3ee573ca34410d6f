"""One version of a Scene: sealed for the engine, and as a Snapshot for everyone else."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from sergent.ids import check_id, random_id
from sergent.scene.sealing import seal_scene
from sergent.scene.shapes import fork
from sergent.scene.source_scene import pages_in

S = TypeVar("S")


class Version(NamedTuple):
    value: Any
    revision: int
    scene_id: str
    origin: str | None = None
    """Names the line of commits. Two in-memory authorities of one name differ in it."""
    read_at: Any = None
    """Where a store read it, for `Ledger.check_base`."""
    fetches: bool = False
    """Whether its rows are in a Source, so that touching one may block."""


class Snapshot(Generic[S]):
    """A Scene at one revision. Changing `scene` changes nothing else, not even a Run given it."""

    def __init__(self, scene: S, *, revision: int = 0, scene_id: str | None = None) -> None:
        identity = random_id("scene") if scene_id is None else check_id("scene_id", scene_id)
        self._version = own_version(
            seal_scene(scene), check_revision("revision", revision), identity
        )

    @cached_property
    def scene(self) -> S:
        scene: S = fork(self._version.value)
        return scene

    @property
    def revision(self) -> int:
        return self._version.revision

    @property
    def scene_id(self) -> str:
        return self._version.scene_id

    def __setattr__(self, name: str, value: object) -> None:
        if name != "_version":
            raise AttributeError("A Snapshot is read-only. Use `with authority.edit() as draft`.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Snapshot of {self.scene_id} at revision {self.revision}>"


def own_version(sealed: object, revision: int, scene_id: str) -> Version:
    """Of a Scene that came as a value, and belongs to no authority."""
    return Version(sealed, revision, scene_id, fetches=bool(pages_in(sealed)))


def snapshot_of(version: Version) -> Snapshot[Any]:
    snapshot: Snapshot[Any] = object.__new__(Snapshot)
    snapshot._version = version
    return snapshot


def version_of(snapshot: Snapshot[Any]) -> Version:
    return snapshot._version


def check_revision(name: str, number: int) -> int:
    if type(number) is not int:
        raise TypeError(f"{name} must be an int, not {number!r}.")
    if number < 0:
        raise ValueError(f"{name} cannot be negative, and is {number}.")
    return number
