"""`Codec`: the stored text of a value, or of the steps of a commit.

A text is one JSON value: an encoded value (see `encoding`), or a list of encoded steps. It is often
wrapped, as `{"$classes": {bare name: full name}, "data": ...}`. Release 0.1.0 wrote no wrapper, and
one is added only for:

- a text that names any of the user's classes;
- a commit that removes something, or has a step other than a `Change`;
- a large value. There `$classes` comes last, since they are known only once it has been written.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from sergent.errors import Failure, InvalidScene
from sergent.scene.gc_pause import collector_paused
from sergent.scene.paths import ABSENT, Path, describe
from sergent.scene.steps import Change, DiffStep, Move, Place, SetEdit, Splice
from sergent.stores.codec.classes import Classes
from sergent.stores.codec.decoding import Decoder, PlainDecoder
from sergent.stores.codec.encoding import Encoder, to_text
from sergent.stores.codec.errors import CodecError, mismatch
from sergent.stores.codec.pieces import ITEM_BUDGET, fragments, in_pieces

_LARGE_TEXT = 256 * 1024
_STEP_KEYS: dict[Any, str] = {
    Change: "path",
    Move: "move",
    Place: "place",
    SetEdit: "set",
    Splice: "splice",
}
"""A step's first key says which kind it is, and holds its path."""
_STEP_KINDS = {key: kind for kind, key in _STEP_KEYS.items()}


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
        """The text of `value`. If it would not come back exactly, this raises `InvalidScene`.

        `at` is the value's own path in the Scene, for that error's message.
        """
        encoder = self.encoder()
        return _text(_encode(encoder, value, at), encoder)

    def dump_pieces(self, value: object) -> Iterator[str]:
        """As `dumps`, in pieces to be joined. Each piece is encoded when it is asked for."""
        try:
            yield from in_pieces(self._fragments(value))
        except CodecError:
            self.dumps(value)  # this fails too, and its error has the whole path
            raise

    def _fragments(self, value: object) -> Iterator[str]:
        encoder = self.encoder()
        encoder.budget = ITEM_BUDGET
        data = encoder.encode(value)
        if encoder.deferred:
            yield '{"data":'
            yield from fragments(encoder, data)
            yield f',"$classes":{to_text(encoder.full_names)}}}'
        else:
            yield _text(data, encoder)

    def loads(self, text: str, decoder: Decoder | None = None, layout: str | None = None) -> Any:
        """Decode a sealed value. If the classes do not fit the text, this raises `SceneMismatch`.

        `layout` is the `Classes.layout` of the program that wrote the text.
        """
        decoder = decoder or self.decoder()
        with _reading(), collector_paused(len(text) > _LARGE_TEXT):
            return decoder.decode(_data(text, decoder, layout))

    def loads_or_plain(self, text: str) -> Any:
        """As `loads`, for data that is only shown. If its classes do not fit, records are dicts."""
        try:
            return self.loads(text)
        except Failure:
            return self.loads(text, self.decoder(plain=True))

    def encoder(self) -> Encoder:
        return Encoder(self.classes)

    def decoder(self, *, plain: bool = False) -> Decoder:
        return PlainDecoder(self.classes) if plain else Decoder(self.classes)

    def from_plain(self, plain: object, decoder: Decoder) -> Any:
        """The value that an upgrade function's result stands for."""
        decoder.begin({})
        with _reading():
            return decoder.decode(Encoder(self.classes, plain_records=True).encode(plain))

    def dump_changes(self, steps: Sequence[DiffStep]) -> str:
        encoder, encoded, has_places = self.encoder(), [], False
        for step in steps:
            path, before, after = step
            data = {_STEP_KEYS[type(step)]: [_encode(encoder, key, path) for key in path]}
            for side, value in (("before", before), ("after", after)):
                if value is not ABSENT:
                    data[side] = _encode(encoder, _without_tuples(step, value), path)
            encoded.append(data)
            has_places = has_places or after is ABSENT or type(step) is not Change
        return _text(encoded, encoder, wrap=has_places)

    def load_changes(self, text: str, decoder: Decoder, layout: str) -> tuple[DiffStep, ...]:
        steps: list[DiffStep] = []
        try:
            for data in _data(text, decoder, layout):
                path: Path = ()
                kind = _STEP_KINDS[key := next(iter(data))]
                path = tuple([k if type(k) is str else decoder.hashable(k) for k in data[key]])
                sides = data.get("before", ABSENT), data.get("after", ABSENT)
                if kind is Change:
                    steps.append(Change(path, decoder.decode(sides[0]), decoder.decode(sides[1])))
                elif kind is SetEdit:
                    steps.append(kind(path, *(tuple(map(decoder.hashable, s)) for s in sides)))
                elif kind is Splice:
                    steps.append(kind(path, *(tuple(map(tuple, decoder.decode(s))) for s in sides)))
                else:
                    steps.append(kind(path, *map(decoder.hashable, sides)))
        except CodecError as error:
            error.path = (*path, *error.path)
            raise mismatch(error) from None
        return tuple(steps)


def keeps_places(changes: str) -> bool:
    """Whether a commit's text says where each key that it removed was. Those of 0.1.0 do not."""
    return changes.startswith("{")


def _without_tuples(step: DiffStep, side: Any) -> Any:
    """One side of a step with lists for its tuples, each of which would be stored with a tag."""
    if type(step) is Splice:
        return list(map(list, side))
    return list(side) if type(step) is SetEdit else side


def _encode(encoder: Encoder, value: object, at: Path) -> Any:
    try:
        return encoder.encode(value, len(at))
    except CodecError as error:
        where = describe((*at, *error.path))
        message = f"The value at {where} cannot be stored: {error.problem}."
        raise InvalidScene(message, metadata={"verification_issues": [message]}) from None


def _text(data: Any, encoder: Encoder, *, wrap: bool = False) -> str:
    return to_text(
        {"$classes": encoder.full_names, "data": data} if wrap or encoder.full_names else data
    )


def _data(text: str, decoder: Decoder, layout: str | None) -> Any:
    data = json.loads(text)
    is_wrapped = type(data) is dict and "$classes" in data
    decoder.begin(data["$classes"] if is_wrapped else {}, layout)
    return data["data"] if is_wrapped else data


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except CodecError as error:
        raise mismatch(error) from None
