"""A Griffe extension that makes the API reference show each class as its users see it."""

import re
from pathlib import Path

import griffe

PINNED = (Path(__file__).parent.parent / "tests/public_api.txt").read_text(encoding="utf-8")
PUBLIC = set(re.findall(r"\.(\w+)$", PINNED, re.MULTILINE))
CONSTRUCTORS = dict(re.findall(r"\.(\w+)\.__init__\((.*)\)$", PINNED, re.MULTILINE))
OPAQUE = {"IntentSource"}  # users pass one along, and never look inside


class PublicReference(griffe.Extension):
    def on_class(self, *, cls, **_):
        for name in set(cls.members) - {"__init__"}:
            if name.startswith("__") or name == "model_config" or cls.name in OPAQUE:
                del cls.members[name]
        for attribute in (each for each in cls.members.values() if not each.is_alias):
            attribute.labels -= {"class-attribute", "instance-attribute"}

        if cls.name in CONSTRUCTORS:
            if any("attrs." in each.callable_path for each in cls.decorators):
                add_generated_constructor(cls)
        elif cls.name in PUBLIC:  # only Sergent makes one, so its constructor is private
            cls.members.pop("__init__", None)

        if cls.docstring:
            describe_fields_under_their_headings(cls)


def add_generated_constructor(cls):
    """Griffe reads only source code, so it does not see the `__init__` that attrs writes."""
    if "__init__" in cls.members:
        return
    code = f"def __init__(self, {CONSTRUCTORS[cls.name]}): ..."
    constructor = griffe.visit(cls.name, cls.filepath, code)["__init__"]
    for parameter in constructor.parameters:
        parameter.annotation = getattr(cls.members.get(parameter.name), "annotation", None)
    cls.set_member("__init__", constructor)


def describe_fields_under_their_headings(cls):
    sections = cls.docstring.parsed
    for section in [each for each in sections if each.kind.value == "attributes"]:
        for entry in list(section.value):
            member = cls.members.get(entry.name)
            if member is not None and not member.is_alias and not member.docstring:
                member.docstring = griffe.Docstring(entry.description, parent=member)
                section.value.remove(entry)
        if not section.value:
            sections.remove(section)
