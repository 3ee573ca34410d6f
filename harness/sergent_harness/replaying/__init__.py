"""Today's code on a recorded Run's Scene, replies and outside answers."""

from collections import Counter
from functools import partial
from typing import Any

import attrs

import sergent as sg
from sergent.lifecycle.blocking import block_on
from sergent.run.configured import AnyRun
from sergent_harness.differences import contrast
from sergent_harness.errors import InputError
from sergent_harness.fetched_json import fetched_from_json, note_on
from sergent_harness.playback import in_zone, load_target
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.replaying.replayability import (
    base_scene,
    check_replayable,
    notes_on,
    source_answers,
)
from sergent_harness.replaying.runs import replay_run
from sergent_harness.replaying.transactions import replay_plan, replay_transaction
from sergent_harness.scene_json import scene_from_json

_PER_ASPECT = 10


@attrs.frozen
class Difference:
    """One way in which a replay is not the recorded Run. A missing side is `sg.ABSENT`."""

    aspect: str
    """`target`, `intent prompt`, `intent`, `plan prompt`, `answer`, `operations`, `outcome`,
    `changes` or `effects`."""
    place: str
    recorded: Any
    replayed: Any

    def __str__(self) -> str:
        recorded, replayed = contrast(self.recorded, self.replayed)
        place = f" at {self.place}" if self.place else ""
        return f"{self.aspect}{place}: recorded {recorded}, replayed {replayed}"


@attrs.frozen
class Replay:
    result: sg.RunResult[Any, Any]
    """The Run as it went today, on a private copy of the Scene."""
    differences: tuple[Difference, ...]
    """In the order in which the Run met them."""
    notes: tuple[str, ...]
    """What the replay could not reproduce, and so did not compare."""

    @property
    def divergence(self) -> Difference | None:
        """The first difference."""
        return self.differences[0] if self.differences else None


def replay(
    run: AnyRun | sg.Toolkit[Any],
    recorded: RecordedRun,
    *,
    scene: object = None,
    ignore_prompts: bool = False,
) -> Replay:
    """Run `run` as `recorded` ran, with its ID and `now`. A Toolkit will do for a Transaction.

    No model, outside lookup or observer of `run` is called. `scene` stands in for the recorded
    base. Raises `InputError` if the record lacks what is needed.
    """
    return block_on(partial(areplay, run, recorded, scene=scene, ignore_prompts=ignore_prompts))


async def areplay(
    run: AnyRun | sg.Toolkit[Any],
    recorded: RecordedRun,
    *,
    scene: object = None,
    ignore_prompts: bool = False,
) -> Replay:
    """`replay`, for async code."""
    check_replayable(recorded)
    record, run = recorded._record, _run_or_toolkit_for(recorded, run)
    not_recorded: list[str] = []
    if scene is None:
        scene = _recorded_scene(run.scene_type, recorded, not_recorded)
    base = sg.Snapshot(scene, revision=record.scene.revision_before, scene_id=recorded.scene_id)
    given, notes = _start_arguments(run, recorded), [*notes_on(recorded, base.scene)]
    if not isinstance(run, sg.Toolkit):
        rerun = await replay_run(run, recorded, base, given)
    elif record.rounds:
        rerun = await replay_transaction(run, recorded, base, given)
    else:
        rerun = await replay_plan(run, recorded, base, given)
    if recorded._content and recorded._content.partial_view:
        ignore_prompts = True
    differences, counts = [], Counter[str]()
    for aspect, mismatch in rerun.found:
        counts[aspect] += 1
        if counts[aspect] <= _PER_ASPECT and not (ignore_prompts and aspect.endswith("prompt")):
            differences.append(Difference(aspect, *mismatch))
    notes += rerun.notes
    if not_recorded:
        notes.append(note_on(not_recorded, "the record"))
    return Replay(rerun.result, tuple(differences), tuple(notes))


def _recorded_scene(scene_type: Any, recorded: RecordedRun, not_recorded: list[str]) -> Any:
    data, source = base_scene(recorded), f"The base Scene of {recorded.run_id}"
    if (asked := source_answers(recorded)) is None:
        return scene_from_json(scene_type, data, source)
    return fetched_from_json(scene_type, data, asked, source, not_recorded)


def _run_or_toolkit_for(recorded: RecordedRun, run: object) -> AnyRun | sg.Toolkit[Any]:
    """A Run for what a model did, and a Toolkit for the rest."""
    if not isinstance(run, sg.PlanCapableRun | sg.IntentOnlyRun | sg.Toolkit):
        raise TypeError(f"replay takes a configured Run or a Toolkit, not {type(run).__name__}.")
    if recorded._record.has_model:
        if not isinstance(run, sg.Toolkit):
            return run
        why = "asked a model, and a Toolkit has no prompt. Replay it with its configured Run"
    elif isinstance(run, sg.IntentOnlyRun):
        why = "had no model, and an Intent-only Run has no Operations. Replay it with its Toolkit"
    else:
        return run if isinstance(run, sg.Toolkit) else run.toolkit
    raise InputError(f"{recorded.run_id} {why}.")


def _start_arguments(run: AnyRun | sg.Toolkit[Any], recorded: RecordedRun) -> dict[str, Any]:
    """The keywords that every way to start takes."""
    given = {"request": recorded.request, "run_id": recorded.run_id, "now": recorded.started_at}
    if (content := recorded._content) is None:
        return given
    return given | {
        "now": in_zone(content.now, content.zone, recorded.run_id),
        "target": load_target(run, content.target),
        "metadata": content.metadata,
    }
