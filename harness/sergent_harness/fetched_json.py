"""Converts the rows that a Scene has fetched from its Source to JSON data, and back.

A record cannot hold a whole database, so it holds the rows and the query answers that the Run read.
They are read back as a Scene that has no Source, for replay and evals.

Rows are built field by field with no validation, as the Source built them. A validator need not
hold for what another program wrote, nor for only a few rows of a Table.
"""

import base64
import contextlib
import json
import types
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Union, get_args, get_origin

from sergent import Table
from sergent.scene import hints
from sergent.scene.fetching import Fetched
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import fork, shape_of
from sergent.scene.source_scene import fetched_by, offline_scene, pages_in, with_rows
from sergent_harness.errors import at
from sergent_harness.records.schema import SourceAnswers
from sergent_harness.scene_json import not_a_scene, scene_to_json
from sergent_harness.scene_reader import InvalidData, read

_BYTES = "$base64"


def fetched_rows(scene: object) -> dict[str, dict[Any, Any]]:
    """Give each Table's rows that are in memory. It is empty for a Scene with no Source."""
    pages = pages_in(scene)
    seen = {name: {**each.rows, **pages[name].written} for name, each in fetched_by(scene).items()}
    return {n: {k: row for k, row in rows.items() if row is not ABSENT} for n, rows in seen.items()}


def fetched_to_json(scene: object) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the fetched rows in the form of a Scene, and each Table's `SourceAnswers`."""
    data, asked, pages = {}, {}, pages_in(scene)
    for name, (rows, answers) in fetched_by(scene).items():
        key_type, written = _types(type(scene), name)[0], pages[name].written
        seen = {**rows, **written}.items()
        data[name] = {
            _key_text(key_type, k): _row_data(row) for k, row in seen if row is not ABSENT
        }
        asked[name] = {
            "missing": [_missing_text(key_type, key) for key, row in seen if row is ABSENT],
            "written": [_key_text(key_type, key) for key in written],
            "answers": {
                question: [_key_text(key_type, k) for k in found] if type(found) is list else found
                for question, found in answers.items()
            },
        }
    return data, asked


def fetched_from_json(
    scene_type: Any,
    data: object,
    asked: Mapping[str, SourceAnswers],
    source: object,
    not_recorded: list[str],
) -> Any:
    """Rebuild the Scene. It adds to `not_recorded` each later read that it has no answer for."""
    known, written = {}, {}
    try:
        tables = _object(data, ())
        for name in shape_of(scene_type).fields or [""]:
            key_type, row_type = _types(scene_type, name)
            given_answers, rows = asked.get(name, SourceAnswers()), {}
            for text in given_answers.missing:
                is_quoted = key_type is not str and text.startswith('"')
                with contextlib.suppress(InvalidData):  # it was asked for what could be no key
                    rows[_key(Any if is_quoted else key_type, text, ())] = ABSENT
            for text, row in _object(tables.get(name, {}), (name,)).items():
                key = _key(key_type, text, (name, text))
                rows[key] = _row(row_type, row, (name, text))
            for key in _keys(key_type, given_answers.written, name):
                written[name, key] = rows.get(key, ABSENT)
            answers = {
                question: _keys(key_type, found, name) if isinstance(found, list) else found
                for question, found in given_answers.answers.items()
            }
            known[name] = Fetched(rows, answers)
    except InvalidData as error:
        raise not_a_scene(scene_type, source, error) from None
    return with_rows(offline_scene(scene_type, known, not_recorded), written)


def note_on(not_recorded: Iterable[str], holder: str) -> str:
    listed = list(dict.fromkeys(not_recorded))
    more = f" and {len(listed) - 5:,} more" if listed[5:] else ""
    return (
        f"It asked for what {holder} does not hold: {', '.join(listed[:5])}{more}. "
        "That was answered as if there were no other rows."
    )


