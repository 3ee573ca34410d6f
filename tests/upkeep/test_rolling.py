"""Old and new code share a Scene, as during a deployment and after a rollback."""

import dataclasses
import enum
from collections import namedtuple
from random import Random
from types import SimpleNamespace
from uuid import UUID, uuid4

import attrs
import pytest
from pydantic import Field, create_model

import sergent as sg
from sergent.stores.log import head
from tests.stores.stored_scene import add, open_board, retitle
from tests.upkeep.looking import holds, rows_of

pytestmark = pytest.mark.slow_on_postgres

Owner = create_model("Owner", name=str, role=enum.Enum("Role", ["LEAD"]))
ANN = Owner(name="Ann", role=1)
OLD = {"title": (str, ...), "column": (str, "todo")}
NEW = OLD | {"priority": (int, 0), "owner": (Owner | None, None)}


def model(fields):
    return create_model("Card", **fields)


def slotted_dataclass(fields):
    listed = [(n, kind) if d is ... else (n, kind, d) for n, (kind, d) in fields.items()]
    return dataclasses.make_dataclass("Card", listed, slots=True)


def attrs_class(fields):
    made = {
        name: attrs.field(type=kind, default=attrs.NOTHING if default is ... else default)
        for name, (kind, default) in fields.items()
    }
    return attrs.make_class("Card", made, slots=True)


def named_tuple(fields):
    made = namedtuple("Card", fields, defaults=[d for _, d in fields.values() if d is not ...])
    made.__annotations__ = {name: kind for name, (kind, _) in fields.items()}
    return made


def with_fields(card, **fields):
    if isinstance(card, tuple):
        return card._replace(**fields)
    for name, value in fields.items():
        setattr(card, name, value)
    return card


@pytest.fixture
def deploy(process):
    def start(fields, make=model, upgrades=(), **root):
        card = make(fields)
        places = {"cards": sg.Table[str, card], "done": dict[str, card], "queue": list[card]}
        scene = create_model(
            "Board", **places, **root, __config__={"arbitrary_types_allowed": True}
        )
        store = process(upgrades={scene: upgrades})
        initial = scene(cards={"a": card(title="a"), "b": card(title="b")}, done={}, queue=[])
        authority = sg.SharedSceneAuthority(initial, name="rolling", store=store)

        def put(key, **changed):
            with authority.edit() as draft:
                held = draft.scene.cards.get(key) or card(title=key)
                draft.scene.cards[key] = with_fields(held, **changed)
            return draft.revision

        authority.read()
        return SimpleNamespace(
            **{name: getattr(authority, name) for name in ("edit", "undo", "history", "erase")},
            scene=lambda **at: authority.read(**at).scene,
            put=put,
            card=card,
            store=store,
        )

    return start


@pytest.mark.parametrize("make", [model, slotted_dataclass, attrs_class, named_tuple])
def test_old_code_keeps_new_fields_through_edits_undo_and_snapshots(deploy, make):
    old, new = deploy(OLD, make), deploy(NEW, make)
    new.put("a", priority=5, owner=ANN)
    assert old.scene().cards["a"] == old.card(title="a")
    edited = old.put("a", title="edited")
    assert new.scene().cards["a"] == new.card(title="edited", priority=5, owner=ANN)
    new.put("a", priority=6)
    old.undo(edited)
    with old.edit() as draft:
        del draft.scene.cards["a"]
    assert new.history()[-1].changes[0].before == new.card(title="a", priority=6, owner=ANN)
    old.undo(draft.revision)
    old.put("c", column="x" * 100_000)
    assert max(row.revision for row in own_snapshots(old.store)) == 7
    for reader in (new, deploy(NEW, make)):
        assert reader.scene().cards["a"] == reader.card(title="a", priority=6, owner=ANN)
        assert reader.scene(revision=2).cards["a"].priority == 5
    rolled_back = deploy(OLD, make)
    assert [len(commit.changes) for commit in rolled_back.history()] == [0, 1, 0, 1, 1, 1, 1]
    assert rolled_back.scene(revision=2).cards["a"] == rolled_back.card(title="edited")


def own_snapshots(store):
    rows = rows_of(store)
    [key] = [row.id for row in rows["sergent_scenes"] if "rolling" in row.name]
    return sorted(row for row in rows["sergent_snapshots"] if row.scene == key)


