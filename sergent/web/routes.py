"""What each route does, once its request has been let in."""

import contextlib
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Annotated, Any

import anyio.lowlevel
import attrs
from ag_ui.core import RunAgentInput
from pydantic import BaseModel, ConfigDict, Field
from starlette.requests import Request
from starlette.responses import Response

from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot, version_of
from sergent.flows.recap import MODEL_MESSAGE_OUTCOMES
from sergent.ids import derived_id
from sergent.session import Turn
from sergent.web import agui
from sergent.web.edits import Edits, snapshot_at
from sergent.web.feed import Feed, FeedEntry
from sergent.web.followed_run import FollowedRun
from sergent.web.limits import WebLimits
from sergent.web.refusals import Refusal, bad_request
from sergent.web.request_parsing import number, read_body
from sergent.web.responses import Emit, Json, event, json_response
from sergent.web.run_log import RunRequest
from sergent.web.runs import Runs, keyed_id
from sergent.web.streams import Streams
from sergent.web.viewer import Viewer

Handler = Callable[[Request, Viewer], Awaitable[Response]]

_HISTORY_PAGE, _LARGEST_HISTORY_PAGE = 50, 200
_LONGEST_KEY = 255
_RECONNECT = b"retry: 1000\n\n"
_COMMIT_EVENT_ID = re.compile(r"([0-9]{1,18})(?:\.([0-9a-f]+))?")


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class _Start(_Body):
    request: str
    session_id: str | None = None
    target: Any = None


class _Approval(_Body):
    digest: str


class _Edit(_Body):
    operations: list[Json]
    base: Annotated[int, Field(ge=0)] | None = None


class _Undo(_Body):
    revision: Annotated[int, Field(ge=1)]


