"""What a Toolkit and `begin` take, and how they answer a mistake in the application's wiring."""

from datetime import UTC, datetime

import pytest

import sergent as sg
from sergent.testing import ScriptedModel
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    Add,
    Board,
    Delete,
    InColumn,
    Move,
    Watcher,
    at_most_ten,
    calls,
    committed,
    kit_with,
    meanwhile,
    new_board,
    outcome,
    saved,
)

pytestmark = pytest.mark.anyio
NOW = datetime(2030, 1, 2, tzinfo=UTC)
RUN = sg.configure_plan_capable_run(
    Board, model=ScriptedModel(), operations=[Add], checks=[at_most_ten]
)


class OfDict(sg.SceneLookup[dict]):
    def read(self, scene, context): ...


class AsyncRead(sg.SceneLookup[Board]):
    async def read(self, scene, context): ...


class SyncFetch(sg.OutsideLookup):
    def fetch(self, context): ...


class Namesake(InColumn, call="move"):
    pass


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"operations": []}, "is empty"),
        ({"operations": Move}, r"Write \[Move\]"),
        ({"operations": [InColumn]}, "subclasses of sg.Operation"),
        ({"operations": [FINISH]}, "subclasses of sg.Operation"),
        ({"lookups": InColumn}, r"Write \[InColumn\]"),
        ({"lookups": [Add]}, "SceneLookup or OutsideLookup"),
        ({"lookups": [OfDict]}, "OfDict is a SceneLookup"),
        ({"lookups": [AsyncRead]}, "def read"),
        ({"lookups": [SyncFetch]}, "async def fetch"),
        ({"lookups": [Namesake]}, "both called 'move'"),
        ({"rebase": "merge"}, "rebase="),
        ({"view": lambda scene: scene}, "view="),
        ({"checks": at_most_ten}, "checks="),
        ({"observers": [object()]}, "observer"),
        ({"limits": 5}, "limits"),
    ],
)
def test_a_toolkit_refuses_bad_wiring(options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        sg.configure_toolkit(Board, **{"operations": [Move]} | options)


async def test_a_toolkit_may_only_read():
    kit = sg.configure_toolkit(Board, operations=[], lookups=[InColumn])
    async with sg.begin(kit, new_board()) as tx:
        assert [step.ok for step in await calls(tx, DONE, FINISH)] == [True, False]


async def test_a_runs_toolkit_has_its_operations_and_rules():
    assert [tool.name for tool in RUN.toolkit.tools()] == ["add"]
    assert (RUN.toolkit.rebase, KIT.rebase) == ("rows", "view")
    assert (
        "Over ten." in (await committed(new_board(), Add(amount=11), kit=RUN.toolkit)).error.message
    )


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"toolkit": RUN}, "run.toolkit"),
        ({"scene": {"total": 0}}, "for a Board"),
        ({"request": FINISH}, "request is a str"),
        ({"run_id": "mine"}, "run_id"),
        ({"now": datetime(2030, 1, 2)}, "time zone"),
        ({"timeout": -1}, "timeout="),
        ({"metadata": "ann"}, "metadata="),
        ({"base": sg.Snapshot(new_board())}, "base="),
        ({"patch": "{}"}, "load_patch"),
    ],
)
async def test_begin_refuses_bad_wiring_before_anything_starts(options, said):
    watcher = Watcher()

    with pytest.raises((TypeError, ValueError), match=said):
        async with sg.begin(
            **{"toolkit": KIT, "scene": new_board()} | options, observers=[watcher]
        ):
            pass

    assert watcher.seen == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"request": "Other"}, "its request from patch="),
        ({"target": "c1"}, "its target from patch="),
        ({"now": NOW}, "its now from patch="),
        ({"run_id": sg.run_id_from("other")}, "its run_id from patch="),
        ({"kit": KIT.evolve(operations=[Add])}, "does not offer Move"),
        ({"kit": KIT.evolve(lookups=[])}, "does not offer InColumn"),
    ],
)
async def test_resuming_refuses_what_contradicts_the_patch(options, said):
    patch = await saved(new_board(), DONE, FINISH)

    with pytest.raises(ValueError, match=said):
        await committed(new_board(), patch=patch, **options)


async def test_a_misused_method_raises_and_does_not_end_the_transaction():
    async with sg.begin(KIT, new_board()) as tx:
        await tx.call(FINISH)
        for wrong in [(Move,), (FINISH, {}), ([FINISH],), ({"call": "take_ticket"},), (None,)]:
            with pytest.raises(TypeError, match="call takes"):
                await tx.call(*wrong)
        with pytest.raises(TypeError, match="approve="):
            await tx.commit(approve=True)

        assert (len(tx.steps), outcome(await tx.commit())) == (1, "success")


async def test_hooks_are_given_the_request_target_time_and_metadata():
    def facts(context):
        return [context.request, context.target, context.now, context.metadata]

    class Tell(sg.Operation[Board]):
        def apply(self, scene, context):
            context.report(facts(context))

    class Ask(sg.SceneLookup[Board]):
        def read(self, scene, context):
            return facts(context)

    given = {"request": "Plan", "target": "c1", "now": NOW, "metadata": {"by": "ann"}}
    async with sg.begin(kit_with(Tell, lookups=[Ask]), new_board(), **given) as tx:
        assert [step.value for step in await calls(tx, Tell(), Ask())] == [[*given.values()]] * 2


async def test_targeting_selects_at_the_start_and_the_target_must_last_until_the_commit():
    targeting = sg.Targeting(lambda _, request: request or None, lambda s, key: key in s.cards)
    kit = KIT.evolve(targeting=targeting)
    board = sg.SharedSceneAuthority(new_board(), policy="rebase")

    for request, kind in [("", "no_target"), ("c9", "patch_validation")]:
        with pytest.raises(sg.Failure) as raised:
            await committed(board, kit=kit, request=request)
        assert raised.value.kind == kind
    async with sg.begin(kit, board, "c2") as tx:
        await tx.call(FINISH)
        await meanwhile(board, Delete(card="c2"))
        result = await tx.commit()

    assert (result.target, outcome(result)) == ("c2", "merge_conflict")
