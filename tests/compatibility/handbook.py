"""The program that wrote `kept/`, with `write`: long Texts in a store and in a folder.

Never write those files again once they are released: users hold files like them.
"""

import sqlite3
from contextlib import closing

import anyio
from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlStore
from tests.folder import disk

RULES = "".join(f"Rule {n}: the café shuts at {n} o'clock.\n" for n in range(60))
AMENDED = RULES.replace("Rule 3:", "Rule three 🕒:")
SHORTENED = AMENDED.replace("Rule 20: the café shuts at 20 o'clock.\n", "")
OLD, NEW = "shuts at 40", "opens at 40"


class Handbook(BaseModel):
    rules: sg.Text


class Reword(sg.Operation[Handbook]):
    old: str
    new: str

    def apply(self, scene, context):
        scene.rules = scene.rules.replace(self.old, self.new)


KIT = sg.configure_toolkit(Handbook, operations=[Reword])


def open_handbook(store):
    return sg.SharedSceneAuthority(
        Handbook(rules=RULES), store=store, name="handbook", policy="rebase"
    )


def as_saved(text):
    return text.replace("\n", "\r\n").encode("utf-8-sig")


def write(kept, root):
    with closing(SqlStore(f"sqlite:///{root / 'handbook.sqlite'}")) as store:
        handbook = open_handbook(store)
        for text in (AMENDED, SHORTENED):
            with handbook.edit() as draft:
                draft.scene.rules = text
        _keep_patch(kept / "handbook.patch.json", KIT, handbook, "reword")
    _copy(root / "handbook.sqlite", kept / "handbook.sqlite")

    folder = disk.opened(root / "notes", {"rules.md": as_saved(RULES)})
    disk.change(folder, {"rules.md": AMENDED})
    disk.change(folder, {"rules.md": SHORTENED})
    disk.change(folder, {"rules.md": None, "staff/rules.md": SHORTENED})
    _keep_patch(kept / "folder.patch.json", disk.KIT, folder, "replace", path="staff/rules.md")
    _copy(root / "notes/.sergent/history.db", kept / "folder.sqlite")


def _keep_patch(file, kit, authority, tool, **arguments):
    async def propose():
        async with sg.begin(kit, authority) as tx:
            await tx.call(tool, {"old": OLD, "new": NEW, **arguments})
            return tx.patch.to_json()

    file.write_text(anyio.run(propose), encoding="utf-8")


def _copy(database, to):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM INTO ?", [str(to)])
