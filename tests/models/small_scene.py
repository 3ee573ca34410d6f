"""A small Scene for tests that go through real Runs."""

import json

from pydantic import BaseModel

import sergent as sg
from tests.models.calls import AT_ONCE


class Board(BaseModel):
    cards: dict[str, str]


class Rename(sg.Operation[Board]):
    """Give a card a new title."""

    card: str
    title: str

    def apply(self, scene, context):
        if self.card not in scene.cards:
            raise sg.Reject(f"There is no card {self.card}.")
        scene.cards[self.card] = self.title


class Delete(sg.Operation[Board]):
    """Delete a card."""

    card: str

    def apply(self, scene, context):
        del scene.cards[self.card]


def board():
    return Board(cards={"c1": "Milk", "c2": "Eggs"})


def plan(*operations):
    return json.dumps({"operations": operations})


def renaming(title):
    return plan({"call": "rename", "card": "c2", "title": title})


def configured(model, operations=(Rename, Delete), **options):
    options.setdefault("intent", sg.pass_through_intent_source())
    return sg.configure_plan_capable_run(Board, model=model, operations=operations, **options)


def run_with(server, *answers, **options):
    """One Run against the server, which gives these answers in turn."""
    server.script(*answers)
    run = configured(server.model(retry=AT_ONCE), **options)
    return sg.run_blocking(run, board(), "Rename c2 to Bread.")


def model_call(result):
    """The last model call in the record."""
    steps = json.loads(result.run_record.to_json())["steps"]
    return [step["model_call"] for step in steps if step["model_call"]][-1]


def failed_with(result):
    """The error's kind, for a Run that changed nothing."""
    assert (result.status, result.scene) == ("failure", board())
    return result.error.kind
