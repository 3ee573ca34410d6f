"""One version of a Scene: sealed for the engine, and as a Snapshot for everyone else."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

from sergent.errors import Reject
from sergent.ids import check_id, random_id
from sergent.scene.sealing import seal_scene
from sergent.scene.shapes import fork
from sergent.scene.source_scene import pages_in

S = TypeVar("S")


class Version(NamedTuple):
    """A sealed Scene at one revision. Users get it wrapped in a `Snapshot`."""

    value: Any
    revision: int
    scene_id: str
    origin: str | None = None
    """A random ID of the history that it belongs to.

    It tells apart two in-memory authorities that have the same name, and so the same `scene_id`.
    """
    read_at: Any = None
    """The store's note of where it read this, by which `Ledger.check_base` detects a restore."""
    fetches: bool = False
    """Whether its rows are in a Source, so that touching one may block."""


class Snapshot(Generic[S]):
    """A Scene at one revision, as `authority.read()` returns it. Later commits do not change it.

    Pass it as `base=` to work on what a person was looking at, or as the Scene of a Run that must
    not touch the authority.

    Args:
        scene: The Scene, which is copied.
        revision: Its revision.
        scene_id: The ID of the Scene, by default a random one.

    Raises:
        InvalidScene: The Scene is not a tree of data that can be copied.
    """

    def __init__(self, scene: S, *, revision: int = 0, scene_id: str | None = None) -> None:
        identity = random_id("scene") if scene_id is None else check_id("scene_id", scene_id)
        self._version = own_version(
            seal_scene(scene), check_whole_number("revision", revision), identity
        )

    @cached_property
    def scene(self) -> S:
        """Your own copy of the Scene.

        Changing it affects nothing else, not even a Run that is given this Snapshot.
        """
        scene: S = fork(self._version.value)
        return scene

    @property
    def revision(self) -> int:
        """The number of this version of the Scene. Each commit raises it by one."""
        return self._version.revision

    @property
    def scene_id(self) -> str:
        """The ID of the Scene, which is the same at every revision."""
        return self._version.scene_id

    def __setattr__(self, name: str, value: object) -> None:
        if name != "_version":
            raise AttributeError("A Snapshot is read-only. Use `with authority.edit() as draft`.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Snapshot of {self.scene_id} at revision {self.revision}>"


def own_version(sealed: object, revision: int, scene_id: str) -> Version:
    """The Version of a Scene that was passed as a plain value, and belongs to no authority."""
    return Version(sealed, revision, scene_id, fetches=bool(pages_in(sealed)))


def snapshot_of(version: Version) -> Snapshot[Any]:
    snapshot: Snapshot[Any] = object.__new__(Snapshot)
    snapshot._version = version
    return snapshot


def version_of(snapshot: Snapshot[Any]) -> Version:
    return snapshot._version


def check_whole_number(name: str, number: int) -> int:
    if type(number) is not int:
        raise TypeError(f"{name} must be an int, not {number!r}.")
    if number < 0:
        raise ValueError(f"{name} cannot be negative, and is {number}.")
    return number


def check_exists(name: str, revision: int, head: Version) -> None:
    if check_whole_number(name, revision) > head.revision:
        raise Reject(f"There is no revision {revision}. The latest is {head.revision}.")
