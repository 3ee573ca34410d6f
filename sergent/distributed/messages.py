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
    """The Target and the metadata as text, since they may be of the user's classes.

    It also has `principal`, as an ID and a tenant, and `session_id`, if those were given.
    """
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
    """The key under which `Recording` finds it."""
    reply: ModelReply | None
    error: RunError | None = None


@attrs.frozen(kw_only=True)
class SourceAnswer(Answer):
    """An `Answer` on a Source. It is a subclass so that 0.1.0 can still read a plain one."""

    base: str
    """The `RecordedRows.name` of the Run that it was for."""
    fetched: str
    """What `RecordedRows.dump_new_rows` returned."""


@attrs.frozen
class Note:
    """Something else that a recovered Run is given again: a base, or an outside lookup's answer."""

    question: str
    json: str


@attrs.frozen(kw_only=True)
class Outcome:
    """What came of a queued Run.

    It does not hold the Scene. Read that with `authority.read(revision=outcome.revision)`.

    Attributes:
        run_id: The Run's ID.
        scene_id: The Scene's ID, or `None` if the Run never started.
        status: `"success"`, `"failure"` or `"cancelled"`.
        stage: The stage at which the Run ended.
        committed: Whether it changed the Scene.
        revision: The revision that it made, or else that of its base. It is `None` if the Run never
            started.
        error: Why it failed or was cancelled, if it was.
        intent: The Intent, as JSON.
        changes: The committed changes, as `Changes.as_json()` gives them.
        effects: The effects of the commit.
        patch: With `commit=False`, the Patch's text, for `run.load_patch`.
        usage: The calls, tokens and cost of all of its tries.
        terminal_message: The model's closing message, if it gave one.
        run_record: The Run Record, or `None` if the Run left no result.
    """

    run_id: str
    scene_id: str | None = None
    status: Status
    stage: Stage
    committed: bool = False
    revision: int | None = None
    error: RunError | None = None
    intent: Any = None
    changes: Sequence[Mapping[str, Any]] = ()
    effects: tuple[Effect, ...] = ()
    patch: str | None = None
    usage: Usage = attrs.field(factory=Usage)
    terminal_message: str | None = None
    run_record: RunRecord | None = None

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that the Run's lookups gave."""
        return ()


@attrs.frozen(kw_only=True)
class CitedOutcome(Outcome):
    """An `Outcome` with citations. It is a subclass so that 0.1.0 can still read a plain one."""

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
    """Turn effects into text, so that the rest can be read without the user's classes."""
    effects = tuple(Effect(effect.id, codec.dumps(effect.data)) for effect in outcome.effects)
    return attrs.evolve(outcome, effects=effects)


def unpack(outcome: Outcome, codec: Codec) -> Outcome:
    effects = tuple(Effect(each.id, codec.loads_or_plain(each.data)) for each in outcome.effects)
    return attrs.evolve(outcome, effects=effects)


class JsonSerializer(Serializer):
    """Replaces DBOS's own serializer, which uses pickle."""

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
