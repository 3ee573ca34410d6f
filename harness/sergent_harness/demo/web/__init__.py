"""The demo's kanban board in a browser."""

from sergent_harness.demo.web.server import serve

__all__ = ["serve"]
