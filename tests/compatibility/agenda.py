"""A program whose changes 0.1.0 listed otherwise than today's diff does.

0.1.0 wrote the files in `released/`, with `write` and then `sergent case`. Never
rewrite them.
"""

from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlStore
from sergent.testing import FunctionModel
from sergent_harness import RecordFile


class Note(BaseModel):
    text: str


PlainNote = Note


class Note(PlainNote):  # a namesake, which is stored under its full name
    __qualname__ = "Pinned.Note"


class Agenda(BaseModel):
    items: list[PlainNote]
    owners: dict[str, int]
    seen: set[int]
    rooms: sg.Table[str, int] = {}


class Postpone(sg.Operation[Agenda]):
    """Send the first item, and its owner, to the back."""

    def apply(self, scene, context):
        scene.items.append(scene.items.pop(0))
        scene.owners["b"] = scene.owners.pop("b") + 1
        scene.seen.add(99)


run = sg.configure_plan_capable_run(
    Agenda,
    model=FunctionModel(lambda request: [Postpone()]),
    operations=[Postpone],
    intent=sg.pass_through_intent_source(),
)


def agenda():
    items = [PlainNote(text=text) for text in "wxyz"]
    return Agenda(items=items, owners=dict.fromkeys("abc", 0), seen=set(range(30)))


def open_agenda(store):
    return sg.SharedSceneAuthority(agenda(), name="agenda", store=store, policy="rebase")


def write(folder):
    with SqlStore(f"sqlite:///{folder / 'agenda.sqlite'}") as store:
        stored = open_agenda(store)
        with stored.edit() as draft:
            draft.scene.items += [Note(text="pinned"), PlainNote(text="plain")]
            draft.scene.rooms["attic"] = 1
        with stored.edit() as draft:
            del draft.scene.owners["a"]
        patch = sg.run_blocking(run, stored, "Postpone", commit=False).patch
        (folder / "patch.json").write_text(patch.to_json())
    with RecordFile(folder, capture="full") as records:
        sg.run_blocking(run, agenda(), "Postpone", observers=[records])
