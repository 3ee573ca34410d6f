"""Folders to test on."""

import json
import os
from pathlib import Path

import sergent as sg
from sergent.stores import Folder
from sergent.toolkits import for_folder

KIT = for_folder()
TO_3 = {"path": "a.md", "old": "three", "new": "3"}
READ = json.dumps(
    {"calls": [{"call": "read_file", "path": "a.md"}], "next": "continue", "message": ""}
)
REPLACE = json.dumps({"calls": [{"call": "replace", **TO_3}], "next": "finish", "message": "Done."})


def rounds_run(model):
    return sg.configure_plan_capable_run(
        KIT.scene_type, model=model, operations=KIT.operations, lookups=KIT.lookups
    )


def fill(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content if isinstance(content, bytes) else content.encode())


def on_disk(root):
    """Each file's bytes, and `None` for each empty directory, less Sergent's own."""
    found = {}
    for directory, names, files in os.walk(root):
        names[:] = [name for name in names if name != ".sergent"]
        place = Path(directory)
        found |= {str((place / f).relative_to(root)): (place / f).read_bytes() for f in files}
        if not (names or files) and place != root:
            found[str(place.relative_to(root))] = None
    return found


def opened(root, files=None, **options):
    fill(root, files or {})
    return sg.SharedSceneAuthority(Folder(root), **{"policy": "rebase"} | options)


def change(authority, texts, base=None):
    """`None` deletes."""
    with authority.edit(base) as draft:
        for path, text in texts.items():
            if text is None:
                del draft.scene.files[path]
            else:
                draft.scene.files[path] = text
    return draft.revision


def mode_of(path):
    return path.stat().st_mode & 0o7777
