import json
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel, Field

import sergent as sg
from sergent.flows import (
    Citation,
    Found,
    OutsideLookup,
    SceneLookup,
    best_of,
    flow,
    invoke,
    lookup_reply,
    with_lookups,
)
from sergent.policy import Forbidden, Grant, Policy, Principal
from sergent.testing import FunctionModel, ScriptedModel
from sergent_observability.flow_path import FLOW_PATH
from tests.policy.bank import NOTE, Account, Bank, new_authority, new_bank, prompt_of, run_on
from tests.run.run_parts import Watcher

pytestmark = pytest.mark.anyio


class BalanceOf(SceneLookup[Bank]):
    """The balance of an account."""

    account: str = Field(serialization_alias="number")  # so its dump does not decode to it

    def read(self, scene, context):
        balance = scene.accounts[self.account].balance
        scene.accounts.clear()  # which nothing else may notice
        return Found(f"holds {balance}", citations=[Citation(f"accounts/{self.account}")])


class Richer(SceneLookup[Bank], call="search"):
    """The accounts that hold more than an amount."""

    than: int

    def read(self, scene, context):
        return [name for name, account in scene.accounts.items() if account.balance > self.than]


FETCHED = []


class Rate(OutsideLookup):
    """Today's rate of a currency."""

    currency: str

    async def fetch(self, context):
        FETCHED.append(self.currency)
        if self.currency == "slow":
            await anyio.sleep_forever()
        if self.currency == "XXX":
            raise sg.Reject("Nobody trades it.")
        rate = {"EUR": 1.125}[self.currency.upper()]
        return Found(rate, citations=[Citation("rates.example", f"{self.currency} {rate}")])


B, EUR, READY = BalanceOf(account="b"), Rate(currency="EUR"), lookup_reply()


def researcher(*replies, model=None, rounds=3, **options):
    options = {"view": lambda scene, context: "A bank.", **options}
    run = run_on(model or ScriptedModel(*replies), **options)
    return with_lookups(run, [BalanceOf, Richer, Rate], rounds=rounds)


def change(bank, name, balance):
    with bank.edit() as draft:
        draft.scene.accounts[name] = Account(balance=balance)


async def test_results_reach_later_rounds_and_the_plan_and_citations_the_result():
    FETCHED.clear()
    asked = lookup_reply(B, EUR), lookup_reply(Richer(than=50), EUR, B), READY
    run = researcher(*asked, [NOTE])
    done = await invoke(run, new_bank(), "Go")
    first, second, _, plan = map(prompt_of, run.model.requests)
    assert "The balance of an account." in first and "holds 5" not in first
    assert all("holds 5" in prompt and "1.125" in prompt for prompt in (second, plan))
    assert '"result":["a"]' in plan and "100" not in plan
    assert done.citations == (Citation("accounts/b"), Citation("rates.example", "EUR 1.125"))
    assert (FETCHED, done.usage.calls) == (["EUR"], 4)
    assert done.result.scene.accounts.keys() == {"a", "b"}
    records = [each.run_record.to_dict() for each in done.runs]
    assert len({record["run_id"] for record in records}) == 4
    assert [each.stage for each in done.runs] == ["intent"] * 3 + ["commit"]


async def test_rounds_are_bounded_and_end_when_nothing_new_is_asked():
    endless = researcher(*[lookup_reply(Richer(than=n)) for n in range(2)], [NOTE], rounds=2)
    repetitive = researcher(lookup_reply(B), lookup_reply(B), [NOTE], rounds=9)
    for run in (endless, repetitive):
        done = await invoke(run, new_bank(), "Go")
        assert (done.result.committed, len(done.runs)) == (True, 3)


