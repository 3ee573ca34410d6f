import threading
import uuid
from collections import OrderedDict
from contextlib import aclosing
from random import Random

import anyio
import pytest
from pydantic import BaseModel, Field, create_model

import sergent as sg
from sergent.authority.edits import undo_write
from sergent.authority.shared import committer_of
from sergent.policy import Forbidden, Grant, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.stores import Dispatcher
from sergent.stores.codec.codec import Codec
from sergent.stores.log import head
from tests.stores.stored_scene import Board, Card, add, board, open_board, retitle
from tests.stores.test_values import open_zoo
from tests.stores.zoo import TYPES, Colour, anatomy, animals
from tests.upkeep.looking import holds, rows_of

pytestmark = pytest.mark.slow_on_postgres

SECRET, KEY = "Ann Secret", "ann@secret.test"
ANN = ("cards", KEY)


class Rename(sg.Operation[Board]):
    """Add or rename a card, and tell someone."""

    card: str
    title: str

    def apply(self, scene, context):
        scene.cards[self.card] = Card(title=self.title)
        context.emit({"renamed": self.title})


KIT = sg.configure_toolkit(Board, operations=[Rename])


def rename(authority, *pairs, **options):
    plan = [Rename(card=card, title=title) for card, title in pairs]
    return sg.apply_blocking(KIT, authority, plan, **options)


def people(store, **options):
    if store is None:
        return sg.SharedSceneAuthority(board(), policy="rebase", **options)
    return open_board(store, "people", **options)


def with_a_past(authority):
    rename(authority, (KEY, f"{SECRET} 1"), metadata={"for": SECRET})
    rename(authority, ("c0", "other"), metadata={"for": "someone"})
    rename(authority, (KEY, f"{SECRET} 2"), ("c1", "both"), run_id=sg.run_id_from("both"))
    return authority


def check_forgotten(authority):
    assert [KEY in authority.read(revision=n).scene.cards for n in range(5)] == [False] * 5
    first, other, both, erase = authority.history(limit=4)
    assert (list(first.changes), first.operations, first.effects, first.metadata) == (
        [],
        (),
        (),
        {},
    )
    assert (other.erased, other.metadata, len(other.effects)) == (False, {"for": "someone"}, 1)
    assert list(both.changes) == [(("cards", "c1", "title"), "Card 1", "both")]
    assert (both.erased, both.operations, both.writer) == (True, (), other.writer)
    assert (erase.writer, list(erase.changes), erase.metadata) == ("erase", [], {"ticket": 7})
    for revision in (1, 3, 4):
        with pytest.raises(sg.Reject, match="has been erased"):
            authority.undo(revision)


def test_a_row_leaves_the_scene_its_past_and_every_process(process):
    store, delivered = process(outbox=True), []
    here, there = with_a_past(people(store)), people(process())
    assert KEY in there.read().scene.cards and holds(store, SECRET)
    assert here.erase(ANN, metadata={"ticket": 7}) == 4
    assert not holds(store, SECRET) and not holds(store, KEY)
    for authority in (here, there, people(process())):
        check_forgotten(authority)
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert [each.data for each in delivered if each.scene == "people"] == [{"renamed": "other"}]
    again = rename(there, (KEY, "again"), ("c1", "both"), run_id=sg.run_id_from("both"))
    assert (again.revision, there.read().revision) == (3, 4)
    there.undo(2)
    assert here.read().scene.cards["c0"].title == "Card 0"


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.anyio
async def test_in_memory_too():
    authority = await anyio.to_thread.run_sync(with_a_past, people(None))
    assert await authority.aerase(list(ANN), metadata={"ticket": 7}) == 4
    check_forgotten(authority)


def test_a_row_that_the_release_wrote(released):
    authority = open_board(store := released())
    before = [authority.read(revision=number).scene for number in range(31)]
    assert holds(store, "Title 2")
    authority.erase(("cards", "c0"))
    assert not holds(store, "Title 2") and not holds(store, "Card 0")
    for number, scene in enumerate(before):
        del scene.cards["c0"]
        assert open_board(released()).read(revision=number).scene == scene


def test_a_row_that_was_deleted_long_ago(process):
    authority = with_a_past(people(store := process()))
    with authority.edit() as draft:
        del draft.scene.cards[KEY]
    for number in range(3):
        retitle(authority, str(number) * 70_000)
    assert authority.erase(ANN, run_id=sg.run_id_from("erase")) == 8
    assert authority.erase(ANN, run_id=sg.run_id_from("erase")) == 8
    assert not holds(store, SECRET)


