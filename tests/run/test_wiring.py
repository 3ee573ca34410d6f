"""A wiring mistake raises at the line that made it, and names what is wrong."""

from datetime import datetime

import attrs
import pytest

import sergent as sg
from sergent.testing import ScriptedModel
from tests.run.run_parts import FINISH, Board, Card, MoveCard, Watcher, configure, new_board


class NoApply(sg.Operation[Board]):
    pass


class AsyncApply(MoveCard):
    async def apply(self, scene, context): ...


class NoContext(MoveCard):
    def apply(self, scene): ...


class ForCards(sg.Operation[Card]):
    def apply(self, scene, context): ...


class Namesake(MoveCard, call="move_card"):
    pass


class HasCall(MoveCard):
    call: str


class AsyncWatcher(Watcher):
    async def finished(self, result): ...


async def async_hook(*_): ...


def cases(*pairs):
    return pytest.mark.parametrize(("mistake", "words"), pairs, ids=[words for _, words in pairs])


@cases(
    ({"operations": []}, "operations= is empty"),
    ({"operations": MoveCard}, r"Write \[MoveCard\]"),
    ({"operations": [FINISH]}, "subclasses of sg.Operation"),
    ({"operations": [NoApply]}, "NoApply must define apply"),
    ({"operations": [AsyncApply]}, "AsyncApply.apply must be a plain"),
    ({"operations": [NoContext]}, "NoContext.apply must take"),
    ({"operations": [ForCards]}, "ForCards .* for a Board"),
    ({"operations": [MoveCard, Namesake]}, "both called 'move_card'"),
    ({"operations": [HasCall]}, "HasCall.call"),
    ({"model": "sonnet"}, "provider/model"),
    ({"model": None}, "model="),
    ({"model": ScriptedModel}, "ModelClient"),
    ({"intent": sg.Decision}, "intent="),
    ({"instructions": ["Be brief."]}, "instructions"),
    ({"examples": [("Finish", [ForCards()])]}, "example 'Finish'"),
    ({"examples": [("Finish", FINISH)]}, "examples= holds pairs"),
    ({"examples": ("Finish", [FINISH])}, "examples="),
    ({"view": lambda scene: ""}, "view=.*scene, context"),
    ({"view": async_hook}, "not async"),
    ({"targeting": lambda scene, request: 1}, "targeting="),
    ({"check_plan": lambda plan: None}, "check_plan="),
    ({"checks": lambda change: None}, "checks= is a list"),
    ({"checks": [lambda before, after: None]}, "checks=.*transition"),
    ({"rebase": "row"}, "rebase="),
    ({"settings": {"max_output_tokens": 5}}, "settings"),
    ({"limits": 5}, "limits"),
    ({"observers": Watcher()}, "observers= is a list"),
    ({"observers": [print]}, "progress"),
    ({"observers": [AsyncWatcher()]}, "finished"),
    ({"chekcs": []}, "chekcs"),
)
def test_configuring(mistake, words):
    with pytest.raises((TypeError, ValueError), match=words):
        configure(**mistake)
    with pytest.raises((TypeError, ValueError), match=words):
        configure().evolve(**mistake)


@cases(
    (lambda: sg.model_intent_source(dict), "pydantic model class"),
    (lambda: sg.model_intent_source(check=lambda intent: None), "check="),
    (lambda: sg.model_intent_source(proceed=True), "proceed="),
    (lambda: sg.model_intent_source(settings={}), "settings"),
    (lambda: sg.pass_through_intent_source(sg.Decision), "instance"),
    (lambda: sg.Targeting(lambda scene: 1, lambda scene, target: True), "select"),
    (lambda: sg.Limits(max_depth=0), "max_depth"),
    (lambda: sg.Message("robot", "Hi"), "role"),
    (lambda: configure().evolve(scene_type=new_board()), "a class"),
    (lambda: ScriptedModel(FINISH), "list of Operations"),
    (lambda: sg.invoke_run(configure(), new_board(), "Finish"), "run_blocking"),
)
def test_the_parts(mistake, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        mistake()


@cases(
    ({"run": MoveCard}, "configured Run"),
    ({"scene": {"cards": {}}}, "for a Board, not a dict"),
    ({"scene": sg.SharedSceneAuthority(Card())}, "for a Board, not a Card"),
    ({"request": None}, "request is a str"),
    ({"messages": [{"role": "user", "content": "Hi"}]}, "sg.Message"),
    ({"images": [b"png"]}, "sg.Image"),
    ({"approve": True}, "approve="),
    ({"approve": lambda: True}, "approve=.*preview"),
    ({"approve": bool, "commit": False}, "nothing to approve"),
    ({"base": sg.Snapshot(new_board())}, "base= needs"),
    ({"run_id": "order-17"}, "run_id_from"),
    ({"now": datetime(2030, 1, 1)}, "time zone"),
    ({"metadata": "u1"}, "metadata="),
    ({"timeout": -1}, "timeout="),
    ({"timeout": float("nan")}, "seconds"),
)
def test_invoking(mistake, words):
    watcher = Watcher()
    arguments = {"run": configure(), "scene": new_board(), "request": "Finish"} | mistake
    with pytest.raises((TypeError, ValueError), match=words):
        sg.run_blocking(**arguments, observers=[watcher])
    assert watcher.snapshots == []


def test_a_configured_run_is_frozen_and_evolve_leaves_it_alone():
    checks = []
    run = configure(checks=checks)
    checks.append(lambda _: "No")
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        run.checks = checks
    assert not sg.run_blocking(run.evolve(checks=checks), new_board(), "Finish").committed
    assert sg.run_blocking(run, new_board(), "Finish").committed
