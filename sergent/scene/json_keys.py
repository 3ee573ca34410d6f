"""From a path that was written as JSON back to the Scene's own keys, such as UUIDs."""

from __future__ import annotations

import enum
import json
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import pydantic

from sergent.scene.json_form import json_path
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import shape_of
from sergent.scene.table import some_keys

_KEYS_SAMPLED = 32


def path_from_json(sealed: Any, keys: Sequence[str | int]) -> Path:
    """The inverse of `json_path`. It learns each mapping's key type from a few of its keys."""
    path = []
    for key in keys:
        shape = shape_of(type(sealed))
        if shape.kind == "mapping" and type(key) is str and shape.part(sealed, key) is ABSENT:
            sample = some_keys(sealed, _KEYS_SAMPLED)
            parsed = (_key_like(like, key) for like in {type(k): k for k in sample}.values())
            real = (each for each in chain(sample, parsed) if json_path((each,)) == [key])
            key = next((each for each in real if shape.part(sealed, each) is not ABSENT), key)
        path.append(key)
        sealed = shape.part(sealed, key)
    return tuple(path)


def _key_like(like: Any, text: str) -> Any:
    """The key of the same type as `like` that `text` stands for, or else `text`."""
    shape = shape_of(type(like))
    try:
        if isinstance(like, enum.Enum):
            return shape.cls(_key_like(like.value, text))
        if isinstance(like, tuple):
            return shape.build(like, map(_key_like, like, text.split(",")))
        if shape.kind in ("set", "record"):
            return _adapter(shape.cls).validate_json(text)
        [key] = _adapter(dict[shape.cls, None]).validate_json(json.dumps({text: None}))  # type: ignore[name-defined]
    except (ValueError, TypeError):  # pydantic cannot read it
        return text
    return key


@cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(annotation)
