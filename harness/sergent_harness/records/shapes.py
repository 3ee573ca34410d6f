"""The parts of a line that the harness reads.

They are lenient, so that older and foreign files load: an unknown key is ignored, and a null is
read as a missing key. `spec/schemas` has the strict form.
"""

from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

T = TypeVar("T")


class Shape(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: object) -> object:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return data


class Captured(Shape, Generic[T]):
    value: T | None = None


class Timing(Shape):
    started_at: AwareDatetime | None = None
    duration_ms: int | None = None


class Error(Shape):
    kind: str
    message: str = ""
    metadata: dict[str, Any] = Field(default_factory=dict)


class Turn(Shape):
    role: str = ""
    content: str = ""


class Request(Shape):
    messages: tuple[Turn, ...] = ()
    model_settings: dict[str, Any] = Field(default_factory=dict)


class Payloads(Shape):
    request: Captured[Request] | None = None
    raw_response: str | None = None


class Tokens(Shape):
    input: int | None = None
    output: int | None = None
    cache_hit: bool = False


class CallUsage(Shape):
    tokens: Tokens | None = None


class Attempt(Shape):
    timing: Timing | None = None
    error: Error | None = None


class ProposalSchema(Shape):
    json_schema: Any = None


class ModelCall(Shape):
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


class Plan(Shape):
    steps: tuple[dict[str, Any], ...] = ()


class PatchSummary(Shape):
    operations: tuple[Captured[dict[str, Any]], ...] = ()


class Evidence(Shape):
    observation: Any = None
    selected_target: Any = None
    derived_intent: Any = None
    flow: str | None = None
    derived_execution_plan: Plan | None = None
    compiled_patch: PatchSummary | None = None
    commit_kind: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


class Step(Shape):
    name: str
    status: str = ""
    timing: Timing = Field(default_factory=Timing)
    input: Captured[Evidence] | None = None
    output: Captured[Evidence] | None = None
    error: Error | None = None
    model_call: ModelCall | None = None


class Terminal(Shape):
    message: Captured[Any] | None = None


class Outcome(Shape):
    status: Literal["success", "failure", "cancelled", "unfinished"]
    error: Error | None = None
    terminal: Terminal | None = None


class SceneIdentity(Shape):
    scene_id: str | None = None
    revision_before: int = 0
    revision_after: int | None = None


class Record(Shape):
    run_id: str
    model_name: str | None = None
    timing: Timing = Field(default_factory=Timing)
    scene: SceneIdentity = Field(default_factory=SceneIdentity)
    steps: tuple[Step, ...] = ()
    outcome: Outcome

    @property
    def calls(self) -> dict[str, ModelCall]:
        return {step.name: step.model_call for step in self.steps if step.model_call}

    def step(self, name: str) -> Step | None:
        return next((step for step in self.steps if step.name == name), None)

    def evidence(self, name: str, side: Literal["input", "output"] = "output") -> Evidence:
        captured = getattr(self.step(name), side, None)
        return (captured and captured.value) or Evidence()


class End(Shape):
    run_record: Record


class ChangeShape(BaseModel, defer_build=True, extra="forbid"):
    """Here a null is a value, and only a missing side is absent."""

    path: list[str | int]
    before: Any = None
    after: Any = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class Work(Shape):
    changes: tuple[ChangeShape, ...] = ()
    effects: tuple[Any, ...] = ()


class Base(Shape):
    scene: str = "null"
    fingerprint: str | None = None
    reference: str | None = None


class TypedTarget(Shape):
    type: str = "json"
    value: Any = None


class EarlierTurn(Shape):
    role: Literal["system", "user", "assistant"]
    content: str


class Content(Shape):
    base: Base
    target: TypedTarget | None = None
    messages: tuple[EarlierTurn, ...] = ()
    now: AwareDatetime
    zone: str | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    rehearsed: Work | None = None
    committed: Work | None = None


class Details(Shape):
    capture: str = "redacted"
    stage: str | None = None
    cost: Annotated[Decimal, Field(ge=0)] | None = None
    flow_path: str | None = None
    content: Content | None = None


class Line(Shape):
    """One line of a record file."""

    timestamp_utc: Annotated[datetime, AwareDatetime]
    activity: str
    event: str
    payload: Any = None
    run_id: str | None = None
    scene_id: str | None = None
    revision: int | None = None