@attrs.frozen
class Routes:
    _authority: SharedSceneAuthority[Any]
    _feed: Feed
    _runs: Runs
    _edits: Edits
    _streams: Streams
    _limits: WebLimits

    def table(self) -> dict[str, dict[str, Handler]]:
        return {
            "/scene": {"GET": self.scene},
            "/commits": {"GET": self.commits},
            "/history": {"GET": self.history},
            "/edits": {"POST": self.edit},
            "/undo": {"POST": self.undo},
            "/runs": {"GET": self.live_runs, "POST": self.start},
            "/runs/{run_id}": {"GET": self.run},
            "/runs/{run_id}/events": {"GET": self.run_events},
            "/runs/{run_id}/approve": {"POST": self.approve},
            "/runs/{run_id}/decline": {"POST": self.decline},
            "/runs/{run_id}/cancel": {"POST": self.cancel},
            "/sessions/{session_id}": {"GET": self.session},
            "/ag-ui": {"POST": self.ag_ui},
        }

    async def scene(self, request: Request, viewer: Viewer) -> Response:
        snapshot = await snapshot_at(self._authority, _parameter(request, "revision"))
        return json_response(await viewer.scene(snapshot))

    async def history(self, request: Request, viewer: Viewer) -> Response:
        after, limit = _parameter(request, "after"), _parameter(request, "limit")
        if limit is not None and limit > _LARGEST_HISTORY_PAGE:
            raise bad_request(f"limit is at most {_LARGEST_HISTORY_PAGE}. Page on with after.")
        if after is not None and after > (latest := (await self._authority.aread()).revision):
            raise bad_request(f"after is past the latest revision, {latest}.")
        commits = []
        for entry in await self._feed.history(after, _HISTORY_PAGE if limit is None else limit):
            commits.append(viewer.commit(entry))
            await anyio.lowlevel.checkpoint()
        return json_response({"commits": commits})

    async def commits(self, request: Request, viewer: Viewer) -> Response:
        # Event IDs carry a tag for the Scene's origin and the viewer's audience. Deltas apply only
        # to that same view, so a client that resumes with another tag gets a snapshot.
        head, audience = version_of(await self._authority.aread()), viewer.audience
        stream_tag = derived_id("line", repr((head.origin, audience)))[-8:]
        after = _resume_point(request, stream_tag, head.revision)

        async def produce(emit: Emit) -> None:
            async def send_snapshot(snapshot: Snapshot[Any]) -> None:
                event_id = f"{snapshot.revision}.{stream_tag}"
                await emit(event("snapshot", event_id, await viewer.snapshot(snapshot)))

            async def send_commit(entry: FeedEntry) -> None:
                key = audience, viewer.is_author_of(entry.commit)
                if key not in entry.frames:
                    event_id = f"{entry.commit.revision}.{stream_tag}"
                    entry.frames[key] = event("commit", event_id, viewer.commit(entry))
                await emit(entry.frames[key])

            await emit(
                _RECONNECT if after is None else f"id: {after}.{stream_tag}\n".encode() + _RECONNECT
            )
            await self._feed.follow(after, send_snapshot, send_commit)

        return self._streams.open(viewer.principal, produce, self._limits.stream_seconds)

    async def edit(self, request: Request, viewer: Viewer) -> Response:
        body = await read_body(request, _Edit, self._limits)
        run_id = self._write_id(request, viewer, body)
        revision = await self._edits.edit(viewer, body.operations, body.base, run_id)
        return json_response({"revision": revision})

    async def undo(self, request: Request, viewer: Viewer) -> Response:
        body = await read_body(request, _Undo, self._limits)
        run_id = self._write_id(request, viewer, body)
        return json_response({"revision": await self._edits.undo(viewer, body.revision, run_id)})

    async def start(self, request: Request, viewer: Viewer) -> Response:
        body = await read_body(request, _Start, self._limits)
        run, is_new = await self._runs.start(viewer, RunRequest(**dict(body)), _key(request))
        return json_response(run.log.summary(), 202 if is_new else 200)

    async def live_runs(self, request: Request, viewer: Viewer) -> Response:
        return json_response({"runs": [run.log.summary() for run in await self._runs.live(viewer)]})

    async def run(self, request: Request, viewer: Viewer) -> Response:
        return json_response((await self._run_in_path(request, viewer)).log.summary())

    async def run_events(self, request: Request, viewer: Viewer) -> Response:
        run = await self._run_in_path(request, viewer)
        seen = number("Last-Event-ID", request.headers.get("last-event-id")) or 0
        if run.log.result and seen == run.log.last_id:
            return Response(status_code=204)  # the one answer that stops a browser reconnecting
        if seen > run.log.last_id and run.is_up_to_date:
            raise bad_request("Last-Event-ID is past this Run's events. Follow it without one.")

        async def produce(emit: Emit) -> None:
            await emit(_RECONNECT)
            last = seen
            with contextlib.suppress(Refusal):  # the client gets that when it resumes
                while following := await run.event_after(last):
                    last = following.id
                    await emit(event(following.name, last, following.data))

        return self._streams.open(viewer.principal, produce, self._limits.stream_seconds)

    async def approve(self, request: Request, viewer: Viewer) -> Response:
        run = await self._run_in_path(request, viewer)
        await run.approve((await read_body(request, _Approval, self._limits)).digest)
        return await _outcome(run)

    async def decline(self, request: Request, viewer: Viewer) -> Response:
        run = await self._run_in_path(request, viewer)
        await run.decline()
        return await _outcome(run)

    async def cancel(self, request: Request, viewer: Viewer) -> Response:
        run = await self._run_in_path(request, viewer)
        await run.cancel()
        return await _outcome(run)

    async def session(self, request: Request, viewer: Viewer) -> Response:
        turns = await self._runs.turns(viewer, request.path_params["session_id"])
        return json_response({"turns": [_turn(turn) for turn in turns]})

    async def ag_ui(self, request: Request, viewer: Viewer) -> Response:
        given = await read_body(request, RunAgentInput, self._limits, drops_state=True)
        start = await self._authority.aread()
        self._streams.check_room(viewer.principal)  # so that a refusal starts nothing
        run = await agui.begin(given, viewer, self._runs)
        response = agui.AgUiResponse(given, run, viewer, self._authority, self._feed)
        # An AG-UI client does not resume, so its stream has to outlast the Run.
        seconds = self._limits.run_seconds + self._limits.stream_seconds
        return self._streams.open(viewer.principal, partial(response.produce, start), seconds)

    async def _run_in_path(self, request: Request, viewer: Viewer) -> FollowedRun:
        return await self._runs.find(viewer, request.path_params["run_id"])

    def _write_id(self, request: Request, viewer: Viewer, body: _Body) -> str | None:
        key = _key(request)
        return key and keyed_id(viewer, self._authority.scene_id, body.model_dump_json(), key)


async def _outcome(run: FollowedRun) -> Response:
    await run.settled_or_waiting()
    return json_response(run.log.summary())


def _turn(turn: Turn) -> Json:
    """Return a turn for a client, without its findings or error message, which may hold secrets."""
    return {
        "run_id": turn.run_id,
        "started_at": turn.started_at.isoformat(),
        "request": turn.request,
        "outcome": turn.outcome,
        "operations": turn.operations,
        "message": (turn.message or None) if turn.outcome in MODEL_MESSAGE_OUTCOMES else None,
        "revision": turn.revision,
    }


def _parameter(request: Request, name: str) -> int | None:
    return number(name, request.query_params.get(name))


def _key(request: Request) -> str | None:
    key = request.headers.get("idempotency-key")
    if key is not None and not 0 < len(key) <= _LONGEST_KEY:
        raise bad_request(f"Idempotency-Key is 1 to {_LONGEST_KEY} characters, such as a UUID.")
    return key


def _resume_point(request: Request, stream_tag: str, latest: int) -> int | None:
    """Return the revision that the client has, or `None` if it needs a snapshot."""
    after = _parameter(request, "after")
    if last_id := request.headers.get("last-event-id"):
        parts = _COMMIT_EVENT_ID.fullmatch(last_id)
        after = int(parts[1]) if parts and parts[2] in (None, stream_tag) else None
    return after if after is not None and after <= latest else None
