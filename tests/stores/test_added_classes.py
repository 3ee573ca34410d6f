"""A deployment adds a field from a factory, or a class with another's name."""

import dataclasses
import enum
import gc
import random
from uuid import UUID, uuid4

import attrs
import pytest
from pydantic import Field, create_model

import sergent as sg
from sergent.stores.codec.codec import Codec

pytestmark = pytest.mark.slow_on_postgres

FROM_FACTORY = (UUID, Field(default_factory=uuid4))


@pytest.fixture
def deploy(open_store, database_url):
    def start(scene, *upgrades):
        store = open_store(database_url, upgrades={type(scene): upgrades})
        return sg.SharedSceneAuthority(scene, name="scene", store=store)

    return start


def book_with(keyed=sg.Table, **added):
    note = create_model("Note", __config__={"frozen": True}, text=str, **added)
    held = {
        "keyed": (keyed[str, note], {}),
        "listed": (list[note], []),
        "bag": (set[note], set()),
    }
    return create_model("Book", cover=(note | None, None), **held)(), note


def write_history(authority, note, bag=30):
    def sort(book):
        book.listed.reverse()
        book.keyed["renamed"] = book.keyed.pop("old name")

    def fill(book):
        book.keyed.update({key: note(text=key) for key in ("kept", "gone", "back", "old name")})
        book.listed = [note(text=text) for text in ("one", "two", "twin", "twin", "last")]
        book.bag = {note(text=f"bag {number}") for number in range(bag)}
        book.cover = note(text="cover")

    for change in (
        fill,
        lambda book: book.keyed.pop("back"),
        lambda book: book.keyed.update(back=note(text="back")),
        sort,
        lambda book: (book.listed.pop(0), book.bag.discard(note(text="bag 3"))),
        lambda book: (book.keyed.pop("gone"), setattr(book, "cover", None)),
    ):
        with authority.edit() as draft:
            change(draft.scene)


def notes_in(book):
    return [*book.keyed.values(), *book.listed, *book.bag, *filter(None, [book.cover])]


@pytest.mark.parametrize(("upgrades", "bag"), [((), 30), ((lambda book: None,), 0)])
def test_each_record_has_one_value_in_all_of_history(deploy, upgrades, bag):
    book, note = book_with()
    write_history(deploy(book), note, bag)
    book, _ = book_with(id=FROM_FACTORY)
    first, second = deploy(book, *upgrades), deploy(book, *upgrades)

    past = [first.read(revision=number).scene for number in range(7)]
    assert [second.read(revision=number).scene for number in reversed(range(7))] == past[::-1]
    everyone = {each for scene in past for each in notes_in(scene)}
    assert (
        len(everyone) == len({each.id for each in everyone}) == len(notes_in(past[1])) == 10 + bag
    )
    for commit in second.history():
        for _, *sides in commit.changes:
            for side, scene in zip(sides, past[commit.revision - 1 :], strict=False):
                held = side if isinstance(side, set) else [side] if hasattr(side, "id") else []
                assert set(held) <= set(notes_in(scene))
    assert [len(commit.changes) for commit in second.history(after=4)] == [1 + bool(bag), 2]
    for revision in (6, 5):
        assert first.read(revision=second.undo(revision)).scene == past[revision - 1]


@pytest.mark.parametrize("upgrades", [(), (lambda book: None,)])
@pytest.mark.parametrize("seed", range(3))
def test_a_record_is_followed_back_through_edits_moves_and_removals(deploy, upgrades, seed):
    def book_of(**added):
        note = create_model("Note", key=int, text=(str, ""), **added)
        return create_model("Book", listed=(list[note], []), keyed=(dict[int, note], {}))(), note

    (book, note), rng = book_of(), random.Random(seed)
    changes = [
        lambda book, n: book.listed.insert(rng.randrange(len(book.listed)), note(key=n)),
        lambda book, n: book.listed.pop(rng.randrange(len(book.listed))),
        lambda book, n: setattr(rng.choice(book.listed), "text", str(n)),
        lambda book, n: [setattr(each, "text", str(n)) for each in book.keyed.values()],
        lambda book, n: book.keyed.update({n: book.listed.pop(0)}),
        lambda book, n: rng.shuffle(book.listed),
    ] * 3
    book.listed = [note(key=-n) for n in range(1, 9)]
    old = deploy(book)
    for number, change in enumerate(rng.sample(changes, len(changes))):
        with old.edit() as draft:
            change(draft.scene, number)
    new = deploy(book_of(id=FROM_FACTORY)[0], *upgrades)
    books = [new.read(revision=n).scene for n in rng.sample(range(19), 19)]
    pairs = {(each.key, each.id) for book in books for each in [*book.listed, *book.keyed.values()]}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values())) == 11
    for revision in range(18, 12, -1):
        assert new.read(revision=new.undo(revision)).scene == new.read(revision=revision - 1).scene


