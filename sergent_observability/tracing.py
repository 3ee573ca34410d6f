"""OpenTelemetry spans and metrics, made from each Run's record once it has settled.

No span is ever made current or left open, so nothing has to be detached, whatever becomes of the
caller. A Run's task inherits its caller's context, and that is where the parent span comes from.
"""

import json
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import TYPE_CHECKING, Any

from sergent_observability.flow_path import FLOW_PATH
from sergent_observability.observers import ObservedResult, known_usage
from sergent_observability.progress import Progress
from sergent_observability.redaction import Capture, Json, call_name, check_capture, redact_data

if TYPE_CHECKING:
    from opentelemetry.context import Context
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]
_TOKEN_ATTRIBUTES = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_write.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
}
# The conventions' names for providers, where they are not Sergent's.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex": "gcp.vertex_ai",
}


class TracingObserver:
    """An observer that sends OpenTelemetry spans and metrics.

    When a Run ends, it makes a span for the Run and for each of its steps, model calls and tool
    calls.

    Args:
        name: The name of the agent, which is sent as `gen_ai.agent.name`.
        capture: With `"full"`, spans also hold prompts, replies, operands and error messages.
        tracer_provider: Where spans go. The default is the global provider.
        meter_provider: Where metrics go. The default is the global provider.

    Raises:
        ValueError: `capture` is neither `"redacted"` nor `"full"`.
    """

    def __init__(
        self,
        *,
        name: str = "sergent",
        capture: Capture = "redacted",
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
    ) -> None:
        from opentelemetry import metrics, trace

        self._name = name
        self._full = check_capture(capture) == "full"
        self._tracer = trace.get_tracer("sergent", tracer_provider=tracer_provider)
        meter = metrics.get_meter("sergent", meter_provider=meter_provider)
        self._runs = meter.create_counter("sergent.runs", "{run}", "Runs that have settled")
        self._cost = meter.create_counter("sergent.cost", "USD", "Cost of Runs, where known")
        self._run_seconds = meter.create_histogram(
            "sergent.run.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._call_seconds = meter.create_histogram(
            "gen_ai.client.operation.duration", "s", explicit_bucket_boundaries_advisory=_SECONDS
        )
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKENS
        )

    def progress(self, snapshot: Progress, /) -> None:
        """Do nothing, since all spans are made when the Run ends.

        Args:
            snapshot: Not used.
        """

    def finished(self, result: ObservedResult, /) -> None:
        """Make the Run's spans from its record, and record its metrics.

        Args:
            result: The Run's result.
        """
        record = result.run_record.to_dict()
        record = record if self._full else redact_data(record)
        run = self._trace_run(result, record)
        rounds = count(1)
        for step in record["steps"]:
            calls = ((step["input"] or {}).get("value") or {}).get("calls")
            attributes = {"sergent.step": step["name"], "sergent.status": step["status"]}
            if calls is not None and record["model_name"]:
                attributes["sergent.round"] = next(rounds)
            parent = self._span(
                step["name"], run, step["timing"], attributes | _evidence(step), step["error"]
            )
            if step["model_call"]:
                self._trace_model_call(step, parent)
            for call in calls or ():
                self._trace_call(call, parent, step["error"])

    def _trace_run(self, result: ObservedResult, record: Json) -> "Context":
        error, scene, cost = record["outcome"]["error"], record["scene"] or {}, result.usage.cost
        model = record["model_name"]  # a Transaction has none, and is no agent's invocation
        provider = model.partition("/")[0]
        measured = {"gen_ai.agent.name": self._name}
        measured |= {"gen_ai.request.model": model} if model else {}
        # A Run that was cut off has no total, but the engine knows what it had spent by then.
        spent = known_usage(result).cost
        if spent or cost is not None:
            self._cost.add(float(spent or 0), measured)
        measured |= {"sergent.status": result.status} | _error_type(error)
        self._runs.add(1, measured)
        self._run_seconds.record(_seconds(record["timing"]), measured)
        attributes = measured | {
            "gen_ai.operation.name": "invoke_agent" if model else None,
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider) or None,
            "sergent.run.id": result.run_id,
            "sergent.stage": result.stage,
            "sergent.scene.id": scene.get("scene_id"),
            "sergent.scene.revision_before": scene.get("revision_before"),
            "sergent.scene.revision_after": scene.get("revision_after"),
            "sergent.gave_up": _ending(record).get("gave_up"),
            "sergent.flow.path": FLOW_PATH.get(),
            "sergent.cost": None if cost is None else float(cost),
        }
        name = f"{'invoke_agent' if model else 'transaction'} {self._name}"
        return self._span(name, None, record["timing"], attributes, error)

    def _trace_call(self, call: Json, parent: "Context", fault: Json | None) -> None:
        # A name that a model made up is content, and would give spans ever more names.
        name, is_made = call_name(call) or "unknown", call["action"] in ("made", "failed")
        attributes = {
            "gen_ai.operation.name": "execute_tool" if is_made else None,
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call.get("operation_id"),
            "sergent.call.kind": call["kind"],
        }
        if self._full:
            operands = {key: value for key, value in call["call"].items() if key != "call"}
            attributes["gen_ai.tool.call.arguments"] = json.dumps(operands)
            attributes["gen_ai.tool.call.result"] = call["text"] and _encodable(call["text"])
        verb = "execute_tool" if is_made else call["action"]
        error = call["error"] if is_made else None  # a resumed refusal was traced when it was made
        error = fault if call["action"] == "failed" else error
        self._span(f"{verb} {name}", parent, call["timing"], attributes, error)

    def _trace_model_call(self, step: Json, parent: "Context") -> None:
        call = step["model_call"]
        attempts, usage, identity = call["attempts"], call["usage"] or {}, call["identity"] or {}
        tokens, request = usage.get("tokens") or {}, call["payloads"]["request"]["value"]
        provider, _, model = call["model_name"].partition("/")
        answerer = identity.get("provider", provider)
        timing, error = dict(step["timing"]), step["error"]
        if attempts and not attempts[-1]["error"]:  # the step may have failed since, not the call
            timing["finished_at"], error = attempts[-1]["timing"]["finished_at"], None
        measured = _error_type(error) | {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDERS.get(answerer, answerer),
            "gen_ai.request.model": model or provider,
        }
        if not tokens.get("cache_hit"):
            self._call_seconds.record(_seconds(timing), measured)
            for kind in tokens.keys() & {"input", "output"}:
                self._tokens.record(tokens[kind], measured | {"gen_ai.token.type": kind})
        attributes = measured | {name: tokens.get(key) for key, name in _TOKEN_ATTRIBUTES.items()}
        attributes |= {
            "gen_ai.output.type": "json",
            "gen_ai.request.max_tokens": request["model_settings"]["max_output_tokens"],
            "gen_ai.response.model": identity.get("model"),
            "sergent.request.id": usage.get("request_id"),
            "sergent.attempts": len(attempts),
            "sergent.cache_hit": bool(tokens.get("cache_hit")),
        }
        if self._full:
            attributes |= _content(request["messages"], call["payloads"]["raw_response"], error)
        self._span(f"chat {model or provider}", parent, timing, attributes, error, client=True)

    def _span(
        self,
        name: str,
        parent: "Context | None",
        timing: Json,
        attributes: Mapping[str, Any],
        error: Json | None,
        *,
        client: bool = False,
    ) -> "Context":
        from opentelemetry import trace

        known = {key: value for key, value in attributes.items() if value is not None}
        span = self._tracer.start_span(
            name,
            parent,
            trace.SpanKind.CLIENT if client else trace.SpanKind.INTERNAL,
            known | _error_type(error),
            start_time=_nanoseconds(timing["started_at"]),
        )
        if error and error["kind"] != "cancelled":
            description = error["message"] if self._full else error["kind"]
            span.set_status(trace.StatusCode.ERROR, _encodable(description))
        span.end(_nanoseconds(timing["finished_at"]))
        return trace.set_span_in_context(span)


