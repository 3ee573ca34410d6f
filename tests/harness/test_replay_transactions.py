import json

import pytest

import sergent as sg
from sergent.policy import Grant, Policy, Principal
from sergent.testing import finish
from sergent_harness import InputError, RecordFile, areplay, find_run, read_runs, replay
from tests.harness import shop
from tests.harness.shop import Count, Order, Restock, recorded, transact

TEA = Order(item="tea")


@pytest.fixture(scope="module")
def transactions(tmp_path_factory):
    return recorded(tmp_path_factory.mktemp("transactions"), shop.every_transaction)


@pytest.mark.anyio
@pytest.mark.parametrize("using", [shop.kit, shop.run])
async def test_every_ending_replays_the_same_and_fetches_nothing(transactions, using):
    assert [each.error.kind if each.error else each.committed for each in transactions] == [
        *(True, True, True, False, "validation_error", "internal_error", "internal_error"),
        *("merge_conflict", "cancelled", True, True, "validation_error"),
    ]
    fetched = len(shop.fetched)
    replays = [await areplay(using, each) for each in transactions]
    assert [each.differences for each in replays] == [()] * len(transactions)
    assert len(shop.fetched) == fetched
    for index in (0, 1, 2, 9, 10):
        assert replays[index].result.changes.as_json() == transactions[index].changes
    noted = [index for index, each in enumerate(replays) if each.notes]
    assert noted == [6, 7, 8]
    assert [transactions[index]._record.calls[-1].action for index in (5, 6)] == ["failed"] * 2


class Crash(Order, call="order"):
    def apply(self, scene, context):
        raise ZeroDivisionError


class OrderMany(Order, call="order"):
    count: int


@pytest.mark.parametrize(
    ("index", "changes", "told"),
    [
        (0, {"lookups": [shop.CountOneMore, shop.Price]}, "answer at call 2 (count)"),
        (0, {"view": lambda scene, context: "Open."}, "answer at call 1 (view)"),
        (0, {"operations": [shop.NoOrder, Restock]}, 'replayed "Refused: Closed."'),
        (0, {"operations": [Crash, Restock]}, "answer at call 4 (order)"),
        (0, {"checks": [lambda transition: "Frozen."]}, "validation_error in patch"),
        (0, {"targeting": sg.Targeting(lambda s, r: "x", lambda s, t: False)}, "target"),
        (4, {"checks": []}, 'replayed "success"'),
        (8, {"operations": [shop.NoOrder, Restock]}, "answer at call 1 (order)"),
        (9, {"operations": [shop.NoOrder, Restock]}, "answer at call 3 (order)"),
        (10, {"operations": [shop.NoOrder, Restock]}, "(order) was refused: Closed."),
        (10, {"operations": [OrderMany, Restock]}, "operations at 0: "),
    ],
)
def test_the_first_divergence_is_at_its_call(transactions, index, changes, told):
    assert told in str(replay(shop.kit.evolve(**changes), transactions[index]).divergence)


def test_a_drop_that_is_now_refused_diverges(tmp_path):
    class NeedsStock(Restock, call="restock"):
        def apply(self, scene, context):
            if self.item == "tea" and "milk" not in scene.stock:
                raise sg.Reject("Milk first.")
            super().apply(scene, context)

    async def work(tx):
        first = await tx.call(Restock(item="milk"))
        await tx.call(Restock(item="tea"))
        await tx.drop(first)

    [left] = recorded(tmp_path, lambda records: transact(records, work))
    [difference] = replay(shop.kit.evolve(operations=[NeedsStock]), left).differences
    assert (difference.place, difference.recorded) == ("call 3 (restock)", "Dropped.")
    assert "Milk first." in difference.replayed


def test_the_resumed_patch_of_a_run_has_its_intent_again(tmp_path):
    authority = sg.SharedSceneAuthority(shop.shop())

    def make(records):
        replies = sg.Decision(proceed=True, message="Thirsty."), [TEA]
        patch = shop.ask(
            records, *replies, using=shop.one_plan, scene=authority, commit=False
        ).patch
        transact(records, lambda tx: tx.commit(), authority, shop.one_plan.toolkit, patch=patch)

    _, resumed = recorded(tmp_path, make)
    assert resumed.effects[0]["data"]["because"] == "Thirsty."
    assert replay(shop.one_plan, resumed).differences == ()


def test_a_typed_call_may_be_larger_than_a_reply(tmp_path):
    async def work(tx):
        assert (await tx.call(Restock(item="x" * 99))).ok

    small = shop.kit.evolve(limits=sg.Limits(max_reply_bytes=50))
    [left] = recorded(tmp_path, lambda records: transact(records, work, using=small))
    assert replay(small, left).differences == ()


@pytest.mark.anyio
async def test_what_a_policy_withheld_is_not_called(tmp_path):
    policy, clerk = Policy(ceiling=Grant(operations="*")), Principal("clerk")
    await policy.set_grant(clerk, Grant(operations=[Order]), version=0)
    actor, authority = policy.acting_as(clerk), policy.authority(shop.shop())
    with RecordFile(tmp_path, capture="full") as records:
        async with actor.begin(shop.kit, authority, observers=[records]) as tx:
            assert (await tx.call(Restock(item="tea"))).error.kind == "forbidden"
            await tx.call(TEA)
            assert (await tx.commit()).committed
    assert (await areplay(shop.kit, next(read_runs(records.path)))).differences == ()


def test_what_cannot_be_replayed_says_why(tmp_path):
    authority = sg.SharedSceneAuthority(shop.shop(), policy="rebase")

    async def look(tx):
        await tx.call(Count(item="tea"))
        await tx.call(TEA)

    def make(records):
        patch = transact(records, look, authority).patch
        sg.apply_blocking(shop.kit, authority, [TEA])
        transact(records, look, authority, patch=patch)
        shop.ask(records, finish("Hello."))

    left, conflicted, asked = recorded(tmp_path, make)
    with pytest.raises(InputError, match="merge_conflict before any call was recorded"):
        replay(shop.kit, conflicted)
    with pytest.raises(InputError, match="asked a model, and a Toolkit has no prompt"):
        replay(shop.kit, asked)
    reading = sg.configure_intent_only_run(
        shop.Shop, model=shop.Billed(), intent=sg.model_intent_source()
    )
    with pytest.raises(InputError, match="Replay it with its Toolkit"):
        replay(reading, left)
    with pytest.raises(TypeError, match="a configured Run or a Toolkit, not str"):
        replay("shop:kit", left)


def test_of_a_transaction_and_its_repeat_the_first_is_found(tmp_path):
    authority, run_id = sg.SharedSceneAuthority(shop.shop()), sg.run_id_from("once")

    def make(records):
        for _ in range(2):
            sg.apply_blocking(shop.kit, authority, [TEA], run_id=run_id, observers=[records])

    first, repeat = recorded(tmp_path, make)
    assert find_run(tmp_path, run_id).place == first.place
    assert replay(shop.kit, repeat).differences == ()


def test_the_command_takes_a_toolkit_for_replay_only(tmp_path, sergent):
    recorded(tmp_path, shop.every_transaction)
    recorded(tmp_path, lambda records: shop.ask(records, finish("Hello.")))
    told = json.loads(sergent("replay", "tests.harness.shop:kit", ".", "--json").stdout)
    assert told["totals"] == {"same": 12, "diverged": 0, "skipped": 1}
    refused = sergent("run", "tests.harness.shop:kit", "--scene", "x", "Order", code=2)
    assert "Toolkit, which has no model" in refused.stderr
