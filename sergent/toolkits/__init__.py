"""Ready-made Toolkits, for Scenes that have no Operations of their own, and stock lookups."""

from sergent.toolkits.folder.tools import for_folder
from sergent.toolkits.skill_folder.lookup import skills
from sergent.toolkits.tables.tools import for_tables

__all__ = ["for_folder", "for_tables", "skills"]
