import json
from datetime import date

import attrs
import pytest
from pydantic import BaseModel, Field, SecretStr
from pyrsistent import pmap, pvector
from pyrsistent.typing import PMap, PVector

import sergent as sg
from sergent_harness import InputError
from sergent_harness.scene_file import SceneFile
from sergent_harness.scene_json import scene_from_json, scene_to_json


class Task(BaseModel):
    due_on: date = Field(alias="dueOn")
    done: bool = False


class Project(BaseModel):
    tasks: list[Task]
    token: SecretStr


@attrs.frozen
class Shelf:
    books: PMap[int, PVector[date]]
    tasks: sg.Table[str, Task]
    below: "Shelf | None" = None


def test_attrs_pyrsistent_and_tables_read_back():
    empty = Shelf(pmap(), sg.Table())
    shelf = Shelf(pmap({1: pvector([date.max])}), sg.Table({"t": Task(dueOn=date.min)}), empty)
    assert scene_from_json(Shelf, scene_to_json(shelf), "It") == shelf
    with pytest.raises(InputError, match="at books/1/0"):
        scene_from_json(Shelf, {"books": {"1": ["soon"]}, "tasks": {}}, "It")


def test_saving_keeps_the_digits_of_numbers_and_the_keys_in_nested_lists(tmp_path):
    path = tmp_path / "weeks.json"
    text = '{"a": [[{"dueOn": "2026-01-01", "sum": 12345678901234567.89, "fee": 19.90}]]}\n'
    path.write_text(text)
    file = SceneFile(path, dict[str, list[list[Task]]])
    file.save({"a": [[Task(dueOn=date(2026, 1, 2))]]})
    assert path.read_text() == text.replace("01-01", "01-02")


def test_a_model_inside_another_class_is_saved_under_its_aliases(tmp_path):
    path = tmp_path / "shelf.json"
    path.write_text('{"books": {}, "tasks": {"t": {"dueOn": "2026-01-01"}}}')
    SceneFile(path, Shelf).save(Shelf(pmap(), sg.Table({"t": Task(dueOn=date.max)})))
    assert json.loads(path.read_text())["tasks"] == {"t": {"dueOn": "9999-12-31"}}


def test_saving_changes_only_what_changed(tmp_path):
    tasks = [{"dueOn": f"2026-01-0{day}", "note": day} for day in (1, 2, 3)]
    path = tmp_path / "project.json"
    path.write_text(json.dumps({"$schema": "x", "token": "s3", "tasks": tasks}, indent="\t"))
    file = SceneFile(path, Project)
    scene = file.scene.model_copy(deep=True)
    scene.token = SecretStr("new")
    with pytest.raises(InputError, match="would not read back the same at token"):
        file.save(scene)
    scene.token, scene.tasks[2].done = file.scene.token, True
    del scene.tasks[0]
    file.save(scene)
    wanted = {"$schema": "x", "token": "s3", "tasks": [tasks[1], tasks[2] | {"done": True}]}
    assert path.read_text() == json.dumps(wanted, indent="\t")
