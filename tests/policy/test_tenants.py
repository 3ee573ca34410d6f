import socket

import pytest

import sergent as sg
from sergent.flows import best_of, invoke
from sergent.models import AnthropicModel, CachingModel
from sergent.policy import Forbidden, Grant, Policy, Principal
from sergent.session import MemorySessionStore, Session, ask
from sergent.testing import ScriptedModel
from tests.policy.acting import RUN, attempt, decisions, proposal, regrant, revision, rewritten
from tests.policy.bank import NOTE, PAY, new_bank, run_on, scripted
from tests.policy.conftest import EVERYTHING

pytestmark = pytest.mark.anyio


@pytest.fixture
def policy(policy_store):
    default = Grant(operations="*", edit=True, undo="any")
    return Policy(ceiling=EVERYTHING, default=default, store=policy_store, multi_tenant=True)


@pytest.fixture
def tenants(policy):
    """Every name is the same in both, so that only the tenant keeps them apart."""
    return [
        (
            policy.acting_as(Principal("ann", tenant=tenant)),
            policy.authority(new_bank(), name="bank", tenant=tenant),
        )
        for tenant in ("acme", "zeta")
    ]


async def test_no_tenant_reaches_another_s_scene(policy, tenants):
    (ann, bank), (stranger, their_bank) = tenants
    await attempt(ann, bank, NOTE)
    run = scripted([NOTE])
    reader = sg.configure_intent_only_run(
        run.scene_type, model=run.model, intent=sg.model_intent_source()
    )
    for deed in (
        lambda: stranger.read(bank),
        lambda: invoke(run, bank, "Go", actor=stranger),
        lambda: invoke(reader, bank, "Tell me", actor=stranger),
        lambda: best_of(run, bank, "Go", actor=stranger),
        lambda: Session(run, bank, actor=stranger).chat("Go"),
        lambda: stranger.edit(bank).__aenter__(),
        lambda: stranger.undo(bank, 1),
    ):
        with pytest.raises(Forbidden, match="another tenant"):
            await deed()
    assert run.model.requests == []
    assert (await revision(bank), await revision(their_bank)) == (1, 0)
    assert await decisions(policy, tenant="acme") == ["offered", "allowed"]
    assert await decisions(policy, tenant="zeta") == ["denied"]


async def test_no_tenant_reaches_another_s_patch(tenants):
    (ann, bank), (stranger, their_bank) = tenants
    patch = await proposal(ann, bank, PAY)
    claimed = rewritten(patch, metadata={"principal": "ann", "tenant": "zeta"})
    for authority in (bank, their_bank):
        for each in (patch, claimed):
            for deed in (stranger.approve, stranger.decline):
                with pytest.raises(Forbidden):
                    await deed(authority, each)
            with pytest.raises(Forbidden):
                await stranger.commit_patch(RUN, authority, each, approve=lambda _: True)
    assert await ann.needs_approval(patch)


async def test_another_tenant_s_run_id_repeats_nothing(tenants):
    (ann, bank), (stranger, their_bank) = tenants
    first = await attempt(ann, bank, NOTE)
    second = await attempt(
        stranger, their_bank, NOTE.model_copy(update={"text": "own"}), run_id=first.run_id
    )
    assert (second.terminal_metadata, second.scene.accounts["a"].note) == ({}, "own")


async def test_grants_and_sessions_are_per_tenant(policy, tenants):
    (ann, bank), (stranger, their_bank) = tenants
    await regrant(policy, stranger)
    kept = {"session_id": "s", "store": MemorySessionStore()}
    assert (await Session(scripted([NOTE]), bank, actor=ann, **kept).chat("Hi")).result.committed
    assert await Session(RUN, their_bank, actor=stranger, **kept).history() == []
    assert await Session(RUN, their_bank, **kept).history() == []


async def test_no_tenant_gets_another_s_cached_reply(tenants):
    (ann, _), (stranger, _) = tenants
    model = CachingModel(ScriptedModel('{"answer": "acme"}', '{"answer": "zeta"}'))
    answers = [await ask(model, "Who?", actor=actor) for actor in (ann, stranger, ann)]
    assert answers == ["acme", "zeta", "acme"]


@pytest.mark.parametrize("setting", [["memory", "asyncio"]])
async def test_a_key_in_the_environment_is_not_used(tenants, monkeypatch):
    [(ann, bank), _] = tenants
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-operator's-own")
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{ours.getsockname()[1]}"
        model = CachingModel(AnthropicModel("m", base_url=url))
        result = (await invoke(run_on(model), bank, "Go", actor=ann)).result
    assert result.error.kind == "missing_credentials"


@pytest.mark.parametrize("setting", [["memory", "asyncio"]])
async def test_nothing_is_left_without_a_tenant(policy):
    for mistake in (
        lambda: Policy(ceiling=EVERYTHING, multi_tenant=True),
        lambda: policy.acting_as(Principal("ann")),
        lambda: policy.authority(new_bank(), name="bank"),
        lambda: Policy(ceiling=EVERYTHING).acting_as(Principal("ann", tenant="acme")),
    ):
        with pytest.raises(ValueError, match="tenant"):
            mistake()
    with pytest.raises(ValueError, match="tenant"):
        await policy.audit()


@pytest.mark.parametrize("setting", [["memory", "asyncio"]])
async def test_a_candidate_s_scope_does_not_bring_back_the_environment_s_keys(tenants):
    [(ann, bank), _], run = tenants, scripted([NOTE])
    await best_of(run, bank, "Go", n=1, actor=ann)
    assert [request.ambient_keys for request in run.model.requests] == [False]


@pytest.mark.parametrize("setting", [["memory", "asyncio"]])
async def test_a_tenant_s_unnamed_scenes_are_not_one(policy):
    assert len({policy.authority(new_bank(), tenant="acme").scene_id for _ in "ab"}) == 2
