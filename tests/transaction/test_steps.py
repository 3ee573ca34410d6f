"""What a call gives back, and what it leaves behind."""

import json

import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    REFUSED,
    Add,
    AddCard,
    Board,
    Botch,
    Card,
    Move,
    calls,
    current,
    kit_with,
    meanwhile,
    new_board,
    outcome,
)

pytestmark = pytest.mark.anyio


class NotOffered(sg.Operation[Board]):
    def apply(self, scene, context):
        scene.total = 99


class Namesake(NotOffered, call="take_ticket"):
    pass


async def test_a_later_call_builds_on_an_earlier_one_and_both_commit_as_one_revision(scene):
    async with sg.begin(KIT, scene, "Plan the launch") as tx:
        added = await tx.call(AddCard(title="Cake"))
        await tx.call("move", {"card": added.value, "to": "doing"})
        result = await tx.commit()

    assert (outcome(result), result.revision, result.request) == ("success", 1, "Plan the launch")
    assert result.scene.cards[added.value] == Card(title="Cake", column="doing")
    assert [effect.data for effect in result.effects] == [{"added": added.value}]
    assert await current(scene) == (new_board() if isinstance(scene, Board) else result.scene)


async def test_nobody_sees_the_work_or_waits_for_it_before_the_commit(board):
    async with sg.begin(KIT, board) as tx, sg.begin(KIT, board) as other:
        await tx.call(FINISH)

        assert (await other.call(DONE)).value == []
        assert await current(board) == new_board()
        await meanwhile(board, Add(amount=1))
        assert tx.scene.total == 0
        assert (await tx.commit()).unwrap().total == 1


@pytest.mark.parametrize(
    "called",
    [(FINISH,), ("move", {"card": "c1", "to": "done"}), ("move", ' {"to": "done", "card": "c1"}')],
    ids=["an Operation", "a dict", "JSON text"],
)
async def test_without_a_report_a_step_shows_its_changes(called):
    async with sg.begin(KIT, new_board()) as tx:
        await tx.call(Add(amount=7))
        step = await tx.call(*called)

    assert (step.ok, step.error, step.value) == (True, None, None)
    assert (step.name, step.arguments) == ("move", {"card": "c1", "to": "done"})
    assert list(step.changes) == [(("cards", "c1", "column"), "todo", "done")]
    assert json.loads(step.text.removeprefix("Done. Changes: ")) == step.changes.as_json()


@pytest.mark.parametrize("nothing", [(), (None,), ("",), ("{}",), ({},)])
async def test_a_call_without_fields_needs_no_arguments(nothing):
    async with sg.begin(KIT, new_board()) as tx:
        assert (await tx.call("take_ticket", *nothing)).value == 1


async def test_a_commuting_operation_says_only_that_it_was_done():
    async with sg.begin(KIT, new_board()) as tx:
        step = await tx.call(Add(amount=7))

    assert (step.text, list(step.changes)) == ("Done.", [(("total",), 0, 7)])


async def test_a_step_says_when_it_changed_nothing_or_more_than_it_shows():
    class Fill(sg.Operation[Board]):
        def apply(self, scene, context):
            scene.cards.update({f"n{n}": Card(title="New") for n in range(60)})

    async with sg.begin(kit_with(Fill), new_board()) as tx:
        idle, busy = await calls(tx, Move(card="c1", to="todo"), Fill())

    assert (idle.ok, idle.text) == (True, "Done, with no change to show.")
    assert (len(busy.changes), busy.text.count('"path"')) == (60, 50)
    assert busy.text.endswith("and 10 more")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("Zoë", "Zoë"),
        (None, "null"),
        (0, "0"),
        ([], "[]"),
        (Card(title="A"), '{"column":"todo","seat":null,"title":"A"}'),
    ],
)
async def test_a_reported_value_is_told_in_place_of_the_changes(value, text):
    class Report(sg.Operation[Board]):
        def apply(self, scene, context):
            scene.total = 1
            context.report("The last report counts.")
            context.report(value)

    async with sg.begin(kit_with(Report), new_board()) as tx:
        step = await tx.call(Report())

    assert (step.value, step.text, len(step.changes)) == (value, text, 1)


