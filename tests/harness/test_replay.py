import asyncio
import socket
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from zoneinfo import ZoneInfo

import pytest

import sergent as sg
from sergent.testing import FunctionModel
from sergent_harness import InputError, RecordFile, areplay, read_runs, replay
from tests.harness import app
from tests.models import small_scene as small
from tests.models.real_models import embedded
from tests.spec.schemas import valid_lines


def test_every_ending_replays_the_same_and_calls_no_model(endings):
    calls = app.run.model.calls
    for recorded in read_runs(endings[0]):
        run = (
            app.asking
            if recorded._record.step("intent") and recorded._record.step("intent").model_call
            else app.run
        )
        assert replay(run, recorded).differences == (), recorded.request
    assert app.run.model.calls == calls


@pytest.mark.anyio
async def test_time_ids_and_metadata_come_back(tmp_path):
    now = datetime(2026, 3, 28, 8, tzinfo=ZoneInfo("Europe/Paris"))
    recorded = app.recorded(tmp_path, "stamp to it", now=now, metadata={"user": "u1"})
    made = await areplay(app.run, recorded)
    assert (made.differences, made.notes, made.result.usage.cost) == ((), (), 0)
    assert made.result.changes.as_json() == recorded.changes
    assert recorded.changes[0]["after"].endswith("CET {'user': 'u1'}")
    [path] = tmp_path.iterdir()
    path.write_text(path.read_text().replace("Europe/Paris", "Europe/Nowhere"))
    with pytest.raises(InputError, match="unknown zone"):
        await areplay(app.run, next(read_runs(path)))


@pytest.mark.parametrize(
    ("run", "told"),
    [
        (app.edited, 'changes at cards/c1: recorded "done", replayed "DONE"'),
        (app.run.evolve(instructions="Be brief."), "plan prompt at messages/0/content"),
        (app.run.evolve(checks=[lambda transition: "Frozen."]), "validation_error in patch"),
        (app.run.evolve(targeting=sg.Targeting(lambda s, r: "c2", lambda s, t: True)), "target"),
        (app.asking, "No reply was recorded for the intent step"),
    ],
)
def test_the_first_divergence_is_named(tmp_path, run, told):
    assert told in str(replay(run, app.recorded(tmp_path, "c1 to done")).divergence)


@dataclass
class Pick:
    card: str


def test_key_order_and_a_typed_target_come_back(tmp_path):
    def view(scene, context: sg.Context[Pick]):
        return f"{context.target.card} of {list(scene.cards)}"

    run, scene = app.run.evolve(view=view), app.Board(cards={"z": "todo", "c1": "todo"})
    with RecordFile(tmp_path, capture="full") as records:
        sg.run_blocking(run, scene, "c1 to a", target=Pick("z"), observers=[records]).unwrap()
    [recorded] = read_runs(records.path)
    assert replay(run, recorded).differences == ()


def test_a_run_cancelled_in_its_model_call_is_compared_up_to_there(tmp_path):
    async def main():
        async def never(request):
            handle.cancel()
            await asyncio.Event().wait()

        run = app.run.evolve(model=FunctionModel(never), observers=[records])
        handle = sg.invoke_run(run, app.board(), "c1 to a")
        await handle

    with RecordFile(tmp_path, capture="full") as records:
        asyncio.run(main())
    made = replay(app.run, next(read_runs(records.path)))
    assert made.differences == () and "interrupted (cancelled)" in made.notes[0]


def test_prompts_can_be_ignored(tmp_path):
    run, recorded = app.run.evolve(instructions="Hi."), app.recorded(tmp_path, "c1 to done")
    assert replay(run, recorded, ignore_prompts=True).divergence is None


def test_replay_says_why_it_cannot(tmp_path):
    with pytest.raises(InputError, match=r'redacted.*capture="full"'):
        replay(app.run, app.recorded(tmp_path, "c1 to done", capture="redacted"))
    with RecordFile(tmp_path, capture="full", scene_reference=lambda base: "backup 7") as records:
        sg.run_blocking(app.run, app.board(), "c1 to done", observers=[records])
    [recorded] = read_runs(records.path)
    with pytest.raises(InputError, match="backup 7"):
        replay(app.run, recorded)
    assert replay(app.run, recorded, scene=app.board()).divergence is None


def test_the_commit_of_a_stored_patch_points_to_the_run_that_planned_it(tmp_path):
    authority = sg.SharedSceneAuthority(app.board())
    patch = sg.run_blocking(app.run, authority, "stamp to it", commit=False).patch
    loaded = app.run.load_patch(patch.to_json())
    with RecordFile(tmp_path, capture="full") as records:
        asyncio.run(sg.commit_patch(app.run, authority, loaded, observers=[records]))
    assert valid_lines(records.path)
    [recorded] = read_runs(records.path)
    assert recorded.committed and recorded.changes == patch.preview.changes.as_json()
    with pytest.raises(InputError, match=patch.run_id):
        replay(app.run, recorded)


@pytest.mark.slow
def test_a_run_of_the_real_model_replays_offline(tmp_path, monkeypatch):
    class Note(sg.Operation[small.Board]):
        """Note the request."""

        column: Literal["todo", "done"]

        def apply(self, scene, context):
            scene.cards[context.new_id()] = self.column

    class EditedNote(Note, call="note"):
        """Note the request."""

        def apply(self, scene, context):
            scene.cards[context.new_id()] = self.column.upper()

    examples = [("Note it as todo.", [Note(column="todo")])]
    run = small.configured(
        embedded(), [Note], examples=examples, limits=sg.Limits(max_operations=1)
    )
    with RecordFile(tmp_path, capture="full") as records:
        result = sg.run_blocking(run, small.board(), "Note it as done.", observers=[records])
    assert result.changes and result.usage.output_tokens, result

    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(type(run.model), "complete", None)
    [recorded] = read_runs(records.path)
    same = replay(run, recorded)
    assert (same.divergence, same.result.changes) == (None, result.changes)
    examples = [("Note it as todo.", [EditedNote(column="todo")])]
    first = replay(run.evolve(operations=[EditedNote], examples=examples), recorded).divergence
    assert (first.aspect, first.replayed) == ("changes", result.changes[0].after.upper())
