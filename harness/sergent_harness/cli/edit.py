"""`sergent edit`: one request, carried out on a database or a folder by a model."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent.review.proposals import keys_in_use
from sergent_harness.cli import options, scenes
from sergent_harness.cli.terminal import (
    DECLINED,
    FAILED,
    agrees,
    plain,
    say,
    say_rows,
    section,
    warn,
)
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent import Message, PlanCapableRun, RunResult

_ROUND_SECONDS = 600
"""A model on a laptop's processor can take minutes to read a database's description."""


def edit(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODULE:SERVER] REQUEST",
            help="What the model is to do, in quotes. To use your own Toolkit in place of "
            "--database, name its server first.",
        ),
    ],
    model: Annotated[
        str,
        typer.Option(
            metavar="PROVIDER/MODEL", help="The model to ask, such as anthropic/claude-sonnet-5-5."
        ),
    ],
    database: scenes.Database = None,
    tables: scenes.Tables = None,
    folder: scenes.Folder = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Commit without asking.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the changes.")] = False,
    max_rounds: Annotated[
        int, typer.Option(min=1, metavar="N", help="Ask the model at most this many times.")
    ] = 10,
    timeout: options.Timeout = None,
    record: options.Record = None,
) -> None:
    """Have a model change a database or a folder.

    It shows the changes, asks you, and then commits all of them or none.
    """
    import anyio

    from sergent.authority.patch import document_of
    from sergent.policy import Actor
    from sergent.policy.unrestricted import acting_on
    from sergent.review import Proposals
    from sergent.review.diff import patch_diff

    *named, request = arguments
    if len(named) > 1 or (named and ":" not in named[0]) or not request.strip():
        raise InputError('Give the request as one argument, in quotes: "Move Ann to Oslo".')
    if yes and dry_run:
        raise InputError("Give --yes or --dry-run, not both.")
    _check_model(model)
    with (
        scenes.opened(
            named[0] if named else None, database, tables, folder, "read" if dry_run else "write"
        ) as scene,
        options.recording(record) as observers,
    ):
        prompting, examples = _prompting(scene, is_folder=folder is not None)
        run, authority = _run_for(scene, model, max_rounds, prompting), scene.authority
        actor = acting_on(authority, scene.actor)

        async def propose() -> "RunResult[Any, Any]":
            given: dict[str, Any] = {"timeout": timeout, "observers": observers}
            given["messages"] = examples
            taken = await keys_in_use(Proposals(run, authority, actor=scene.actor))
            given["metadata"] = taken | {"request": request}  # for `sergent history` to show
            return await (await actor.start(run, authority, request, commit=False, **given))

        # The Run ends before we ask, so --timeout does not hurry the person, and Ctrl-C works.
        result = anyio.run(propose)
        patch = _patch_in(result)
        say_rows(patch_diff(document_of(patch)))
        if dry_run:
            return say("Nothing was changed.")
        if not (yes or agrees("Commit this?")):
            say("Nothing was changed. --yes commits without asking.")
            raise typer.Exit(DECLINED)
        if isinstance(actor, Actor):
            anyio.run(actor.approve, authority, patch)
        made = anyio.run(partial(actor.commit_patch, run, authority, patch, observers=observers))
        if made.error:
            scenes.fail_with(made.error)
        return say(f"Committed as revision {made.revision}.")


def _check_model(name: str) -> None:
    from sergent.models.names import client_for

    try:
        client_for(name)
    except ValueError as error:
        raise InputError(str(error)) from None


def _prompting(
    scene: scenes.Opened, *, is_folder: bool
) -> tuple[dict[str, Any], Sequence["Message"]]:
    """Give the Run's settings and examples for the built-in tools, or none for the user's own."""
    from sergent.toolkits.folder import prompting as files
    from sergent.toolkits.tables import prompting as tables

    if scene.found is not None:
        return {}, ()
    if is_folder:
        return {"instructions": files.INSTRUCTIONS}, files.EXAMPLES
    view = tables.view_of(scene.kit.scene_type)
    return {"instructions": tables.INSTRUCTIONS, "view": view}, tables.EXAMPLES


def _run_for(
    scene: scenes.Opened, model: str, max_rounds: int, prompting: dict[str, Any]
) -> "PlanCapableRun[Any, Any]":
    import attrs

    import sergent as sg

    settings = {each.name: getattr(scene.kit, each.name) for each in attrs.fields(sg.Toolkit)}
    settings = {name: value for name, value in settings.items() if not name.startswith("_")}
    settings |= prompting
    settings["settings"] = sg.ModelSettings(timeout_seconds=_ROUND_SECONDS)
    return sg.configure_plan_capable_run(model=model, max_rounds=max_rounds, **settings)


def _patch_in(result: "RunResult[Any, Any]") -> Any:
    """Print how the Run ended, and return its Patch. If it changes nothing, end the command."""
    for trouble in result.observer_errors:
        warn(trouble.message)
    if result.error:
        scenes.fail_with(result.error)
    section("The model says", *filter(None, [result.terminal_message]))
    if result.patch and (result.patch.preview.changes or result.patch.preview.effects):
        say(plain("\nChanges", "bold"))
        return result.patch
    gave_up = result.terminal_metadata.get("gave_up")
    say("The model gave up, and nothing was changed." if gave_up else "Nothing was changed.")
    raise typer.Exit(FAILED if gave_up else 0)
