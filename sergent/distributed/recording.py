"""A queued Run's model replies and lookups, kept as DBOS steps so that none is paid for twice."""

import hashlib
import json
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast

import anyio
import attrs
from anyio.to_thread import run_sync
from dbos import DBOS
from dbos._error import DBOSBaseException

from sergent.distributed.messages import Answer, Note, SourceAnswer
from sergent.distributed.recorded_rows import RecordedRows
from sergent.errors import Reject
from sergent.models.client import CallListener, ModelClient, ModelError, ModelReply
from sergent.models.request import ModelRequest
from sergent.proposals.context import Context
from sergent.proposals.lookup import Citation, Found, OutsideLookup
from sergent.proposals.operation import wire_form
from sergent.scene.json_form import ordered_json_text
from sergent_observability import RunError

Recorded = TypeVar("Recorded", Answer, Note)


class Recording:
    """The recorded answers of one queued Run, shared by all of its attempts in this process.

    An answer is found by its question, a hash of what was asked, and not by its place in DBOS's
    order. So if a deployment changes what is asked, the old answer is skipped.
    """

    interruption: DBOSBaseException | None = None
    """DBOS stops a workflow with a `BaseException`, which the Run must not take for a bug."""

    def __init__(self) -> None:
        self._recorded: dict[str, Answer | Note] = {}
        self._step_lock = anyio.Lock()
        self.begin(lambda: None)

    def begin(self, stop: Callable[[], None]) -> None:
        """Start an attempt. `stop` cancels it if DBOS interrupts the workflow."""
        self._previous_reply, self._stop = "", stop
        self._times_asked: Counter[str] = Counter()

    async def reply(
        self, asked: "RecordedModel", request: ModelRequest, listener: CallListener
    ) -> ModelReply:
        rows = asked.rows

        async def ask(question: str) -> Answer:
            new: Callable[..., Answer] = Answer
            if rows:
                new = partial(
                    SourceAnswer, base=rows.name, fetched=await run_sync(rows.dump_new_rows)
                )
            try:
                return new(question, await asked.model.complete(request, listener))
            except ModelError as error:
                failure = RunError(error.kind, error.message, {"retryable": error.retryable})
                return new(question, error.reply, failure)

        # The question covers the standing instructions and the previous reply, such as the Intent.
        # After lookups it covers every message, since the reply depends on their answers too.
        answered = request.messages[
            : None if request.continues or asked.has_lookups else request.stable_messages
        ]
        texts = [message.content for message in answered]
        about = [request.schema_json, texts, self._previous_reply, *([rows.name] if rows else [])]
        answer = await self._recall(about, ask)
        if error := answer.error:
            raise ModelError(error.kind, error.message, reply=answer.reply, **error.metadata)
        assert answer.reply
        self._previous_reply = answer.reply.text
        return answer.reply

    async def fetch(self, lookup: OutsideLookup, context: Context[Any]) -> object:
        async def find() -> object:
            try:
                found = await lookup.fetch(context)
            except Reject as refusal:
                return {"refusal": refusal.message, "kind": refusal.kind}
            return found if isinstance(found, Found) else Found(found, citations=())

        noted = await self.noted(["lookup", wire_form(lookup)], find)
        if "refusal" in noted:
            raise Reject(noted["refusal"], kind=noted["kind"])
        return Found(noted["value"], citations=[Citation(**each) for each in noted["citations"]])

    async def noted(self, about: list[Any], find: Callable[[], Awaitable[object]]) -> Any:
        """Return the JSON form of what `find` gave when `about` was first asked."""

        async def note(question: str) -> Note:
            return Note(question, ordered_json_text(await find()))

        return json.loads((await self._recall(about, note)).json)

    async def _recall(
        self, about: list[Any], find: Callable[[str], Awaitable[Recorded]]
    ) -> Recorded:
        question = hashlib.sha256(json.dumps(about).encode()).hexdigest()
        times = self._times_asked[question]
        self._times_asked[question] += 1
        question += f"/{times}" if times else ""  # a retry must not get the first try's answer

        async def step() -> Answer | Note:
            return await find(question)

        try:
            async with self._step_lock:
                while question not in self._recorded:
                    # DBOS refuses a step whose name is not the recorded one, so all share a name.
                    kept = await DBOS.run_step_async({"name": "model"}, step)
                    self._recorded[kept.question] = kept
        except DBOSBaseException as interruption:
            self.interruption = interruption
            self._stop()
            await anyio.sleep_forever()
        return cast(Recorded, self._recorded[question])


@attrs.frozen
class RecordedModel:
    """A model client whose replies go through a `Recording`."""

    model: ModelClient
    recording: Recording
    has_lookups: bool
    """Whether its Run is from `with_lookups`."""
    rows: RecordedRows | None
    """The rows to record with each reply, if its Run is on a Source."""

    @property
    def name(self) -> str:
        return self.model.name

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        return await self.recording.reply(self, request, listener)
