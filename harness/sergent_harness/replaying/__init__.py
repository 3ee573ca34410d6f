"""Replay: running current code on a recorded Run's Scene, replies and outside answers.

`replayability` says whether a record can be replayed. `runs` and `transactions` do the replay, and
`comparing` has the comparisons that they share.
"""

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
    """One way in which a replay differs from the recorded Run. `str()` gives it in words.

    Attributes:
        aspect: What differs: `target`, `intent prompt`, `intent`, `plan prompt`, `answer`,
            `operations`, `outcome`, `changes` or `effects`.
        place: Where within that aspect, or "" if it is the whole.
        recorded: The recorded value, or `sg.ABSENT` if there was none.
        replayed: The replay's value, or `sg.ABSENT` if there is none.
    """

    aspect: str
    place: str
    recorded: Any
    replayed: Any

    def __str__(self) -> str:
        recorded, replayed = contrast(self.recorded, self.replayed)
        place = f" at {self.place}" if self.place else ""
        return f"{self.aspect}{place}: recorded {recorded}, replayed {replayed}"


@attrs.frozen
class Replay:
    """The outcome of replaying a recorded Run.

    Attributes:
        result: The result of the new Run, on a private copy of the Scene.
        differences: How it differs from the recorded Run, in the order in which the Run met them.
            There are at most ten for each aspect.
        notes: What the replay could not reproduce, and so did not compare.
    """

    result: sg.RunResult[Any, Any]
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]

    @property
    def divergence(self) -> Difference | None:
        """The first difference, or `None` if there is none."""
        return self.differences[0] if self.differences else None


def replay(
    run: AnyRun | sg.Toolkit[Any],
    recorded: RecordedRun,
    *,
    scene: object = None,
    ignore_prompts: bool = False,
) -> Replay:
    """Run your current code on a recorded Run, and compare the two. It blocks.

    The replay has the recorded Scene, Run ID, time and model replies. No model, outside lookup or
    observer of `run` is called.

    Example:
        ```python
        for recorded in read_runs("records"):
            assert replay(run, recorded).divergence is None
        ```

    Args:
        run: The configured Run, as your code has it today. For a recorded Transaction, its Toolkit
            will do.
        recorded: The Run to repeat, from a file that was recorded with `capture="full"`.
        scene: The Scene to start from, in place of the recorded one.
        ignore_prompts: Do not count a changed prompt as a difference.

    Returns:
        The new result, and how it differs from the recorded one.

    Raises:
        InputError: The record lacks what a replay needs, or does not suit `run`.
        TypeError: `run` is neither a configured Run nor a Toolkit.
    """
    return block_on(partial(areplay, run, recorded, scene=scene, ignore_prompts=ignore_prompts))


async def areplay(
    run: AnyRun | sg.Toolkit[Any],
    recorded: RecordedRun,
    *,
    scene: object = None,
    ignore_prompts: bool = False,
) -> Replay:
    """Run your current code on a recorded Run, and compare. This is `replay` for async code.

    Args:
        run: The configured Run, as your code has it today. For a recorded Transaction, its Toolkit
            will do.
        recorded: The Run to repeat, from a file that was recorded with `capture="full"`.
        scene: The Scene to start from, in place of the recorded one.
        ignore_prompts: Do not count a changed prompt as a difference.

    Returns:
        The new result, and how it differs from the recorded one.

    Raises:
        InputError: The record lacks what a replay needs, or does not suit `run`.
        TypeError: `run` is neither a configured Run nor a Toolkit.
    """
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
    """Give a configured Run if the record had a model, and otherwise a Toolkit."""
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
    """The keyword arguments that `invoke_run`, `begin` and `apply_blocking` all take."""
    given = {"request": recorded.request, "run_id": recorded.run_id, "now": recorded.started_at}
    if (content := recorded._content) is None:
        return given
    return given | {
        "now": in_zone(content.now, content.zone, recorded.run_id),
        "target": load_target(run, content.target),
        "metadata": content.metadata,
    }
