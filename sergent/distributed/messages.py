"""What passes through the queue, all as JSON. Changing these classes changes a stored format."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import attrs
from dbos import Serializer

from sergent.errors import Failure
from sergent.flows import FlowResult
from sergent.models.client import ModelReply
from sergent.models.request import Image, Message
from sergent.models.usage import Usage
from sergent.proposals.context import Effect
from sergent.proposals.lookup import Citation
from sergent.scene.json_form import json_form
from sergent.stores.codec.codec import Codec
from sergent_observability import Progress, RunError, RunRecord, Stage, Status

FORMAT = "sergent.queue.v1"
"""It is also DBOS's application version, so a deployment never strands the Runs in flight."""


@attrs.frozen(kw_only=True)
class Order:
    """A submitted Run."""

    run_id: str
    run: str
    scene: str
    request: str
    values: str
    """The Target and the metadata, which may be of the user's classes. If they were given, also
    `principal`, as its ID and tenant, and `session_id`."""
    messages: tuple[Message, ...]
    images: tuple[Image, ...]
    commit: bool
    timeout: float | None


@attrs.frozen
class Start:
    """What a recovered Run must have in common with its first attempt."""

    revision: int
    now: datetime


@attrs.frozen
class Answer:
    """How one model call ended. A failed call may have been billed too."""

    question: str
    reply: ModelReply | None
    error: RunError | None = None


@attrs.frozen(kw_only=True)
class SourceAnswer(Answer):
    """On a Source. A class of its own, so that an earlier release still reads every other."""

    base: str
    """Which of the flow's Runs it was for."""
    fetched: str
    """See `RecordedRows.news`."""


@attrs.frozen
class Note:
    """Something else that a recovered Run must be told again: a base, or an outside answer."""

    question: str
    json: str


@attrs.frozen(kw_only=True)
class Outcome:
    """What came of a queued Run. A stored Scene is `authority.read(revision=revision)`."""

    run_id: str
    scene_id: str | None = None
    status: Status
    stage: Stage
    committed: bool = False
    revision: int | None = None
    """Of the commit, or else of the base. It is `None` if the Run never started."""
    error: RunError | None = None
    intent: Any = None
    """In its JSON form."""
    changes: Sequence[Mapping[str, Any]] = ()
    """As `Changes.as_json()` gives them."""
    effects: tuple[Effect, ...] = ()
    patch: str | None = None
    """With `commit=False`, the text for `run.load_patch`."""
    usage: Usage = attrs.field(factory=Usage)
    terminal_message: str | None = None
    run_record: RunRecord | None = None

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that its lookups gave."""
        return ()


@attrs.frozen(kw_only=True)
class CitedOutcome(Outcome):
    """A class of its own, so that a process of an earlier release still reads every other."""

    citations: tuple[Citation, ...]


def outcome_of(order: Order, flow_result: FlowResult[Any, Any]) -> Outcome:
    result = flow_result.result
    new = (
        partial(CitedOutcome, citations=flow_result.citations) if flow_result.citations else Outcome
    )
    return new(
        run_id=order.run_id,
        scene_id=result.base.scene_id,
        status=result.status,
        stage=result.stage,
        committed=result.committed,
        revision=result.revision,
        error=result.error,
        intent=json_form(result.intent),
        changes=result.changes.as_json() if result.committed else (),
        effects=result.effects,
        patch=result.patch.to_json() if result.patch and not order.commit else None,
        usage=flow_result.usage,
        terminal_message=result.terminal_message,
        run_record=result.run_record,
    )


def error_of(problem: BaseException) -> RunError:
    if isinstance(problem, Failure):
        return RunError(problem.kind, problem.message, json_form(problem.metadata))
    return RunError("internal_error", f"{type(problem).__name__}: {problem}")


OWN_CODEC = Codec(Order, Start, Answer, SourceAnswer, Note, Outcome, CitedOutcome, Progress)


def pack(outcome: Outcome, codec: Codec) -> Outcome:
    """Effects become text, so that no class of the user's is needed to read the rest."""
    effects = tuple(Effect(effect.id, codec.dumps(effect.data)) for effect in outcome.effects)
    return attrs.evolve(outcome, effects=effects)


def unpack(outcome: Outcome, codec: Codec) -> Outcome:
    effects = tuple(Effect(each.id, codec.loads_or_plain(each.data)) for each in outcome.effects)
    return attrs.evolve(outcome, effects=effects)


class JsonSerializer(Serializer):
    """In place of DBOS's own, which is pickle."""

    def name(self) -> str:
        return FORMAT

    def serialize(self, data: Any) -> str:
        if isinstance(data, BaseException):
            return json.dumps({"$raised": f"{type(data).__name__}: {data}"})
        return OWN_CODEC.dumps(data)

    def deserialize(self, serialized_data: str) -> Any:
        if serialized_data.startswith('{"$raised"'):
            return RuntimeError(json.loads(serialized_data)["$raised"])
        return OWN_CODEC.loads(serialized_data)