@pytest.mark.parametrize(
    ("rule", "lookup", "changed", "commits"),
    [
        ("view", B, "b", False),
        ("view", B, "c", True),
        ("view", Richer(than=50), "c", False),
        ("view", BalanceOf(account="c"), "c", False),
        ("view", EUR, "b", True),
        ("rows", B, "b", True),
    ],
)
@pytest.mark.parametrize("way", ["at once", "approved", "stored", "best of"])
async def test_under_the_view_rule_lookups_count_as_seen(rule, lookup, changed, commits, way):
    bank, replies = new_authority(), [lookup_reply(lookup), [NOTE]]

    def reply(request):
        if len(replies) == 2:  # during the round, so that the plan must not see it either
            change(bank, changed, 777)
        assert "777" not in prompt_of(request)
        return replies.pop(0)

    run = researcher(model=FunctionModel(reply), rounds=1, rebase=rule)
    if way == "stored":
        text = (await invoke(run, bank, "Go", commit=False)).result.patch.to_json()
        later = researcher(rebase=rule)
        result = await sg.commit_patch(later, bank, later.load_patch(text))
    elif way == "best of":
        result = (await best_of(run, bank, "Go", n=1)).result
    else:
        approve = (lambda _: True) if way == "approved" else None
        result = (await invoke(run, bank, "Go", approve=approve)).result
    assert result.committed if commits else result.error.kind == "merge_conflict"


async def test_a_question_with_no_answer_is_told_to_the_model():
    run = researcher(lookup_reply(BalanceOf(account="z"), Rate(currency="XXX")), READY, [NOTE])
    assert (await invoke(run, new_bank(), "Go")).result.committed
    plan = prompt_of(run.model.requests[-1])
    assert "There is no 'z'." in plan and "Nobody trades it." in plan


@pytest.mark.parametrize(
    ("reply", "timeout", "kind"),
    [
        (lookup_reply(Rate(currency="usd")), None, "internal_error"),
        (lookup_reply(Rate(currency="slow")), 0.05, "timeout"),
        ('{"lookups": [{"call": "pay", "amount": 1}]}', None, "schema_validation_failed"),
        (lookup_reply(*[Richer(than=n) for n in range(9)]), None, "schema_validation_failed"),
    ],
    ids=["fault", "slow", "unknown", "too many"],
)
async def test_nothing_is_planned_after_a_round_that_failed(reply, timeout, kind):
    run = researcher(reply, READY, [NOTE])
    result = (await invoke(run, new_bank(), "Go", timeout=timeout)).result
    assert (result.error.kind, result.committed) == (kind, False)
    assert len(run.model.requests) <= 1


class Customer(BaseModel):
    name: str


def view_of(scene, context: sg.Context[Customer]):
    return context.target.name


async def test_the_target_is_chosen_once_and_keeps_its_type_in_a_stored_patch():
    chosen, bank = [Customer(name="only")], new_authority()
    targeting = sg.Targeting(lambda scene, request: chosen.pop(), lambda scene, target: True)
    run = researcher(lookup_reply(B), READY, [NOTE], view=view_of, targeting=targeting)
    patch = (await invoke(run, bank, "Go", commit=False)).result.patch
    assert run.load_patch(patch.to_json()).target == Customer(name="only")


async def test_an_intent_only_run_can_answer_with_citations():
    model = ScriptedModel(lookup_reply(B), READY, Customer(name="b"))
    run = sg.configure_intent_only_run(Bank, model=model, intent=sg.model_intent_source(Customer))
    done = await invoke(with_lookups(run, [BalanceOf]), new_bank(), "Who is poor?")
    assert (done.result.intent.name, done.citations) == ("b", (Citation("accounts/b"),))
    variant = model.requests[0].schema["properties"]["lookups"]["items"]
    assert list(variant["properties"]) == ["call", "account"], json.dumps(variant)


async def test_no_round_is_paid_for_a_repeat_or_a_principal_with_no_grant():
    bank, run, run_id = new_authority(), researcher(READY, [NOTE]), sg.run_id_from("once")
    await invoke(run, bank, "Go", run_id=run_id)
    assert (await invoke(run, bank, "Go", run_id=run_id)).result.terminal_metadata["repeated"]
    policy = Policy(ceiling=Grant(operations="*"))
    with pytest.raises(Forbidden):
        await invoke(run, policy.authority(new_bank()), "", actor=policy.acting_as(Principal("x")))
    assert len(run.model.requests) == 2


def test_the_engine_alone_makes_the_lookups():
    run = researcher(lookup_reply(BalanceOf(account="a")), lookup_reply(), [NOTE])
    result = sg.run_blocking(run, new_bank(), "Go")
    assert result.committed
    assert "holds 100" in prompt_of(run.model.requests[-1])
    assert result.citations == (Citation("accounts/a"),)


