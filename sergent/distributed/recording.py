"""A model whose replies are DBOS steps, so that a recovered Run does not buy them again."""

import hashlib
import json
from collections.abc import Callable
from functools import partial

import anyio
from dbos import DBOS
from dbos._error import DBOSBaseException

from sergent.distributed.messages import Answer
from sergent.models.client import CallListener, ModelClient, ModelError, ModelReply
from sergent.models.request import ModelRequest
from sergent_observability import RunError


class RecordedModel:
    """It serves one queued Run, over all of its attempts in this process.

    A reply is reused only for the same schema and instructions. One recorded before the Operations
    changed is passed over, and the model is asked again.
    """

    interruption: DBOSBaseException | None = None
    """DBOS stops a workflow with a `BaseException`, which the Run must not take for a bug."""

    def __init__(self, model: ModelClient) -> None:
        self.name = model.name
        self._model = model
        self._answers: dict[str, Answer] = {}
        self._previous = ""
        self._stop: Callable[[], None] = lambda: None

    def begin(self, stop: Callable[[], None]) -> None:
        self._previous, self._stop = "", stop

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        opening = [message.content for message in request.messages[: request.stable_messages]]
        asked = json.dumps([request.schema_json, opening, self._previous])
        question = hashlib.sha256(asked.encode()).hexdigest()
        ask = partial(self._ask, question, request, listener)
        try:
            while question not in self._answers:
                answer: Answer = await DBOS.run_step_async({"name": "model"}, ask)
                self._answers[answer.question] = answer
        except DBOSBaseException as interruption:
            self.interruption = interruption
            self._stop()
            await anyio.sleep_forever()
        reply, error = self._answers[question].reply, self._answers[question].error
        if error:
            raise ModelError(error.kind, error.message, reply=reply, **error.metadata)
        assert reply
        self._previous = reply.text  # a plan answers one Intent
        return reply

    async def _ask(self, question: str, request: ModelRequest, listener: CallListener) -> Answer:
        try:
            return Answer(question, await self._model.complete(request, listener))
        except ModelError as error:
            failure = RunError(error.kind, error.message, {"retryable": error.retryable})
            return Answer(question, error.reply, failure)
