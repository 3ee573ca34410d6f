"""The program that wrote `patch.v2.json`, with `write`, on the agenda that 0.1.0 stored.

Never write that file again once it is released: users hold texts like it.
"""

from datetime import UTC, datetime

import sergent as sg
from tests.compatibility.agenda import Agenda, PlainNote, Postpone


class Raise(sg.Operation[Agenda]):
    text: str

    def apply(self, scene, context):
        scene.items.append(PlainNote(text=self.text))
        context.emit({"raised": self.text, "at": context.now, "by": context.metadata["user"]})
        context.report(context.new_id("item"))


class Book(sg.Operation[Agenda], commutes=True):
    room: str

    def apply(self, scene, context):
        scene.rooms[self.room] += 1


class Owners(sg.SceneLookup[Agenda]):
    def read(self, scene, context):
        return sg.Found(scene.owners, citations=[sg.Citation("owners")])


class Holiday(sg.OutsideLookup):
    async def fetch(self, context):
        return sg.Found({"closed": False}, citations=[sg.Citation("calendar", "Open")])


KIT = sg.configure_toolkit(
    Agenda,
    operations=[Postpone, Raise, Book],
    lookups=[Owners, Holiday],
    view=lambda scene, context: scene.items,
)


async def write(agenda):
    """A Patch's text with a call of each kind, and gaps where Operations were dropped."""
    given = {"run_id": sg.run_id_from("meeting"), "now": datetime(2030, 1, 2, tzinfo=UTC)}
    async with sg.begin(KIT, agenda, "Prépare", metadata={"user": "ann"}, **given) as tx:
        first = await tx.call(Raise(text="first"))
        for call in (Owners(), Holiday(), Raise(text="Zoë"), Postpone(), Book(room="attic")):
            await tx.call(call)
        await tx.call(Book(room="cellar"))
        await tx.call("adjourn", "{")
        await tx.view()
        await tx.drop(first)
        await tx.drop(await tx.call(Raise(text="last")))
        return tx.patch.to_json()
