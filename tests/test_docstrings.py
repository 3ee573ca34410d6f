"""Every public name has a docstring that an editor can show, and it covers what the name takes."""

import importlib
import inspect
import re

import pytest

from tests.test_public_api import MADE_BY_SERGENT, MODULES, OPAQUE, members


def own_docstring(value):
    """An inherited one counts only if Sergent wrote it."""
    if inspect.isclass(value):
        return inspect.cleandoc(vars(value).get("__doc__") or "")
    return inspect.getdoc(value) or ""


def undescribed(names, docstring):
    return [name for name in names if not re.search(rf"^ +\**{name}:", docstring, re.MULTILINE)]


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name not in ("self", "cls")]


def gaps_of_function(name, function):
    docstring = own_docstring(function)
    if not docstring:
        yield f"{name} has no docstring"
        return
    for parameter in undescribed(parameters(function), docstring):
        yield f"{name} does not describe its parameter {parameter}"
    returns = function.__annotations__.get("return")
    if returns not in (None, "None") and not re.search(r"^(Returns|Yields):", docstring, re.M):
        yield f"{name} does not say what it returns"


def gaps_of_class(name, cls):
    docstring = own_docstring(cls)
    if not docstring:
        yield f"{name} has no docstring"
    if cls.__name__ in OPAQUE:
        return
    # Fields that a base class declares are described there.
    described = "\n".join(own_docstring(base) for base in cls.__mro__)
    for member_name, member in members(cls).items():
        member = getattr(member, "__func__", member)
        if member_name == "__init__":
            if cls.__name__ not in MADE_BY_SERGENT:
                for parameter in undescribed(parameters(member), described):
                    yield f"{name} does not describe its parameter {parameter}"
        elif inspect.isfunction(member):
            yield from gaps_of_function(f"{name}.{member_name}", getattr(cls, member_name))
        elif isinstance(member, property) or hasattr(member, "attrname"):
            if not inspect.getdoc(getattr(cls, member_name)):
                yield f"{name}.{member_name} has no docstring"
        elif undescribed([member_name], described) and not has_field_docstring(cls, member_name):
            yield f"{name} does not describe its attribute {member_name}"


def has_field_docstring(cls, field):
    """A string under the field. A class whose docstring a model reads must use these."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sergent")]
    pattern = rf'^ +(self\.)?{field}\b[^\n]*\n(.*[])]\n)?? +"""'
    return any(re.search(pattern, inspect.getsource(base), re.MULTILINE) for base in ours)


def gaps(name, value):
    if inspect.isfunction(value):
        return list(gaps_of_function(name, value))
    if inspect.isclass(value) and value.__module__.startswith("sergent"):
        return list(gaps_of_class(name, value))
    return []


@pytest.mark.parametrize("module_name", MODULES)
def test_every_public_name_is_described(module_name):
    module = importlib.import_module(module_name)
    found = [gap for name in module.__all__ for gap in gaps(name, getattr(module, name))]
    assert not found, "\n".join(found)


def test_a_missing_parameter_and_result_are_noticed():
    def move(card, to) -> bool:
        """Move a card.

        Args:
            card: Its ID.
        """

    assert gaps("move", move) == [
        "move does not describe its parameter to",
        "move does not say what it returns",
    ]
