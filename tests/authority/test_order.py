"""The order of keys and items is kept: now, at each past revision, and through undo and merges."""

import copy
import random
from collections import OrderedDict, deque

import anyio
import pytest
from pydantic import BaseModel, SecretStr

import sergent as sg
from sergent import ABSENT
from sergent.scene import pages
from tests.scene.changing import default_view, mutate, replace, run_that

pytestmark = pytest.mark.slow_on_postgres

MAPPINGS = [dict, OrderedDict, sg.Table]


def edit(authority, change, **options):
    with authority.edit(**options) as draft:
        change(draft.scene)
    return draft.revision


def to_back(key):
    return lambda scene: scene["jobs"].update({key: scene["jobs"].pop(key)})


def jobs(authority, revision=None):
    return list(authority.read(revision=revision).scene["jobs"].items())


def shuffle_a_little(scene, chance):
    rows, key = scene["jobs"], chance.randrange(40)
    items = list(rows.items())
    match chance.randrange(8):
        case 0 | 1:
            rows[key] = chance.randrange(3)
        case 2:
            for gone in chance.sample(list(rows), min(len(rows), chance.randrange(5))):
                del rows[gone]
        case 3:
            rows[key] = rows.pop(key, 0)
        case 4 if rows:
            rows.popitem()
        case 5:
            items = [item for item in items if item[0] != key]
            items.insert(chance.randint(0, len(items)), (key, 0))
            scene["jobs"] = type(rows)(items)
        case 6:
            scene["jobs"] = copy.deepcopy(rows)
        case 7 if chance.random() < 0.2:
            chance.shuffle(items)
            rows.clear()
            rows.update(items)