@pytest.mark.parametrize("in_memory", [False, True])
def test_past_only_keeps_the_row_as_it_is_now(store, in_memory):
    authority = with_a_past(people(None if in_memory else store))
    rename(authority, ("last", "z"))
    retitle(authority, "anonymous", KEY)
    now = list(authority.read().scene.cards.items())
    authority.erase(ANN, past_only=True)
    reader = authority if in_memory else people(store)
    assert list(reader.read().scene.cards.items()) == now
    assert KEY not in reader.read(revision=5).scene.cards
    assert list(reader.history()[-1].changes) == [(ANN, sg.ABSENT, Card(title="anonymous"))]
    assert in_memory or not holds(store, SECRET)


@pytest.mark.anyio
@pytest.mark.parametrize("in_memory", [False, True])
async def test_proposals_that_hold_it_end(process, in_memory):
    store = None if in_memory else process()
    authority = await anyio.to_thread.run_sync(with_a_past, people(store))
    proposals, ids = Proposals(KIT, authority), []
    for card in (KEY, "c0", "never committed"):
        async with sg.begin(KIT, authority) as tx:
            await tx.call(Rename(card=card, title="proposed"))
            ids.append((await proposals.submit(tx.patch)).id)
    for commit in (await authority.ahistory())[1:]:
        ids.append((await proposals._submit_undo(sg.run_id_from(commit.run_id), commit)).id)
    await authority.aerase(ANN)
    await authority.aerase(("cards", "never committed"))
    statuses = [(await proposals.get(id)).status for id in ids]
    assert statuses == ["expired", "waiting", "expired", "waiting", "expired"]
    assert in_memory or not (holds(store, SECRET) or holds(store, "never committed"))
    await proposals.approve(await proposals.get(ids[1]))


@pytest.mark.anyio
@pytest.mark.parametrize("in_memory", [False, True])
async def test_work_that_began_before_it_cannot_store_it_again(store, in_memory):
    authority = await anyio.to_thread.run_sync(with_a_past, people(None if in_memory else store))
    proposals = Proposals(KIT, authority)
    async with sg.begin(KIT, authority) as late, sg.begin(KIT, authority) as other:
        await authority.aerase(ANN)
        await late.call(Rename(card=KEY, title="late"))
        await other.call(Rename(card="c0", title="unaffected"))
        with pytest.raises(sg.Conflict, match="may have been erased"):
            await proposals.submit(late.patch)
        await proposals.approve(await proposals.submit(other.patch))
    assert not holds(store, SECRET)


@pytest.mark.anyio
async def test_a_watcher_drops_what_it_had_read_ahead(store):
    authority = await anyio.to_thread.run_sync(with_a_past, people(store))
    async with aclosing(authority.watch(after=0)) as commits:
        await anext(commits)
        await authority.aerase(ANN)
        rest = [await anext(commits) for _ in range(3)]
    assert [commit.revision for commit in rest] == [2, 3, 4]
    assert SECRET not in repr([(list(commit.changes), commit.effects) for commit in rest])


def test_guards_and_checks_see_it_and_a_refusal_erases_nothing(process):
    seen = []

    def guard(commit):
        if commit.erases:
            seen.append((commit.writer, commit.erases, list(commit.changes)))
        return commit.metadata.get("refuse")

    def keeps_c0(transition):
        return None if "c0" in transition.after.cards else "c0 must stay"

    authority = with_a_past(people(store := process(), guards=[guard], checks=[keeps_c0]))
    before = rows_of(store)
    with pytest.raises(sg.Reject, match="on hold"):
        authority.erase(ANN, metadata={"refuse": "on hold"})
    with pytest.raises(sg.Reject, match="must stay"):
        authority.erase(("cards", "c0"))
    assert seen == [("erase", ANN, [(ANN, Card(title=f"{SECRET} 2"), sg.ABSENT)])]
    assert rows_of(store) == before


