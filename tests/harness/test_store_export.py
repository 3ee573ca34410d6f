"""`sergent store export`."""

import json
import shutil
import stat

import pytest
from pydantic import SecretStr

import sergent as sg
from sergent.stores import Folder
from tests.harness.test_store_command import board, on, terminal
from tests.stores.stored_scene import retitle
from tests.stores.test_checking import FILLER, LONG, commit_to_a_table
from tests.stores.test_migration import RELEASED

__all__ = ["board", "on", "terminal"]


def history(on, name):
    return [json.loads(line) for line in on("export", name, "--history").stdout.splitlines()]


def test_a_scene_is_its_json_at_any_revision(on, board, store):
    retitle(board, FILLER)
    retitle(board, "Six")
    store.prune("board", before=2)
    for revision in range(2, 7):
        exported = json.loads(on("export", "board", "--revision", revision).stdout)
        assert exported == board.read(revision=revision).scene.model_dump()
    assert json.loads(on("export", "board").stdout) == exported
    for revision in (1, 7):
        assert "from 2 to 6" in on("export", "board", "--revision", revision, code=2).stderr
    assert "Leave out" in on("export", "board", "--revision", 2, "--history", code=2).stderr
    assert [commit["revision"] for commit in history(on, "board")] == [3, 4, 5, 6]


def test_text_stays_readable_and_controls_are_escaped(on, board):
    retitle(board, title := "Ünï 日本 [red]\x1b[2J\x9b\x7f\u202e\ud83d")
    told = on("export", "board").stdout
    assert "Ünï 日本 [red]\\u001b[2J\\u009b\\u007f\\u202e\\ud83d" in told
    assert json.loads(told)["cards"]["c0"]["title"] == title


def test_every_kind_of_value_has_a_plain_form(sergent, tmp_path):
    path = shutil.copy(RELEASED, tmp_path)
    told = sergent("store", "export", "zoo", "--database", path).stdout
    commits = sergent("store", "export", "zoo", "--history", "--database", path).stdout
    assert "hunter2" not in told + commits and "2000-01-01" not in told + commits
    animals = json.loads(told, parse_constant=pytest.fail)["animals"]
    assert animals["models"][0]["password"] == "**********"
    assert animals["records"][-1] == {"x": 1, "y": "RED"}
    assert animals["moments"][0] == "2026-03-28T08:00:00+01:00"
    assert animals["collections"][:4] == [[], [1, [2]], ["a", 1], [{"parts": [1]}]]
    assert animals["collections"][-1] == {"2": {"parts": []}, "1": None}
    assert animals["keys"][1][:2] == [[1, "a"], ["1", "b"]]
    del animals["keys"], animals["models"]  # which have keys of their own that start with $
    assert '"$' not in json.dumps(animals)


def test_history_has_each_commits_details_and_changes(on, board):
    board.undo(4, metadata={"token": SecretStr("hunter2")})
    first, *_, undo = history(on, "board")
    commit = board.history()[0]
    assert (first["run_id"], first["committed_at"]) == (
        commit.run_id,
        commit.committed_at.isoformat(),
    )
    assert first["effects"] == [{"id": commit.effects[0].id, "data": {"added": 5}}]
    assert first["operations"][0]["amount"] == 5
    assert (undo["undoes"], undo["metadata"]) == (4, {"token": "**********"})
    assert undo["changes"] == [
        {"path": ["cards", "c0", "title"], "before": "Four", "after": "Three"}
    ]


def test_history_spells_out_the_logs_short_forms(on, store):
    initial = {"text": LONG, "set": set(range(500)), "order": {"a": 1, "b": 2, "c": 3, "d": 4}}
    scene = sg.SharedSceneAuthority(initial, name="forms", store=store)
    with scene.edit() as draft:
        draft.scene["text"] += "End"
        draft.scene["set"] ^= {7, 500}
        draft.scene["order"] = {"b": 2, "c": 3, "a": 1}
    [commit] = history(on, "forms")
    assert commit["changes"] == [
        {"path": ["text"], "splices": [{"at": len(LONG), "old": "", "new": "End"}]},
        {"path": ["set"], "removed": [7], "added": [500]},
        {"path": ["order", "d"], "before": 4},
        {"path": ["order", "a"], "moved_before": None},
    ]


def test_a_source_has_only_its_history(on, store, database_url, tmp_path):
    commit_to_a_table(store, database_url)
    notes = sg.SharedSceneAuthority(Folder(tmp_path), name="notes", store=store)
    for text in (LONG, LONG + "End"):
        with notes.edit() as draft:
            draft.scene.files["a.md"] = text

    assert "Give --history" in on("export", "shop", code=2).stderr
    row = {"id": 1, "title": "One", "column": "todo"}
    assert history(on, "shop")[0]["changes"] == [{"path": ["card"], "after": row}]
    assert [commit["changes"] for commit in history(on, "notes")] == [
        [{"path": ["files", "a.md"], "after": LONG}],
        [{"path": ["files", "a.md"], "splices": [{"at": len(LONG), "old": "", "new": "End"}]}],
    ]


def test_a_file_is_private_and_is_replaced_only_after_a_yes(on, board, tmp_path):
    file = tmp_path / "board.json"
    on("export", "board", "--output", file)
    assert file.read_text() == (first := on("export", "board").stdout)
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    retitle(board, "Later")
    on("export", "board", "--output", file, code=3)
    on("export", "bored", "--output", file, "--yes", code=2)
    assert file.read_text() == first
    on("export", "board", "--output", file, input="y\n")
    assert "Later" in file.read_text()
    assert "cannot be written" in on("export", "board", "-o", "no/such.json", code=2).stderr


def test_the_database_is_never_the_output(sergent, tmp_path):
    path = shutil.copy(RELEASED, tmp_path / "app.db")
    sergent("store", "export", "board", "--database", path, "-o", "app.db", "--yes", code=2)
    assert path.read_bytes() == RELEASED.read_bytes()
