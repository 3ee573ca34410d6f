"""The AG-UI endpoint, which sends a Run as that protocol's events. An approval is an interrupt."""

import json
from typing import Any

import anyio
from ag_ui import core
from ag_ui.encoder import EventEncoder

from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.ids import derived_id
from sergent.models.request import Message
from sergent.session.stores import is_session_id
from sergent.waiting import Signal
from sergent.web.error_messages import stock_error
from sergent.web.feed import Feed, FeedEntry
from sergent.web.followed_run import FollowedRun
from sergent.web.refusals import Refusal, bad_request
from sergent.web.responses import Emit, Json
from sergent.web.run_log import RunRequest
from sergent.web.runs import Runs
from sergent.web.viewer import Viewer
from sergent_observability import RunError

_EARLIER_MESSAGES = 20
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}
_encode = EventEncoder().encode


async def begin(run_input: core.RunAgentInput, viewer: Viewer, runs: Runs) -> FollowedRun | None:
    """Resume or start the Run that an input asks for. Its state, tools and context are not read."""
    messages = [m for m in run_input.messages if m.role in ("user", "assistant") and m.content]
    request = _text(messages[-1]) if messages and messages[-1].role == "user" else None
    if run_input.resume:
        approved, resumed = await _answer(run_input.resume, viewer, runs)
        if approved or request is None or (resumed and request == resumed.log.asked.request):
            return resumed
    if request is None:
        return None
    earlier = [
        Message("user" if message.role == "user" else "assistant", _text(message))
        for message in messages[-1 - _EARLIER_MESSAGES : -1]
    ]
    key = json.dumps(["ag-ui", run_input.thread_id, run_input.run_id])
    session_id = _session_of(run_input.thread_id) if runs.keeps_sessions else None
    props = run_input.forwarded_props if runs.takes_targets else None
    target = props.get("target") if isinstance(props, dict) else None
    return (await runs.start(viewer, RunRequest(request, session_id, target, earlier), key))[0]


def _session_of(thread_id: str) -> str:
    return thread_id if is_session_id(thread_id) else derived_id("thread", json.dumps(thread_id))


def _text(message: Any) -> str:
    if isinstance(message.content, str):
        return message.content
    if any(part.type != "text" for part in message.content):
        raise bad_request("Only text is accepted. Send the message without its attachments.")
    return "\n".join(part.text for part in message.content)


async def _answer(
    entries: list[core.ResumeEntry], viewer: Viewer, runs: Runs
) -> tuple[bool, FollowedRun | None]:
    """Apply an approval or a refusal. Returns whether it was an approval, and its Run if known."""
    if len(entries) > 1:
        raise bad_request("A Run has one interrupt. Send one resume entry.")
    [entry] = entries
    run_id, _, digest = entry.interrupt_id.partition(".")
    approved = entry.payload.get("approved") if isinstance(entry.payload, dict) else None
    if entry.status == "resolved" and not isinstance(approved, bool):
        raise bad_request('Resolve the interrupt with {"approved": true} or {"approved": false}.')
    approved = entry.status == "resolved" and approved is True
    try:
        run = await runs.find(viewer, run_id)
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        return approved, None  # the AG-UI thread must be able to go on without the Run
    try:
        if run.log.result is None:
            await (run.approve(digest) if approved else run.decline())
    except Refusal as refusal:
        # If another answer came first, the response tells what came of that.
        if not (refusal.error["kind"] == "not_pending" and run.log.has_moved_past(digest)):
            raise
    return approved, run


