"""The file of eval cases."""

import os
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError, model_validator

from sergent.ids import ID_PATTERN
from sergent_harness.errors import InputError, first_problem
from sergent_harness.files import parse_document, read_bytes, read_json, replace_file
from sergent_harness.jsonc.splice import Part, kept_parts, new_part, splice
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.shapes import ChangeShape, EarlierTurn
from sergent_harness.replaying import base_scene, check_replayable, was_interrupted, was_rehearsed

FORMAT = "sergent.eval_cases.v1"
_NO_CASES = f'{{\n  "format": "{FORMAT}",\n  "cases": []\n}}\n'.encode()


class _Written(BaseModel):
    """People write these, and a misspelt key must not become a check that is never made."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Expectation(_Written):
    status: Literal["success", "failure"] | None = None
    """By default `failure` if there is an `error`, and otherwise `success`."""
    error: str | None = None
    operations: list[dict[str, Any]] | None = None
    changes: list[ChangeShape] | None = None
    text: str | None = None
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    max_cost: Annotated[Decimal, Field(ge=0)] | None = None


class Case(_Written):
    """A request on a Scene, and what should come of it."""

    name: Annotated[str, Field(min_length=1)]
    request: str
    scene: Any = None
    scene_file: Path | None = None
    target: Any = None
    target_type: str = "json"
    messages: tuple[EarlierTurn, ...] = ()
    now: AwareDatetime | None = None
    zone: str | None = None
    run_id: Annotated[str, Field(pattern=f"^{ID_PATTERN.pattern}$")] | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)
    replies: dict[Literal["intent", "execution_plan"], str] | None = None
    """Given these, the case calls no model."""
    expect: Expectation = Field(default_factory=Expectation)

    @model_validator(mode="after")
    def _has_one_scene(self) -> Self:
        if (self.scene is None) == (self.scene_file is None):
            raise ValueError('give either "scene" or "scene_file"')
        return self

    def __str__(self) -> str:
        return self.name


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases of a file. A `scene_file` is found from that file's folder."""
    file = Path(path)
    cases = _cases(read_json(file), file)
    if not cases:
        raise InputError(f"{file} has no cases. `sergent case` adds one from a recorded Run.")
    return [
        case.model_copy(update={"scene_file": file.absolute().parent / case.scene_file})
        if case.scene_file
        else case
        for case in cases
    ]


def _cases(document: Any, file: Path) -> list[Case]:
    if not (isinstance(document, dict) and isinstance(document.get("cases"), list)):
        raise InputError(f'{file} must hold {{"format": "{FORMAT}", "cases": [...]}}.')
    if document.get("format") != FORMAT:
        raise InputError(
            f'{file} has the "format" {document.get("format")!r}, and this release reads '
            f"{FORMAT!r}. Correct it, or upgrade Sergent."
        )
    cases: dict[str, Case] = {}
    for number, written in enumerate(document["cases"], 1):
        try:
            case = Case.model_validate(written)
        except ValidationError as error:
            raise InputError(f"{file}, case {number}, {first_problem(error)}.") from None
        if cases.setdefault(case.name, case) is not case:
            raise InputError(f"{file} cannot have two cases named {case.name!r}. Rename one.")
    return list(cases.values())


def add_case(
    path: str | os.PathLike[str],
    recorded: RecordedRun,
    *,
    name: str | None = None,
    scene_file: str | os.PathLike[str] | None = None,
    with_replies: bool = False,
) -> Case:
    """Add a case that expects what `recorded` did to the file, which need not exist yet."""
    check_replayable(recorded)
    file = Path(path)
    scene = base_scene(recorded) if scene_file is None else read_json(Path(scene_file))
    case = {"name": name or recorded.run_id, "request": recorded.request, "scene": scene}
    case |= _circumstances(recorded)
    if with_replies:
        replies = {step: call.payloads for step, call in recorded._record.calls.items()}
        case["replies"] = {
            step: sent.raw_response
            for step, sent in replies.items()
            if sent.raw_response is not None
        }
    case["expect"] = _what_happened(recorded)
    old = read_bytes(file) if file.exists() else None
    document = parse_document(_NO_CASES if old is None else old, file)
    _cases(document.data, file)
    added = _cases(document.data | {"cases": [*document.data["cases"], case]}, file)[-1]
    members = kept_parts(document.root)
    cases = [*kept_parts(document.root.parts["cases"]).values(), new_part(case)]
    members["cases"] = members["cases"]._replace(content=cases)
    replace_file(file, splice(document, Part(members, document.root)), expected=old)
    return added


def _circumstances(recorded: RecordedRun) -> dict[str, Any]:
    content = recorded._content
    now = content.now if content else recorded.started_at
    given: dict[str, Any] = {"run_id": recorded.run_id, "now": now and now.isoformat()}
    if content:
        turns = [dict(turn) for turn in content.messages]
        given |= {"zone": content.zone, "messages": turns, "metadata": content.metadata}
    given = {key: value for key, value in given.items() if value}
    if content and content.target:
        given |= {"target": content.target.value, "target_type": content.target.type}
    return given


def _what_happened(recorded: RecordedRun) -> dict[str, Any]:
    error, work = recorded.error, recorded._content and recorded._content.rehearsed
    if was_rehearsed(recorded):
        changes = {"changes": [change.as_json() for change in work.changes]} if work else {}
        return {"status": "success", "operations": recorded.operations} | changes
    if was_interrupted(recorded):
        return {"status": "success"}
    if error:
        return {"status": "failure", "error": error.kind}
    return {"status": "success", "operations": []}
