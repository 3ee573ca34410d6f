"""Every Run settles once, all or nothing, whatever its hooks and observers raise."""

import asyncio

import pytest

import sergent as sg
from sergent.testing import FunctionModel, ScriptedModel
from tests.run.hooks import STAGE_OF_HOOK, hooked_run
from tests.run.run_parts import (
    FINISH,
    MoveCard,
    Watcher,
    assert_untouched,
    configure,
    new_authority,
    new_board,
    settled,
)

pytestmark = pytest.mark.anyio


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("No text")


FAULTS = [RuntimeError, SystemExit, asyncio.CancelledError, StopIteration, Unprintable]


def raising(error, only=None):
    def raise_it(name=None, *_):
        if only in (None, name):
            raise error

    return raise_it


@pytest.mark.parametrize("hook", STAGE_OF_HOOK)
async def test_a_hook_that_raises_fails_the_run_at_its_stage(hook):
    for fault in [*FAULTS, sg.Reject("No.")]:
        run, arguments = hooked_run(raising(fault, only=hook))
        authority, watcher = new_authority(), Watcher()
        result = await settled(run, authority, observers=[watcher], **arguments)
        kind = "internal_error" if fault in FAULTS else "validation_error"
        assert (result.status, result.stage) == ("failure", STAGE_OF_HOOK[hook])
        assert result.error.kind == kind
        assert_untouched(authority, result)
        assert [seen.run_id for seen in watcher.results] == [result.run_id]
        record = result.run_record.to_dict()
        assert record["steps"][-1]["error"] == record["outcome"]["error"]
        with pytest.raises(sg.RunFailed, match=kind):
            result.unwrap()


async def test_hooks_run_once_each_in_order():
    called = []
    run, arguments = hooked_run(lambda name, *_: called.append(name))
    assert (await settled(run, new_authority(), **arguments)).committed
    hooks = list(STAGE_OF_HOOK)
    assert called == [*hooks[:5], "model", *hooks[5:]]


async def test_a_search_that_finds_nothing_is_traced_to_the_users_line():
    class Find(MoveCard):
        def apply(self, scene, context):
            next(card for card in scene.cards.values() if card.column == "nowhere")

    error = (await settled(configure(Find(card="c1", to="done")), new_board())).error
    assert error.metadata["exception_type"] == "StopIteration"
    line = Find.apply.__code__.co_firstlineno + 1
    assert f'File "{__file__}", line {line}, in apply' in error.metadata["traceback"]


async def test_the_members_of_an_exception_group_are_traced():
    def view(scene, context):
        raise ExceptionGroup("two tasks", [KeyError("first"), ValueError("second")])

    trace = (await settled(configure(view=view), new_board())).error.metadata["traceback"]
    assert "KeyError: 'first'" in trace and "ValueError: second" in trace


async def test_an_internal_error_is_described_within_bounds():
    def view(scene, context):
        raise ValueError("x" * 100_000) from KeyError("cause")

    error = (await settled(configure(view=view), new_board())).error
    assert error.message.startswith("ValueError: xxx")
    assert len(error.message) <= 2048
    trace = error.metadata.pop("traceback")
    assert len(trace) <= 8000 and "in view" in trace
    assert error.metadata == {
        "exception_type": "ValueError",
        "cause_chain": [{"exception_type": "KeyError", "message": "'cause'"}],
        "current_step": "process_input",
    }


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_observer_that_raises_changes_nothing_and_blocks_no_other(fault):
    broken, witness = Watcher(raising(fault)), Watcher()
    result = await settled(configure(observers=[broken]), new_authority(), observers=[witness])
    assert result.committed
    assert (broken.snapshots, len(witness.results)) == (witness.snapshots, 1)
    assert len(result.observer_errors) == len(witness.snapshots) + 1
    assert result.observer_errors[-1].kind == "observer_error"
    assert result.observer_errors[-1].metadata == {
        "callback": "finished",
        "observer_type": "Watcher",
        "exception_type": fault.__name__,
        "stage": "commit",
    }
    assert "observer_error" not in result.run_record.to_json()


async def test_a_plan_whose_last_operation_fails_leaves_nothing():
    authority = new_authority()
    result = await settled(configure(FINISH, MoveCard(card="c9", to="done")), authority)
    assert "Operation 2" in result.error.message
    assert_untouched(authority, result)


async def test_every_problem_of_every_check_is_reported():
    def two(_):
        yield "one"
        yield "two"

    authority = new_authority(checks=[two])
    result = await settled(configure(checks=[lambda _: "three", lambda _: []]), authority)
    assert result.error.metadata == {"verification_issues": ["one", "two", "three"]}
    assert_untouched(authority, result)


@pytest.mark.parametrize("answer", [True, False])
async def test_a_check_that_answers_yes_or_no_is_a_fault_and_never_a_pass(answer):
    result = await settled(configure(checks=[lambda _: answer]), new_board())
    assert result.error.kind == "internal_error"
    assert "each problem as a string" in result.error.message


@pytest.mark.parametrize("answer", [False, None, 1, "yes"])
async def test_only_true_approves(answer):
    authority = new_authority()
    result = await settled(configure(), authority, approve=lambda preview: answer)
    assert result.error.kind == "declined"
    assert_untouched(authority, result)


async def test_without_commit_a_run_ends_at_its_dry_run():
    authority = new_authority()
    result = await settled(configure(), authority, commit=False)
    assert (result.status, result.stage) == ("success", "dry_run")
    assert result.patch.preview.changes == [(("cards", "c1", "column"), "todo", "done")]
    assert_untouched(authority, result)


async def test_a_plan_that_changes_nothing_still_commits():
    result = await settled(configure(MoveCard(card="c1", to="todo")), new_authority())
    assert (result.revision, list(result.changes)) == (1, [])


async def test_an_intent_only_run_never_commits():
    model, authority = ScriptedModel(sg.Decision(proceed=True), [FINISH]), new_authority()
    run = sg.configure_intent_only_run(
        type(new_board()), model=model, intent=sg.model_intent_source()
    )
    result = await settled(run, authority)
    assert (result.status, result.stage, len(model.requests)) == ("success", "intent", 1)
    assert not isinstance(run, sg.PlanCapableRun)
    assert_untouched(authority, result)


@pytest.mark.parametrize(
    ("model", "words"),
    [(ScriptedModel(), "no reply left"), (FunctionModel(lambda _: FINISH), "list of Operations")],
)
async def test_a_test_model_that_is_misused_says_how(model, words):
    assert words in (await settled(configure(model=model), new_board())).error.message
