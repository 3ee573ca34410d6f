"""Where a Scene that was read back differs from the one that was written."""

import enum
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_origin

from pydantic import BaseModel

from sergent.scene.equality import Comparison, same
from sergent.scene.json_form import json_form, json_text
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import children, is_numpy_scalar, shape_of
from sergent.scene.table import Table

_NO_FORM = "Give that field a JSON form that keeps its value."


class Loss(NamedTuple):
    path: Path
    remedy: str
    derived: Path | None = None
    """The field outside `__init__` that it is in. Reading may work such a field out anew."""


def losses(wanted: Any, found: Any, path: Path = (), enum_values: bool = False) -> Iterator[Loss]:
    """Find what `found` lacks of `wanted`. `enum_values` is their model's `use_enum_values`."""
    if Comparison(exact=True).same(wanted, found):
        return
    if is_numpy_scalar(wanted) and not is_numpy_scalar(found):
        wanted = wanted.item()
    if enum_values and isinstance(wanted, enum.Enum) and not isinstance(found, enum.Enum):
        wanted = wanted.value
    if type(wanted) in (Counter, defaultdict) and type(found) is dict:
        wanted = dict(wanted)  # as with a `StrEnum`, it is what was declared and equal to it
    if isinstance(wanted, enum.Enum) and type(found) in (str, int) and wanted == found:
        return  # a `StrEnum` where a `str` is declared, which it is too
    shape, classes = shape_of(type(wanted)), {type(wanted), type(found)}
    if wanted is ABSENT or found is ABSENT:
        yield Loss(path, _NO_FORM)
    elif len(classes) > 1 and classes != {dict, Table}:
        if not same(wanted, found):
            names = f"Its {type(wanted).__qualname__} would become {type(found).__qualname__}."
            yield Loss(path, f"{names} Declare the class, with a Literal tag if it is in a union.")
    elif shape.kind == "leaf":
        masked = hasattr(wanted, "get_secret_value")
        if not same(wanted, found) and (masked or json_form(wanted) != json_form(found)):
            yield Loss(path, _NO_FORM)
    elif shape.kind == "sequence" and not same(shape.settings(wanted), shape.settings(found)):
        yield Loss(path, "A file holds no bound. Give the field a default with that maxlen.")
    elif shape.kind == "set":
        these, those = ({json_text(json_form(x)): x for x in each} for each in (wanted, found))
        if len(wanted) != len(found) or len(these) < len(wanted):  # secrets all look alike
            yield Loss(path, _NO_FORM)
        for text in these | those:
            for loss in losses(these.get(text, ABSENT), those.get(text, ABSENT), path, enum_values):
                yield Loss(path, loss.remedy)
    elif type(wanted) is OrderedDict and list(wanted) != list(found):
        yield Loss(path, "Its keys would differ, or come in another order. " + _NO_FORM)
    else:
        yield from _in_parts(wanted, found, path, enum_values)


def _in_parts(wanted: Any, found: Any, path: Path, enum_values: bool) -> Iterator[Loss]:
    if isinstance(wanted, BaseModel):
        enum_values = wanted.model_config.get("use_enum_values", False)
    shape, these, those = shape_of(type(wanted)), children(wanted), children(found)
    keys = {key: key for key in those}
    for key in {**these, **those}:
        part, read, field = these.get(key, ABSENT), those.get(key, ABSENT), shape.fields.get(key)
        if type(key) is not type(keys.get(key, key)):
            yield from losses(key, keys[key], (*path, key))
        # Nothing checks a default, so `()` may stand for a list.
        if field and part is field.default and json_form(part) == json_form(read):
            continue
        if field and type(part) is tuple and get_origin(field.annotation) is Sequence:
            part = list(part)  # the field's type allows either
        derived = shape.kind == "record" and not (field and field.argument)
        for loss in losses(part, read, (*path, key), enum_values):
            yield loss._replace(derived=(*path, key)) if derived else loss
