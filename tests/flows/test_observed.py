from functools import partial

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sergent.flows import invoke, parallel
from sergent_harness import RecordFile, read_runs
from sergent_observability.tracing import TracingObserver
from tests.flows.test_lookups import READY, researcher
from tests.policy.bank import NOTE, new_bank, scripted


@pytest.mark.anyio
async def test_each_run_has_its_path_in_spans_and_record_files(tmp_path):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with RecordFile(tmp_path) as records:
        observers = [records, TracingObserver(tracer_provider=provider)]
        await parallel(
            partial(invoke, run, new_bank(), "Go", observers=observers)
            for run in (scripted([NOTE]), researcher(READY, [NOTE]))
        )
    expected = ["root/parallel[0]", "root/parallel[1]", "root/parallel[1]/lookup[0]"]
    assert sorted(run.flow_path for run in read_runs(records.path)) == expected
    in_spans = {span.attributes.get("sergent.flow.path") for span in exporter.get_finished_spans()}
    assert sorted(in_spans - {None}) == expected