async def test_what_a_transaction_hands_out_is_a_copy():
    class Touch(sg.Operation[Board]):
        def apply(self, scene, context):
            context.report(scene.cards["c1"])
            scene.cards["c1"].title = "After the report"

    given = new_board()
    async with sg.begin(kit_with(Touch), given) as tx:
        step = await tx.call(Touch())
        step.value.title = tx.scene.cards["c2"].title = given.cards["c3"].title = "Scribble"

        assert tx.steps[0].value.title == "Venue"
        titles = [card.title for card in (await tx.commit()).scene.cards.values()]
        assert titles == ["After the report", "Menu", "Band"]
    with pytest.raises(AttributeError):
        step.ok = False


MISFIT = "schema_validation_failed"
MISTAKES = {
    "an unknown name": (("fly", {}), MISFIT, "Call one of add_card, move"),
    "an Operation not on offer": ((NotOffered(),), MISFIT, "not offered"),
    "a namesake of one on offer": ((Namesake(),), MISFIT, "not offered"),
    "a missing argument": (("move", {"card": "c1"}), MISFIT, "move.to"),
    "an argument to coerce": (("add", {"amount": "1"}), MISFIT, "expected integer"),
    "a Reject after a write": ((Botch(how="reject"),), "validation_error", "Not today."),
    "a row that is not there": ((REFUSED,), "validation_error", "There is no 'c9'."),
    "a value of the wrong type": ((Move(card="c2", to="attic"),), "validation_error", "column"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_a_models_mistake_is_a_step_that_leaves_the_scene_as_it_was(mistake):
    called, kind, said = MISTAKES[mistake]
    async with sg.begin(KIT, new_board()) as tx:
        await tx.call(FINISH)
        before = tx.scene
        step = await tx.call(*called)

        assert (step.ok, step.error.kind, step.value, len(step.changes)) == (False, kind, None, 0)
        assert said in step.text
        assert step.text == f"Refused: {step.error.message}"
        assert tx.scene == before
        result = await tx.commit()

    assert (outcome(result), result.scene, result.effects) == ("success", before, ())


async def test_refused_steps_are_listed_since_an_agent_that_gives_up_leaves_partial_work(scene):
    async with sg.begin(KIT, scene) as tx:
        steps = await calls(tx, FINISH, REFUSED, DONE)
        steps.append(await tx.call("fly"))

        assert list(tx.steps) == steps
        assert list(tx.refused) == [steps[1], steps[3]]
        assert tx.preview.operations == (FINISH,)
        assert (await tx.commit()).unwrap().cards["c1"].column == "done"


async def test_the_preview_shows_the_net_work_so_far():
    async with sg.begin(KIT, new_board()) as tx:
        assert (tx.preview.operations, len(tx.preview.changes)) == ((), 0)
        await calls(tx, Move(card="c1", to="doing"), Add(amount=1), FINISH, Add(amount=-1))
        early = tx.preview
        await tx.call(AddCard(title="Cake"))
        late, result = tx.preview, await tx.commit()

    assert list(early.changes) == [(("cards", "c1", "column"), "todo", "done")]
    assert (early.effects, len(late.effects)) == ((), 1)
    assert (late.changes, late.effects) == (result.changes, result.effects)


async def test_an_operation_may_return_a_new_scene():
    class Clear(sg.Operation[Board]):
        def apply(self, scene, context):
            return Board(cards={})

    async with sg.begin(kit_with(Clear), new_board()) as tx:
        steps = await calls(tx, Clear(), FINISH, AddCard(title="Cake"))

        assert [step.ok for step in steps] == [True, False, True]
        assert list((await tx.commit()).scene.cards) == [steps[2].value]
