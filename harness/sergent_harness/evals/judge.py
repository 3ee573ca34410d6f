"""Whether a Run did what its case expects."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from sergent import RunResult, Usage
from sergent.proposals.label_resolver import texts_in
from sergent.scene.json_form import json_form
from sergent_harness.differences import Mismatch, contrast, mismatches, mismatches_in_changes
from sergent_harness.evals.cases import Expectation
from sergent_harness.evals.effects import mismatches_in_effects
from sergent_harness.text import as_json, clipped
from sergent_observability.redaction import Json

_PER_ASPECT = 3


def problems_with(
    result: RunResult[Any, Any], used: Usage, expect: Expectation, *, unanswered: bool
) -> Iterator[str]:
    """Describe each way in which a result is not what its case expects.

    `unanswered` is true if the last model call got no answer at all, as in an outage.
    """
    status, error = expect.status or ("failure" if expect.error else "success"), result.error
    found = f"{error.kind}: {error.message}" if error else "success"
    if result.status != status or (error and expect.error not in (None, error.kind)):
        yield f"expected {expect.error or status}, found {found}"
        return
    if error and not expect.error and (unanswered or error.kind in _NO_ANSWER):
        yield f"expected the Run to be refused, but the model gave no answer: {found}"
        return
    if expect.operations is not None:
        plan = () if result.terminal_metadata.get("gave_up") else result.proposed
        steps = _only_named_keys(expect.operations, list(map(dict, plan)))
        yield from _described("operations", mismatches(expect.operations, steps))
    if expect.changes is not None:
        wanted = [change.as_json() for change in expect.changes]
        yield from _described(
            "changes",
            mismatches_in_changes(wanted, result.changes, partial(_without_unasked_before, wanted)),
        )
    if expect.effects is not None:
        yield from _described("effects", mismatches_in_effects(expect.effects, result.effects))
    if expect.text is not None:
        ending = error.message if error else result.terminal_message or ""
        said = list(dict.fromkeys([ending, *texts_in(json_form(result.intent))]))
        if not any(expect.text.casefold() in text.casefold() for text in said if text):
            shown = clipped(as_json(" ".join(filter(None, said))), 200)
            yield f"text: expected {as_json(expect.text)} in {shown}"
    counts = used.input_tokens, used.output_tokens
    tokens = None if counts[0] is None or counts[1] is None else counts[0] + counts[1]
    yield from _over("tokens", tokens, expect.max_tokens)
    yield from _over("cost", used.cost, expect.max_cost)


# A case that expects any failure must not pass because the model or a lookup was out of reach.
_NO_ANSWER = {
    *("cache_miss", "missing_credentials", "model_not_found"),
    *("no_recorded_answer", "no_recorded_reply"),
    *("provider_error", "provider_unavailable", "rate_limited", "timeout"),
}


def _described(aspect: str, found: Iterator[Mismatch]) -> Iterator[str]:
    for place, *values in islice(found, _PER_ASPECT):
        yield "{} at {}: expected {}, found {}".format(aspect, place, *contrast(*values))


def _only_named_keys(wanted: list[Json], steps: list[Json]) -> list[Json]:
    """Drop the operands that the case leaves out, since they may have any value."""
    narrowed = [
        {key: step[key] for key in named if key in step}
        for named, step in zip(wanted, steps, strict=False)
    ]
    return narrowed + steps[len(narrowed) :]


def _without_unasked_before(wanted: list[Json], changes: list[Json]) -> list[Json]:
    """Drop `before` from each change for which the case does not give one."""
    with_before = {json.dumps(change["path"]) for change in wanted if "before" in change}
    return [
        change
        if json.dumps(change["path"]) in with_before
        else {side: value for side, value in change.items() if side != "before"}
        for change in changes
    ]


def _over(name: str, used: Any, ceiling: Any) -> Iterator[str]:
    if ceiling is not None and (used is None or used > ceiling):
        yield f"{name}: expected at most {ceiling}, found {'it unknown' if used is None else used}"
