"""An Intent's own model, and a session that changes to another account's."""

import pytest

import sergent as sg
from sergent.flows import best_of, invoke
from sergent.models import Account, Router
from sergent.policy import Grant, MemoryPolicyStore, Policy, Principal
from sergent.session import MemorySessionStore, Session
from sergent.testing import FunctionModel, ScriptedModel
from sergent_harness import Case, RecordFile, evaluate, read_runs, replay
from tests.models.small_scene import plan
from tests.models.wires import CHAT, speaking
from tests.policy.bank import NOTE, new_authority, new_bank, run_on, scripted

pytestmark = pytest.mark.anyio

YES = sg.Decision(proceed=True)


def two_models(times=1):
    decider = ScriptedModel(*[YES] * times)
    planner = FunctionModel(lambda request: [NOTE])
    return run_on(planner, intent=sg.model_intent_source(model=decider)), decider


def test_each_call_is_recorded_under_its_own_model_and_a_replay_asks_neither(tmp_path):
    run, decider = two_models()
    with RecordFile(tmp_path, capture="full") as file:
        result = sg.run_blocking(run, new_bank(), "Go", observers=[file])
    record = result.run_record.to_dict()
    asked = [step["model_call"]["model_name"] for step in record["steps"] if step["model_call"]]
    assert result.committed and asked == ["testing/scripted", "testing/function"]
    assert replay(run, *read_runs(tmp_path)).differences == ()
    assert len(decider.requests) == 1


def test_an_eval_caches_and_counts_both(tmp_path):
    run, decider = two_models()
    case = Case(name="go", request="Go", scene=new_bank().model_dump(mode="json"))
    for offline in (False, True):
        [verdict] = evaluate(run, [case], cache=tmp_path, offline=offline).verdicts
        assert (verdict.problems, verdict.usage.calls, len(decider.requests)) == ((), 2, 1)


async def test_the_intents_model_is_kept_to_the_tenant_and_to_the_candidate():
    grant = Grant(operations="*")
    policy = Policy(ceiling=grant, default=grant, store=MemoryPolicyStore(), multi_tenant=True)
    bank = policy.authority(new_bank(), name="bank", tenant="acme")
    ann, (run, decider) = policy.acting_as(Principal("ann", tenant="acme")), two_models(3)
    await invoke(run, bank, "Go", actor=ann)
    await best_of(run, bank, "Go", n=2, actor=ann)
    assert [request.ambient_keys for request in decider.requests] == [False] * 3
    assert len({request.cache_scope for request in decider.requests}) == 3


def test_a_wrong_name_or_a_second_model_with_no_plan_is_refused_at_configuration():
    with pytest.raises(ValueError, match="provider/model"):
        sg.model_intent_source(model="nobody")
    intent = sg.model_intent_source(model=ScriptedModel())
    with pytest.raises(ValueError, match="asks its own model="):
        sg.configure_intent_only_run(dict, model=ScriptedModel(), intent=intent)


@speaking(CHAT)
async def test_a_session_stores_an_account_of_its_runs_router_and_never_the_key(server):
    account = Account(provider="openai-compatible", base_url=server.url, api_key="sk-work")
    router, store = Router(accounts={"work": account}), MemorySessionStore()
    router.assign(scripted().model)
    run, bank = run_on(router.route()), new_authority()
    await Session(run, bank, session_id="s", store=store).configure(model="work/acme-4")
    server.script(server.wire.reply(plan({"call": "note", **NOTE.model_dump()})))

    resumed = Session(run, bank, session_id="s", store=store)
    assert (await resumed.chat("Go")).result.committed
    assert server.requests[0].body["model"] == "acme-4" and "sk-work" in repr(server.requests)
    assert "sk-work" not in await store.load("s", owner=None)
    await resumed.configure(model="anthropic/claude-sonnet-5-5")  # a provider's name still serves
    with pytest.raises(ValueError, match=r"no account 'home'\. This router has: work"):
        await resumed.configure(model="home/acme-4")


async def test_a_session_whose_account_is_removed_does_not_turn_to_a_provider_of_that_name():
    private = Account(provider="openai-compatible", base_url="http://127.0.0.1:1/v1")
    router = Router(accounts={"openai": private})
    session = Session(run_on(router.route()), new_authority())
    await session.configure(model="openai/acme-4")
    router.remove_account("openai")
    error = (await session.chat("Go")).result.error
    assert error.kind == "no_route" and "no account 'openai'" in error.message
