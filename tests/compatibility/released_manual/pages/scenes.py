from pydantic import BaseModel, Field

import sergent as sg


class Card(BaseModel):
    title: str
    estimate: int = Field(1, ge=1)
    labels: list[str] = []


class Board(BaseModel):
    cards: sg.Table[str, Card]


board = sg.SharedSceneAuthority(Board(cards={"c1": Card(title="Write the docs")}))

with board.edit() as draft:
    draft.scene.cards["c1"].labels.append("docs")

[change] = board.history()[-1].changes
assert change == (("cards", "c1", "labels", 0), sg.ABSENT, "docs")

from attrs import evolve, frozen
from pyrsistent import PMap, pmap


@frozen
class Document:
    paragraphs: PMap[str, str]


document = sg.SharedSceneAuthority(Document(pmap({"p1": "Helo"})))

with document.edit() as draft:
    draft.scene = evolve(draft.scene, paragraphs=draft.scene.paragraphs.set("p1", "Hello"))

assert document.history()[-1].changes == [(("paragraphs", "p1"), "Helo", "Hello")]

try:
    with board.edit() as draft:
        draft.scene.cards["c1"].estimate = "lots"
except sg.Reject as refusal:
    assert "cards/c1/estimate" in refusal.message

assert board.read().revision == 1

def at_most_two_labels(change: sg.Transition[Board]):
    for key in {each.path[1] for each in change.changes}:
        if key in change.after.cards and len(change.after.cards[key].labels) > 2:
            yield f"{key} has too many labels"


board = sg.SharedSceneAuthority(board.read().scene, checks=[at_most_two_labels])
