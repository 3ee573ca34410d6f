"""Values as JSON text that gives them back exactly. This needs no database."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from sergent.errors import Failure, InvalidScene
from sergent.scene.diff import Change
from sergent.scene.paths import ABSENT, Path, describe
from sergent.stores.classes import Classes
from sergent.stores.decoding import Decoder, PlainDecoder
from sergent.stores.encoding import Encoder
from sergent.stores.leaves import Misfit

# ASCII, so that NUL and lone surrogates are escapes, which any text column takes.
to_text = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode


class Codec:
    """Stores built-in types, and the classes that `annotations` and `sample` reach.

    Stored data can only choose among those classes. Nothing is imported, and no validator runs.
    """

    def __init__(self, *annotations: Any, sample: object = None) -> None:
        self._annotations = annotations
        self._sample = sample

    @cached_property
    def classes(self) -> Classes:
        return Classes(self._annotations, self._sample)

    def dumps(self, value: object, *, at: Path = ()) -> str:
        """Raises `InvalidScene`, with the path below `at`, for what would not come back."""
        return to_text(self._encode(value, at))

    def loads(self, text: str, decoder: Decoder | None = None) -> Any:
        """A sealed value. Raises a `scene_mismatch` failure if the classes no longer fit."""
        with _reading():
            return (decoder or self.decoder()).decode(json.loads(text))

    def loads_or_plain(self, text: str) -> Any:
        """For what is only shown. If a class has gone or changed, its records come as dicts."""
        try:
            return self.loads(text)
        except Failure:
            return self.loads(text, self.decoder(plain=True))

    def decoder(self, *, plain: bool = False) -> Decoder:
        return PlainDecoder(self.classes) if plain else Decoder(self.classes)

    def from_plain(self, plain: object, decoder: Decoder) -> Any:
        """The value that an upgrade function's result stands for."""
        with _reading():
            return decoder.decode(Encoder(self.classes, plain_records=True).encode(plain))

    def dump_changes(self, changes: Sequence[Change]) -> str:
        steps = []
        for path, before, after in changes:
            step = {"path": [self._encode(key, path) for key in path]}
            if before is not ABSENT:
                step["before"] = self._encode(before, path)
            if after is not ABSENT:
                step["after"] = self._encode(after, path)
            steps.append(step)
        return to_text(steps)

    def load_changes(self, text: str, decoder: Decoder) -> tuple[Change, ...]:
        changes = []
        try:
            for step in json.loads(text):
                path: Path = ()
                path = tuple(decoder.hashable(step["path"]))
                before, after = step.get("before", ABSENT), step.get("after", ABSENT)
                changes.append(Change(path, decoder.decode(before), decoder.decode(after)))
        except Misfit as misfit:
            raise _unreadable(misfit, path) from None
        return tuple(changes)

    def _encode(self, value: object, at: Path) -> Any:
        try:
            return Encoder(self.classes).encode(value, len(at))
        except Misfit as misfit:
            where = describe((*at, *misfit.path))
            message = f"The value at {where} cannot be stored: {misfit.problem}."
            raise InvalidScene(message, metadata={"verification_issues": [message]}) from None


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Misfit as misfit:
        raise _unreadable(misfit, ()) from None


def _unreadable(misfit: Misfit, at: Path) -> Failure:
    return mismatch(f"At {describe((*at, *misfit.path))}: {misfit.problem}")


def mismatch(problem: str) -> Failure:
    return Failure(
        f"What is stored does not fit today's classes. {problem.rstrip('.')}. Nothing stored was "
        "changed. To convert a Scene, add a function to SqlStore(upgrades={SceneType: [...]}).",
        kind="scene_mismatch",
    )
