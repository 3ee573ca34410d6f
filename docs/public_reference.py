"""A Griffe extension that fits the API reference to the way the docstrings are written."""

import griffe

OPAQUE = {"IntentSource"}  # users pass one along, and never look inside
ARGS = griffe.DocstringSectionKind.parameters
ATTRIBUTES = griffe.DocstringSectionKind.attributes


class PublicReference(griffe.Extension):
    def on_class(self, *, cls, **_):
        sections = cls.docstring.parsed if cls.docstring else []

        # Without `Args:`, only Sergent makes the class, and its constructor is private.
        if not any(section.kind is ARGS for section in sections):
            cls.members.pop("__init__", None)

        # Each field gets a heading, so its description moves there from `Attributes:`.
        for section in [section for section in sections if section.kind is ATTRIBUTES]:
            for entry in list(section.value):
                member = cls.members.get(entry.name)
                if member is not None and not member.is_alias and not member.docstring:
                    member.docstring = griffe.Docstring(entry.description, parent=member)
                    section.value.remove(entry)
            if not section.value:
                sections.remove(section)

        for name in set(cls.members) - {"__init__"}:
            if name.startswith("__") or name == "model_config" or cls.name in OPAQUE:
                del cls.members[name]
