"""The `demo` command: choose the model, fetch it if need be, and start the tour or the page."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from sergent import ModelClient
from sergent.models import ModelError
from sergent.models.names import client_for
from sergent_harness.cli.terminal import fail, plain, say
from sergent_harness.demo.board import DEFAULT_MODEL, DEFAULT_REQUEST

_ALTERNATIVES = (
    "Other models: --model anthropic/claude-sonnet-5-5 (with ANTHROPIC_API_KEY), "
    "--model openai/gpt-6-luna (with OPENAI_API_KEY), or --model ollama/<name>."
)


def demo(
    request: Annotated[
        str,
        typer.Argument(
            metavar="[REQUEST]", help=f"What to ask of the model. By default: {DEFAULT_REQUEST}"
        ),
    ] = DEFAULT_REQUEST,
    model: Annotated[
        str,
        typer.Option(envvar="SERGENT_MODEL", metavar="PROVIDER/MODEL", help="The model to ask."),
    ] = DEFAULT_MODEL,
    web: Annotated[bool, typer.Option("--web", help="Serve a live board on 127.0.0.1.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="PORT", help="The port, with --web.")
    ] = 8000,
    database: Annotated[
        Path, typer.Option(metavar="FILE", help="The board's SQLite file, with --web.")
    ] = Path("sergent-demo.db"),
) -> None:
    """Try Sergent: a model changes a kanban board.

    The default model is small and runs on this machine. It is downloaded the first time.
    """
    try:
        client = client_for(model)
    except ValueError as error:
        fail(str(error))
    if web:
        try:
            from sergent_harness.demo.web import serve
        except ModuleNotFoundError as error:
            fail(f"--web needs {error.name}. Install Sergent with its `web` extra: sergent[web].")
    if model.startswith("local/"):
        _fetch(client)
        if not web:
            say(
                plain(
                    "The first request also loads the model, so it can take half a minute.", "dim"
                )
            )
    if web:
        serve(client, database=database, port=port)
        return
    from sergent_harness.demo.tour import tour

    if not asyncio.run(tour(client, request)):
        fail(_ALTERNATIVES, 1)


def _fetch(client: ModelClient) -> None:
    from sergent.models import LocalModel

    assert isinstance(client, LocalModel)
    if client.name == DEFAULT_MODEL:
        say(
            "This model runs here, with no key. It is so small that it gets about two requests "
            "in three right,\nand it needs worked examples and keys by label to do that well."
        )
    try:
        if size := client.download_size():
            say(f"Downloading {client.name}: {size / 1e6:,.0f} MB, once.")
            client.download()
    except ModelError as error:
        fail(f"{error}\n{_ALTERNATIVES}", 1)
