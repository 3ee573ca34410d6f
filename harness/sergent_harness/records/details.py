"""The details of a Run that the format `sergent.run_record.v1` has no key for.

They include the cost, and with `capture="full"` the base Scene and all else that replay needs. They
are written as an `app_activity` event just before the Run's end, so the file stays valid v1.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from sergent import Changes, Effect, RunResult, Snapshot, Usage
from sergent.authority.call import Call, text_of
from sergent.authority.patch import scene_types_of
from sergent.authority.snapshot import version_of
from sergent.lifecycle.result import facts_of, spent_by
from sergent.scene.changes import stored_json
from sergent.scene.equality import same
from sergent.scene.fingerprint import fingerprint
from sergent.scene.json_form import json_form
from sergent.scene.shapes import shape_of
from sergent_harness.fetched_json import fetched_rows, fetched_to_json
from sergent_harness.scene_json import scene_to_json
from sergent_observability.flow_path import FLOW_PATH
from sergent_observability.redaction import Capture, Json

DETAILS_EVENT = "sergent.run_details.v1"


def summary_of(result: RunResult[Any, Any], capture: Capture) -> Json:
    """Give the details that hold no content, which are recorded even for a redacted Run."""
    cost = result.usage.cost
    optional = {"group": facts_of(result).group, "spent": _known_part(result)}
    return {
        "capture": capture,
        "stage": result.stage,
        "cost": None if cost is None else f"{cost:f}",
        "flow_path": FLOW_PATH.get(),
        "content": None,
    } | {key: value for key, value in optional.items() if value}


def _known_part(result: RunResult[Any, Any]) -> Json | None:
    """Give the known part of an unknown total, unless the record's own counts show it."""
    usage = result.usage
    has_tokens = None not in (usage.input_tokens, usage.output_tokens)
    if has_tokens and usage.cost is not None:
        return None
    spent = spent_by(result)
    adds_something = spent.cost or (not has_tokens and (spent.input_tokens or spent.output_tokens))
    return known_json(spent) if adds_something else None


def known_json(spent: Usage) -> Json:
    tokens = {"input_tokens": spent.input_tokens, "output_tokens": spent.output_tokens}
    return tokens | {"cost": f"{spent.cost:f}"}


def is_lookup_round(
    flow_path: str | None, has_model: bool, schema_names: Sequence[str], status: str
) -> bool:
    """Whether a Run is one of the rounds that `with_lookups` puts before another."""
    if not (has_model and re.search(r"/lookup\[\d+\]\Z", flow_path or "")):
        return False
    # The path alone could be a flow of the user's. A round may fail before it asks its model.
    return list(schema_names) == ["LookupRound"] if schema_names else status != "success"


def content_of(
    result: RunResult[Any, Any], scene_reference: Callable[[Snapshot[Any]], str] | None
) -> Json | None:
    """All that the Run was given, and what it would change and did change."""
    facts = facts_of(result)
    asked_for = [call.request.schema_name for call in facts.model_calls]
    if is_lookup_round(FLOW_PATH.get(), bool(facts.model_name), asked_for, result.status):
        return None  # it has the base and the inputs of the Run that it is part of
    return {
        "base": _base(result.base, scene_reference),
        "target": _target(result),
        "messages": [{"role": each.role, "content": each.content} for each in result.messages],
        "now": result.now.isoformat(),
        "zone": getattr(result.now.tzinfo, "key", None),
        "metadata": json_form(result.metadata),
        **work_of(result),
        **_optional_details(result),
    }


def _base(base: Snapshot[Any], scene_reference: Callable[[Snapshot[Any]], str] | None) -> Json:
    if scene_reference:
        return {"scene": None, "fingerprint": None, "reference": str(scene_reference(base))}
    version = version_of(base)
    scene = version.value if version.fetches else base.scene
    details: Json = {"fingerprint": fingerprint_of(scene), "reference": None}
    if version.fetches:
        data, details["fetched"] = fetched_to_json(scene)
    else:
        data = scene_to_json(scene)
    # As text, since a line sorts its keys and hooks see the order of a Scene's.
    return details | {"scene": json.dumps(data, separators=(",", ":"))}


def fingerprint_of(scene: object) -> str:
    """Fingerprint a Scene. For a Source it covers only the rows in memory, and fetches none."""
    return fingerprint(fetched_rows(scene) or scene)


def _optional_details(result: RunResult[Any, Any]) -> Json:
    """Give the details that only some Runs have. A key with nothing to say is left out."""
    facts, details = facts_of(result), dict[str, Any]()
    if not facts.model_name and facts.journal is not None and result.intent is not None:
        details["intent"] = json_form(result.intent)  # it has resumed the Patch of a Run
    if facts.looked_up:
        details["looked_up"] = [_lookup(call) for call in facts.looked_up]
    committed = list(facts.committed.entry.operations) if facts.committed else []
    if committed and committed != list(result.proposed):  # after a rebase function, or in a repeat
        details["committed_operations"] = committed
    if facts.authority_problems:
        details["authority_problems"] = list(dict.fromkeys(facts.authority_problems))
    if any(names := effect_types(result)):
        details["effect_types"] = names
    if facts.withheld:
        details["withheld"] = sorted(facts.withheld)
    if facts.partly_hidden:
        details["partial_view"] = True
    return details


def effect_types(result: RunResult[Any, Any]) -> list[str | None]:
    """Name the class of each rehearsed effect that has fields, since its JSON does not."""
    types = [type(each.data) for each in result.patch.preview.effects] if result.patch else []
    return [cls.__name__ if shape_of(cls).kind == "record" else None for cls in types]


def _lookup(call: Call) -> Json:
    error = call.error and {"kind": call.error.kind, "message": call.error.message}
    return {"kind": call.kind, "call": call.wire, "error": error, "text": text_of(call)}


def work_of(result: RunResult[Any, Any]) -> Json:
    """Give the changes and effects of the dry run and of the commit, which a rebase may alter."""
    preview = result.patch and result.patch.preview
    types = scene_types_of(result.patch) if result.patch else ()
    return {
        "rehearsed": preview and _work(preview.changes, preview.effects, types),
        "committed": _work(result.changes, result.effects, types) if result.committed else None,
    }


def _work(changes: Changes, effects: Sequence[Effect], scene_types: Sequence[Any]) -> Json:
    return {"changes": stored_json(changes, scene_types), "effects": json_form(effects)}


def _target(result: RunResult[Any, Any]) -> Json | None:
    """Give the Target if the caller passed it. Replay selects any other again."""
    if not result.target_given:
        return None
    value = json_form(result.target)
    name = "json" if same(result.target, value) else type(result.target).__name__
    return {"type": name, "value": value}
