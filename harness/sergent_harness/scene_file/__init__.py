"""A Scene that lives in a JSON file, whose text changes only where the Scene does.

To save, both Scenes are turned into trees (`tree_of`). Each new value is matched to an old one
(`matching`), by identity where the rehearsal kept it (`tracker`). The old values are found in the
text (`placing`), the new content is put together (`drafting`) and spliced in, and the result must
read back as the new Scene (`read_back`).
"""

from sergent_harness.scene_file.file import SceneFile

__all__ = ["SceneFile"]
