"""Serves the page, and under /api the board, which is kept in SQLite."""

import contextlib
import socket
from pathlib import Path

import uvicorn
from sqlalchemy import URL
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

import sergent as sg
from sergent.models import LocalModel, ModelError
from sergent.stores import SqlStore
from sergent.web import SceneApp, open_access
from sergent_harness.cli.terminal import say
from sergent_harness.demo.board import configure, initial_board, within_doing_limit
from sergent_harness.errors import InputError

_HOST = "127.0.0.1"
_PAGE_HEADERS = {
    # No script but our own runs, and no other site can frame the page to steer a click.
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


class _Page(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_PAGE_HEADERS)
        return response


class _Server(uvicorn.Server):
    def __init__(self, api: SceneApp) -> None:
        page = _Page(directory=Path(__file__).with_name("page"), html=True)
        site = Starlette(routes=[Mount("/api", api), Mount("/", page)])
        super().__init__(uvicorn.Config(site, log_level="warning", timeout_graceful_shutdown=5))
        self._api = api

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await self._api.aclose()  # uvicorn would otherwise wait for the open streams
        await super().shutdown(sockets)


def serve(model: str | sg.ModelClient, *, database: Path, port: int) -> None:
    """Serve until Ctrl-C. Port 0 takes any free port."""
    run = configure(model)
    url = URL.create("sqlite", database=str(database.absolute())).render_as_string()
    with _listen(port) as listener, contextlib.closing(SqlStore(url)) as store:
        board = sg.SharedSceneAuthority(
            initial_board(), policy="rebase", checks=[within_doing_limit], name="demo", store=store
        )
        try:
            board.read()
        except sg.Failure as failure:
            remedy = "Give another file with --database."
            raise InputError(f"{database} cannot hold the board. {failure} {remedy}") from None
        if isinstance(run.model, LocalModel):
            _load(run.model)
        api = SceneApp(run, board, authenticate=open_access, edits=run.operations, explain=_cause)
        address = f"http://{_HOST}:{listener.getsockname()[1]}/"
        say(f"The board is at {address}\nIt is kept in {database}. Press Ctrl-C to stop.")
        with contextlib.suppress(KeyboardInterrupt):
            _Server(api).run([listener])


def _cause(error: sg.RunError, principal: object) -> str | None:
    """Show why a model or the store failed. That is safe, since the page's user runs the server."""
    return error.message if "retryable" in error.metadata else None


def _load(model: LocalModel) -> None:
    """Load the model before serving, since loading would freeze the board."""
    say("Loading the model.")
    try:
        model.load()
    except ModelError as error:
        raise InputError(str(error)) from None


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        remedy = "Give another with --port, or --port 0 for any free one."
        raise InputError(f"Port {port} cannot be used: {error.strerror}. {remedy}") from None
    # asyncio sets this only on sockets that it makes. Without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
