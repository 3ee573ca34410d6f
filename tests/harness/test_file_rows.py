"""Each row of a Scene's file keeps its own undeclared keys, or the file is left alone."""

import json
import random
import sys
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Annotated

import attrs
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
)
from pyrsistent import PRecord, field
from typing_extensions import TypedDict

import sergent as sg
from sergent_harness.cli import run as run_command
from sergent_harness.scene_file import SceneFile
from tests.harness.scene_files import Replace, run_of


class Task(BaseModel):
    title: str
    done: bool = False


class Plan(BaseModel):
    todo: list[Task] = []
    later: list[Task] = []
    named: sg.Table[str, Task] = sg.Table()
    first: Task | None = None


@dataclass(frozen=True)
class Note:
    title: str
    votes: int = 0


@dataclass(frozen=True)
class Item:
    id: int
    title: str


class Finished(Task):
    by: str = "me"


class Board(BaseModel):
    todo: list[Task]
    finished: list[Finished] = []


class Ticket(BaseModel):
    id: int
    title: str
    status: str


def rows(*titles):
    return [{"title": title, "ticket": number} for number, title in enumerate(titles)]


A, B, C = rows("a", "b", "c")


def test_rows_are_followed_through_edits_sorts_moves_and_inserts_or_removals(edit):
    def shake(seed, todo, later, new):
        rng = random.Random(seed)
        for _ in range(6):
            here, there = rng.choice([todo, later]), rng.choice([todo, later])
            step, at = rng.randrange(4), rng.randrange(len(here) or 1)
            if step == 0:
                rng.shuffle(here)
            elif step == 1 and seed % 2:
                here.insert(at, new(title=rng.choice("ab")))
            elif here and step == 1:
                del here[at]
            elif here and step == 2:
                there.append(here.pop(at))
            elif here:
                (here[at] if new is dict else vars(here[at]))["title"] = rng.choice("abc")

    for seed in range(60):
        given = rows(*"aababa")
        wanted = {"todo": given[:4], "later": given[4:]}
        found = edit(Plan, wanted, lambda s, seed=seed: shake(seed, s.todo, s.later, Task))
        shake(seed, *wanted.values(), dict)
        for row in found["todo"] + found["later"]:
            assert "ticket" not in row or "done" not in row
            row.pop("done", None)
        assert found == wanted, seed


def test_a_row_moved_to_a_key_or_a_field_keeps_its_keys_and_leaves_none_behind(edit):
    def change(plan):
        plan.named["y"] = plan.named.pop("x")
        plan.named["y"].title = "renamed"
        plan.named["x"] = Task(title="new")
        plan.named["z"], plan.first = plan.first, plan.todo.pop()

    assert edit(Plan, {"todo": [A], "named": {"x": B}, "first": C}, change) == {
        "todo": [],
        "named": {"y": B | {"title": "renamed"}, "x": {"title": "new"}, "z": C},
        "first": A,
    }


def test_a_copy_of_a_row_is_a_new_row(edit):
    found = edit(Plan, {"todo": [A]}, lambda s: s.todo.insert(0, s.todo[0].model_copy()))
    assert found == {"todo": [{"title": "a"}, A]}


def test_a_typed_dict_keeps_its_keys_in_the_files_order(edit):
    class Row(TypedDict):
        title: str
        size: int

    def change(scene):
        scene.reverse()
        scene[0]["size"] = 3

    before = '[{"x": 1, "size": 1, "title": "a"}, {"size": 1, "x": 2, "title": "a"}]'
    after = '[{"size": 3, "x": 2, "title": "a"}, {"x": 1, "size": 1, "title": "a"}]'
    assert edit(list[Row], before, change) == after