@pytest.mark.anyio
async def test_a_policy_grants_it_apart_and_audits_it(process):
    store, everything = process(), {"operations": "*", "edit": True, "undo": "any"}
    policy = Policy(
        ceiling=Grant(**everything, erase=True),
        default=Grant(**everything),
        store=SqlPolicyStore(store),
    )
    authority = policy.authority(board(), name="people")
    ann, officer = (policy.acting_as(Principal(name)) for name in ("ann", "officer"))
    await policy.set_grant(officer.principal, Grant(erase=True), version=0)
    async with ann.edit(authority, run_id=sg.run_id_from("add")) as draft:
        draft.scene.cards[KEY] = Card(title=SECRET)
    for attempt in (ann.erase(authority, ANN), authority.aerase(ANN)):
        with pytest.raises(Forbidden):
            await attempt
    assert await officer.erase(authority, ANN) == 2
    last = (await policy.audit())[-1]
    assert (last.decision, last.principal, last.details["writer"]) == (
        "allowed",
        "officer",
        "erase",
    )
    async with ann.edit(authority, run_id=sg.run_id_from("add")) as draft:
        draft.scene.cards[KEY] = Card(title=SECRET)
    assert draft.revision == 1 and not holds(store, KEY)


class Mixed(BaseModel):
    cards: dict[int, Card] = {}
    listed: list[Card] = []
    groups: dict[str, Board] = {}


@pytest.mark.parametrize("in_memory", [False, True])
@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        ("cards/1", TypeError, "Give the path"),
        ((), TypeError, "Give the path"),
        (("cards", [1]), TypeError, "no key"),
        (("cards",), sg.Reject, "is no row"),
        (("cards", 1, "title"), sg.Reject, "is no row"),
        (("groups", "gone", "total"), sg.Reject, "is no row"),
        (("listed", 0), sg.Reject, "listed is a list"),
        (("cards", "1"), sg.Reject, "There is no row"),
        (("card", 1), sg.Reject, "There is no row"),
        (("cards", 2), sg.Reject, "revision 1, since it was moved out of a list"),
    ],
)
def test_what_cannot_be_erased_is_refused(store, in_memory, path, error, message):
    cards = [Card(title=title) for title in "abc"]
    scene = Mixed(cards={1: cards[0]}, listed=cards[1:], groups={"gone": board()})
    authority = sg.SharedSceneAuthority(scene, name="mixed", store=None if in_memory else store)
    with authority.edit() as draft:
        draft.scene.cards[2] = draft.scene.listed.pop()
        del draft.scene.groups["gone"]
    with pytest.raises(error, match=message):
        authority.erase(path)
    assert (authority.read().revision, authority.read(revision=0).scene) == (1, scene)


@pytest.mark.parametrize("in_memory", [False, True])
def test_an_undo_that_was_under_way_does_not_bring_it_back(store, in_memory):
    authority = with_a_past(people(None if in_memory else store))
    with authority.edit() as draft:
        del draft.scene.cards[KEY]
    write = undo_write(committer_of(authority), 4, sg.run_id_from("undo"), {})
    (authority if in_memory else people(store)).erase(ANN)
    with pytest.raises(sg.Reject, match="has been erased"):
        authority._commit(write)


@pytest.mark.parametrize("pieces_first", [0, 2])
def test_nor_does_a_snapshot_that_was_under_way(process, monkeypatch, caplog, pieces_first):
    writer = with_a_past(people(store := process()))
    waits, release, dump_pieces = threading.Event(), threading.Event(), Codec.dump_pieces

    def stalled(codec, value):
        if threading.current_thread().name != "sergent-store":
            return (yield from dump_pieces(codec, value))
        text = codec.dumps(value)
        yield from [text, " "][:pieces_first]
        waits.set()
        assert release.wait(30)
        yield from [text, " "][pieces_first:] or [" "]

    monkeypatch.setattr(Codec, "dump_pieces", stalled)
    retitle(writer, "x" * 300_000)
    assert waits.wait(30)
    people(process()).erase(ANN)
    release.set()
    store.close()  # which waits for it
    assert not holds(store, SECRET) and not caplog.text


def rename_title(scene):
    for card in scene["cards"].values():
        card["name"] = card.pop("title")


def rename_cards(scene):
    scene["tasks"] = scene.pop("cards")


def test_it_reaches_back_past_an_upgrade_that_left_the_row_in_its_place(process):
    with_a_past(people(process()))
    card = create_model("Card", name=str, column=str)
    newer = create_model("Board", cards=sg.Table[str, card], total=(int, 0))
    store = process(upgrades={newer: [rename_title]})
    authority = sg.SharedSceneAuthority(newer(cards={}), name="people", store=store)
    authority.erase(ANN)
    assert not holds(store, SECRET)
    assert list(authority.history()[2].changes) == [(("cards", "c1", "name"), "Card 1", "both")]


