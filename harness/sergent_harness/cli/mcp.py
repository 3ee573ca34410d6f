"""`sergent mcp`: serve a Scene to one client, on stdin and stdout."""

import contextlib
import enum
import logging
import os
import sys
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from sergent_harness.cli import options, scenes
from sergent_harness.errors import InputError


class Consent(enum.StrEnum):
    ASK_EVERYTHING = "ask-everything"
    EDIT_ENABLED = "edit-enabled"
    AUTONOMOUS = "autonomous"


def mcp(
    named: scenes.Named = None,
    database: scenes.Database = None,
    tables: scenes.Tables = None,
    folder: scenes.Folder = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Offer only the tools that read, and write nothing.")
    ] = False,
    consent: Annotated[
        Consent | None,
        typer.Option(
            metavar="MODE",
            help="When to ask for approval: ask-everything (the default), edit-enabled (only "
            "before deleting or undoing) or autonomous (never).",
        ),
    ] = None,
    record: options.Record = None,
) -> None:
    """Serve a database or a folder to a chat client, over MCP.

    The client's model stages changes, and you approve them. They are committed all or none, and can
    be undone. The server talks on stdin and stdout, so the client starts it.
    """
    import anyio

    try:
        from sergent.mcp import Server, server
    except ModuleNotFoundError as error:
        raise InputError(" ".join([f"{error}.", *getattr(error, "__notes__", ())])) from None
    from sergent.toolkits import for_folder, for_tables

    if named and (read_only or consent or record):
        raise InputError("--read-only, --consent and --record are not for your own server.")
    logging.basicConfig()
    with contextlib.ExitStack() as stack:
        with _nothing_on_stdout():
            use: scenes.Use = "read" if read_only else "write"
            kit, authority, _, found = stack.enter_context(
                scenes.opened(named, database, tables, folder, use)
            )
        if found is None:
            word: Any = consent and consent.value
            if read_only:
                kit = (
                    for_folder(writable=False)
                    if folder
                    else for_tables(kit.scene_type, writable=False)
                )
            observers = stack.enter_context(options.recording(record))
            found = server(kit.evolve(observers=observers), authority, consent=word)
        if not isinstance(found, Server):
            raise InputError(f"{named} is no server. Name what sergent.mcp.server returned.")
        anyio.run(found.run_stdio)
    os.dup2(2, 1)  # for what the user's module prints as the process ends


@contextlib.contextmanager
def _nothing_on_stdout() -> Iterator[None]:
    """Send stdout to stderr, since stdout carries the protocol.

    The file descriptor itself is redirected, so this also covers C libraries and child processes.
    """
    wire = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(wire, 1)
        os.close(wire)
