"""Cost follows the change. Work is counted as lines of Python run, and never timed."""

import dataclasses
import enum
import random
import sys
from collections import OrderedDict
from datetime import date, timedelta
from typing import Annotated
from uuid import UUID

import anyio
import pytest
import sqlalchemy as sa
from pydantic import BaseModel, PlainSerializer, computed_field, field_serializer
from pyrsistent import pmap

import sergent as sg
from sergent.flows import SceneLookup, invoke, with_lookups
from sergent.scene.shapes import REFUSED
from sergent.stores.log.schema import commits
from sergent.stores.store import database_of
from tests.scene.changing import default_view, mutate, run_that


def lines_run(work):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    outer = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(outer)
    return count


def growth(prepare, small, large):
    prepare(small)()  # classes are described on first use
    return lines_run(prepare(large)) / lines_run(prepare(small))


def put(authority, value, **options):
    with authority.edit(**options) as draft:
        draft.scene["it"] = value


def nest(depth, bottom, wrap):
    for _ in range(depth):
        bottom = wrap(bottom)
    return bottom


def shuffled(items):
    return random.Random(1).sample(items, len(items))


LINEAR = {
    "a list in a list": lambda n: ([[0] * n], [[1] * n]),
    "a dict in a list": lambda n: ([dict.fromkeys(range(n), 0)], [dict.fromkeys(range(n), 1)]),
    "a shuffle": lambda n: (list(range(n)), shuffled(range(n))),
    "a shuffle of repeats": lambda n: ([0, 1, 2] * n, shuffled([0, 1, 2] * n)),
    "a shuffle of keys": lambda n: (dict.fromkeys(range(n)), dict.fromkeys(shuffled(range(n)))),
    "a reversed Table": lambda n: tuple(sg.Table((k, 0) for k in range(n)[::s]) for s in (1, -1)),
    "an emptied Table": lambda n: (sg.Table(dict.fromkeys(range(n))), sg.Table()),
    "a pmap": lambda n: tuple(pmap(dict.fromkeys(range(n), count)) for count in (0, 1)),
    "many sets": lambda n: tuple([{*range(20), (k, s)} for k in range(n)] for s in (0, 1)),
    "nested lists that all grew": lambda n: (
        nest(n // 40, [], lambda inner: [inner]),
        nest(n // 40, [], lambda inner: ["new", inner, "new"]),
    ),
    "a change at the bottom": lambda n: tuple(
        nest(n // 40, bottom, lambda inner: [[0], inner, [0]]) for bottom in (0, 1)
    ),
}


@pytest.mark.parametrize("case", LINEAR)
def test_to_merge_show_and_rewind_a_change_is_linear(case):
    def prepare(size):
        before, after = LINEAR[case](size)
        authority = sg.SharedSceneAuthority({"it": before})
        mutate(authority, lambda scene: scene.update(other=1))

        def work():
            put(authority, after, base=0)
            list(authority.history(limit=1)[0].changes)
            assert authority.read(revision=0).scene["it"] == before

        return work

    assert growth(prepare, 160, 960) < 9


@pytest.mark.parametrize("key", [lambda n: UUID(int=n), lambda n: (n, date.min)])
def test_to_put_back_rows_whose_neighbours_have_gone_is_linear(key):
    def prepare(size):
        authority = sg.SharedSceneAuthority(sg.Table({key(n): n for n in range(size)}))
        mutate(authority, lambda rows: [rows.pop(key(n)) for n in range(0, size, 2)])
        mutate(authority, sg.Table.clear)
        return lambda: authority.undo(1)

    assert growth(prepare, 256, 1024) < 6


def test_to_refuse_too_deep_a_scene_looks_at_each_value_once():
    def prepare(depth):
        scene = nest(depth, [], lambda inner: [inner, inner])  # as a tree, it is endless

        def work():
            with pytest.raises(sg.InvalidScene, match="nested too deeply"):
                sg.SharedSceneAuthority(scene)

        return work

    assert growth(prepare, 1000, 8000) < 9


TABLE_WORK = {
    "popitem": lambda rows: [rows.popitem() for _ in range(200)],
    "the last key": lambda rows: [next(reversed(view)) for view in (rows, rows.items())],
    "remove": lambda rows: rows.pop(500),
    "move": lambda rows: rows.update({500: rows.pop(500)}),
    "add a nested Table": lambda rows: rows.update({-1: {"a": 1}}),
}


@pytest.mark.parametrize("case", TABLE_WORK)
def test_work_on_a_table_and_its_undo_do_not_grow_with_it(case, monkeypatch):
    monkeypatch.setitem(REFUSED, type("Mapped", (), {}), "so that new values are searched")

    def prepare(size):
        rows = {key: {} for key in range(size)}
        authority = sg.SharedSceneAuthority(rows, scene_type=sg.Table[int, sg.Table[str, int]])
        mutate(authority, len)

        def work():
            authority.undo(mutate(authority, TABLE_WORK[case]).revision)
            authority.read(revision=0)

        return work

    assert growth(prepare, 1024, 16384) < 1.5


def test_popping_every_row_is_linear():
    def prepare(size):
        rows = sg.Snapshot(sg.Table(dict.fromkeys(range(size)))).scene
        return lambda: [rows.popitem() for _ in range(size)]

    assert growth(prepare, 200, 2000) < 11


@dataclasses.dataclass(frozen=True)
class Key:
    number: int


KEYS = {
    "str": str,
    "int": int,
    "UUID": lambda number: UUID(int=number),
    "date": lambda number: date.min + timedelta(number),
    "tuple": lambda number: (number, "a"),
    "enum": enum.Enum("Many", [f"M{number}" for number in range(1, 3000)]),
    "record": Key,
}


@pytest.mark.parametrize("kind", KEYS)
def test_a_stored_patch_that_conflicts_finds_its_rows_without_a_scan(kind):
    gone, edited = KEYS[kind](90), KEYS[kind](99)
    run = run_that(lambda rows: [rows[key].append(1) for key in (gone, edited)])

    def prepare(size):
        rows = sg.Table({KEYS[kind](number): [] for number in range(1, size)})
        authority = sg.SharedSceneAuthority(rows, policy="rebase")
        text = sg.run_blocking(run, authority, "Do it", commit=False).patch.to_json()
        with authority.edit() as draft:
            del draft.scene[gone]
            draft.scene[edited].append(2)

        def work():
            error = anyio.run(sg.commit_patch, run, authority, run.load_patch(text)).error
            conflicts = error.metadata["scene_metadata"]["conflicts"]
            assert [row["current"] for row in conflicts] == [None, [2]]

        return work

    assert growth(prepare, 100, 3000) < 1.2


class Card(BaseModel):
    title: str = "A title"
    icon: bytes = b""


class Board(BaseModel):
    cards: sg.Table[int, Card] | dict[int, Card] | list[Card]

    @computed_field
    def count(self) -> int:
        return len(self.cards)


class Count(SceneLookup[Board]):
    """Count the cards."""

    def read(self, scene, context):
        return scene.count


SMALL = sg.Limits(max_prompt_chars=3000)
VIEWS = {
    "default": lambda run: run.evolve(view=None),
    "returned": lambda run: run.evolve(view=lambda scene, context: {"all": scene.cards}),
    "with lookups": lambda run: with_lookups(run.evolve(view=None), [Count]),
}


@pytest.mark.parametrize(
    ("holder", "view"),
    [*((sg.Table, view) for view in VIEWS), (dict, "default"), (list, "default")],
)
def test_to_refuse_a_view_costs_the_limit_and_not_the_scene(holder, view):
    run = VIEWS[view](run_that(len).evolve(limits=SMALL))

    def prepare(size):
        cards = [Card()] * size if holder is list else holder(dict.fromkeys(range(size), Card()))
        authority = sg.SharedSceneAuthority(Board.model_construct(cards=cards))

        def work():
            error = anyio.run(invoke, run, authority, "Look").result.error
            assert (error.kind, error.metadata["limit"]) == ("limit_exceeded", "max_prompt_chars")

        return work

    assert growth(prepare, 500, 10_000) < 1.2


def test_rows_that_pydantic_cannot_write_do_not_lift_that_bound():
    run = run_that(len).evolve(view=None, limits=SMALL)

    def prepare(size):
        authority = sg.SharedSceneAuthority(
            Board(cards=sg.Table(dict.fromkeys(range(size), Card(icon=b"\xff"))))
        )
        return lambda: sg.run_blocking(run, authority, "Look")

    assert growth(prepare, 500, 5000) < 1.2


def test_a_large_scene_that_serializes_small_is_not_refused():
    class Summarised(BaseModel):
        cards: OrderedDict[int, str]

        @field_serializer("cards")
        def last(self, cards):
            return len(cards[999])

    scene = Summarised(cards=dict.fromkeys(range(1000), "x" * 1000))
    assert default_view(scene) == '{"cards":1000}'


def test_nor_is_one_that_is_summarised_only_when_it_is_long():
    class Log(BaseModel):
        lines: Annotated[list[str], PlainSerializer(lambda x: len(x) if len(x) > 900 else x)] | None

    assert default_view(Log(lines=["x" * 1000] * 1000)) == '{"lines":1000}'


@pytest.mark.parametrize("make", [set, frozenset])
def test_the_log_keeps_only_the_members_that_changed(sqlite_store, make):
    authority = sg.SharedSceneAuthority({"it": make(range(5000))}, name="s", store=sqlite_store)
    put(authority, make(range(1, 5001)))
    authority.undo(1)
    sizes = sa.select(sa.func.length(commits.c.changes))
    assert max(database_of(sqlite_store).read(lambda c: c.scalars(sizes).all())) < 100


def test_history_in_memory_keeps_only_the_members_that_changed():
    authority = sg.SharedSceneAuthority({"it": set(range(5000))})
    put(authority, set(range(1, 5001)))
    [entry] = authority._committer.ledger.entries(0, 1)
    assert entry.changes == ((("it",), (0,), (5000,)),)
