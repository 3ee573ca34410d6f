"""What a Run of several rounds tells its model about these tools, before the first round."""

from collections.abc import Callable
from typing import Any

from sergent.models.request import Message
from sergent.proposals.context import Context
from sergent.toolkits.examples import reply, told
from sergent.toolkits.tables.answers import compact_json
from sergent.toolkits.tables.declared import tables_of
from sergent.toolkits.tables.finding import described

INSTRUCTIONS = (
    "You edit a database. Never guess a key: find the row first. "
    "The first exchanges are examples, about another database."
)


def view_of(scene_type: type) -> Callable[[Any, Context[Any]], object]:
    """A view that shows the answer of `describe`, which saves the model a round."""
    tables = tables_of(scene_type)
    return lambda scene, context: described(tables, scene)


def _pairs(**columns: object) -> list[dict[str, object]]:
    return [{"key": name, "value": value} for name, value in columns.items()]


def _find(table: str, **where: object) -> Message:
    return reply(
        "continue", call="find", table=table, where=_pairs(**where), order_by=None, limit=20
    )


def _told(call: str, **answer: object) -> Message:
    return told(call, compact_json(answer))


_PET = {"pet_id": "INTEGER", "name": "TEXT, required", "kind": "TEXT", "age": "INTEGER"}
_STATE = compact_json({"tables": {"pet": {"key": ["pet_id"], "columns": _PET}}})

EXAMPLES = (
    Message("user", f"State:\n{_STATE}\n\nRequest: Rex is now 5"),
    _find("pet", name="Rex"),
    _told("find", rows=[{"pet_id": 17, "name": "Rex", "kind": "dog", "age": 4}]),
    reply("continue", call="update", table="pet", key=_pairs(pet_id=17), set=_pairs(age=5)),
    _told("update", updated={"pet_id": 17}),
    reply("finish", "Done."),
    Message("user", "Request: Remove the parrot"),
    _find("pet", kind="parrot"),
    _told("find", rows=[{"pet_id": 42, "name": "Kiki", "kind": "parrot", "age": 30}]),
    reply("continue", call="delete", table="pet", key=_pairs(pet_id=42)),
    _told("delete", deleted={"pet_id": 42}),
    reply("finish", "Done."),
    Message("user", "Request: Add a cat called Mia"),
    reply("continue", call="insert", table="pet", row=_pairs(name="Mia", kind="cat")),
    _told("insert", inserted={"pet_id": 43}),
    reply("finish", "Done."),
)