def archive(scene):
    scene["tasks"] = {KEY: scene["cards"].pop(KEY)}


def look_up(scene):
    scene["total"] = len(scene["cards"][KEY]["title"])


@pytest.mark.parametrize(
    ("upgrade", "field"), [(rename_cards, "tasks"), (archive, "tasks"), (look_up, "cards")]
)
def test_past_one_that_moved_or_needs_it_the_history_has_to_be_pruned(process, upgrade, field):
    with_a_past(people(process()))
    rows = sg.Table[str, Card], {}
    newer = create_model("Board", cards=rows, tasks=rows, total=(int, 0))
    store = process(upgrades={newer: [upgrade]})
    authority = sg.SharedSceneAuthority(newer(), name="people", store=store)
    with pytest.raises(sg.Reject, match=r"store.prune\(name, before=3\)"):
        authority.erase((field, KEY))
    store.prune("people", before=3)
    authority.erase((field, KEY))
    assert not holds(store, SECRET)


def rows_with(store, key, row, **rows):
    scene = create_model("Rows", rows=sg.Table[key, row])
    return sg.SharedSceneAuthority(scene(rows=rows), name="rows", store=store)


def test_and_so_it_has_if_the_class_of_its_key_has_gained_a_field(store):
    old, new = (
        create_model("Key", __config__={"frozen": True}, id=str, **more)
        for more in ({}, {"region": (str, "eu")})
    )
    with rows_with(store, old, str).edit() as draft:
        draft.scene.rows[old(id="a")] = SECRET
    with pytest.raises(sg.Reject, match="before=1"):
        rows_with(store, new, str).erase(("rows", new(id="a")))


@pytest.mark.parametrize(("stored", "given"), [(Colour.RED, "red"), ("red", Colour.RED)])
def test_an_equal_key_of_another_type_finds_it(store, stored, given):
    authority = rows_with(store, type(stored), str)
    with authority.edit() as draft:
        draft.scene.rows[stored] = SECRET
    authority.erase(("rows", given))
    assert not holds(store, SECRET)


def test_a_word_that_two_rows_share_is_no_move(store):
    authority = rows_with(store, str, str, bo="pro")
    with authority.edit() as draft:
        draft.scene.rows = {"ann": "pro"}
    authority.erase(("rows", "ann"))
    assert authority.read(revision=0).scene.rows == {"bo": "pro"}


def test_defaults_that_were_made_from_it_go_and_pass_to_no_other_row(store):
    old = create_model("User", email=str)
    new = create_model("User", email=str, login=(str, Field(default_factory=lambda d: d["email"])))
    with rows_with(store, str, old, ann=old(email=KEY), cy=old(email="cy@")).edit() as draft:
        draft.scene.rows.clear()
    authority = rows_with(store, str, new)
    assert authority.read(revision=0).scene.rows["ann"].login == KEY
    authority.erase(("rows", "ann"))
    assert authority.read(revision=0).scene.rows == {"cy": new(email="cy@")}
    assert not holds(store, KEY)


@pytest.mark.anyio
async def test_a_proposal_to_undo_a_pruned_commit_ends_too(store):
    authority = await anyio.to_thread.run_sync(with_a_past, people(store))
    last = (await authority.ahistory())[-1]
    await Proposals(KIT, authority)._submit_undo(sg.run_id_from("undo"), last)
    store.prune("people", before=3)
    await authority.aerase(ANN)
    assert not holds(store, SECRET)


def test_an_undo_that_has_committed_is_still_a_repeat(store):
    authority, run_id = with_a_past(people(store)), sg.run_id_from("undo")
    assert authority.undo(3, run_id=run_id) == 4
    authority.erase(ANN)
    assert authority.undo(3, run_id=run_id) == 4
    store.prune("people", before=5)
    assert authority.undo(3, run_id=run_id) == 4


def test_effects_of_pruned_commits_are_reached(process):
    authority, delivered = with_a_past(people(store := process(outbox=True))), []
    add(authority, 1)
    store.prune("people", before=4)
    authority.erase(ANN)
    assert not holds(store, SECRET)
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert [each.revision for each in delivered if each.scene == "people"] == [2, 4]