def test_rebuilt_rows_are_known_by_their_text_their_id_or_their_key(edit):
    found = edit(list[Note], [A, B, C], lambda s: Replace([replace(n, votes=1) for n in s[:0:-1]]))
    assert found == [C | {"votes": 1}, B | {"votes": 1}]
    items = [A | {"id": 1}, B | {"id": 2}]
    found = edit(list[Item], items, lambda s: Replace([Item(3, "new"), replace(s[1], title="z")]))
    assert found == [{"id": 3, "title": "new"}, items[1] | {"title": "z"}]
    found = edit(dict[str, Note], {"x": A, "y": B}, lambda s: s.update(x=Note("z")))
    assert found == {"x": A | {"title": "z"}, "y": B}
    notes = {"p": [A], "q": [B]}
    found = edit(dict[str, list[Note]], notes, lambda s: s["q"].append(Note(s["p"].pop().title, 1)))
    assert found == {"p": [], "q": [B, A | {"votes": 1}]}


@attrs.frozen
class Evolved:
    title: str


class Persistent(PRecord):
    title = field(str)


@pytest.mark.parametrize(
    ("cls", "retitled"),
    [
        (Task, lambda row, title: row.model_copy(deep=True).model_copy(update={"title": title})),
        (Note, lambda row, title: replace(deepcopy(row), title=title)),
        (Evolved, lambda row, title: attrs.evolve(row, title=title)),
        (Persistent, lambda row, title: row.set(title=title)),
    ],
)
def test_a_copy_stands_for_its_row_even_if_rows_trade_all_their_values(edit, cls, retitled):
    def trade(s):
        return Replace([retitled(s[2], "z"), retitled(s[0], "b"), retitled(s[1], "a")])

    found = edit(list[cls], [A, B, C], trade)
    assert found == [C | {"title": "z"}, A | {"title": "b"}, B | {"title": "a"}]
    assert sys.getprofile() is None


def test_rows_built_anew_are_known_by_what_sets_them_apart(edit):
    found = edit(list[Note], [A, B, C], lambda s: Replace([Note("c", 7), s[0], Note("b")]))
    assert found == [C | {"votes": 7}, A, B]


def test_a_failing_operation_leaves_no_profiler_behind(edit):
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        edit(list[Note], [A], lambda s: 1 / 0)
    assert sys.getprofile() is None


def test_equal_rows_of_a_copy_keep_their_order(edit):
    def change(notes):
        return Replace([deepcopy(notes[0]), replace(notes[1], votes=1), deepcopy(notes[2])])

    first, middle, last = rows("a", "b", "a")
    assert edit(list[Note], [first, middle, last], change) == [first, middle | {"votes": 1}, last]


@pytest.mark.parametrize(
    ("scene_type", "data", "change", "place"),
    [
        (list[Task], [A, B], lambda s: s.__setitem__(1, Task(title="z")), "1"),
        (list[Note], [A], lambda s: Replace([Note("z")]), "0"),
        (list[Note], rows("a", "a"), lambda s: Replace([Note("a")]), "0"),
        (list[Note], rows("a", "a", "b"), lambda s: Replace([Note(n.title) for n in s[::-1]]), "0"),
        (
            list[Note],
            [A | {"votes": 0}, B | {"title": "a", "votes": 1}],
            lambda s: Replace([Note(note.title, 1 - note.votes) for note in s]),
            "0",
        ),
        (
            list[Note],
            [A | {"votes": 1}, B | {"votes": 2}],
            lambda s: Replace([Note("b", 1), Note("a", 2)]),
            "0",
        ),
        (list[Note], [A], lambda s: Replace([replace(s[0], title=t) for t in "yz"]), "0"),
        (list[Item], [A | {"id": 1}, B | {"id": 2}], lambda s: Replace([s[0], Item(2, "z")]), "1"),
        (list[Item], [A | {"id": 1}, A | {"id": 2}], lambda s: Replace([s[0], Item(9, "a")]), "1"),
        (list[Item], [A | {"id": 1}, B | {"id": 2}], lambda s: Replace([Item(1, "b")]), "0"),
        (Plan, {"first": A}, lambda s: setattr(s, "first", Task(title="z")), "first"),
        (Plan, {"named": {"x": A}}, lambda s: s.named.update(x=Task(title="z")), "named/x"),
        (
            Plan,
            {"todo": [A]},
            lambda s: s.later.append(Task(title=s.todo.pop().title.upper())),
            "todo/0",
        ),
        (
            Board,
            {"todo": [A, B]},
            lambda s: s.finished.append(Finished(**s.todo.pop().model_dump())),
            "todo/1",
        ),
        (
            list[Ticket],
            [A | {"id": 1, "status": "open"}, B | {"id": 2, "status": "open"}],
            lambda s: s.__setitem__(1, Ticket(id=2, title="z", status="open")),
            "1",
        ),
    ],
)
def test_a_row_that_may_or_may_not_be_an_old_one_is_refused(edit, scene_type, data, change, place):
    told = edit.refusal(scene_type, data, change)
    assert f"row at {place} has" in told and "(ticket)" in told and "Declare" in told


