"""Ready-made Toolkits, for Scenes that have no Operations of their own."""

from sergent.toolkits.tables.tools import for_tables

__all__ = ["for_tables"]
