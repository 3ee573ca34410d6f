"""An Intent-only Run whose Intent is a pass-through asks no model, so it needs none."""

import pytest

import sergent as sg
from sergent.flows import invoke, with_lookups
from sergent.policy import Grant, MemoryPolicyStore, Policy, Principal
from sergent.session import Session
from sergent_harness import RecordFile, read_runs, replay
from tests.run.run_parts import Board, new_authority, new_board


def configure(**options):
    return sg.configure_intent_only_run(Board, intent=sg.pass_through_intent_source(), **options)


def test_it_runs_is_recorded_and_replays(tmp_path):
    with RecordFile(tmp_path, capture="full") as records:
        result = sg.run_blocking(configure(), new_board(), "Look", observers=[records])
    assert (result.status, result.committed, result.usage.calls) == ("success", False, 0)
    [recorded] = read_runs(tmp_path)
    assert recorded.model_name == ""
    assert replay(configure(), recorded, scene=new_board()).divergence is None


@pytest.mark.anyio
async def test_it_runs_in_a_session_and_for_a_tenant():
    assert (await Session(configure(), new_authority()).chat("Look")).result.status == "success"
    policy = Policy(ceiling=Grant(), store=MemoryPolicyStore(), multi_tenant=True)
    actor = policy.acting_as(Principal("ann", tenant="acme"))
    assert (await invoke(configure(), new_board(), "Look", actor=actor)).result.status == "success"


class Count(sg.SceneLookup[Board]):
    """Count the cards."""

    def read(self, scene, context):
        return len(scene.cards)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sg.configure_intent_only_run(Board, intent=sg.model_intent_source()),
        lambda: configure().evolve(intent=sg.model_intent_source()),
        lambda: with_lookups(configure(), [Count]),
    ],
)
def test_a_run_that_would_ask_a_model_is_refused_without_one(make):
    with pytest.raises(ValueError, match="needs model="):
        make()
