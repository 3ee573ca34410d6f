"""`sergent replay`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent_harness.cli import options
from sergent_harness.cli.terminal import BAD_INPUT, FAILED, plain, say, say_json, warn
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent_harness.replaying import Difference

_COLOURS = {"same": "green", "diverged": "red", "skipped": "yellow"}


def replay(
    run_name: Annotated[
        str,
        typer.Argument(
            metavar="MODULE:RUN", help="A configured Run or a Toolkit, such as app.board:run."
        ),
    ],
    file: options.File,
    run_id: Annotated[
        str | None,
        typer.Argument(metavar="[RUN_ID]", help="Replay only this Run. By default, every Run."),
    ] = None,
    scene_file: options.BaseScene = None,
    ignore_prompts: Annotated[
        bool,
        typer.Option("--ignore-prompts", help="Do not count a changed prompt as a difference."),
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Check that your current code still does what recorded Runs did.

    It runs the code on each recorded Scene with the recorded replies, and names the differences. No
    model is called.
    """
    from sergent_harness import replaying
    from sergent_harness.records.reader import read_runs
    from sergent_harness.scene_file import SceneFile

    run = options.load_run_or_toolkit(run_name)
    scene = scene_file and SceneFile(scene_file, run.scene_type).scene
    chosen = [options.load_recorded(file, run_id)] if run_id else read_runs(file, on_problem=warn)
    replays, counts = [], dict.fromkeys(_COLOURS, 0)
    for recorded in chosen:
        try:
            with options.user_prints_to_stderr():
                made = replaying.replay(run, recorded, scene=scene, ignore_prompts=ignore_prompts)
        except InputError as error:
            if run_id:
                raise
            verdict, differences, notes = "skipped", list["Difference"](), [str(error)]
        else:
            differences, notes = list(made.differences), list(made.notes)
            verdict = "diverged" if differences else "same"
        counts[verdict] += 1
        if as_json:
            found = {"differences": list(map(_json, differences)), "notes": notes}
            replays.append({"run_id": recorded.run_id, "verdict": verdict} | found)
            continue
        say(recorded.run_id, " ", plain(verdict, f"bold {_COLOURS[verdict]}"))
        for index, difference in enumerate(differences):
            say(plain("  Then:  " if index else "  First: ", "bold"), str(difference))
        for note in notes:
            say(plain(f"  {note}", "dim"))
    if as_json:
        say_json({"replays": replays, "totals": counts})
    elif not run_id:
        say(", ".join(f"{number:,} {verdict}" for verdict, number in counts.items()))
    raise typer.Exit(FAILED if counts["diverged"] else 0 if counts["same"] else BAD_INPUT)


def _json(difference: "Difference") -> dict[str, Any]:
    import attrs

    from sergent import ABSENT

    return attrs.asdict(difference, recurse=False, filter=lambda _, value: value is not ABSENT)
