"""The rows that a model may choose for each `KeyOf` operand, as prompt text and as schema."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from sergent.proposals.dialect import Key, Schema
from sergent.proposals.key_of import NOTHING, KeyOf, steps_to
from sergent.proposals.labels import LabelledRows, one_line, quoted
from sergent.proposals.outline import name_of
from sergent.scene.fetching import TooManyRows
from sergent.scene.json_form import json_form
from sergent.scene.paths import ABSENT, child
from sergent.scene.shapes import children, fork, shape_of

MAX_CHOICES = 100
"""Past this many rows, none is listed. OpenAI takes 1,000 enum values in a whole schema."""


class Choices:
    """The choices in one Scene. Building them may fetch rows. Pass only what the model may see."""

    def __init__(self, wanted: Iterable[KeyOf] = (), scene: object = None) -> None:
        self.rows = {key_of: _listed(key_of, scene) for key_of in wanted}
        self.text = "".join(_paragraph(key_of, rows) for key_of, rows in self.rows.items())
        """The choices for the prompt. Keys are listed too, since views and lookups show keys."""

    def closed(self, node: Key) -> Schema:
        """The operand's schema for one reply. For an exact `KeyOf` it is an enum of the labels."""
        rows, notes = self.rows[node["keyOf"]], node.get("description")
        described = {"description": notes} if notes else {}
        if not node["keyOf"].exact:
            return _key_or(node, {"type": "string"}) | described
        if rows:
            return {"type": "string", "enum": [*rows.labels.values(), NOTHING]} | described
        return _key_or(node, {"type": "string", "enum": [NOTHING]}) | described

    def open(self, node: Key) -> Schema:
        """The operand's schema for a tool.

        An agent keeps its tools while rows come and go, so the labels are only in the description.
        """
        key_of = node["keyOf"]
        ask = f"A key of {key_of.path or 'the rows'}"
        if key_of.exact and (rows := self.rows.get(key_of)):
            ask += f", or its label, at first: {', '.join(rows.lines()) or 'there are none'}"
        elif key_of.label:
            ask += f", or the row's {key_of.label} if there are at most {MAX_CHOICES} rows"
        notes = f"{node.get('description', '')} {ask}. If nothing fits: {quoted(NOTHING)}."
        return _key_or(node, {"type": "string"}) | {"description": notes.lstrip()}

    def label(self, node: Key, key: Any) -> Any:
        """The label to show for `key` in an example, or the key itself if it has none."""
        rows = self.rows.get(node["keyOf"])
        return rows.labels.get(key, key) if rows and node["keyOf"].exact else key


NO_CHOICES = Choices()


def _listed(key_of: KeyOf, scene: object) -> LabelledRows | None:
    """The rows that `key_of` refers to, or `None` if there are too many to list."""
    rows: Any = scene
    for name in steps_to(key_of):
        rows = _field(rows, name)
    if rows is None:
        return LabelledRows({})
    if not isinstance(rows, Mapping):
        raise TypeError(f"{key_of} names a {type(rows).__name__}. Name a dict or a Table of rows.")
    if len(rows) > MAX_CHOICES:
        return None
    try:
        listed = dict(children(rows).items())
    except TooManyRows:  # `max_rows_read` is below MAX_CHOICES
        return None
    names = {}
    for key, row in listed.items():
        label = _field(row, key_of.label) if key_of.label else None
        name = "" if label is None else one_line(json_form(label))
        names[json_form(key)] = name or one_line(json_form(key))
    return LabelledRows(names)


def _paragraph(key_of: KeyOf, rows: LabelledRows | None) -> str:
    if rows and not key_of.exact:
        return ""
    lines = rows.lines() if rows else ["too many to list, so give the key"]
    listed = "".join(f"- {line}\n" for line in [*lines, quoted(NOTHING)])
    return f"Choices for {name_of(key_of)}:\n{listed}\n"


def _field(holder: object, name: str) -> Any:
    """A mapping's member, a record's field or property, or `None`."""
    is_record = shape_of(type(holder)).kind == "record"
    if isinstance(holder, Mapping) or (is_record and name in shape_of(type(holder)).fields):
        return None if (found := child(holder, name)) is ABSENT else found
    return getattr(fork(holder), name, None)


def _key_or(node: Key, text: Schema) -> Schema:
    """A schema that takes the key's own type and, if that is not a string, `text` as well."""
    plain = {"type": node["type"]}
    return plain if node["type"] == "string" else {"anyOf": [plain, text]}