def _types(scene_type: Any, name: str) -> tuple[Any, Any]:
    """Give the types of a Table's keys and of its rows."""
    field = shape_of(scene_type).fields.get(name)
    table = field and _bare(field.annotation)
    if hints.class_of(table) is not Table:
        raise InvalidData(at([name], "it came from a Source, whose Scene has only sg.Tables"))
    key_type, row_type = get_args(table) or (Any, Any)
    return _bare(key_type), _bare(row_type)


def _bare(annotation: Any) -> Any:
    """Strip an annotation of its constraints and validators, and keep its unions."""
    if hints.is_wrapper(annotation):
        return _bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, types.UnionType):
        return Union[*map(_bare, get_args(annotation))]
    return _bare(hints.alias_value(annotation)) if hints.is_alias(annotation) else annotation


def _key_text(key_type: Any, key: object) -> str:
    """Write a key as a string: as it is if its JSON is one, and otherwise as JSON text."""
    data = [*map(_data, key)] if isinstance(key, tuple) else _data(key)
    if isinstance(data, str) and key_type is not Any:
        return data
    return json.dumps(data, separators=(",", ":"))


def _missing_text(key_type: Any, key: object) -> str:
    """Write a key that was not found. A missing `"7"` is quoted, since the row 7 may exist."""
    return _key_text(Any if type(key) is str and key_type is not str else key_type, key)


def _key(key_type: Any, text: str, path: Path) -> Any:
    if key_type is not Any and not (key_type is bytes or get_origin(key_type) is tuple):
        with contextlib.suppress(InvalidData):
            return read(key_type, text, path)
    try:
        data = json.loads(text)
    except ValueError:
        raise InvalidData(at(path, f"{text!r} is no key of this Table")) from None
    if not isinstance(data, list):
        return _value(key_type, data, path)
    if len(parts := get_args(key_type)) != len(data):
        raise InvalidData(at(path, f"its key must have {len(parts) or 1} parts"))
    return tuple(_value(_bare(kind), part, path) for kind, part in zip(parts, data, strict=True))


def _keys(key_type: Any, texts: Iterable[str], name: str) -> list[Any]:
    return [_key(key_type, text, (name, text)) for text in texts]


def _row_data(sealed: object) -> Any:
    shape, row = shape_of(type(sealed)), fork(sealed)
    if shape.kind != "record":
        return _data(row)
    data = {name: _data(part) for name, part in shape.parts(row).items() if shape.shows(row, name)}
    # A serializer of the user's may be there to mask a value, or to leave it out.
    if custom := {n: f.alias or n for n, f in shape.fields.items() if f.has_serializer}:
        shown = dumped if isinstance(dumped := scene_to_json(row), dict) else {}
        data = {name: part for name, part in data.items() if name not in custom}
        data |= {name: shown[key] for name, key in custom.items() if key in shown}
    return data


def _row(row_type: Any, data: object, path: Path) -> Any:
    shape = shape_of(hints.class_of(row_type) or object)
    if shape.kind != "record":
        return _value(row_type, data, path)
    given, parts = _object(data, path), dict[str, Any]()
    for name, field in shape.fields_for(row_type).items():
        if name in given:
            kind = _bare(field.annotation)
            if field.has_serializer and field.validators:  # which may be what reads its output
                kind = Annotated[kind, *field.validators]
            parts[name] = _value(kind, given[name], (*path, name))
        elif field.has_default:
            parts[name] = field.new_default(parts)
        elif field.excluded:
            parts[name] = None
        elif not (field.optional or field.private):
            raise InvalidData(at((*path, name), "Field required"))
    return shape.create(parts, {})


def _data(value: object) -> Any:
    if isinstance(value, bytes):
        return {_BYTES: base64.b64encode(value).decode()}
    return scene_to_json(value)


def _value(annotation: Any, data: Any, path: Path) -> Any:
    if not (isinstance(data, dict) and data.keys() == {_BYTES}):
        return read(annotation, data, path)
    try:
        return base64.b64decode(data[_BYTES], validate=True)
    except (TypeError, ValueError):
        raise InvalidData(at(path, "Input should be base64")) from None


def _object(data: object, path: Path) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise InvalidData(at(path, "Input should be an object"))
    return data