def _encodable(text: str) -> str:
    """Escape lone surrogates, since one would make the exporter drop its whole batch."""
    return text.encode(errors="backslashreplace").decode()


def _ending(record: Json) -> Json:
    terminal = record["outcome"]["terminal"]
    return terminal["metadata"]["value"] if terminal else {}


def _error_type(error: Json | None) -> Json:
    return {"error.type": error["kind"]} if error else {}


def _evidence(step: Json) -> Json:
    output = (step["output"] or {}).get("value") or {}
    return {
        "sergent.intent.flow": output.get("flow"),
        "sergent.operations": output.get("compiled_patch", {}).get("operation_call_names"),
        "sergent.commit.kind": output.get("commit_kind"),
    }


def _content(messages: list[Json], reply: str | None, error: Json | None) -> Json:
    def message(role: str, text: str) -> Json:
        return {"role": role, "parts": [{"type": "text", "content": text}]}

    asked = [message(each["role"], each["content"]) for each in messages]
    ending = {"finish_reason": "error" if error else "stop"}
    return {
        "gen_ai.input.messages": json.dumps(asked),
        "gen_ai.output.messages": reply and json.dumps([message("assistant", reply) | ending]),
    }


def _nanoseconds(timestamp: str) -> int:
    return (datetime.fromisoformat(timestamp) - _EPOCH) // timedelta(microseconds=1) * 1000


def _seconds(timing: Json) -> float:
    return (_nanoseconds(timing["finished_at"]) - _nanoseconds(timing["started_at"])) / 1e9
