"""A Scene that lives in a JSON file, whose text changes only where the Scene does.

People edit the file too, so a save must keep its comments, its layout and any keys that the Scene's
types do not declare, even in a row that has moved. Saving has five steps:

1. `tree` turns the old Scene and the new one into trees.
2. `matching` pairs each new value with an old one, helped by object identity (`identity`).
3. `places` finds the old values in the text.
4. `new_content` works out what the file is to hold, and `jsonc.splice` writes it.
5. `read_back` checks that the text reads back as the new Scene. If not, nothing is written.
"""

from sergent_harness.scene_file.file import SceneFile

__all__ = ["SceneFile"]
