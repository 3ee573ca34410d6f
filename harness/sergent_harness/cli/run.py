"""`sergent run`: one Run over a JSON file."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent.lifecycle.result import facts_of
from sergent_harness.cli import options
from sergent_harness.cli.terminal import (
    CHANGED_MEANWHILE,
    DECLINED,
    FAILED,
    agrees,
    diff,
    fail,
    say,
    say_json,
    section,
    warn,
)
from sergent_harness.errors import InputError
from sergent_harness.text import as_json as json_text

if TYPE_CHECKING:
    from sergent import Preview, RunResult
    from sergent_harness.scene_file import SceneFile

_ERROR_KINDS = {DECLINED: "declined", CHANGED_MEANWHILE: "merge_conflict"}
"""By exit code, the error with which a Run ends if its file is not written."""


def run(
    run_name: options.RunName,
    request: Annotated[str, typer.Argument(metavar="REQUEST", help="What the model is to do.")],
    scene: Annotated[Path, typer.Option(metavar="FILE", help="The Scene, as a JSON file.")],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the changes.")] = False,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="The Run's Target: what it is to work on, such as an ID."
        ),
    ] = None,
    timeout: options.Timeout = None,
    model: options.Model = None,
    record: options.Record = None,
    as_json: options.AsJson = False,
) -> None:
    """Run one of your configured Runs on a JSON file.

    It shows the changes, asks you, and then replaces the file.
    """
    from sergent import Failure
    from sergent.lifecycle.lifecycle import NothingToCommit, Stopped
    from sergent_harness.cli.paused_run import PausedRun
    from sergent_harness.scene_file import SceneFile

    if yes and dry_run:
        raise InputError("Give --yes or --dry-run, not both.")
    configured = options.load_run(run_name, model)
    file, spending = SceneFile(scene, configured.scene_type), options.Spending()
    with options.recording(record) as observers:
        with options.user_prints_to_stderr(), file.tracking_identity():
            given = {"target": target, "timeout": timeout, "observers": [*observers, spending]}
            paused = PausedRun(configured, file.scene, request, commit=not dry_run, **given)
        result = paused.so_far
        refusal: BaseException | None = Stopped()
        try:
            # Taken before we ask, so that a person's "no" is not reported as the Run's failure.
            report = _json(result) if as_json else {}
            code, written, message = _conclude(result, file, scene, yes, dry_run, as_json)
            unwritten = (
                Failure(message, kind=_ERROR_KINDS[code])
                if code in _ERROR_KINDS
                else NothingToCommit()
            )
            refusal = None if written else unwritten
        except InputError as error:
            refusal = Failure(str(error), kind="unwritable")
            raise
        finally:
            with options.user_prints_to_stderr():
                ended = paused.end(refusal)
    for trouble in ended.observer_errors:
        warn(trouble.message)
    if as_json:
        say_json(report | {"usage": spending.as_json(), "written": written, "message": message})
    elif code in (FAILED, CHANGED_MEANWHILE):
        fail(message, code)
    else:
        say(message)
    raise typer.Exit(code)


def _conclude(
    result: "RunResult[Any, Any]",
    file: "SceneFile",
    scene: Path,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> tuple[int, bool, str]:
    """Show, ask and write. Returns the exit code, whether it wrote, and what to say."""
    from sergent.authority.patch import sides_of
    from sergent.scene.paths import describe
    from sergent_harness.files import ChangedMeanwhile

    if result.error:
        if not as_json and (trace := result.error.metadata.get("traceback")):
            section("Where it was raised", trace, stderr=True)
        return FAILED, False, f"{result.error.kind}: {result.error.message}"
    if result.patch is None:
        return 0, False, _without_a_plan(result)
    if not as_json or not (yes or dry_run):
        _show(result.patch.preview, result.terminal_message, stderr=as_json)
    # A change that the file cannot hold is refused before anyone is asked to agree to it.
    text = file.text_for(sides_of(result.patch)[1]) if result.patch.preview.changes else None
    if file.left_out:
        warn(f"{scene} holds no private attributes, such as {describe(file.left_out[0])}.")
    if text is None or dry_run:
        return 0, False, f"{scene} is unchanged."
    if not (yes or _agrees(scene)):
        return DECLINED, False, f"{scene} is unchanged. --yes writes without asking."
    try:
        if file.write(text):
            return 0, True, f"Wrote {scene}."
    except ChangedMeanwhile:
        message = f"{scene} changed meanwhile, and is left as it is. Run the command again."
        return CHANGED_MEANWHILE, False, message
    return 0, False, f"{scene} is unchanged: it does not hold those fields."


def _without_a_plan(result: "RunResult[Any, Any]") -> str:
    message = result.terminal_message
    if result.terminal_metadata.get("gave_up"):
        return f"The model gave up, and nothing is changed. {message or ''}".rstrip()
    if result.stage == "execution_plan":
        return message or "The model finished with no change and no message."
    return message or f"Intent: {json_text(_intent(result))}"


def _show(preview: "Preview[Any]", message: str | None, *, stderr: bool) -> None:
    from sergent.proposals.operation import wire_form
    from sergent.scene.json_form import json_form

    operations = (json_text(wire_form(operation)) for operation in preview.operations)
    effects = (json_text(json_form(effect.data)) for effect in preview.effects)
    section("Operations", *operations, stderr=stderr)
    section("Changes", diff(preview.changes), stderr=stderr)
    section("Effects, which this command does not carry out", *effects, stderr=stderr)
    section("Message", *filter(None, [message]), stderr=stderr)
    say(stderr=stderr)


def _agrees(scene: Path) -> bool:
    return agrees(f"Write these changes to {scene}?")


def _intent(result: "RunResult[Any, Any]") -> Any:
    return result.intent and json.loads(result.intent.model_dump_json())


def _json(result: "RunResult[Any, Any]") -> dict[str, Any]:
    import attrs

    from sergent_harness.records.details import work_of

    return {
        "run_id": result.run_id,
        "status": facts_of(result).status or "success",
        "error": result.error and attrs.asdict(result.error),
        "intent": _intent(result),
        "operations": result.proposed,
        **(work_of(result)["rehearsed"] or {"changes": [], "effects": []}),
        "terminal_message": result.terminal_message,
        "gave_up": bool(result.terminal_metadata.get("gave_up")),
    }