@pytest.mark.parametrize("mapping", MAPPINGS)
@pytest.mark.parametrize("seed", range(3))
def test_every_revision_has_the_order_that_it_was_left_in(share, mapping, seed, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    chance, start = random.Random(seed), {"jobs": mapping(dict.fromkeys(range(25), 0))}
    name = f"order {mapping.__name__} {seed}"
    authority, seen = share(start, name=name), [list(start["jobs"].items())]
    for _ in range(60):
        if chance.random() < 0.2 and len(seen) > 1:
            authority.undo(len(seen) - 1)
            seen.append(seen[-2])
        else:
            with authority.edit() as draft:
                if chance.random() < 0.1:
                    draft.scene = authority.read(revision=chance.randrange(len(seen))).scene
                for _ in range(chance.randint(1, 4)):
                    shuffle_a_little(draft.scene, chance)
                seen.append(list(draft.scene["jobs"].items()))
        assert jobs(authority) == seen[-1]
        assert bool(authority.history(limit=1)[0].changes) == (seen[-1] != seen[-2])
    assert [jobs(authority, number) for number in range(len(seen))] == seen
    if authority._committer.does_io:
        assert jobs(share(start, name=name)) == seen[-1]


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_merged_edits_and_late_undos_leave_a_past_that_reads_back(share, mapping, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    chance, authority = random.Random(7), share({"jobs": mapping(dict.fromkeys(range(25), 0))})
    seen, merged = [jobs(authority)], 0
    for _ in range(120):
        base = max(0, len(seen) - chance.randint(1, 4))
        try:
            if base and chance.random() < 0.3:
                authority.undo(base)
            else:
                edit(authority, lambda scene: shuffle_a_little(scene, chance), base=base)
        except sg.Conflict:
            continue
        merged += base < len(seen) - 1
        seen.append(jobs(authority))
    assert merged > 30
    assert [jobs(authority, number) for number in range(len(seen))] == seen


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_a_moved_key_is_one_change_and_no_removal(share, mapping):
    authority = share({"jobs": mapping({"a": [1], "b": [2], "c": [3]})})
    edit(authority, to_back("a"))
    edit(authority, to_back("a"))
    moved, unmoved = (commit.changes for commit in authority.history())
    assert (moved, moved.json_patch(), unmoved) == ([(("jobs", "a"), [1], [1])], [], [])
    assert moved.as_json() == [{"path": ["jobs", "a"], "before": [1], "after": [1]}]


@pytest.mark.parametrize("mapping", [dict, sg.Table])
def test_sorting_a_plain_mapping_conflicts_with_nobody(share, mapping):
    authority = share({"jobs": mapping({"a": 1, "b": 2, "c": 3})})
    edit(authority, lambda scene: scene["jobs"].update(a=9))
    edit(authority, to_back("a"), base=0)
    assert jobs(authority) == [("b", 2), ("c", 3), ("a", 9)]


def test_keys_in_a_list_are_not_reordered_once_the_list_has_shifted(share):
    authority = share([{"jobs": {"a": number, "b": number}} for number in range(2)])
    edit(authority, lambda items: items.pop(0))
    with pytest.raises(sg.Conflict):
        edit(authority, lambda items: to_back("a")(items[0]), base=0)


def test_a_key_that_is_removed_by_an_equal_one_comes_back_as_itself():
    authority = sg.SharedSceneAuthority(sg.Table({1: "a"}))
    authority.undo(edit(authority, lambda rows: rows.pop(True)))
    assert repr(list(authority.read().scene)) == "[1]"


def test_two_reorderings_of_an_ordered_dict_conflict(share):
    authority = share({"jobs": OrderedDict(a=1, b=2, c=3)})
    first = authority.read()
    edit(authority, to_back("a"))
    with pytest.raises(sg.Conflict, match="jobs changed"):
        edit(authority, to_back("b"), base=first)
    result = sg.run_blocking(run_that(to_back("b")), authority, "Postpone b", base=first)
    assert result.error.kind == "merge_conflict"
    assert jobs(authority) == [("b", 2), ("c", 3), ("a", 1)]


def test_a_stored_patch_reorders_an_ordered_dict_only_as_it_showed(share):
    def sort(scene):
        scene["jobs"] = OrderedDict(sorted(scene["jobs"].items()))

    authority, run = share({"jobs": OrderedDict(a=1, b=2)}), run_that(sort)
    patch = run.load_patch(sg.run_blocking(run, authority, "Sort", commit=False).patch.to_json())
    edit(authority, to_back("a"))
    assert anyio.run(sg.commit_patch, run, authority, patch).error.kind == "merge_conflict"


def test_a_model_is_shown_the_order_of_an_ordered_dict_alone():
    class Queue(BaseModel):
        jobs: OrderedDict[str, dict]

    ordered = OrderedDict(b={"y": 1, "x": 2}, a={})
    shown = '{"jobs":{"b":{"x":2,"y":1},"a":{}}}'
    assert default_view(Queue(jobs=ordered)) == default_view({"jobs": ordered}) == shown


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_a_key_that_is_equal_but_other_data_is_a_change(mapping):
    after = replace(mapping({1: "a"}), lambda _: mapping({True: "a"})).unwrap()
    assert repr(list(after)) == "[True]"


class Task(BaseModel):
    title: str
    rank: int = 0
    done: bool = False


LISTS = {
    "numbers": lambda: list(range(1000)),
    "repeats": lambda: [number % 3 for number in range(1000)],
    "two values": lambda: random.Random(1).choices([True, False], k=1000),
    "records": lambda: [Task(title=str(number), rank=number) for number in range(1000)],
    "secrets": lambda: [SecretStr(str(number)) for number in range(1000)],
    "tables": lambda: [sg.Table({"n": number}) for number in range(1000)],
    "deque": lambda: deque({"n": [number]} for number in range(1000)),
}


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize(("source", "target"), [(0, 999), (999, 0), (200, 700), (4, 5)])
def test_moving_one_item_is_two_changes(kind, source, target):
    def move(items):
        item = items[source]
        del items[source]
        items.insert(target, item)

    authority, wanted = sg.SharedSceneAuthority(LISTS[kind]()), LISTS[kind]()
    move(wanted)
    result = mutate(authority, move)
    assert result.scene == wanted
    assert len(result.changes) <= 2 and len(result.changes.json_patch()) <= 2
    assert authority.read(revision=0).scene == LISTS[kind]()


def test_an_item_that_is_edited_as_others_come_and_go_shows_only_its_edit():
    def change(tasks):
        tasks[0].done = tasks[3].done = True
        del tasks[2]
        tasks.insert(0, Task(title="new", rank=9))

    assert mutate(LISTS["records"]()[:5], change).changes == [
        ((2,), Task(title="2", rank=2), ABSENT),
        ((0,), ABSENT, Task(title="new", rank=9)),
        ((1, "done"), False, True),
        ((3, "done"), False, True),
    ]


def test_a_row_in_a_list_is_tested_at_the_index_that_it_had(share):
    def finish_and_shift(tasks):
        tasks[3].done = True
        del tasks[0]

    authority = share(LISTS["records"]()[:5], rows=[("*",)])
    edit(authority, lambda tasks: setattr(tasks[3], "title", "theirs"))
    with pytest.raises(sg.Conflict, match="3 changed"):
        edit(authority, finish_and_shift, base=0)


@pytest.mark.parametrize("seed", range(4))
def test_any_edits_to_lists_in_lists_read_back_at_every_revision(seed):
    def item(depth):
        if depth and chance.random() < 0.4:
            return [item(depth - 1) for _ in range(chance.randrange(6))]
        return chance.choice([0, 1, 2, True, "a", {"k": chance.randrange(2)}, (1, 2)])

    chance = random.Random(seed)
    seen = [[item(2) for _ in range(12)]]
    authority = sg.SharedSceneAuthority(seen[0])
    for _ in range(150):
        with authority.edit() as draft:
            for _ in range(chance.randint(1, 5)):
                items = chance.choice([draft.scene, *(x for x in draft.scene if type(x) is list)])
                taken = items.pop(chance.randrange(len(items))) if items else item(2)
                for each in chance.choice([[], [taken], [taken], [item(2)], [taken, item(2)]]):
                    items.insert(chance.randint(0, len(items)), each)
                if chance.random() < 0.1:
                    chance.shuffle(items)
            seen.append(copy.deepcopy(draft.scene))
    assert repr([authority.read(revision=n).scene for n in range(151)]) == repr(seen)
