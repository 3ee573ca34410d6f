"""How encoding and decoding fail. A `CodecError` is internal, and callers get a `Failure`."""

from sergent.errors import Failure
from sergent.scene.paths import describe


class CodecError(Exception):
    """A value that cannot be stored, or stored data that fits no class.

    Each container that the error passes through puts its own key at the front of `path`.
    """

    def __init__(self, problem: str, *path: object) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path

    def __str__(self) -> str:
        return f"At {describe(self.path)}: {self.problem}"


class KeysNeedClasses(CodecError):
    """Keys that differ in their own classes are equal as stand-ins. The data itself is sound."""


class SceneMismatch(Failure):
    """What is stored does not fit the program's classes."""

    kind = "scene_mismatch"
    reason: CodecError | str
    """What does not fit, without the advice that the message adds."""


def mismatch(reason: CodecError | str) -> SceneMismatch:
    failure = SceneMismatch(
        f"What is stored does not fit today's classes. {str(reason).rstrip('.')}. Nothing stored "
        "was changed. To convert a Scene, add a function to SqlStore(upgrades={SceneType: [...]})."
    )
    failure.reason = reason
    return failure
