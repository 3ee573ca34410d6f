"""A small application, and Runs of it that end in every way."""

import json
from decimal import Decimal

from pydantic import BaseModel

import sergent as sg
from sergent.models import ModelError, ModelReply, Tokens
from sergent_harness import RecordFile, read_runs


class Board(BaseModel):
    cards: dict[str, str]


class Move(sg.Operation[Board]):
    """Move a card."""

    card: str
    to: str

    def apply(self, scene, context):
        if self.card not in scene.cards:
            raise sg.Reject(f"There is no card {self.card}.")
        if self.to.startswith("crash"):
            raise RuntimeError(f"cannot reach\n  {self.to}") from ValueError(self.to)
        scene.cards[self.card] = self.to


class Stamp(sg.Operation[Board]):
    """Add a card that tells all that the Run was given."""

    def apply(self, scene, context):
        card = context.new_id("card")
        scene.cards[card] = f"{context.now} {context.now.tzname()} {context.metadata}"
        context.emit({"made": card})


class Billed:
    """Reads its plan from the request, "CARD to COLUMN", and charges for it."""

    name = "acme/billed"
    calls = 0

    async def complete(self, request, listener):
        self.calls += 1
        asked = request.messages[-1].content.rpartition("Request: ")[2]
        card, _, to = asked.partition(" to ")
        if card == "outage":
            raise ModelError("provider_unavailable", f"Overloaded by {asked}", retryable=True)
        step = {"call": "move", "card": card, "to": to} if card != "stamp" else {"call": "stamp"}
        text = json.dumps({"operations": [step]}) if to else f"Sorry, {asked}"
        if request.schema_name == "Decision":
            text = json.dumps({"proceed": bool(to), "message": f"About {asked}"})
        return ModelReply(text=text, tokens=Tokens(input=100, output=20), cost=Decimal("0.0015"))


def board():
    return Board(cards={"c1": "todo", "c2": "todo"})


def no_full_column(transition):
    return [f"{to} is full" for to in transition.after.cards.values() if to.startswith("full")]


run = sg.configure_plan_capable_run(
    Board,
    model=Billed(),
    operations=[Move, Stamp],
    intent=sg.pass_through_intent_source(),
    checks=[no_full_column],
)
asking = run.evolve(intent=sg.model_intent_source())


class LoudMove(Move, call="move"):
    """Move a card."""

    def apply(self, scene, context):
        scene.cards[self.card] = self.to.upper()


edited = run.evolve(operations=[LoudMove, Stamp])


def every_ending(observer, word="done"):
    """`word` turns up in the Scene, requests, replies, operands, metadata and errors."""
    scene = Board(cards={"c1": "todo", "c2": "todo", word: word})
    authority = sg.SharedSceneAuthority(scene, policy="rebase")
    old = authority.read()

    def go(request, using=run, **options):
        given = {"observers": [observer], "metadata": {"who": word}}
        return sg.run_blocking(using, authority, request, **given, **options)

    return [
        go(f"c1 to {word}", asking, messages=[sg.Message("user", word)], target=word),
        go(f"c1 to other {word}", base=old),
        go(f"stamp to {word}", base=old),
        go(f"c2 to {word}", commit=False),
        go(f"c2 to {word}", approve=lambda preview: False),
        go(f"c2 to {word}", timeout=0),
        go(f"what is {word}", asking),
        go(f"what is {word}"),
        go(f"no {word} to {word}"),
        go(f"c2 to full {word}"),
        go(f"c2 to crash {word}"),
        go(f"outage to {word}"),
    ]


def record(folder, *requests, using=run, capture="full", **options):
    with RecordFile(folder, capture=capture) as records:
        for request in requests:
            sg.run_blocking(using, board(), request, observers=[records], **options)
    return records.path


def recorded(folder, request, **options):
    [only] = read_runs(record(folder, request, **options))
    return only
