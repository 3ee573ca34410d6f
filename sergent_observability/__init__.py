"""What a Run tells the outside world: its progress, its Run Record, and traces.

This package imports nothing from the engine, so a tool that only observes Runs need not load it.

- `progress`: the stages, progress snapshots and `RunError`.
- `observers`: the `Observer` protocol.
- `record` and `redaction`: the Run Record, and a copy of it without content.
- `tracing`: an observer for OpenTelemetry.
"""

from sergent_observability.observers import ObservedResult, Observer
from sergent_observability.progress import Progress, RunError, Stage, Status
from sergent_observability.record import SCHEMA_VERSION, RunRecord
from sergent_observability.redaction import redact
from sergent_observability.tracing import TracingObserver

__all__ = [
    "SCHEMA_VERSION",
    "ObservedResult",
    "Observer",
    "Progress",
    "RunError",
    "RunRecord",
    "Stage",
    "Status",
    "TracingObserver",
    "redact",
]