def test_a_lookup_is_named_as_an_operation_is():
    class Top5(Richer): ...

    assert json.loads(lookup_reply(Top5(than=0)))["lookups"][0]["call"] == "top5"


def test_wiring_mistakes_raise_at_once():
    class Waits(SceneLookup[Bank]):
        async def read(self, scene, context): ...

    class Blocks(OutsideLookup):
        def fetch(self, context): ...

    class Loose(BalanceOf):
        filters: dict

    class Empty(SceneLookup[Bank]): ...

    for lookups in ([], [B], BalanceOf, [Rate, Rate], [Waits], [Blocks], [Loose], [Empty]):
        with pytest.raises((TypeError, ValueError)):
            with_lookups(run_on(ScriptedModel()), lookups)


async def test_each_round_and_each_fetch_has_its_path():
    paths = []

    class Where(Rate):
        async def fetch(self, context):
            paths.append(FLOW_PATH.get())

    run = run_on(ScriptedModel(lookup_reply(B, Where(currency="")), READY, [NOTE]))
    watcher = Watcher(lambda seen: isinstance(seen, sg.RunResult) and paths.append(FLOW_PATH.get()))
    with flow("f"):
        await invoke(with_lookups(run, [BalanceOf, Where]), new_bank(), "Go", observers=[watcher])
    assert paths == ["f/lookup[0]", "f/lookup[0]/answer[1]", "f/lookup[1]", "f"]


async def test_a_run_given_the_metadata_of_an_earlier_one_looks_things_up_again():
    run = researcher(*[lookup_reply(EUR), READY, [NOTE]] * 2)
    first = await invoke(run, new_bank(), "Go")
    again = await invoke(run, new_bank(), "Go", metadata=first.result.metadata)
    assert (again.result.error, again.citations) == (None, first.citations)


async def test_an_answer_that_is_not_data_is_a_fault_in_the_application():
    class Names(SceneLookup[Bank]):
        def read(self, scene, context):
            return (name for name in scene.accounts)

    run = with_lookups(run_on(ScriptedModel(lookup_reply(Names()), READY, [NOTE])), [Names])
    assert (await invoke(run, new_bank(), "Go")).result.error.kind == "internal_error"


# What the release before `lookups=` made of these replies. The file is never regenerated.
RELEASED = Path(__file__).with_name("released_lookups.json")
ASKED = lookup_reply(B, EUR, BalanceOf(account="z")), lookup_reply(Richer(than=50)), READY


async def test_the_prompts_are_the_released_ones():
    run = researcher(*ASKED, [NOTE])
    await invoke(run, new_bank(), "Go")
    sent = [[[m.role, m.content] for m in each.messages] for each in run.model.requests]
    assert sent == json.loads(RELEASED.read_text())["prompts"]


@pytest.mark.parametrize(
    ("changed", "kind"), [("c", None), ("b", "merge_conflict"), ("z", "merge_conflict")]
)
async def test_a_released_patch_commits_while_its_lookups_hold(changed, kind, monkeypatch):
    document = json.loads(RELEASED.read_text())["patch"]
    monkeypatch.setattr("sergent.authority.shared.random_id", lambda _: document["base"]["origin"])
    bank = sg.SharedSceneAuthority(new_bank(), policy="rebase", name="bank")
    change(bank, changed, 7)
    run = researcher(rebase="view")
    result = await sg.commit_patch(run, bank, run.load_patch(json.dumps(document)))
    assert (result.error and result.error.kind) == kind


async def test_a_lookup_may_take_a_map():
    asked = []

    class Rates(OutsideLookup):
        amounts: dict[str, int]

        async def fetch(self, context):
            asked.append(self.amounts)

    reply = json.loads(lookup_reply(Rates(amounts={})))
    [calls] = reply.values()
    calls[0]["amounts"] = [{"key": "EUR", "value": 5}]
    run = with_lookups(run_on(ScriptedModel(json.dumps(reply), READY, [NOTE])), [Rates])
    assert (await invoke(run, new_bank(), "Go")).result.committed
    assert asked == [{"EUR": 5}]
