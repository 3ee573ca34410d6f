"""Pydantic models of the parts of a record file's lines that the harness reads.

They are lenient, so that files from older releases and other implementations load: an unknown key
is ignored, and a null is read as a missing key. `spec/schemas` has the strict form.
"""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    model_validator,
)

from sergent.proposals.context import KEYS

T = TypeVar("T")
_NEW_KEYS = TypeAdapter(dict[str, dict[str, int]])


class LenientModel(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class Captured(LenientModel, Generic[T]):
    value: T | None = None
    status: str = "captured"


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


UtcTime = Annotated[AwareDatetime, AfterValidator(_in_utc)]


class Timing(LenientModel):
    started_at: UtcTime | None = None
    duration_ms: int | None = None


class Error(LenientModel):
    kind: str
    message: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)


class PromptMessage(LenientModel):
    role: str = ""
    content: str = ""


class Request(LenientModel):
    messages: tuple[PromptMessage, ...] = ()
    model_settings: dict[str, Any] = Field(default_factory=dict)


class Payloads(LenientModel):
    request: Captured[Request] | None = None
    raw_response: str | None = None
    parsed_json: Any = None
    parsed_proposal: Any = None


class Tokens(LenientModel):
    input: int | None = None
    output: int | None = None
    cache_hit: bool = False


class CallUsage(LenientModel):
    tokens: Tokens | None = None


class Attempt(LenientModel):
    timing: Timing | None = None
    error: Error | None = None


class ProposalSchema(LenientModel):
    name: str = ""
    json_schema: Any = None


class ModelCall(LenientModel):
    proposal_schema: ProposalSchema | None = None
    payloads: Payloads = Field(default_factory=Payloads)
    usage: CallUsage | None = None
    attempts: tuple[Attempt, ...] = ()

    @property
    def request(self) -> Request:
        return (self.payloads.request and self.payloads.request.value) or Request()

    @property
    def tokens(self) -> Tokens:
        return (self.usage and self.usage.tokens) or Tokens()


class Plan(LenientModel):
    steps: tuple[dict[str, Any], ...] = ()


class PatchSummary(LenientModel):
    operations: tuple[Captured[dict[str, Any]], ...] = ()


class RecordedCitation(LenientModel):
    source: str
    quote: str = ""


class Call(LenientModel):
    """A call that was made, resumed or dropped, or that failed, and what its caller was told."""

    action: str = "made"
    kind: str = "unknown"
    call: dict[str, Any] = Field(default_factory=dict)
    error: Error | None = None
    text: str | None = None
    place: int | None = None
    """An Operation's position in the plan, from which its new IDs are derived."""
    value: Any = None
    """The answer of an outside lookup. Only those have this and `citations`."""
    citations: tuple[RecordedCitation, ...] = ()

    @property
    def name(self) -> str:
        return str(self.call.get("call"))

    @property
    def operands(self) -> dict[str, Any]:
        return {name: value for name, value in self.call.items() if name != "call"}


class Evidence(LenientModel):
    observation: Any = None
    calls: tuple[Call, ...] = ()
    selected_target: Any = None
    derived_intent: Any = None
    flow: str | None = None
    derived_execution_plan: Plan | None = None
    compiled_patch: PatchSummary | None = None
    commit_kind: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class RecordedStep(LenientModel):
    name: str
    status: str = ""
    timing: Timing = Field(default_factory=Timing)
    input: Captured[Evidence] | None = None
    output: Captured[Evidence] | None = None
    error: Error | None = None
    model_call: ModelCall | None = None

    @property
    def calls(self) -> tuple[Call, ...]:
        return self.input.value.calls if self.input and self.input.value else ()


class Terminal(LenientModel):
    message: Captured[Any] | None = None
    metadata: Captured[Any] | None = None


class Outcome(LenientModel):
    status: Literal["success", "failure", "cancelled", "unfinished"]
    error: Error | None = None
    terminal: Terminal | None = None


class SceneIdentity(LenientModel):
    scene_id: str | None = None
    revision_before: int = 0
    revision_after: int | None = None


