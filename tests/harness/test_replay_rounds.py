import asyncio
import json

import anyio
import pytest

import sergent as sg
from sergent.flows import lookup_reply, with_lookups
from sergent.policy import Grant, Policy, Principal
from sergent.session import Session
from sergent.testing import FunctionModel, finish
from sergent.transaction.overrides import Overrides, overrides_of, with_overrides
from sergent_harness import InputError, RecordFile, read_runs, replay
from tests.harness import shop
from tests.harness.shop import Count, Order, Price, Restock, ask, recorded


def test_every_ending_replays_the_same_and_fetches_nothing(tmp_path):
    runs = recorded(tmp_path, shop.every_run_of_rounds)
    assert [run.error.kind if run.error else run.committed for run in runs] == [
        *(True, False, False, False, "limit_exceeded", True, True, "invalid_response"),
        *("provider_unavailable", "internal_error", "internal_error", "declined", False),
    ]
    fetched = len(shop.fetched)
    replays = [replay(shop.run, run) for run in runs]
    assert [each.differences for each in replays] == [()] * len(runs)
    assert len(shop.fetched) == fetched
    assert replays[0].result.terminal_message == "Ordered tea."
    assert replays[0].result.citations == (sg.Citation("list of tea", "tea"),)
    assert "in an outside lookup" in replays[10].notes[0]


@pytest.mark.parametrize(
    ("changed", "told"),
    [
        (
            shop.miscounting,
            r'answer at round 1, call 1 (count): recorded "{\"tea\":2}", replayed "{\"tea\":3}"',
        ),
        (shop.run.evolve(operations=[shop.NoOrder, Restock]), "answer at round 2, call 1 (order)"),
        (shop.run.evolve(max_rounds=3), "plan prompt at round 3/messages/1/content"),
        (shop.run.evolve(instructions="Be brief."), "plan prompt at messages/0/content"),
        (shop.run.evolve(checks=[lambda transition: "Frozen."]), "no_recorded_reply"),
    ],
)
def test_the_first_divergence_is_at_its_round_and_call(tmp_path, changed, told):
    [run] = recorded(tmp_path, lambda records: ask(records, *shop.three_rounds()))
    assert told in str(replay(changed, run).divergence)


def test_a_changed_answer_is_told_once_and_is_no_mere_prompt(tmp_path):
    [run] = recorded(tmp_path, lambda records: ask(records, *shop.three_rounds()))
    for ignore_prompts in (False, True):
        made = replay(shop.miscounting, run, ignore_prompts=ignore_prompts)
        assert [each.aspect for each in made.differences] == ["answer"]


def test_a_check_that_no_longer_sends_the_model_back_diverges(tmp_path):
    replies = finish("Many.", Restock(item="tea", count=60)), finish("Still.", Count(item="tea"))
    once = iter([["Not yet."], []])
    strict = shop.run.evolve(checks=[lambda transition: next(once)])
    [run] = recorded(tmp_path, lambda records: ask(records, *replies, using=strict))
    divergence = replay(shop.run.evolve(checks=[]), run).divergence
    assert str(divergence) == "outcome at rounds: recorded 2, replayed 1"


def test_a_lookup_that_was_skipped_then_is_not_fetched_now(tmp_path):
    replies = [Order(item="tea"), Price(item="tea")], finish("Closed.")
    closed = shop.run.evolve(operations=[shop.NoOrder, Restock])
    [run] = recorded(tmp_path, lambda records: ask(records, *replies, using=closed))
    fetched, made = len(shop.fetched), replay(shop.run, run)
    assert made.divergence.place == "round 1, call 1 (order)"
    assert (made.result.error.kind, len(shop.fetched)) == ("no_recorded_answer", fetched)


