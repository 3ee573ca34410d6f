"""Turns the words of a row's path, such as `cards c1`, into keys of the declared types.

It uses the Scene's types and not its data, since the row may already be deleted.
"""

import contextlib
import json
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import pydantic
from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.shapes import shape_of
from sergent_harness.errors import InputError


def path_of(scene_type: Any, words: Sequence[str]) -> tuple[Any, ...]:
    left, holder = deque(words), scene_type
    path: list[Any] = []
    is_row = False
    while left:
        holder = hints.bare_type(holder)
        cls, is_row = hints.class_of(holder) or dict, True  # what is not declared may be a mapping
        if fields := _fields_of(holder, cls):
            key, is_row = left.popleft(), is_typeddict(cls)
            if key not in fields:
                raise InputError(f"{cls.__name__} has no {key!r}. It has: {', '.join(fields)}.")
            holder = fields[key]
        elif cls is object or issubclass(cls, Mapping):
            arguments = get_args(holder) if hints.class_of(holder) else ()
            key_type, holder = (*arguments, Any, Any)[:2]
            key = _key(key_type, left)
        else:
            is_row = False
            break
        path.append(key)
    if not is_row:
        raise InputError(
            f"{' '.join(words)!r} is no row. Give the way to a Table or another mapping, and "
            "then one key, as in: cards c1."
        )
    return tuple(path)


def _fields_of(annotation: Any, cls: type) -> dict[str, Any]:
    if is_typeddict(cls):
        return hints.hints_of(annotation)
    if shape_of(cls).kind != "record":
        return {}
    return {name: field.annotation for name, field in shape_of(cls).fields_for(annotation).items()}


def _key(annotation: Any, words: deque[str]) -> Any:
    """A composite key takes one word for each of its parts."""
    annotation = hints.bare_type(annotation)
    cls, parts = hints.class_of(annotation), get_args(annotation)
    if cls and cls is not tuple and issubclass(cls, tuple):
        parts = tuple(field.annotation for field in shape_of(cls).fields_for(annotation).values())
    if not (cls and issubclass(cls, tuple) and parts and ... not in parts):
        return _simple_key(annotation, words.popleft())
    if len(words) < len(parts):
        raise InputError(f"That key has {len(parts)} parts. Give each as a word of its own.")
    key = [_key(part, words) for part in parts]
    return tuple(key) if cls is tuple else cls(*key)


def _simple_key(annotation: Any, word: str) -> Any:
    """Where a type takes both, 7 is a number and "7" is text."""
    if annotation is str:
        return word
    if annotation is bytes and word.startswith("0x"):
        with contextlib.suppress(ValueError):
            return bytes.fromhex(word[2:])
    name = getattr(annotation, "__name__", annotation)
    try:
        adapter = pydantic.TypeAdapter(annotation)
    except pydantic.PydanticUserError:
        raise InputError(f"A key of type {name} cannot be typed. Call authority.erase().") from None
    for text in (word, json.dumps(word)):
        with contextlib.suppress(ValueError, TypeError):
            hash(key := adapter.validate_json(text, strict=True))
            return key
    raise InputError(f"{word!r} is no key there. Give one of type {name}.")
