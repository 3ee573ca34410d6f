import json

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import StatusCode, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sergent.testing import give_up
from sergent_observability import TracingObserver
from tests.harness import shop


def traced(make, **options):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    make(TracingObserver(name="shop", tracer_provider=provider, **options))
    return exporter.get_finished_spans()


def test_each_round_has_its_model_call_and_its_calls():
    reader = InMemoryMetricReader()
    spans = traced(
        lambda tracer: shop.ask(tracer, *shop.three_rounds()),
        meter_provider=MeterProvider([reader]),
    )
    rounds = {span.attributes["sergent.round"]: span for span in spans if "plan" in span.name}
    inside = {
        number: [span for span in spans if span.parent == step.context]
        for number, step in rounds.items()
    }
    assert {number: [span.name for span in each] for number, each in inside.items()} == {
        1: ["chat billed", "execute_tool count", "execute_tool price"],
        2: ["chat billed", "execute_tool order", "execute_tool order"],
        3: ["chat billed", "execute_tool restock"],
    }
    chat, made, refused = inside[2]
    assert chat.end_time <= made.start_time <= refused.end_time <= rounds[2].end_time
    assert made.attributes["gen_ai.tool.call.id"].startswith("op_")
    assert (made.status.status_code, refused.status.status_code) == (
        StatusCode.UNSET,
        StatusCode.ERROR,
    )
    assert refused.attributes["error.type"] == "validation_error"
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    [tokens] = [metric for metric in scope.metrics if metric.name == "gen_ai.client.token.usage"]
    assert sum(point.sum for point in tokens.data.data_points) == 360


@pytest.mark.parametrize("capture", ["redacted", "full"])
def test_content_leaves_only_on_request_and_never_in_a_name(capture):
    def make(tracer):
        assert not any(each.observer_errors for each in shop.every_run_of_rounds(tracer, "hunter2"))
        shop.every_transaction(tracer, "hunter2")

    spans = traced(make, capture=capture)
    assert len([span for span in spans if not span.parent]) == 25
    assert ("hunter2" in str([span.to_json() for span in spans])) == (capture == "full")
    names = {span.name for span in spans}
    assert {"execute_tool unknown", "dropped order", "resumed price"} <= names
    assert "hunter2" not in str(names)
    count = next(span.attributes for span in spans if span.name == "execute_tool count")
    content = [count.get(f"gen_ai.tool.call.{part}") for part in ("arguments", "result")]
    full = [json.dumps({"item": "hunter2"}), '{"hunter2":2}']
    assert content == (full if capture == "full" else [None, None])


def test_a_transaction_names_no_model_and_a_give_up_is_marked():
    def make(tracer):
        shop.transact(tracer, lambda tx: tx.commit())
        shop.ask(tracer, give_up("No."))

    transaction, run = (span for span in traced(make) if not span.parent)
    assert transaction.name == "transaction shop"
    assert [key for key in transaction.attributes if "gen_ai" in key] == ["gen_ai.agent.name"]
    assert run.attributes["sergent.gave_up"] and "sergent.gave_up" not in transaction.attributes
