"""Reading a Patch back from its text."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from sergent.authority.call_text import load_calls
from sergent.authority.patch import CALLS_FORMAT, PLAN_FORMAT, TEXT_FORMAT, Patch, ProposedPlan
from sergent.authority.snapshot import Version, check_whole_number
from sergent.authority.target_codec import TargetCodec
from sergent.errors import Failure, InvalidPatch
from sergent.ids import check_id
from sergent.proposals.context import Effect, Inputs
from sergent.proposals.decoding import PlanDecoder
from sergent.scene.changes import Changes
from sergent.scene.fingerprint import fingerprint
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import fork
from sergent.scene.steps import Change

T = TypeVar("T")


class _ShownChanges(Changes):
    """The changes of a loaded Patch, which come from its stored preview and not from Scenes."""

    def __init__(self, preview: dict[str, Any], scene_type: Any) -> None:
        self._preview, self._scene_type = preview, scene_type
        changes = [
            Change(tuple(each["path"]), each.get("before", ABSENT), each.get("after", ABSENT))
            for each in preview["changes"]
        ]
        super().__init__(changes, lambda: (None, None))

    def json_patch(self) -> list[dict[str, Any]]:
        if self._preview["json_patch"] is None:
            raise ValueError(
                "This Patch's text has only the splices of a long Text, and a JSON Patch needs "
                "the whole. Use unified_diff(), or resume it with sg.begin(patch=) for tx.preview."
            )
        return fork(list(self._preview["json_patch"]))

    def _json(self, as_splices: object) -> list[dict[str, Any]]:
        return fork(list(self._preview["changes"]))

    def _scene_class(self) -> Any:
        return self._scene_type


class _LoadedPatch(Patch[Any]):
    """A Patch read from text. It has no Scenes and no Rehearsal, only its JSON document."""

    def __init__(
        self,
        proposed: ProposedPlan,
        document: dict[str, Any],
        targets: TargetCodec,
        scene_type: Any,
    ) -> None:
        preview, self._scene_types = document["preview"], (scene_type,)
        self._proposed, self._document, self._targets = proposed, document, targets
        self._shown_effects = tuple(Effect(each["id"], each["data"]) for each in preview["effects"])
        self._shown_changes = _ShownChanges(preview, scene_type)

    @property
    def _is_of_one_plan_run(self) -> bool:
        return self._document["view"] is not None

    def _changes(self) -> Changes:
        return self._shown_changes

    def _effects(self) -> tuple[Effect, ...]:
        return fork(self._shown_effects)


def load_patch(
    text: str | bytes,
    decoder: PlanDecoder,
    intent_type: type[BaseModel],
    targets: TargetCodec,
    scene_type: Any,
) -> Patch[Any]:
    remedy = "Use the text of patch.to_json() unchanged, or start a new Run"
    document = _explained(f"The Patch is damaged: {{}}. {remedy}.", lambda: _intact(text))
    return _explained(
        "The Patch does not fit this Run: {}. Load it with its own Run, or start a new one.",
        lambda: _LoadedPatch(
            _proposed_plan(document, decoder, intent_type, targets), document, targets, scene_type
        ),
    )


def _explained(template: str, read: Callable[[], T]) -> T:
    """Call `read`, and turn its errors into an `InvalidPatch` worded by `template`."""
    try:
        return read()
    except InvalidPatch:
        raise
    except KeyError as error:
        raise InvalidPatch(template.format(f"it lacks {error}")) from error
    except (Failure, ValueError, TypeError, RecursionError) as error:
        cause = getattr(error, "problem", error)
        raise InvalidPatch(template.format(cause)) from error


def _intact(text: str | bytes) -> dict[str, Any]:
    """Parse the text, and check its format and its digest."""
    document = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
    if not isinstance(document, dict):
        raise ValueError("it is not a JSON object")
    if document["format"] not in (PLAN_FORMAT, CALLS_FORMAT, TEXT_FORMAT):
        raise InvalidPatch(
            f"The Patch has the format {str(document['format'])[:80]!r}, and this release reads "
            f"{PLAN_FORMAT!r} to {TEXT_FORMAT!r}. Upgrade Sergent, or start a new Run."
        )
    if document.pop("digest") != fingerprint(document):
        raise ValueError("its content does not match its digest")
    return document


def _proposed_plan(
    document: dict[str, Any],
    decoder: PlanDecoder,
    intent_type: type[BaseModel],
    targets: TargetCodec,
) -> ProposedPlan:
    base, now = document["base"], datetime.fromisoformat(document["now"])
    intent, wire, calls = document["intent"], document["operations"], document.get("calls")
    inputs = Inputs(
        check_id("run_id", document["run_id"]),
        document["request"],
        now.astimezone(ZoneInfo(document["zone"])) if document["zone"] else now,
        document["metadata"],
        targets.load(document["target"]),
        None
        if intent is None
        else intent_type.model_validate_json(json.dumps(intent), by_name=True),
    )
    revision = check_whole_number("revision", base["revision"])
    version = Version(None, revision, base["scene_id"], base["origin"])
    plan = () if wire == [] and calls is not None else decoder.decode({"operations": wire})
    if calls is None:
        return ProposedPlan(version, inputs, plan, wire)
    calls = load_calls(calls, zip(plan, wire, strict=True), decoder)
    return ProposedPlan(
        version, inputs, plan, wire, calls, check_whole_number("next_place", document["next_place"])
    )
