import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import sergent as sg
from sergent_observability import TracingObserver
from tests.harness.app import board, every_ending, run


@pytest.fixture
def otlp():
    """A provider that exports to a loopback receiver, and a function for what has arrived."""
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        exporter = OTLPSpanExporter(f"http://127.0.0.1:{server.server_port}/v1/traces")
        provider = TracerProvider()
        provider.add_span_processor(BatchSpanProcessor(exporter))
        yield provider, lambda: provider.force_flush() and spans
        provider.shutdown()
        server.shutdown()


def test_spans_arrive_nested_under_the_callers(otlp):
    provider, arrived = otlp
    observers = [TracingObserver(name="board", tracer_provider=provider)]
    with provider.get_tracer("app").start_as_current_span("caller"):
        sg.run_blocking(run, board(), "c1 to done", observers=observers)
    spans = {span.span_id: span for span in arrived()}
    children = [span for span in spans.values() if span.parent_span_id]
    steps = "process_input", "intent", "execution_plan", "patch", "commit"
    assert {span.name: spans[span.parent_span_id].name for span in children} == {
        "invoke_agent board": "caller",
        "chat billed": "execution_plan",
        **dict.fromkeys(steps, "invoke_agent board"),
    }
    [chat] = [span for span in children if span.name == "chat billed"]
    attributes = {each.key: each.value for each in chat.attributes}
    assert attributes["gen_ai.usage.input_tokens"].int_value == 100
    assert attributes["gen_ai.provider.name"].string_value == "acme"
    step = spans[chat.parent_span_id]
    assert step.start_time_unix_nano <= chat.end_time_unix_nano <= step.end_time_unix_nano


@pytest.mark.parametrize("capture", ["redacted", "full"])
def test_content_leaves_only_on_request_and_metrics_add_up(otlp, capture):
    (provider, arrived), reader = otlp, InMemoryMetricReader()
    meters = MeterProvider([reader])
    observer = TracingObserver(capture=capture, tracer_provider=provider, meter_provider=meters)
    results = every_ending(observer, "hunter2")
    results.append(sg.run_blocking(run, board(), "outage to \ud83d", observers=[observer]))
    assert not any(result.observer_errors for result in results)
    roots = [span for span in arrived() if not span.parent_span_id]
    assert [span.status.code == 2 for span in roots] == [bool(each.error) for each in results]
    assert ("hunter2" in str(arrived())) == (capture == "full")

    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    outcomes = {each.attributes.get("error.type"): each.value for each in points["sergent.runs"]}
    assert (outcomes[None], outcomes["validation_error"]) == (4, 2)
    assert sum(each.sum for each in points["gen_ai.client.token.usage"]) == 11 * 120
    assert sum(each.count for each in points["sergent.run.duration"]) == len(results)


@pytest.mark.anyio
async def test_leaving_the_progress_loop_early_disturbs_no_span(caplog):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    traced = run.evolve(observers=[TracingObserver(tracer_provider=provider)])
    with provider.get_tracer("app").start_as_current_span("caller") as caller:
        async with anyio.create_task_group() as tasks:
            updates = sg.invoke_run(traced, board(), "c1 to done", task_group=tasks).updates()
            async for _ in updates:
                break
            assert trace.get_current_span() is caller
            tasks.start_soon(updates.aclose)
        assert trace.get_current_span() is caller
    spans = exporter.get_finished_spans()
    assert len({span.name for span in spans}) == len(spans) == 8
    assert {span.context.trace_id for span in spans} == {caller.context.trace_id}
    assert caplog.records == []