def test_a_scene_that_the_release_wrote(released):
    old = open_board(released())
    card = create_model("Card", title=str, column=(str, "todo"), tags=(list[str], []))
    scene = create_model("Board", cards=sg.Table[str, card], total=(int, 0))
    new = sg.SharedSceneAuthority(scene(cards={}), name="board", store=released())
    past = [list(commit.changes) for commit in old.history()]
    with new.edit() as draft:
        draft.scene.cards["c0"].tags.append("x")
    assert (retitle(old, "old code"), add(old, 1).revision) == (32, 33)
    assert [list(commit.changes) for commit in old.history()][:30] == past
    assert new.read().scene.cards["c0"] == card(title="old code", tags=["x"])


def test_a_field_that_no_record_lacks_costs_no_snapshot(deploy):
    old = deploy(OLD)
    with old.edit() as draft:
        draft.scene.cards.clear()
    old.store.prune("rolling", before=1)
    before, new = [row.value for row in own_snapshots(old.store)], deploy(NEW)
    new.put("c", priority=5)
    old.put("c", title="edited")
    assert new.scene().cards == {"c": new.card(title="edited", priority=5)}
    assert [row.value for row in own_snapshots(old.store)] == before


def test_a_scene_that_new_code_made_with_a_new_table(deploy):
    new = deploy(NEW, owners=(dict[str, Owner], {}))
    with new.edit() as draft:
        draft.scene.owners["priority"] = ANN
        draft.scene.cards["priority"] = new.card(title="named like the field", priority=1)
    old = deploy(OLD)
    old.put("priority", title="seen")
    old.put("b", column="x" * 100_000)
    again = deploy(NEW, owners=(dict[str, Owner], {})).scene()
    assert (again.owners, again.cards["priority"].priority) == ({"priority": ANN}, 1)
    assert again.cards["priority"].title == "seen"


def test_fields_follow_a_record_that_moves(deploy):
    old, new = deploy(OLD), deploy(NEW)
    for priority, key in enumerate("abcd", 1):
        new.put(key, priority=priority)
    with old.edit() as draft:
        cards = draft.scene.cards
        cards["renamed"] = cards.pop("a")
        draft.scene.done["b"] = with_fields(cards.pop("b"), title="retitled")
        draft.scene.queue += [with_fields(cards.pop(key), column="next") for key in "cd"]
        cards["fresh"] = old.card(title="fresh")
    with old.edit() as draft:
        draft.scene.queue.reverse()
    scene = new.scene()
    found = [*scene.cards.values(), *scene.done.values(), *scene.queue]
    assert [(card.title, card.priority) for card in found] == [
        *(("a", 1), ("fresh", 0), ("retitled", 2), ("d", 4), ("c", 3))
    ]


def swap(scene, card):
    scene.cards["a"], scene.cards["b"] = scene.cards["b"], scene.cards["a"]


def delete_one_and_move_its_double(scene, card):
    del scene.cards["a"]
    scene.done["double"] = scene.cards.pop("double")


def edit_and_shift(scene, card):
    scene.queue[0].column = "doing"
    scene.queue.insert(0, card(title="new"))


def edit_and_reverse(scene, card):
    scene.queue = [with_fields(each, column=each.title) for each in reversed(scene.queue)]


@pytest.mark.parametrize(
    "change", [swap, delete_one_and_move_its_double, edit_and_shift, edit_and_reverse]
)
def test_and_never_pass_to_another(deploy, change):
    old, new = deploy(OLD), deploy(NEW)
    new.put("a", priority=1), new.put("b", priority=2), new.put("double", title="a", priority=3)
    with new.edit() as draft:
        draft.scene.queue = [new.card(title=str(n), priority=n) for n in (4, 5)]
    change(expected := new.scene(), new.card)
    before = new.scene()
    with old.edit() as draft:
        change(draft.scene, old.card)
    assert new.scene() == expected
    old.undo(draft.revision)
    assert new.scene() == before


def test_old_code_undoes_what_it_did_before_the_deployment(deploy):
    old = deploy(OLD)
    added, other = old.put("c"), old.put("d")
    new = deploy(NEW)
    new.put("d", priority=5)
    old.undo(added)
    with pytest.raises(sg.Conflict):
        old.undo(other)
    assert list(new.scene().cards) == ["a", "b", "d"]


def test_a_field_that_is_removed_is_hidden_from_before_an_upgrade_too(deploy):
    def keep(scene):
        return scene

    deploy(NEW).put("a", title="first", priority=5)
    deploy(NEW, upgrades=[keep])
    [commit] = deploy(OLD, upgrades=[keep]).history()
    assert list(commit.changes) == [(("cards", "a", "title"), "a", "first")]


def test_old_code_undoes_all_of_a_commit_or_none(deploy):
    old, new = deploy(OLD), deploy(NEW)
    old.undo(new.put("a", title="both", priority=5))
    assert new.scene().cards["a"] == new.card(title="a")
    hidden, added = new.put("b", priority=1), old.put("c")
    new.put("b", priority=2), new.put("c", priority=3)
    for revision in (hidden, added):
        with pytest.raises(sg.Conflict, match="only newer code knows"):
            old.undo(revision)


