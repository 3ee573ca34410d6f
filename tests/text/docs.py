"""A document, and Operations on it."""

from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel

LONG = "".join(f"Line {number} of the text.\n" for number in range(5000))


class Card(BaseModel):
    title: str = ""
    summary: sg.Text = "a short summary"
    body: sg.Text = "one two three"


class Doc(BaseModel):
    text: sg.Text = ""
    plain: str = ""
    words: int = 0
    cards: sg.Table[str, Card] = sg.Table()
    pages: list[sg.Text] = []


class Insert(sg.Operation[Doc]):
    """Insert at an offset."""

    at: int
    text: sg.Text

    def apply(self, scene, context):
        scene.text = scene.text[: self.at] + self.text + scene.text[self.at :]


class Replace(sg.Operation[Doc]):
    """Replace a passage everywhere."""

    old: str
    new: str
    field: str = "text"

    def apply(self, scene, context):
        setattr(scene, self.field, getattr(scene, self.field).replace(self.old, self.new))


class Append(sg.Operation[Doc], commutes=True):
    """Add to the end."""

    text: str

    def apply(self, scene, context):
        scene.text += self.text


class Count(sg.Operation[Doc]):
    """Count the words."""

    def apply(self, scene, context):
        scene.words = len(scene.text.split())


class Publish(sg.Operation[Doc]):
    """Send the text out."""

    def apply(self, scene, context):
        context.emit({"published": scene.text})


class Read(sg.SceneLookup[Doc]):
    """The text."""

    def read(self, scene, context):
        return scene.text


OPERATIONS = [Insert, Replace, Append, Count, Publish]
KIT = sg.configure_toolkit(Doc, operations=OPERATIONS, lookups=[Read])


def planning(*plan, **options):
    intent = sg.pass_through_intent_source()
    return sg.configure_plan_capable_run(
        Doc, model=ScriptedModel(plan), operations=OPERATIONS, intent=intent, **options
    )


def opened(text, **options):
    return sg.SharedSceneAuthority(Doc(text=text), **{"policy": "rebase"} | options)


def put(authority, text, base=None):
    with authority.edit(base) as draft:
        draft.scene.text = text
    return draft.revision


async def aput(authority, text):
    async with authority.aedit() as draft:
        draft.scene.text = text
