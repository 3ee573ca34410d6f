"""Run Records, progress and observers. This package imports nothing from the engine."""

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
