"""The words by which a search finds a Run. Text that every prompt repeats is left out."""

from collections.abc import Iterator, Sequence

from sergent_harness.records import describe
from sergent_harness.records.events import RecordedEvent
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.text import as_json, visible
from sergent_observability.redaction import Json


def run_words(run: RecordedRun, events: Sequence[RecordedEvent]) -> str:
    """List a Run's words. `search.js` adds those of its row: the ID, the outcome and the group."""
    record, error, facts = run._record, run.error, describe.facts(run)
    calls = [*record.calls, *(run._content.looked_up if run._content else ())]
    operations = [each for _, plan in describe.plans(run) for each in plan]
    found: list[object] = [
        [run.model_name, run.scene_id, run.flow_path, facts.get("Session"), facts.get("Target")],
        [each.get("call") for each in operations],
        [[call.name, call.error and call.error.kind] for call in calls],
        [each.error.kind for call in record.model_calls for each in call.attempts if each.error],
        [[event.name, event.payload] for event in events],
    ]
    if not run.redacted:
        changes = run.changes or ()
        found += [
            [run.request, describe.closing_message(run), run.effects],
            list(run.intent.values()) if isinstance(run.intent, dict) else run.intent,
            [{**each, "call": None} for each in operations],
            [changed_path(change) for change in changes],
            [_what_differs(change) for change in changes],
            [[call.operands, call.error and call.error.message] for call in calls],
            # Only an outside lookup has these. Any other answer quotes the Scene or the changes.
            [[call.value, [each.source for each in call.citations]] for call in calls],
            [error and error.message, [text for _, text in describe.error_details(run)]],
            [
                step.model_call.payloads.raw_response
                for step in record.steps
                if step.model_call and describe.is_undecoded(step)
            ],
        ]
    # A search is for single words, so each is kept once.
    return " ".join(dict.fromkeys(visible(" ".join(_texts(found))).split()))


def changed_path(change: Json) -> str:
    return "/".join(map(str, change["path"]))


def _what_differs(change: Json) -> list[object]:
    """Give a change's values. For a text, give only changed lines, or any word would match."""
    if lines := describe.changed_lines(change):
        return [line[1:] for line in lines if line[0] in "-+"]
    return [change.get("before"), change.get("after")]


def _texts(value: object) -> Iterator[str]:
    """The keys and values of JSON, however deep, without its quotes and escapes."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            value = [part for pair in value.items() if pair[1] is not None for part in pair]
        if isinstance(value, list):
            waiting += reversed(value)
        elif value is not None:
            yield value if isinstance(value, str) else as_json(value)