def test_rows_of_old_code_do_not_have_the_scene_stored_again(deploy):
    fields = NEW | {"tags": (list[str], Field(default_factory=list))}
    old, new = deploy(OLD), deploy(fields)
    for key in "cde":
        with new.edit() as draft:
            list(draft.scene.cards.values())[-1].tags.append("x")
        old.put(key)
    assert max(row.epoch for row in own_snapshots(new.store)) == 1
    assert deploy(fields).scene().cards["d"].tags == ["x"]
    assert new.scene().cards["e"].model_fields_set == {"title"}


def test_a_default_that_varies_is_chosen_once_for_them_too(deploy):
    fields = OLD | {"key": (UUID, Field(default_factory=uuid4))}
    old, middle, new = deploy(OLD), deploy(fields), deploy(fields | NEW)
    new.put("a", priority=5)
    keys = {name: card.key for name, card in new.scene().cards.items()}
    old.put("c")
    keys["c"] = middle.scene().cards["c"].key
    old.put("c", title="edited")
    assert {name: card.key for name, card in new.scene().cards.items()} == keys
    assert new.scene().cards["a"].priority == 5


@pytest.mark.parametrize("past_only", [False, True])
def test_old_code_erases_and_prunes_what_it_cannot_see(deploy, past_only):
    old, new = deploy(OLD), deploy(NEW)
    new.put("a", owner=Owner(name="Ann Secret", role=1))
    new.put("a", owner=None, priority=1), new.put("b", priority=2)
    old.erase(("cards", "a"), past_only=past_only)
    old.put("c", column="x" * 100_000)
    assert not holds(old.store, "Ann Secret")
    old.store.prune("rolling", before=4)
    priorities = {key: card.priority for key, card in deploy(NEW).scene().cards.items()}
    assert priorities == {"b": 2, "c": 0} | ({"a": 1} if past_only else {})


def test_what_looks_like_a_rename_is_still_refused(deploy):
    deploy(NEW).put("a", priority=5)
    with pytest.raises(sg.Failure, match="cards/a/owner: Card has no such field"):
        deploy(OLD | {"rank": (int, 0)})


def test_an_upgrade_function_drops_a_field_for_good(deploy):
    def drop(scene):
        for card in scene["cards"].values():
            del card["priority"], card["owner"]

    deploy(NEW).put("a", priority=5)
    deploy(OLD, upgrades=[drop]).put("a", title="edited")
    assert deploy(NEW, upgrades=[drop]).scene().cards["a"].priority == 0


def change_at_random(scene, random, card, number):
    """The same for any class, given the same draws."""
    deed, cards = random.choice(["add", "edit", "delete", "move", "queue", "shuffle"]), scene.cards
    key = random.choice(list(cards)) if cards else None
    if deed == "add" or key is None:
        cards[f"k{number}"] = card(title=f"card {number}")
    elif deed == "edit":
        random.choice([cards[key], *scene.queue]).column = str(number)
    elif deed == "delete":
        del cards[key]
    elif deed == "move":
        cards[f"k{number}"] = cards.pop(key)
    elif deed == "queue":
        scene.queue.insert(random.randint(0, len(scene.queue)), cards.pop(key))
    else:
        random.shuffle(scene.queue)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_old_and_new_code_together_do_as_new_code_alone_would(deploy, monkeypatch, seed):
    monkeypatch.setattr(head, "_SMALLEST_INTERVAL", 4000)
    old, new, random = deploy(OLD), deploy(NEW), Random(seed)
    alone = sg.SharedSceneAuthority(new.scene())
    for number in range(1, 70):
        writer, draws = random.choice([old, old, new]), random.random()
        for each, card in ((writer, writer.card), (alone, new.card)):
            if draws < 0.25 and number > 1:
                each.undo(number - 1)
                continue
            with each.edit() as draft:
                change_at_random(draft.scene, Random(draws), card, number)
                held = [*draft.scene.cards.values(), *draft.scene.queue]
                for place, each_card in enumerate(held if writer is new else ()):
                    each_card.priority = number * 100 + place
    for reader in (new, deploy(NEW), old, deploy(OLD)):
        shown = reader.card.model_fields
        for revision in range(69, -1, -1):
            scenes = reader.scene(revision=revision), alone.read(revision=revision).scene
            found, expected = (
                [card.model_dump(include=set(shown)) for card in (*s.cards.values(), *s.queue)]
                for s in scenes
            )
            assert found == expected, revision