@pytest.mark.parametrize("during", ["a model call", "a lookup"])
def test_a_cancelled_run_is_compared_as_far_as_it_got(tmp_path, during):
    handles = []

    async def stop():
        handles[0].cancel()
        await asyncio.Event().wait()

    class Slow(Price, call="price"):
        """Ask the supplier."""

        async def fetch(self, context):
            await stop()

    async def answer(request):
        if len(request.messages) > 2:
            await stop()
        slow = [Slow(item="tea")] if during == "a lookup" else []
        return [Count(item="tea"), *slow, Order(item="tea")]

    async def main(records):
        run = shop.run.evolve(model=FunctionModel(answer), lookups=[Count, Slow])
        handles.append(sg.invoke_run(run, shop.shop(), "Order", observers=[records]))
        await handles[0]

    [run] = recorded(tmp_path, lambda records: asyncio.run(main(records)))
    made = replay(shop.run, run)
    assert made.differences == () and "interrupted (cancelled)" in made.notes[0]
    assert replay(shop.miscounting, run).divergence.aspect == "answer"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("run", "replies"),
    [
        (shop.run, [[Restock(item="tea")], shop.raw({"call": "x"}), finish("", Order(item="tea"))]),
        (shop.one_plan, [sg.Decision(proceed=True), [Order(item="tea")]]),
        (shop.one_plan, [sg.Decision(proceed=False)]),
    ],
)
async def test_a_run_that_a_policy_narrowed_is_replayed_as_narrow(tmp_path, run, replies):
    policy, clerk = Policy(ceiling=Grant(operations="*")), Principal("clerk")
    await policy.set_grant(clerk, Grant(operations=[Order]), version=0)
    with RecordFile(tmp_path, capture="full") as records:
        scripted = run.evolve(model=shop.Billed(*replies), observers=[records])
        actor, authority = policy.acting_as(clerk), policy.authority(shop.shop())
        async with anyio.create_task_group() as tasks:
            handle = await actor.start(scripted, authority, "Order", task_group=tasks)
    assert (await handle).status == "success"
    made = replay(run, next(read_runs(records.path)))
    assert made.differences == () and "not offered restock" in made.notes[0]


@pytest.mark.anyio
async def test_so_is_one_that_a_session_narrowed(tmp_path):
    with RecordFile(tmp_path, capture="full") as records:
        scripted = shop.run.evolve(model=shop.Billed(finish("No.")), observers=[records])
        session = Session(scripted, sg.SharedSceneAuthority(shop.shop()))
        await session.configure(operations=[Order])
        await session.chat("Restock")
    made = replay(shop.run, next(read_runs(records.path)))
    assert made.differences == () and "not offered restock" in made.notes[0]


def test_a_run_that_met_another_writer_is_compared_up_to_its_dry_run(tmp_path):
    authority = sg.SharedSceneAuthority(shop.shop(), policy="rebase")
    old = authority.read()
    sg.apply_blocking(shop.kit, authority, [Restock(item="tea")])

    def make(records):
        for item in ("tea", "unseen"):
            replies = [Count(item=item)], finish("Done.", Order(item=item))
            ask(records, *replies, scene=authority, base=old)

    replays = [replay(shop.run, run) for run in recorded(tmp_path, make)]
    assert [each.differences for each in replays] == [(), ()]
    assert "merge_conflict" in replays[0].notes[0] and "rebased" in replays[1].notes[0]


def test_an_operation_that_was_added_since_is_a_changed_prompt(tmp_path):
    narrow = shop.run.evolve(operations=[Order])
    [run] = recorded(tmp_path, lambda records: ask(records, finish("No."), using=narrow))
    assert replay(shop.run, run).divergence.aspect == "plan prompt"


def test_what_a_run_saw_of_a_part_of_the_scene_is_not_compared(tmp_path):
    class PartlyVisible:
        def part(self, scene):
            return shop.Shop(stock={"tea": 1})

    limited = with_overrides(shop.run, Overrides(visibility=PartlyVisible()))
    replies = [Count(item="tea")], finish("One.")
    [run] = recorded(tmp_path, lambda records: ask(records, *replies, using=limited))
    with pytest.raises(InputError, match="only a part of the Scene"):
        replay(shop.run, run)
    whole = shop.one_plan.evolve(view=None)
    limited, declining = with_overrides(whole, overrides_of(limited)), sg.Decision(proceed=False)
    [run] = recorded(tmp_path, lambda records: ask(records, declining, using=limited))
    made = replay(whole, run)
    assert made.differences == () and "prompts are not compared" in made.notes[0]


def test_with_lookups_replays_from_the_record_of_the_whole(tmp_path, sergent):
    *rounds, whole = recorded(
        tmp_path, lambda records: ask(records, *shop.research(), using=shop.researching)
    )
    fetched = len(shop.fetched)
    told = json.loads(sergent("replay", "tests.harness.shop:researching", ".", "--json").stdout)
    assert [each["verdict"] for each in told["replays"]] == ["skipped", "skipped", "same"]
    assert len(shop.fetched) == fetched
    with pytest.raises(InputError, match="a round of with_lookups"):
        replay(shop.researching, rounds[0], scene=shop.shop())
    changed = with_lookups(shop.one_plan, [shop.CountOneMore, Price])
    [difference] = replay(changed, whole, ignore_prompts=True).differences
    assert (difference.place, difference.replayed) == ("lookup 1 (count)", '{"tea":3}')


@pytest.mark.parametrize("reply", ["Sorry.", lookup_reply(Price(item="crash"))])
def test_a_run_that_failed_during_its_lookups_is_skipped(tmp_path, reply):
    *_, whole = recorded(tmp_path, lambda records: ask(records, reply, using=shop.researching))
    with pytest.raises(InputError, match=f"{whole.error.kind} during its lookups"):
        replay(shop.researching, whole)
