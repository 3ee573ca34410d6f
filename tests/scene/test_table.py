"""A Table behaves as the dict that it stands in for."""

import copy
import operator
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

import sergent as sg
from sergent.scene import pages
from tests.scene.changing import mutate

KEYS = st.integers(0, 24)
ROWS = st.lists(st.integers(0, 3), max_size=1)
MANY = st.dictionaries(KEYS, ROWS, max_size=20)
ACTIONS = {
    "get": (operator.getitem, KEYS),
    "has": (operator.contains, KEYS),
    "set": (operator.setitem, KEYS, ROWS),
    "delete": (operator.delitem, KEYS),
    "grow row": (lambda rows, key: rows[key].append(9), KEYS),
    "pop": (lambda rows, key: rows.pop(key, None), KEYS),
    "popitem": (lambda rows: rows.popitem(),),
    "setdefault": (lambda rows, key, row: rows.setdefault(key, row), KEYS, ROWS),
    "update": (lambda rows, more: rows.update(more), MANY),
    "thin out": (lambda rows, keep: [rows.pop(k) for k in list(rows) if k != keep], KEYS),
    "union": (lambda rows, more: [*(rows | more).items(), *(more | rows).items()], MANY),
    "clear": (lambda rows: rows.clear(),),
    "read all": (lambda rows: (list(rows.values()), list(reversed(rows))),),
}
STEPS = st.one_of([st.tuples(st.just(name), *args) for name, (_, *args) in ACTIONS.items()])


def outcome(rows, name, *arguments):
    try:
        return ACTIONS[name][0](rows, *copy.deepcopy(arguments))
    except KeyError:
        return KeyError


@pytest.fixture(scope="class")
def tiny_pages():
    """So that a few rows are enough to split the index and to compact the pages."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "PAGE_SIZE", 2)
        yield


@pytest.mark.usefixtures("tiny_pages")
class TestAgainstADict:
    @settings(max_examples=80)
    @given(MANY, st.lists(STEPS | st.just("fork"), max_size=25))
    def test_every_method_agrees_and_no_earlier_version_is_disturbed(self, start, steps):
        table, rows = sg.Snapshot(sg.Table(start)).scene, copy.deepcopy(start)
        versions = []
        for step in steps:
            if step == "fork":
                versions.append((sg.Snapshot(table), copy.deepcopy(rows)))
                table = copy.deepcopy(table)
            else:
                assert outcome(table, *step) == outcome(rows, *step)
            assert (list(table), len(table)) == (list(rows), len(rows))
            assert table == rows == table
        for snapshot, expected in versions:
            assert list(snapshot.scene.items()) == list(expected.items())

    @settings(max_examples=60)
    @given(MANY, st.lists(st.lists(STEPS, max_size=4), max_size=8))
    def test_commits_give_the_same_rows_order_and_changes(self, start, commits):
        tables, dicts = sg.SharedSceneAuthority(sg.Table(start)), sg.SharedSceneAuthority(start)
        for steps in commits:
            for authority in (tables, dicts):
                with authority.edit() as draft:
                    for step in steps:
                        outcome(draft.scene, *step)
            assert list(tables.read().scene.items()) == list(dicts.read().scene.items())
        for ours, theirs in zip(tables.history(), dicts.history(), strict=True):
            assert sorted(map(repr, ours.changes)) == sorted(map(repr, theirs.changes))
        assert tables.read(revision=0).scene == start


def test_churn_at_the_real_page_size_keeps_every_row_and_frees_hollow_pages():
    chance, rows = random.Random(1), {}
    authority = sg.SharedSceneAuthority(sg.Table())
    for batch in range(12):
        new = {f"{batch}-{number}": number for number in range(1500)}
        gone = chance.sample(list(rows), len(rows) * 9 // 10)
        with authority.edit() as draft:
            for target in (draft.scene, rows):
                target.update(new)
                for key in gone:
                    del target[key]
        assert list(authority.read().scene.items()) == list(rows.items())
    assert len(authority.read().scene._shared._pages) < 12 * 1500 / pages.PAGE_SIZE / 2


def test_an_old_table_can_be_put_back():
    authority = sg.SharedSceneAuthority({"rows": sg.Table({n: n for n in range(600)})})
    old = authority.read().scene["rows"]
    for key in (5, 300, 599):
        mutate(authority, lambda s, key=key: s["rows"].update({-key: s["rows"].pop(key)}))
    result = mutate(authority, lambda scene: scene.update(rows=old))
    assert result.scene["rows"] == {n: n for n in range(600)}
    assert len(result.changes) == 6


@pytest.mark.parametrize("forked", [False, True])
def test_changing_the_size_during_iteration_is_an_error(forked):
    table = sg.Table({1: 1, 2: 2})
    table = copy.deepcopy(table) if forked else table
    with pytest.raises(RuntimeError, match="changed size"):
        for key in table:
            del table[key]


def test_it_can_be_copied_pickled_and_printed():
    table = sg.Table({"b": [1], "a": [2]})
    assert list(pickle.loads(pickle.dumps(table)).items()) == list(table.items())
    assert copy.copy(table)["a"] is table["a"]
    assert copy.deepcopy(table)["a"] is not table["a"]
    assert repr(table) == "Table({'b': [1], 'a': [2]})"


def test_it_cannot_be_subclassed():
    with pytest.raises(TypeError, match="cannot be subclassed"):

        class Rows(sg.Table[str, int]):
            pass


@pytest.mark.parametrize("view", ["keys", "values", "items"])
def test_its_views_can_be_reversed(view):
    rows = {"b": 1, "a": 2}
    latest_first = list(reversed(getattr(rows, view)()))
    assert list(reversed(getattr(sg.Table(rows), view)())) == latest_first


class Row(BaseModel):
    size: int = 0
    note: str | None = None


class WithTable(BaseModel):
    rows: sg.Table[int, Row]


class WithDict(BaseModel):
    rows: dict[int, Row]


DATA = '{"rows": {"2": {"size": 5}, "1": {"note": "a"}}}'


@pytest.mark.parametrize(
    "options",
    [{}, {"mode": "json"}, {"exclude_unset": True}, {"exclude": {"rows": {2: {"size"}}}}],
    ids=str,
)
def test_it_serializes_as_the_dict(options):
    ours, theirs = WithTable.model_validate_json(DATA), WithDict.model_validate_json(DATA)
    assert type(ours.rows) is sg.Table
    assert repr(sg.Snapshot(ours).scene.model_dump(**options)) == repr(theirs.model_dump(**options))
    assert ours.model_dump_json() == theirs.model_dump_json()


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_it_has_the_schema_of_the_dict(mode):
    ours, theirs = (cls.model_json_schema(mode=mode) for cls in (WithTable, WithDict))
    assert ours["properties"] == theirs["properties"]


@pytest.mark.parametrize("rows", [{"x": {}}, {1: {"size": "x"}}, [1]], ids=str)
def test_it_refuses_what_the_dict_refuses(rows):
    errors = []
    for cls in (WithTable, WithDict):
        with pytest.raises(ValidationError) as caught:
            cls(rows=rows)
        errors.append(caught.value.errors())
    assert errors[0] == errors[1]
