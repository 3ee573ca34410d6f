"""One Run, as it was read from a record file."""

from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import attrs

from sergent import RunError, RunRecord, Usage
from sergent.models.usage import known_total
from sergent_harness.records.details import is_lookup_round, known_json
from sergent_harness.records.schema import Content, Details, ModelCall, Record, Work
from sergent_harness.text import as_json
from sergent_observability.record import canonical_json, timestamp
from sergent_observability.redaction import REDACTED, Json

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class RecordedRun:
    """A Run that was read from a record file. `read_runs` and `find_run` make these.

    Its values are JSON data, and not instances of your classes. A value that the file did not keep
    is `None`.

    Args:
        record: The parsed Run Record.
        details: The parsed details that were written just before it, if any.
        source: The Run Record's JSON data, or `None` for an unfinished Run.
        place: The file and line, as `path:number`. It is also an attribute.
    """

    def __init__(
        self, record: Record, details: Details | None, source: Json | None, place: str
    ) -> None:
        self._record = record
        self._details = details or Details()
        self._source = source
        self.place = place
        """The file and line, as `path:number`."""

    def __repr__(self) -> str:
        return f"<RecordedRun {self.run_id}, {self.status}>"

    @property
    def run_id(self) -> str:
        """The Run's ID."""
        return self._record.run_id

    @property
    def status(self) -> str:
        """`success`, `failure`, `cancelled`, or `unfinished` if the file has no end for it."""
        return self._record.outcome.status

    @property
    def error(self) -> RunError | None:
        """Why the Run did not succeed, or `None`."""
        error = self._record.outcome.error
        return RunError(error.kind, error.message, error.metadata) if error else None

    @property
    def started_at(self) -> datetime | None:
        """When the Run started, in UTC."""
        return self._record.timing.started_at

    @property
    def duration_ms(self) -> int | None:
        """How long the Run took, in milliseconds."""
        return self._record.timing.duration_ms

    @property
    def model_name(self) -> str | None:
        """The name of the Run's model, or "" if it had none, as a Transaction has not."""
        return self._record.model_name

    @property
    def scene_id(self) -> str | None:
        """The Scene's ID, or `None` if the Run ended before it read its Scene."""
        return self._record.scene.scene_id

    @property
    def flow_path(self) -> str | None:
        """The Run's place in a flow, such as `root/parallel[1]`, or `None` outside a flow."""
        return self._details.flow_path

    @property
    def redacted(self) -> bool:
        """Whether the Run was recorded without its content, which is the default."""
        return self.request == REDACTED and self._details.capture != "full"

    @cached_property
    def request(self) -> str | None:
        """The text of the request, which is `[redacted]` if the Run is redacted."""
        observed = self._record.evidence("process_input", "input").observation
        return observed if isinstance(observed, str | None) else as_json(observed)

    @property
    def intent(self) -> Any:
        """The Run's Intent."""
        return self._record.evidence("intent").derived_intent

    @property
    def operations(self) -> list[Json]:
        """The Operations that were committed, which a rebase may alter, or else those proposed."""
        committed = self._content.committed_operations if self._content else ()
        return list(committed) or self._proposed

    @cached_property
    def _proposed(self) -> list[Json]:
        """The decoded plan as it last stood, each Operation as its caller wrote it."""
        if plan := self._record.evidence("execution_plan").derived_execution_plan:
            return list(plan.steps)
        patch = self._record.evidence("patch").compiled_patch
        return [each.value or {} for each in patch.operations] if patch else []

    @property
    def terminal_message(self) -> str | None:
        """The message with which the Run ended, if it had one."""
        terminal = self._record.outcome.terminal
        message = terminal and terminal.message and terminal.message.value
        return None if message is None else str(message)

    @property
    def committed(self) -> bool:
        """Whether this Run made a commit. It did not if its Run ID had committed before."""
        reached = self.status == "success" and self._record.step("commit") is not None
        return reached and not self._record.is_repeat

    @property
    def changes(self) -> list[Json] | None:
        """What was committed, or without a commit what the dry run changed."""
        return [change.as_json() for change in self._work.changes] if self._work else None

    @property
    def effects(self) -> list[Any] | None:
        """The effects of the commit, or else of the dry run. Only a commit's were handed over."""
        return list(self._work.effects) if self._work else None

    @cached_property
    def usage(self) -> Usage:
        """The calls, tokens and cost of the Run's model calls."""
        if self.status == "unfinished":
            return Usage(input_tokens=None, output_tokens=None, cost=None)
        total = sum(map(_usage_of, self._record.model_calls), Usage())
        return total if self._details.cost is None else attrs.evolve(total, cost=self._details.cost)

    @property
    def run_record(self) -> RunRecord | None:
        """The v1 record as it was written. An unfinished Run has none."""
        return None if self._source is None else RunRecord(canonical_json(self._source))

    @cached_property
    def _spent(self) -> Usage:
        """The known part of `usage`."""
        if spent := self._details.spent:
            return Usage(**dict(spent))
        by_call = known_total(map(_usage_of, self._record.model_calls))
        return attrs.evolve(by_call, cost=self.usage.cost or Decimal(0))

    @property
    def _sort_time(self) -> datetime:
        """The time by which Runs are sorted. A Run with no start comes first."""
        return self.started_at or _LONG_AGO

    @property
    def _content(self) -> Content | None:
        return self._details.content

    @property
    def _is_lookup_round(self) -> bool:
        schemas = [call.proposal_schema for call in self._record.model_calls]
        asked_for = [schema.name for schema in schemas if schema]
        return is_lookup_round(self.flow_path, self._record.has_model, asked_for, self.status)

    @property
    def _work(self) -> Work | None:
        content = self._content
        return (content.committed or content.rehearsed or Work()) if content else None


def _usage_of(call: ModelCall) -> Usage:
    tokens = call.tokens
    return Usage(
        calls=1,
        cached_calls=int(tokens.cache_hit),
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cost=Decimal(0) if tokens.cache_hit else None,
    )


def call_names(run: RecordedRun) -> list[str]:
    return [str(operation.get("call")) for operation in run.operations]


def summary_json(run: RecordedRun) -> Json:
    usage, record = run.usage, run._record
    return {
        "run_id": run.run_id,
        "status": run.status,
        "committed": run.committed,
        "error_kind": run.error and run.error.kind,
        "started_at": run.started_at and timestamp(run.started_at),
        "duration_ms": run.duration_ms,
        "model_name": run.model_name,
        "scene_id": run.scene_id,
        "flow_path": run.flow_path,
        "request": run.request,
        "calls": call_names(run),
        "refused": [call.name for call in record.calls if call.error],
        "gave_up": record.gave_up,
        "repeated": record.is_repeat,
        "model_calls": usage.calls,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": None if usage.cost is None else f"{usage.cost:f}",
        "known": known_json(run._spent),
        "place": run.place,
    }
