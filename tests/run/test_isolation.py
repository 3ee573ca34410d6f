"""What was checked is what is committed, and nobody holds the committed value."""

import itertools
from collections.abc import Mapping
from datetime import UTC, datetime

import anyio
import attrs
import pytest
from pydantic import BaseModel

import sergent as sg
from tests.run.hooks import STAGE_OF_HOOK, Reasons, hooked_run
from tests.run.run_parts import Board, Watcher, configure, new_authority, new_board, settled

pytestmark = pytest.mark.anyio
REPEATABLE = {"run_id": sg.run_id_from("test"), "now": datetime(2030, 1, 1, tzinfo=UTC)}


def vandalise(value):
    """Change every mutable part of `value`."""
    if isinstance(value, BaseModel):
        parts = [part for _, part in value]
    elif attrs.has(type(value)):
        parts = attrs.astuple(value, recurse=False)
    elif isinstance(value, Mapping):
        parts = list(value.values())
    else:
        parts = value if isinstance(value, list | tuple) else ()
    for part in parts:
        vandalise(part)
    if isinstance(value, list):
        value.insert(0, "spoilt")
    elif isinstance(value, dict | sg.Table):
        value["spoilt"] = None


def untimed(record):
    if isinstance(record, dict):
        times = ("timing", "latency_ms")
        return {key: untimed(part) for key, part in record.items() if key not in times}
    return [untimed(part) for part in record] if isinstance(record, list) else record


def handed_out(result):
    patch, preview = result.patch, result.patch.preview
    return [
        *(result.scene, result.base.scene, result.intent, result.target, result.metadata),
        *(result.effects, list(result.changes), result.changes.json_patch()),
        *(patch.operations, patch.target, patch.intent, patch.metadata),
        *(list(preview.changes), preview.effects, result.terminal_metadata),
    ]


def evidence(authority, result):
    """All that the Run left behind, as text."""
    history = [list(commit.changes) for commit in authority.history()]
    record = untimed(result.run_record.to_dict())
    return [*map(repr, [authority.read().scene, history, record, *handed_out(result)])]


async def outcome(report=lambda *_: None, **options):
    run, arguments = hooked_run(report)
    authority = new_authority(name="board")
    return authority, await settled(run, authority, **arguments, **REPEATABLE, **options)


@pytest.mark.parametrize("hook", STAGE_OF_HOOK)
async def test_a_hook_that_spoils_all_it_gets_now_and_later_changes_nothing(hook):
    kept = []

    def spoil(name, *given):
        if name == hook:
            kept.append(given)
        vandalise(kept)

    authority, result = await outcome(spoil)
    vandalise(kept)
    assert kept
    assert result.scene.cards["c1"].notes == ["a"]
    assert evidence(authority, result) == evidence(*await outcome())


async def test_an_observer_that_spoils_its_result_reaches_nobody_else():
    def spoil(seen):
        if isinstance(seen, sg.RunResult):
            vandalise([*handed_out(seen), seen.run_record.to_dict()])

    vandal, witness = Watcher(spoil), Watcher()
    authority, result = await outcome(observers=[vandal, witness])
    spoil(vandal.results[0])
    expected = evidence(*await outcome())
    assert result.observer_errors == ()
    assert evidence(authority, result) == evidence(authority, witness.results[0]) == expected


async def test_an_observer_cannot_alter_the_error():
    vandal = Watcher(lambda seen: vandalise(getattr(seen, "error", None)))
    result = await settled(configure(checks=[lambda _: "No"]), new_board(), observers=[vandal])
    assert "spoilt" in vandal.results[0].error.metadata
    assert "spoilt" not in repr(result.error) + result.run_record.to_json()


async def test_a_draft_that_is_kept_cannot_reach_the_commit():
    kept = []

    class Filter(sg.Operation[Board]):
        def apply(self, scene, context):
            scene.cards = {key: card for key, card in scene.cards.items() if key != "c2"}
            scene.log = ["filtered"]
            kept.append(scene)

    def check(_):
        vandalise(kept)

    authority = new_authority()
    result = await settled(configure(Filter(), checks=[check]), authority)
    vandalise(kept)
    expected = Board(cards={"c1": {}}, log=["filtered"])
    assert result.scene == authority.read().scene == expected
    assert type(result.scene.cards) is sg.Table


@pytest.mark.parametrize("holder", [lambda scene: scene, sg.Snapshot, sg.SharedSceneAuthority])
async def test_what_the_caller_gave_is_bound_before_invoke_run_returns(holder):
    board, target, metadata = new_board(), {"cards": ["c1"]}, {"roles": ["admin"]}
    run, _ = hooked_run(lambda *_: None)
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(
            run, holder(board), "Annotate", target=target, metadata=metadata, task_group=group
        )
        vandalise([board, target, metadata])
    result = await handle
    assert result.unwrap() == Board(cards={"c1": {"notes": ["a"]}, "c2": {}}, log=["why", "admin"])
    assert (result.base.scene, board.log) == (new_board(), ["spoilt"])


async def test_a_fixed_intent_cannot_be_changed_through_the_configured_run():
    mine = Reasons(reasons=["why"])
    run = configure(intent=sg.pass_through_intent_source(mine))
    earlier = await settled(run, new_board())
    vandalise([mine, getattr(run.intent, "proposal", None)])
    assert earlier.intent == (await settled(run, new_board())).intent == Reasons(reasons=["why"])


@pytest.mark.parametrize("make_scene", [new_board, new_authority])
async def test_an_impure_apply_runs_once_and_commits_what_was_checked_and_approved(make_scene):
    counter, seen = itertools.count(), []

    class Roll(sg.Operation[Board]):
        def apply(self, scene, context):
            scene.log.append(str(next(counter)))

    def approve(preview):
        seen.append(preview.changes[0].after)
        return True

    run = configure(Roll(), checks=[lambda change: seen.extend(change.after.log)])
    result = await settled(run, make_scene(), approve=approve)
    assert (seen, result.scene.log, next(counter)) == (["0", "0"], ["0"], 1)


async def test_a_result_is_frozen():
    result = await settled(configure(), new_board())
    for holder, name in [(result, "status"), (result, "scene"), (result.base, "revision")]:
        with pytest.raises(AttributeError):
            setattr(holder, name, None)
