"""What holds for any Scene: mixes of every kind of container, changed at random."""

import copy
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import attrs
import jsonpatch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from pyrsistent import PMap, PVector, pmap, pvector

import sergent as sg
from tests.scene.changing import default_view, mutate, replace


class Model(BaseModel):
    a: Any
    b: Any


@dataclasses.dataclass
class Dataclass:
    a: Any
    b: Any


@attrs.define
class Attrs:
    a: Any
    b: Any


@attrs.frozen
class Frozen:
    a: Any
    b: Any


RECORDS = (Model, Dataclass, Attrs, Frozen)
KEYS = st.sampled_from(["a", "b", "c", "0", "", "x/y", "~1", "é"])
LEAVES = st.sampled_from([None, True, False, 0, 1, 2, 2.5, "", "a", "é\n"])


def _containers(parts):
    items, rows = st.lists(parts, max_size=4), st.dictionaries(KEYS, parts, max_size=4)
    return st.one_of(
        *(items, items.map(tuple), items.map(pvector), rows, rows.map(sg.Table), rows.map(pmap)),
        st.builds(lambda cls, a, b: cls(a=a, b=b), st.sampled_from(RECORDS), parts, parts),
    )


VALUES = st.recursive(LEAVES | st.sets(KEYS, max_size=3), _containers, max_leaves=8)
SCENES = st.dictionaries(KEYS, VALUES, min_size=1, max_size=3)


def parts_of(value):
    if isinstance(value, RECORDS):
        return {"a": value.a, "b": value.b}
    if isinstance(value, list | tuple | PVector):
        return dict(enumerate(value))
    return dict(value) if isinstance(value, Mapping) else {}


def plain(value):
    """The value as JSON data, worked out without the engine."""
    if isinstance(value, list | tuple | PVector):
        return [plain(item) for item in value]
    if isinstance(value, (*RECORDS, Mapping)):
        return {key: plain(part) for key, part in parts_of(value).items()}
    return sorted(value) if isinstance(value, set) else value


def text(data):
    """Unlike `==`, this tells `True` from `1`."""
    return json.dumps(data, sort_keys=True)


def exactly(value):
    """What the value holds, and the class of each part."""
    parts = sorted((key, exactly(part)) for key, part in parts_of(value).items())
    return type(value).__name__, parts or text(plain(value))


def vandalise(value):
    for part in parts_of(value).values():
        vandalise(part)
    if isinstance(value, list | set | dict | sg.Table):
        value.clear()
    if isinstance(value, list):
        value.append("spoilt")
    elif isinstance(value, Model | Dataclass | Attrs):
        value.a = "spoilt"


def edited(value, draw):
    """One random edit somewhere in `value`: in place where it can be, as an Operation would."""
    parts = parts_of(value)
    action = draw(st.sampled_from(["descend", "descend", "descend", "insert", "remove"]))
    if isinstance(value, list | tuple | PVector):
        items = value if isinstance(value, list) else list(value)
        if action == "insert" or not parts:
            items.insert(draw(st.integers(0, len(items))), draw(VALUES))
        elif action == "remove":
            del items[draw(st.sampled_from(list(parts)))]
        else:
            index = draw(st.sampled_from(list(parts)))
            items[index] = edited(items[index], draw)
        return {list: lambda same: same, tuple: tuple}.get(type(value), pvector)(items)
    if isinstance(value, RECORDS):
        name = draw(st.sampled_from("ab"))
        if isinstance(value, Frozen):
            return attrs.evolve(value, **{name: edited(parts[name], draw)})
        setattr(value, name, edited(parts[name], draw))
        return value
    if not isinstance(value, Mapping):
        return draw(VALUES)
    rows = parts if isinstance(value, PMap) else value
    if action == "insert" or not parts:
        rows[draw(KEYS)] = draw(VALUES)
    elif action == "remove":
        del rows[draw(st.sampled_from(sorted(parts)))]
    else:
        key = draw(st.sampled_from(sorted(parts)))
        rows[key] = edited(rows[key], draw)
    return pmap(rows) if isinstance(value, PMap) else rows


def applied(data, changes):
    """Changes applied to JSON data by their documented meaning."""
    for (*route, last), before, after in changes:
        holder = data
        for key in route:
            holder = holder[key]
        if before is not sg.ABSENT:
            assert text(holder.pop(last)) == text(plain(before))
        if after is sg.ABSENT:
            continue
        if isinstance(holder, list):
            holder.insert(last, plain(after))
        else:
            holder[last] = plain(after)
    return data


def assert_describes(changes, before, after):
    assert text(applied(copy.deepcopy(before), changes)) == text(after)
    assert text(jsonpatch.apply_patch(before, changes.json_patch())) == text(after)


@settings(max_examples=60)
@given(SCENES)
def test_forks_are_equal_and_independent(scene):
    original = exactly(scene)
    authority = sg.SharedSceneAuthority(scene)
    first, second = authority.read().scene, authority.read().scene
    vandalise(first)
    assert exactly(scene) == exactly(second) == original
    vandalise(scene)
    assert exactly(authority.read().scene) == original
    assert not mutate(authority, lambda fork: None).changes


@settings(max_examples=60)
@given(SCENES, SCENES)
def test_the_diff_of_any_two_scenes_leads_from_one_to_the_other(before, after):
    result = replace(before, lambda _: after)
    assert text(plain(result.unwrap())) == text(plain(after))
    assert_describes(result.changes, plain(before), plain(after))
    assert text(json.loads(default_view(before))) == text(plain(before))


@settings(max_examples=100)
@given(SCENES, st.integers(1, 4), st.data())
def test_edits_commit_as_made_and_their_inverse_restores_the_base(scene, count, data):
    authority = sg.SharedSceneAuthority(scene)
    with authority.edit() as draft:
        for _ in range(count):
            edited(draft.scene, data.draw)
        made = plain(draft.scene)
    vandalise(draft.scene)
    assert text(plain(authority.read().scene)) == text(made)
    assert_describes(authority.history()[0].changes, plain(scene), made)
    assert exactly(authority.read(revision=0).scene) == exactly(scene)
    authority.undo(1)
    assert exactly(authority.read().scene) == exactly(scene)


@settings(max_examples=60)
@given(SCENES, st.integers(2, 5), st.data())
def test_the_inverses_of_many_commits_give_every_past_revision(scene, count, data):
    authority, past = sg.SharedSceneAuthority(scene), []
    for _ in range(count):
        with authority.edit() as draft:
            past.append(exactly(draft.scene))
            edited(draft.scene, data.draw)
    assert [exactly(authority.read(revision=n).scene) for n in range(count)] == past
