"""Ready-made tools, for state that has no Operations of its own.

- `for_tables` lets a model read and edit any Scene of Tables, such as a SQL database.
- `for_folder` lets a model read and edit the text files in a folder.
- `skills` lets a model read a folder of instructions when it needs them.
"""

from sergent.toolkits.folder.tools import for_folder
from sergent.toolkits.skill_folder.lookup import skills
from sergent.toolkits.tables.tools import for_tables

__all__ = ["for_folder", "for_tables", "skills"]