def test_a_value_that_was_chosen_outlasts_later_fields_and_snapshots(deploy):
    book, note = book_with()
    old = deploy(book)
    write_history(old, note)
    for number in range(60):
        with old.edit() as draft:
            draft.scene.cover = note(text=str(number) * 200)
    chosen = deploy(book_with(id=FROM_FACTORY)[0]).read(revision=1).scene
    later = deploy(book_with(id=FROM_FACTORY, etag=FROM_FACTORY, rank=(int, 0))[0])
    assert {n.id for n in notes_in(later.read(revision=1).scene)} == {
        n.id for n in notes_in(chosen)
    }
    assert later.read(revision=1).scene.keyed["kept"] == later.read().scene.keyed["kept"]


def test_a_dict_may_become_a_table_in_the_same_deployment(deploy):
    book, note = book_with(dict)
    with deploy(book).edit() as draft:
        draft.scene.keyed["kept"] = note(text="kept")
    new = deploy(book_with(id=FROM_FACTORY)[0], lambda book: None)
    assert new.history()[0].changes[0].after == new.read().scene.keyed["kept"]


def test_history_from_before_an_upgrade_still_reads_if_set_members_gain_such_a_field(deploy):
    book, note = book_with()
    write_history(deploy(book), note)
    new = deploy(book_with(id=FROM_FACTORY)[0], lambda book: None)
    [change] = [change for change in new.history()[4].changes if change.path == ("bag",)]
    assert [note.text for note in change.before - change.after] == ["bag 3"]


def desk_with(*modules, declared=None):
    """`Note` subclasses in some modules, of which the Scene's type may name one."""
    item = dataclasses.make_dataclass("Item", [])
    notes = {each: dataclasses.make_dataclass("Note", [], bases=(item,)) for each in modules}
    for module, note in notes.items():
        note.__module__ = module
    memo = [("memo", notes[declared] | None, None)] if declared else []
    return dataclasses.make_dataclass("Desk", [("items", list[item]), *memo])([]), notes


@pytest.mark.parametrize("declared", [None, "crm"])
def test_a_record_keeps_its_class_when_a_namesake_is_added(deploy, declared):
    desk, notes = desk_with("billing")
    with deploy(desk).edit() as draft:
        draft.scene.items.append(notes["billing"]())
    desk, notes = desk_with("crm", "billing", declared=declared)
    with deploy(desk).edit() as draft:
        draft.scene.items.append(notes["crm"]())
    for upgrades in ((), (lambda desk: None,)):
        assert deploy(desk, *upgrades).read().scene.items == [notes["billing"](), notes["crm"]()]


def test_a_class_may_move_unless_it_could_now_be_either_of_two(deploy):
    def choose(desk):
        desk["items"][0][type] = "invoices.Note"

    desk, notes = desk_with("billing")
    with deploy(desk).edit() as draft:
        draft.scene.items.append(notes["billing"]())
    desk, notes = desk_with("invoices")
    assert deploy(desk).read().scene.items == [notes["invoices"]()]
    desk, notes = desk_with("invoices", "crm", declared="crm")
    with pytest.raises(
        sg.Failure, match=r"items/0: it is a billing\.Note.*crm\.Note or a invoices"
    ):
        deploy(desk).read()
    assert deploy(desk, choose).read().scene.items == [notes["invoices"]()]


def test_classes_that_one_function_made_are_told_apart_or_refused(deploy):
    euros, dollars, yen = (create_model("Money", cents=(int, 0)) for _ in range(3))
    with deploy(wallet := {"held": [euros(), dollars()]}).edit() as draft:
        draft.scene["held"].reverse()
    for upgrades in ((), (lambda wallet: None,)):
        assert list(map(type, deploy(wallet, *upgrades).read().scene["held"])) == [dollars, euros]
    with pytest.raises(sg.InvalidScene, match=r"at 1 .*its own name"):
        Codec(euros, dollars, yen).dumps([euros(), dollars(), yen()])


@pytest.mark.parametrize("record", [attrs.define, dataclasses.dataclass(slots=True)])
def test_a_class_that_its_decorator_discarded_is_never_loaded(deploy, record, request):
    def picture_of():
        @record
        class Figure:
            pass

        @record
        class Circle(Figure):
            radius: int

        return dataclasses.make_dataclass("Picture", [("figures", list[Figure])])([]), Circle

    picture, circle = picture_of()
    gc.collect()
    with deploy(picture).edit() as draft:
        draft.scene.figures.append(circle(5))
    gc.disable()
    request.addfinalizer(gc.enable)
    picture, circle = picture_of()
    for upgrades in ((), (lambda picture: None,)):
        assert deploy(picture, *upgrades).read().scene.figures == [circle(5)]


def test_a_pseudo_member_that_could_not_be_made_again_is_refused(deploy):
    class Status(enum.IntEnum):
        OK = 200

    forged = int.__new__(Status, 418)
    forged._name_, forged._value_ = "TEAPOT", 418
    authority = deploy({"status": Status.OK})
    with pytest.raises(sg.InvalidScene, match=r"status.*_missing_"), authority.edit() as draft:
        draft.scene["status"] = forged
