"""The place of the current Run in a nested flow, such as `root/parallel[1]`."""

from contextvars import ContextVar

# A Run's task inherits its caller's context, so observers read this in their callbacks.
FLOW_PATH: ContextVar[str | None] = ContextVar("sergent_flow_path", default=None)