@pytest.mark.parametrize(
    "key", [7, -(2**70), "$x", "é\ud83d", uuid.UUID(int=5), ("a", 1), Colour.RED, None]
)
def test_any_key_and_every_other_value_stays_exact(open_store, database_url, key):
    store = open_store(database_url, types=TYPES)
    authority = open_zoo(store, first=animals(), rows={key: SECRET, "other": 1})
    with authority.edit() as draft:
        draft.scene.animals["second"] = animals()
        draft.scene.animals["rows"][key] = [SECRET]
    authority.erase(("animals", "rows", key))
    assert not holds(store, SECRET)
    expected = {"first": animals(), "rows": {"other": 1}, "second": animals()}
    again = open_zoo(open_store(database_url, types=TYPES))
    assert anatomy(again.read().scene.animals) == anatomy(expected)


class Row(BaseModel):
    mark: str
    text: str = ""


class Group(BaseModel):
    rows: dict[str, Row] = {}


class World(BaseModel):
    table: sg.Table[str, Row]
    ordered: OrderedDict[str, Row]
    groups: dict[str, Group]


def mappings(world):
    groups = {("groups", name, "rows"): group.rows for name, group in world.groups.items()}
    return {("table",): world.table, ("ordered",): world.ordered, **groups}


def places(world):
    return [
        ((*path, key), row) for path, rows in mappings(world).items() for key, row in rows.items()
    ]


def change_at_random(world, random, new):
    rows, other = (random.choice(list(mappings(world).values())) for _ in range(2))
    deed = random.choice(
        ["add", "add", "edit", "splice", "delete", "move", "rekey", "order", "group"]
    )
    key = random.choice(list(rows)) if rows else None
    if deed == "group":
        name = random.choice([*world.groups, None])
        if name is None or random.random() < 0.6:
            world.groups[f"g{new}"] = world.groups.pop(name, Group())
        else:
            del world.groups[name]
    elif deed == "add" or key is None:
        rows[f"k{new}"] = Row(mark=f"<{new}>")
    elif deed in ("edit", "splice"):
        rows[key].text += f" {rows[key].mark} word" * (200 if deed == "splice" else 1)
    elif deed == "delete":
        for each in random.sample(list(rows), min(len(rows), 2)):
            del rows[each]
    elif deed == "order":
        for each in random.sample(list(rows), len(rows) // 2):
            rows[each] = rows.pop(each)
    else:
        other[key if deed == "move" else f"k{new}"] = rows.pop(key)
    return deed in ("add", "edit", "delete", "order")


def check_random_history(open_world, seed, is_gone):
    random, authority = Random(seed), open_world()
    seen, last_place, erased = [places(authority.read().scene)], {}, set()
    for number in range(60):
        if number % 12 == 11:
            mark = random.choice(sorted(last_place.keys() - erased))
            authority.erase(last_place[mark])
            erased.add(mark)
            assert is_gone(mark)
        else:
            with authority.edit() as draft:  # a move is followed only if it comes alone
                if change_at_random(draft.scene, random, number):
                    for rows in random.sample(list(mappings(draft.scene).values()), 2):
                        rows.update({key: rows.pop(key) for key in list(rows)[:1]})
        seen.append(places(authority.read().scene))
        last_place |= {row.mark: path for path, row in seen[-1]}
    for reader in (authority, open_world()):
        for revision, rows in enumerate(seen):
            expected = [(path, row) for path, row in rows if row.mark not in erased]
            assert places(reader.read(revision=revision).scene) == expected, revision


def new_world():
    def rows(name):
        return {f"{name}{n}": Row(mark=f"<{name}{n}>") for n in range(4)}

    groups = {"g": Group(rows=rows("g"))}
    return World(table=rows("t"), ordered=OrderedDict(rows("o")), groups=groups)


@pytest.mark.parametrize("seed", range(40))
def test_the_rest_of_a_random_history_reads_as_it_did(seed):
    authority = sg.SharedSceneAuthority(new_world())

    def is_gone(mark):
        return mark not in repr([list(commit.changes) for commit in authority.history()])

    check_random_history(lambda: authority, seed, is_gone)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_and_so_does_a_stored_one(process, small_pieces, monkeypatch, seed):
    monkeypatch.setattr(head, "_SMALLEST_INTERVAL", 4000)

    def open_world():
        return sg.SharedSceneAuthority(new_world(), name="world", store=process())

    store = process()
    check_random_history(open_world, seed, lambda mark: not holds(store, mark))
