"""What 0.1.0 stored still serves, although the diff now knows moves and the order of keys."""

import json
import shutil
import subprocess
import sys
from collections import OrderedDict, deque
from pathlib import Path

import anyio
import pytest

import sergent as sg
from sergent.scene.fingerprint import fingerprint
from sergent.scene.steps import apply_changes
from sergent_harness import read_runs, replay
from tests.compatibility.agenda import Note, PlainNote, open_agenda, run
from tests.needs import ROOT
from tests.scene.changing import run_that

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def store(open_store, tmp_path):
    return open_store(f"sqlite:///{shutil.copy(RELEASED / 'agenda.sqlite', tmp_path)}")


def test_its_log_gives_each_revision_in_order_and_in_todays_types(store):
    agenda = open_agenda(store)
    assert [list(agenda.read(revision=n).scene.owners) for n in (1, 2)] == [[*"abc"], [*"bc"]]
    scene = agenda.read().scene
    assert (type(scene.rooms), scene.rooms) == (sg.Table, {"attic": 1})
    assert scene.items[-2:] == [Note(text="pinned"), PlainNote(text="plain")]


def test_its_patch_commits(store):
    patch = run.load_patch((RELEASED / "patch.json").read_text())
    result = anyio.run(sg.commit_patch, run, open_agenda(store), patch)
    assert (result.unwrap().items[-1].text, result.scene.owners["b"]) == ("w", 1)
    assert len(result.changes) < len(patch.preview.changes)


def test_its_record_replays_the_same_and_still_shows_a_divergence():
    [recorded] = read_runs(RELEASED / "record.jsonl")
    assert replay(run, recorded).differences == ()
    other = replay(run, recorded).result.base.scene
    other.items[2].text = "other"
    differences = replay(run, recorded, scene=other, ignore_prompts=True).differences
    assert {each.aspect for each in differences} == {"changes"}


def test_its_eval_case_passes():
    arguments = ["eval", "tests.compatibility.agenda:run", RELEASED / "cases.json", "--no-cache"]
    command = [sys.executable, "-m", "sergent_harness", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_its_log_of_an_overfilled_deque_gives_what_it_read_itself():
    steps = [sg.Change((2,), sg.ABSENT, 3), sg.Change((2,), sg.ABSENT, 4), sg.Change((0,), 3, 99)]
    assert apply_changes(deque([1, 2], 2), steps) == deque([99, 4])


def test_its_patch_commits_although_its_view_had_sorted_an_ordered_dict():
    counting = run_that(lambda scene: scene.update(count=1)).evolve(view=None, rebase="view")
    scene = sg.SharedSceneAuthority({"jobs": OrderedDict(b=1, a=2)})
    document = json.loads(sg.run_blocking(counting, scene, "Count", commit=False).patch.to_json())
    document["view"] = fingerprint('{"jobs":{"a":2,"b":1}}')
    del document["digest"]
    patch = counting.load_patch(json.dumps(document | {"digest": fingerprint(document)}))
    assert anyio.run(sg.commit_patch, counting, scene, patch).unwrap()["count"] == 1