class Record(LenientModel):
    run_id: str
    model_name: str | None = None
    timing: Timing = Field(default_factory=Timing)
    scene: SceneIdentity = Field(default_factory=SceneIdentity)
    steps: tuple[RecordedStep, ...] = ()
    outcome: Outcome

    @property
    def has_model(self) -> bool:
        """Whether a model was configured. A Transaction has none, and nor has `apply_blocking`."""
        return self.model_name != "" or self.step("intent") is not None

    @property
    def model_calls(self) -> list[ModelCall]:
        return [step.model_call for step in self.steps if step.model_call]

    @property
    def rounds(self) -> list[RecordedStep]:
        """The steps in which calls were made one at a time. A Transaction has a single one."""
        return [
            step
            for step in self.steps
            if step.name == "execution_plan"
            and step.input
            # Another implementation may keep an input of its own here.
            and (step.input.value is None or "calls" in step.input.value.model_fields_set)
        ]

    @property
    def calls(self) -> list[Call]:
        return [call for step in self.rounds for call in step.calls]

    @property
    def gave_up(self) -> bool:
        return self._ended_with("gave_up")

    @property
    def is_repeat(self) -> bool:
        return self._ended_with("repeated")

    @property
    def is_unchanged(self) -> bool:
        return self._ended_with("unchanged")

    def _ended_with(self, flag: str) -> bool:
        terminal = self.outcome.terminal
        flags = terminal and terminal.metadata and terminal.metadata.value
        return isinstance(flags, dict) and flags.get(flag) is True

    def step(self, name: str) -> RecordedStep | None:
        """Find the last step of this name. The last of several rounds holds the final plan."""
        return next((step for step in reversed(self.steps) if step.name == name), None)

    def evidence(self, name: str, side: Literal["input", "output"] = "output") -> Evidence:
        captured = getattr(self.step(name), side, None)
        return (captured and captured.value) or Evidence()


class End(LenientModel):
    run_record: Record


class RecordedChange(BaseModel, defer_build=True, extra="forbid"):
    """One change. It is no `LenientModel`, since a null side differs from a missing one."""

    path: list[str | int]
    before: Any = None
    after: Any = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class Work(LenientModel):
    changes: tuple[RecordedChange, ...] = ()
    effects: tuple[Any, ...] = ()


class SourceAnswers(LenientModel):
    """What a Source told one Table, apart from its rows. Keys are written as in the Scene.

    `missing` has the keys that were not found, and `answers` has the result of each query.
    """

    missing: tuple[str, ...] = ()
    written: tuple[str, ...] = ()
    """The keys of the rows that the Scene itself has written, which the Source does not have."""
    answers: dict[str, list[str] | int | str] = Field(default_factory=dict)


class Base(LenientModel):
    scene: str = "null"
    fingerprint: str | None = None
    reference: str | None = None
    fetched: dict[str, SourceAnswers] | None = None


class TypedTarget(LenientModel):
    type: str = "json"
    value: Any = None


class EarlierMessage(LenientModel):
    role: Literal["system", "user", "assistant"]
    content: str


def _with_integer_keys(metadata: dict[str, Any]) -> dict[str, Any]:
    """Read the keys recorded for `new_key` as integers, so that no Operation is given 4.0."""
    if KEYS not in metadata:
        return metadata
    try:
        new_keys = _NEW_KEYS.validate_python(metadata[KEYS])
    except ValueError:
        raise ValueError(f'"{KEYS}" must look like {{"invoices": {{"0/1": 4}}}}') from None
    return metadata | {KEYS: new_keys}


Metadata = Annotated[dict[str, Any], AfterValidator(_with_integer_keys)]


class Content(LenientModel):
    base: Base
    target: TypedTarget | None = None
    messages: tuple[EarlierMessage, ...] = ()
    now: AwareDatetime
    zone: str | None = None
    metadata: Metadata = Field(default_factory=dict)
    rehearsed: Work | None = None
    committed: Work | None = None
    committed_operations: tuple[dict[str, Any], ...] = ()
    effect_types: tuple[str | None, ...] = ()
    """The name of each rehearsed effect's class."""
    authority_problems: tuple[str, ...] = ()
    intent: Any = None
    looked_up: tuple[Call, ...] = ()
    partial_view: bool = False
    withheld: tuple[str, ...] = ()


class Spent(LenientModel):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Annotated[Decimal, Field(ge=0)] = Decimal(0)


class Details(LenientModel):
    capture: str = "redacted"
    stage: str | None = None
    cost: Annotated[Decimal, Field(ge=0)] | None = None
    spent: Spent | None = None
    flow_path: str | None = None
    group: str | None = None
    content: Content | None = None


class Line(LenientModel):
    """One line of a record file."""

    timestamp_utc: UtcTime
    activity: str
    event: str
    payload: Any = None
    run_id: str | None = None
    scene_id: str | None = None
    revision: int | None = None