class AgUiResponse:
    """One response's events. It starts with the Scene, and ends with the client's copy current."""

    def __init__(
        self,
        run_input: core.RunAgentInput,
        run: FollowedRun | None,
        viewer: Viewer,
        authority: SharedSceneAuthority[Any],
        feed: Feed,
    ) -> None:
        self._thread_id, self._run_id = run_input.thread_id, run_input.run_id
        self._run = run
        self._answers = dict(
            entry.interrupt_id.partition(".")[::2] for entry in run_input.resume or ()
        )
        """The digest that this input answers, by its Run's ID."""
        self._viewer = viewer
        self._authority = authority
        self._feed = feed
        self._revision = -1
        self._state_sent = Signal()

    async def produce(self, start: Snapshot[Any], emit: Emit) -> None:
        self._emit = emit
        await self._send(
            core.RunStartedEvent(
                thread_id=self._thread_id,
                run_id=self._run_id,
                protocol_version=core.PROTOCOL_VERSION,
                metadata={"sergent": {"run_id": self._run.run_id}} if self._run else None,
            )
        )
        try:
            ending = await self._stream(start)
        except Exception:  # without an error event, the client would take the end for a success
            error = stock_error(RunError("internal_error", ""))
            await self._send(core.RunErrorEvent(message=error["message"], code=error["kind"]))
            raise
        await self._send(*ending)

    async def _stream(self, start: Snapshot[Any]) -> list[core.BaseEvent]:
        await self._send_snapshot(start)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                self._feed.follow, start.revision, self._send_snapshot, self._send_delta
            )
            ending = await self._follow(self._run) if self._run else self._without_run()
            head = await self._authority.aread()
            await self._state_sent.until(lambda: self._revision >= head.revision)
            tasks.cancel_scope.cancel()
        return ending

    async def _send(self, *events: core.BaseEvent) -> None:
        await self._emit("".join(map(_encode, events)).encode())

    async def _send_snapshot(self, snapshot: Snapshot[Any]) -> None:
        scene = (await self._viewer.snapshot(snapshot))["scene"]
        await self._send(core.StateSnapshotEvent(snapshot=scene))
        self._reached(snapshot.revision)

    async def _send_delta(self, entry: FeedEntry) -> None:
        if delta := self._viewer.delta(entry):
            await self._send(core.StateDeltaEvent.model_validate({"delta": delta}))
        self._reached(entry.commit.revision)

    def _reached(self, revision: int) -> None:
        self._revision = revision
        self._state_sent.notify()

    async def _follow(self, run: FollowedRun) -> list[core.BaseEvent]:
        """Send each stage as an AG-UI step, and return the events that close the response."""
        stage, seen = None, run.log.shown.get(self._answers.get(run.run_id, ""), 0)
        while True:
            following = await run.event_after(seen)
            assert following  # the result comes after every preview
            seen, name, data = following
            if name == "delta":  # AG-UI cannot retract text, and this try may yet fail
                continue
            if stage:
                await self._send(core.StepFinishedEvent(step_name=stage))
            stage = data["stage"] if name == "progress" and data["status"] == "running" else None
            if stage:
                await self._send(core.StepStartedEvent(step_name=stage))
            elif name == "result":
                return self._result_events(data)
            elif name == "preview" and run.log.waits_for == data["digest"]:
                return self._interrupt(run.run_id, data)

    def _interrupt(self, run_id: str, preview: Json) -> list[core.BaseEvent]:
        calls = "; ".join(map(_format_call, preview["operations"]))
        interrupt = core.Interrupt(
            id=f"{run_id}.{preview['digest']}",
            reason="confirmation",
            message=f"Approve this change? {calls}",
            response_schema=_ANSWER_SCHEMA,
            metadata={"sergent": {"preview": preview}},
        )
        outcome = core.RunFinishedInterruptOutcome(interrupts=[interrupt])
        return [*self._message_events(f"Proposed: {calls}"), self._finished(outcome=outcome)]

    def _result_events(self, result: Json) -> list[core.BaseEvent]:
        error = result["error"]
        if error is None:
            done = f"Committed as revision {result['revision']}." if result["committed"] else None
            text = result["message"] or done or "Nothing was changed."
            return [*self._message_events(text), self._finished(result=result)]
        # Clients keep an interrupt open past RUN_ERROR, and then refuse the thread's next message.
        if self._answers or error["kind"] == "cancelled":
            return self._cancelled_events(error)
        details = {"sergent": {"error": error}}
        return [core.RunErrorEvent(message=error["message"], code=error["kind"], metadata=details)]

    def _without_run(self) -> list[core.BaseEvent]:
        if not self._answers:
            return [self._finished()]
        message = "That proposal is no longer waiting for an answer. Ask again."
        return self._cancelled_events({"kind": "not_found", "message": message})

    def _cancelled_events(self, error: Json) -> list[core.BaseEvent]:
        outcome, details = core.RunFinishedCancelledOutcome(), {"sergent": {"error": error}}
        return [
            *self._message_events(error["message"]),
            self._finished(outcome=outcome, metadata=details),
        ]

    def _message_events(self, text: str) -> list[core.BaseEvent]:
        message_id = f"{self._run_id}-reply"
        return [
            core.TextMessageStartEvent(message_id=message_id, role="assistant"),
            core.TextMessageContentEvent(message_id=message_id, delta=text),
            core.TextMessageEndEvent(message_id=message_id),
        ]

    def _finished(self, **details: Any) -> core.BaseEvent:
        return core.RunFinishedEvent(thread_id=self._thread_id, run_id=self._run_id, **details)


def _format_call(operation: Json) -> str:
    operands = (
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in operation.items()
        if name != "call"
    )
    return f"{operation['call']}({', '.join(operands)})"
