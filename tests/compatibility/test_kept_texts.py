"""The log's splices, a folder's history and `sergent.patch.v3` open as they were first written."""

import json
import shutil
from pathlib import Path

import anyio
import pytest

import sergent as sg
from tests.compatibility.handbook import (
    AMENDED,
    KIT,
    NEW,
    OLD,
    RULES,
    SHORTENED,
    as_saved,
    open_handbook,
)
from tests.folder import disk

KEPT = Path(__file__).with_name("kept")


@pytest.fixture
def handbook(open_store, tmp_path):
    return open_handbook(open_store(f"sqlite:///{shutil.copy(KEPT / 'handbook.sqlite', tmp_path)}"))


@pytest.fixture
def root(tmp_path):
    history = (KEPT / "folder.sqlite").read_bytes()
    disk.fill(tmp_path, {"staff/rules.md": as_saved(SHORTENED), ".sergent/history.db": history})
    return tmp_path


def commit_kept(name, kit, authority):
    text = (KEPT / name).read_bytes()
    assert json.loads(text)["format"] == "sergent.patch.v3"
    return anyio.run(sg.commit_patch, kit, authority, kit.load_patch(text)).unwrap()


def test_the_log_gives_each_revision_and_undoes_an_early_one(handbook):
    assert [handbook.read(revision=n).scene.rules for n in range(3)] == [RULES, AMENDED, SHORTENED]
    handbook.undo(1)
    assert handbook.read().scene.rules == SHORTENED.replace("three 🕒", "3")


def test_the_patch_merges_with_later_typing(handbook):
    with handbook.edit() as draft:
        draft.scene.rules = "Preface\n" + SHORTENED
    scene = commit_kept("handbook.patch.json", KIT, handbook)
    assert scene.rules == "Preface\n" + SHORTENED.replace(OLD, NEW)


def test_the_folders_history_reads_and_undoes_to_the_first_bytes(root):
    folder = disk.opened(root)
    edits = [(c.before, c.after) for commit in folder.history()[:2] for c in commit.changes]
    assert edits == [(RULES, AMENDED), (AMENDED, SHORTENED)]
    for revision in (3, 2, 1):
        folder.undo(revision)
    assert disk.on_disk(root) == {"rules.md": as_saved(RULES)}


def test_the_folders_patch_merges_with_later_typing(root):
    disk.fill(root, {"staff/rules.md": as_saved("Preface\n" + SHORTENED)})
    commit_kept("folder.patch.json", disk.KIT, disk.opened(root))
    merged = "Preface\n" + SHORTENED.replace(OLD, NEW)
    assert disk.on_disk(root) == {"staff/rules.md": as_saved(merged)}