def test_with_nothing_undeclared_a_rebuilt_row_takes_the_old_ones_place(edit):
    before = '[{"title": "a"}, // mine\n {"votes": 1e0, "title": "b"}]'
    after = edit(list[Note], before, lambda s: Replace([Note("y"), Note("z", 1)]))
    assert after == before.replace('"a"', '"y"').replace('"b"', '"z"')


def test_rows_that_a_validator_sorts_or_a_set_holds_keep_their_keys(edit):
    in_order = Annotated[list[Task], AfterValidator(lambda s: sorted(s, key=lambda t: t.title))]
    found = edit(in_order, [C, A, B], lambda s: setattr(s[0], "done", True))
    assert found == [C, A | {"done": True}, B]
    found = edit(set[Note], [C, A, B], lambda s: s.remove(Note("a")))
    assert found == [C, B]


def test_sorted_rows_are_told_apart_by_converted_values_and_by_defaults(edit):
    class Event(BaseModel):
        at: datetime
        title: str
        rank: int = 0

    def change(events):
        for event, title in zip(events, "yz", strict=True):
            event.title = title

    in_order = AfterValidator(lambda s: sorted(s, key=lambda event: (event.at, event.rank)))
    late = {"at": "2026-02-01T09:00", "title": "a", "ticket": 1}
    for differences in ({"at": "2026-01-01T09:00"}, {"rank": -1}):
        early = late | differences | {"ticket": 2}
        found = edit(Annotated[list[Event], in_order], [late, early], change)
        assert found == [late | {"title": "z"}, early | {"title": "y"}]


def test_a_row_that_a_validator_drops_is_not_taken_for_its_namesake(edit):
    pending = Annotated[list[Task], AfterValidator(lambda s: [t for t in s if not t.done])]
    found = edit(
        pending, [B | {"title": "a", "done": True}, A], lambda s: setattr(s[0], "title", "z")
    )
    assert found == [B | {"title": "a", "done": True}, A | {"title": "z"}]


def test_text_that_a_validator_tidies_is_found_in_a_set(edit):
    tags = set[Annotated[str, AfterValidator(lambda tag: tag.strip().lower())]]
    assert edit(tags, ["Bug", " UI", "docs"], lambda s: s.remove("bug")) == [" UI", "docs"]


@pytest.mark.parametrize(
    ("declared", "reshape", "written", "change"),
    [
        (list[Task], lambda row: [row], lambda row: row, lambda s: s.rows.append(Task(title="z"))),
        (
            dict[str, Task],
            lambda rows: {row["title"]: row for row in rows},
            lambda row: [row],
            lambda s: setattr(s.rows["a"], "done", True),
        ),
        (
            list[Task] | None,
            lambda row: [row],
            lambda row: row,
            lambda s: vars(s).update(rows=None, other=[Task(title="z"), *s.rows]),
        ),
    ],
)
def test_what_a_validator_reshapes_is_rewritten_only_if_no_key_is_lost(
    edit, declared, reshape, written, change
):
    shape = type(written(A))

    class Sheet(BaseModel):
        rows: Annotated[declared, BeforeValidator(lambda v: reshape(v) if type(v) is shape else v)]
        other: list[Task] = []

    told = edit.refusal(Sheet, {"rows": written(A)}, change)
    assert "gives rows another shape" in told and "(ticket)" in told
    wanted = Sheet(rows=written(A))
    change(wanted)
    assert Sheet(**edit(Sheet, {"rows": written({"title": "a"})}, change)) == wanted


