"""Which part of a Scene counts as one row, seen through which edits conflict."""

import dataclasses

import attrs
import pytest
from pydantic import BaseModel, Field

import sergent as sg
from tests.authority.two_boards import FINISH, Assign, Card, conflicts, overtaken, paths, planning


def clash(authority, first, second):
    """The rows over which two edits from one base conflict."""
    base = authority.read()
    with authority.edit() as draft:
        first(draft.scene)
    try:
        with authority.edit(base) as draft:
            second(draft.scene)
    except sg.Conflict as conflict:
        return paths(conflict.conflicts)
    return []


def sets(*path, to="changed"):
    def change(scene):
        for key in path[:-1]:
            scene = scene[key] if hasattr(scene, "__getitem__") else getattr(scene, key)
        if hasattr(scene, "__setitem__"):
            scene[path[-1]] = to
        else:
            setattr(scene, path[-1], to)

    return change


def test_a_person_who_reassigns_a_card_stops_a_run_that_would_move_it(any_board):
    result = overtaken(any_board, planning(FINISH), Assign(card="c1", to="ann"))

    assert paths(conflicts(result)) == [["cards", "c1"]]


@dataclasses.dataclass
class DataclassCard:
    column: str = "todo"
    owner: str = ""


@attrs.define
class AttrsCard:
    column: str = "todo"
    owner: str = ""


@pytest.mark.parametrize("record", [Card, DataclassCard, AttrsCard])
def test_a_record_in_a_mapping_is_a_row_at_any_depth(share, record):
    def teams():
        scene = {"eu": {"web": {"c1": record(), "c2": record()}}}
        return share(scene, scene_type=dict[str, dict[str, dict[str, record]]])

    move = sets("eu", "web", "c1", "column")

    assert clash(teams(), move, sets("eu", "web", "c2", "column")) == []
    assert clash(teams(), move, sets("eu", "web", "c1", "owner")) == [["eu", "web", "c1"]]


class Project(BaseModel):
    name: str = ""
    tasks: dict[str, Card] = {"t1": Card(), "t2": Card()}


class Settings(BaseModel):
    theme: str = ""
    language: str = ""


class Workspace(BaseModel):
    projects: dict[str, Project] = {"p": Project(), "q": Project()}
    lanes: list[Project] = [Project(name="first"), Project(name="second")]
    settings: Settings = Settings()
    tags: set[str] = set()


TASKS = [("projects", "*", "tasks", "*")]
T1, T2 = (sets("projects", "p", "tasks", task, "column") for task in ("t1", "t2"))
CASES = {
    "the outermost record is the row": ((), T1, T2, [["projects", "p"]]),
    "its neighbour is another": ((), T1, sets("projects", "q", "name"), []),
    "without one, two keys": ((), sets("settings", "theme"), sets("settings", "language"), []),
    "a list is one value": ((), sets("lanes", 0, "name"), sets("lanes", 1, "name"), [["lanes"]]),
    "a set is one value": (
        *((), lambda scene: scene.tags.add("a"), lambda scene: scene.tags.add("b")),
        [["tags"]],
    ),
    "a pattern makes rows finer": (TASKS, T1, T2, []),
    "a finer row still conflicts": (
        *(TASKS, T1, sets("projects", "p", "tasks", "t1", "owner")),
        [["projects", "p", "tasks", "t1"]],
    ),
    "a pattern makes rows coarser": (
        *([("projects",)], T1, sets("projects", "q", "name")),
        [["projects"]],
    ),
    "the longest pattern wins": ([("projects",), *TASKS], T1, T2, []),
    "deleting what holds a changed row": (
        *(TASKS, T1, lambda scene: scene.projects.pop("p")),
        [["projects", "p"]],
    ),
    "adding a row to what has been deleted": (
        TASKS,
        lambda scene: scene.projects.pop("p"),
        sets("projects", "p", "tasks", "t3", to=Card()),
        [["projects", "p", "tasks", "t3"]],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_rows_of_a_typed_scene(share, case):
    rows, first, second, expected = CASES[case]

    assert clash(share(Workspace(), rows=rows), first, second) == expected


def test_rows_of_a_json_scene_are_two_keys_deep_unless_a_pattern_says_otherwise(share):
    scene = Workspace().model_dump(mode="json")

    assert clash(share(scene), T1, T2) == [["projects", "p"]]
    assert clash(share(scene, rows=TASKS), T1, T2) == []


@pytest.mark.parametrize(
    "in_the_first_lane",
    [sets("lanes", 0, "tasks", "t3", to=Card()), sets("lanes", 0, "tasks", "t1", "owner")],
    ids=["a new record", "an equal record"],
)
def test_a_row_never_hangs_from_a_list_index(share, in_the_first_lane):
    def insert_a_lane(scene):
        scene.lanes.insert(0, Project(name="trash"))

    assert clash(share(Workspace()), insert_a_lane, in_the_first_lane) == [["lanes"]]


def test_true_is_a_change_from_one_and_key_order_is_none(share):
    scene = {"cards": {"c1": {"size": 1, "owner": "ann"}}}
    reassign = sets("cards", "c1", "owner")
    reordered = sets("cards", "c1", to={"owner": "ann", "size": 1.0})

    assert clash(share(scene), reordered, reassign) == []
    assert clash(share(scene), sets("cards", "c1", "size", to=True), reassign) == [["cards", "c1"]]


class Account(BaseModel):
    name: str = ""
    token: str = Field("hunter2", exclude=True)


def test_a_hidden_field_conflicts_and_stays_hidden():
    accounts = sg.SharedSceneAuthority({"a": Account()})
    with accounts.edit() as draft:
        draft.scene["a"].token = "hunter3"

    with pytest.raises(sg.Conflict) as caught, accounts.edit(0) as draft:
        draft.scene["a"].name = "ann"

    assert paths(caught.value.conflicts) == [["a"]]
    assert "hunter" not in f"{caught.value} {caught.value.conflicts}"
