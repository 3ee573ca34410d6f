"""The file of eval cases."""

import os
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, ValidationError, field_validator, model_validator

from sergent.ids import ID_PATTERN
from sergent_harness.errors import InputError, first_problem
from sergent_harness.evals.effects import ExpectedEffect
from sergent_harness.evals.formats import FORMATS, need_of
from sergent_harness.evals.from_record import case_fields_from, check_convertible
from sergent_harness.files import parse_document, read_bytes, read_json, replace_file
from sergent_harness.jsonc.splice import Part, kept_parts, new_part, splice
from sergent_harness.outside_answers import Answer
from sergent_harness.playback import FailedReply
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import EarlierMessage, Metadata, RecordedChange, SourceAnswers
from sergent_harness.replaying.replayability import base_scene, source_answers
from sergent_harness.strict_model import StrictModel

_NO_CASES = f'{{\n  "format": "{FORMATS[0]}",\n  "cases": []\n}}\n'.encode()


class Expectation(StrictModel):
    status: Literal["success", "failure"] | None = None
    """By default `failure` if there is an `error`, and otherwise `success`."""
    error: str | None = None
    operations: list[dict[str, Any]] | None = None
    changes: list[RecordedChange] | None = None
    effects: list[ExpectedEffect] | None = None
    text: str | None = None
    max_tokens: Annotated[int, Field(ge=0)] | None = None
    max_cost: Annotated[Decimal, Field(ge=0)] | None = None


class _StrictSourceAnswers(SourceAnswers, extra="forbid"):
    pass


class Case(StrictModel):
    """One eval case: a request on a Scene, and what should come of it.

    Give exactly one of `scene` and `scene_file`. An unknown field is refused.

    Attributes:
        name: The case's name, which is unique in its file.
        request: What the model is asked to do.
        scene: The Scene, as JSON data.
        scene_file: A JSON file that holds the Scene.
        fetched: Marks the Scene as only some rows of a Source. By Table, it has the recorded
            answers to queries, and the keys that were not found.
        target: The Run's Target, as JSON data.
        target_type: The name of the Target's class, which the Run must declare, or `json`.
        messages: The earlier messages of the conversation.
        now: The time that the Run sees. Set it if the view shows the time, or no reply is ever
            found in the cache.
        zone: The name of the time zone that `now` is converted to.
        run_id: The Run's ID. By default it is derived from `name`.
        metadata: The Run's metadata.
        withheld: The names of Operations that the model is not offered, as under a policy.
        replies: Fixed replies, so that the case calls no model. They are given by step, or as a
            list in the order in which they are asked for.
        answers: Fixed answers of outside lookups, which are then not fetched.
        expect: What must be true for the case to pass. By default, only that the Run succeeds.
    """

    name: Annotated[str, Field(min_length=1)]
    request: str
    scene: Any = None
    scene_file: Path | None = None
    fetched: dict[str, _StrictSourceAnswers] | None = None
    target: Any = None
    target_type: str = "json"
    messages: tuple[EarlierMessage, ...] = ()
    now: AwareDatetime | None = None
    zone: str | None = None
    run_id: Annotated[str, Field(pattern=f"^{ID_PATTERN.pattern}$")] | None = None
    metadata: Metadata = Field(default_factory=dict)
    withheld: tuple[str, ...] = ()
    replies: dict[Literal["intent", "execution_plan"], str] | list[str | FailedReply] | None = None
    answers: list[Answer] | None = None
    expect: Expectation = Field(default_factory=Expectation)

    @model_validator(mode="after")
    def _has_one_scene(self) -> Self:
        if (self.scene is None) == (self.scene_file is None):
            raise ValueError('give either "scene" or "scene_file"')
        return self

    @field_validator("replies", mode="wrap")
    @classmethod
    def _in_either_form(cls, replies: object, read: Callable[[object], object]) -> object:
        try:
            return read(replies)
        except ValidationError:  # pydantic would tell only why a list is no dict
            raise ValueError(
                'give a list of texts and of failures such as {"error": "refusal"}, or an object '
                'with a text for "intent" and for "execution_plan"'
            ) from None

    def __str__(self) -> str:
        return self.name


def load_cases(path: str | os.PathLike[str]) -> list[Case]:
    """Read a file of eval cases.

    Args:
        path: The file, which is JSON and may have comments. A case's `scene_file` is relative to
            this file's folder.

    Returns:
        Its cases, in order.

    Raises:
        InputError: The file cannot be read, is not valid, or has no cases.
    """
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
        raise InputError(f'{file} must hold {{"format": "{FORMATS[-1]}", "cases": [...]}}.')
    if document.get("format") not in FORMATS:
        raise InputError(
            f'{file} has the "format" {document.get("format")!r}, and this release reads '
            f"{', '.join(map(repr, FORMATS))}. Correct it, or upgrade Sergent."
        )
    cases: dict[str, Case] = {}
    for number, written in enumerate(document["cases"], 1):
        try:
            case = Case.model_validate(written)
        except ValidationError as error:
            raise InputError(f"{file}, case {number}, {first_problem(error)}.") from None
        if not (need := need_of(written)).is_met_by(document["format"]):
            raise InputError(
                f"{file}, case {number}, has {need.reason}, which {document['format']!r} does "
                f'not hold. Change the "format" to {need.format!r}.'
            )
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
    """Add a case to a file of eval cases, which expects what a recorded Run did.

    The rest of the file keeps its layout and comments.

    Args:
        path: The file of cases. It is made if it does not exist.
        recorded: The Run, from a file that was recorded with `capture="full"`.
        name: The case's name. By default, the Run ID.
        scene_file: A JSON file whose content is used in place of the recorded Scene.
        with_replies: Keep the model's replies, so that the case calls no model.

    Returns:
        The case that was added.

    Raises:
        InputError: The Run cannot become a case, the name is taken, or the file is not valid or
            cannot be written.
        ChangedMeanwhile: Another program changed the file during the call. It is left as it is.
    """
    check_convertible(recorded, with_replies)
    file = Path(path)
    scene = base_scene(recorded) if scene_file is None else read_json(Path(scene_file))
    case = {"name": name or recorded.run_id, "request": recorded.request, "scene": scene}
    if scene_file is None and (asked := source_answers(recorded)) is not None:
        dumped = {
            name: t.model_dump(mode="json", exclude_defaults=True) for name, t in asked.items()
        }
        case["fetched"] = dumped
    case |= case_fields_from(recorded, with_replies)
    old = read_bytes(file) if file.exists() else None
    document = parse_document(_NO_CASES if old is None else old, file)
    _cases(document.data, file)
    members, data = kept_parts(document.root), dict(document.data)
    if not (need := need_of(case)).is_met_by(data["format"]):
        data["format"] = need.format
        members["format"] = members["format"]._replace(content=need.format)
    added = _cases(data | {"cases": [*data["cases"], case]}, file)[-1]
    cases = [*kept_parts(document.root.parts["cases"]).values(), new_part(case)]
    members["cases"] = members["cases"]._replace(content=cases)
    replace_file(file, splice(document, Part(members, document.root)), expected=old)
    return added