def test_a_root_that_becomes_a_child_takes_its_keys_along(edit):
    class Tree(BaseModel):
        title: str
        children: list["Tree"] = []

    found = edit(Tree, A, lambda s: Replace(Tree(title="top", children=[s])))
    assert found == {"title": "top", "children": [A]}


def test_a_row_that_is_there_twice_is_written_twice_as_it_was(edit):
    assert edit(list[Task], [A, B], lambda s: s.insert(0, s[1])) == [B, A, B]


def test_keys_keep_their_spelling_and_a_new_row_follows_its_neighbour(edit):
    class Row(BaseModel):
        due_on: int = Field(alias="dueOn")
        size: int = Field(0, validation_alias=AliasChoices("sz", "s"), serialization_alias="out")
        deep: int = Field(0, validation_alias=AliasPath("meta", "at", 1))
        tags: list[str] = Field(default_factory=list)

    def change(scene):
        for row in scene.values():
            row.due_on, row.size = 2, 2
        scene[1].deep = 2
        scene[3] = Row(dueOn=3)

    before = {"01": {"dueOn": 1, "meta": {"at": [0, 1], "x": 0}}, "2": {"s": 1, "due_on": 1}}
    assert json.dumps(edit(dict[int, Row], before, change)) == json.dumps(
        {
            "01": {"dueOn": 2, "meta": {"at": [0, 2], "x": 0}, "s": 2},
            "2": {"s": 2, "due_on": 2},
            "3": {"due_on": 3, "s": 0},
        }
    )


def test_a_moved_row_keeps_its_secret(edit):
    class Login(BaseModel):
        token: SecretStr
        uses: int

    def change(logins):
        logins.reverse()
        logins[0].uses = 1

    before = [{"token": "a", "uses": 0}, {"token": "b", "uses": 0}]
    assert edit(list[Login], before, change) == [{"token": "b", "uses": 1}, before[0]]


def test_the_command_follows_rows_and_refuses_before_it_asks(sergent, edit, monkeypatch):
    def change(tasks):
        tasks[0].title = "z"
        tasks.reverse()

    this = sys.modules[__name__]
    arguments = ("run", f"{__name__}:run", "--scene", edit.path, "Change it")
    edit.read(list[Task], [A, B])
    monkeypatch.setattr(this, "run", run_of(list[Task], change), raising=False)
    sergent(*arguments, "--yes")
    assert json.loads(edit.path.read_text()) == [B, A | {"title": "z"}]
    monkeypatch.setattr(this, "run", run_of(list[Task], lambda s: Replace([Task(title="y")])))
    monkeypatch.setattr(run_command, "_agrees", pytest.fail)
    assert "scene.json is unchanged" in sergent(*arguments, code=2).stderr
    monkeypatch.setattr(this, "run", run_of(list[Task], lambda s: Replace([Task(title="y")])))
    assert "scene.json is unchanged" in sergent(*arguments, "--dry-run", code=2).stderr


def test_the_work_on_a_long_list_grows_with_its_length(edit):
    def calls(count):
        edit.read(list[Note], rows(*map(str, range(count))))
        file, made = SceneFile(edit.path, list[Note]), []
        scene = [replace(note, votes=1) for note in reversed(file.scene)]
        sys.setprofile(lambda *_: made.append(None))
        try:
            file.text_for(scene)
        finally:
            sys.setprofile(None)
        return len(made)

    assert calls(400) < 4.5 * calls(100)
