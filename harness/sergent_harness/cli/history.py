"""`sergent history` and `sergent undo`."""

from typing import Annotated

import typer

from sergent_harness.cli import scenes
from sergent_harness.cli.terminal import DECLINED, agrees, plain, say, say_rows
from sergent_harness.errors import InputError


def history(
    named: scenes.Named = None,
    database: scenes.Database = None,
    tables: scenes.Tables = None,
    folder: scenes.Folder = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many commits to show.")] = 20,
) -> None:
    """Show the latest commits, newest first, with what each one changed."""
    from sergent.review.diff import commit_diff, commit_heading

    with scenes.opened(named, database, tables, folder, "read") as scene:
        commits = scene.authority.history(limit=limit + 1)
        for commit in reversed(commits[-limit:]):
            say(plain(commit_heading(commit), "bold"))
            say_rows(commit_diff(commit))
            say()
        if len(commits) > limit:
            say("There are earlier commits. To see them, raise --limit.")
        elif not commits:
            say("There are no commits.")


def undo(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[MODULE:SERVER] REVISION",
            help="The commit's number, from `sergent history`. To use your own server in place "
            "of --database, name it first.",
        ),
    ],
    database: scenes.Database = None,
    tables: scenes.Tables = None,
    folder: scenes.Folder = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Undo without asking.")] = False,
) -> None:
    """Take back one commit, unless what it wrote has changed since."""
    import anyio

    from sergent.policy.unrestricted import acting_on
    from sergent.review.diff import changes_diff, commit_heading
    from sergent.review.proposals import commit_to_undo

    *named, number = arguments
    if len(named) > 1 or not (number.isascii() and number.isdigit() and len(number) < 19):
        raise InputError("Give the revision to undo, as a number from `sergent history`.")
    with scenes.opened(named[0] if named else None, database, tables, folder, "answer") as scene:
        commit = anyio.run(commit_to_undo, scene.authority, int(number))
        say(plain(commit_heading(commit), "bold"))
        say("To undo it:")
        say_rows(changes_diff(commit.changes, undone=True))
        if not (yes or agrees("Commit this?")):
            say("Nothing was changed. --yes undoes without asking.")
            raise typer.Exit(DECLINED)
        actor = acting_on(scene.authority, scene.actor)
        say(f"Committed as revision {anyio.run(actor.undo, scene.authority, commit.revision)}.")
