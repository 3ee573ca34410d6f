"""What v1 has no key for. It goes in an `app_activity` event, just before the Run's end."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from sergent import Changes, Effect, RunResult, Snapshot
from sergent.scene.equality import same
from sergent.scene.fingerprint import fingerprint
from sergent.scene.json_form import json_form
from sergent_harness.scene_json import scene_to_json
from sergent_observability.flow_path import FLOW_PATH
from sergent_observability.redaction import Capture, Json

DETAILS_EVENT = "sergent.run_details.v1"


def summary_of(result: RunResult[Any, Any], capture: Capture) -> Json:
    """The part that holds no content."""
    cost = result.usage.cost
    return {
        "capture": capture,
        "stage": result.stage,
        "cost": None if cost is None else f"{cost:f}",
        "flow_path": FLOW_PATH.get(),
        "content": None,
    }


def content_of(
    result: RunResult[Any, Any], scene_reference: Callable[[Snapshot[Any]], str] | None
) -> Json:
    """All that the Run was given, and what it would change and did change."""
    if scene_reference:
        base = {"scene": None, "fingerprint": None, "reference": str(scene_reference(result.base))}
    else:
        scene = result.base.scene
        base = {"fingerprint": fingerprint(scene), "reference": None}
        # As text, since a line sorts its keys and hooks see the order of a Scene's.
        base["scene"] = json.dumps(scene_to_json(scene), separators=(",", ":"))
    return {
        "base": base,
        "target": _target(result),
        "messages": [{"role": each.role, "content": each.content} for each in result.messages],
        "now": result.now.isoformat(),
        "zone": getattr(result.now.tzinfo, "key", None),
        "metadata": json_form(result.metadata),
        **work_of(result),
    }


def work_of(result: RunResult[Any, Any]) -> Json:
    """After a rebase the commit may differ from the dry run, which is what replay repeats."""
    preview = result.patch and result.patch.preview
    return {
        "rehearsed": preview and _work(preview.changes, preview.effects),
        "committed": _work(result.changes, result.effects) if result.committed else None,
    }


def _work(changes: Changes, effects: Sequence[Effect]) -> Json:
    return {"changes": changes.as_json(), "effects": json_form(effects)}


def _target(result: RunResult[Any, Any]) -> Json | None:
    """A Target that was selected is left out: replay selects it again."""
    if not result.target_given:
        return None
    value = json_form(result.target)
    name = "json" if same(result.target, value) else type(result.target).__name__
    return {"type": name, "value": value}
