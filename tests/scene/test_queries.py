"""`find`, `count`, indexes and new keys, in memory."""

import dataclasses
import random
from typing import Annotated

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.scene import query
from sergent.stores import SqlStore


class Card(BaseModel):
    lane: str | None = None
    points: int = 0


class Board(BaseModel):
    cards: Annotated[sg.Table[int, Card], sg.Index("lane")] = {}
    notes: sg.Table[int, str] = {}


class Add(sg.Operation[Board], commutes=True):
    """Add cards."""

    many: int = 1

    def apply(self, scene, context):
        keys = [context.new_key(scene.cards) for _ in range(self.many)]
        scene.cards.update({key: Card() for key in keys})
        scene.notes[context.new_key(scene.notes)] = "added"
        context.report(keys)


class Remove(sg.Operation[Board]):
    """Remove a card."""

    card: int

    def apply(self, scene, context):
        del scene.cards[self.card]


KIT = sg.configure_toolkit(Board, operations=[Add, Remove])


@pytest.fixture
def looked_at(monkeypatch):
    """The number of rows that each condition was tested on."""
    counts, values = [], query._values
    monkeypatch.setattr(
        query, "_values", lambda rows, f: counts.append(len(rows)) or values(rows, f)
    )
    return counts


def test_found_rows_may_be_changed_and_the_next_query_sees_that():
    board = sg.SharedSceneAuthority(
        Board(cards={n: Card(lane="a", points=n % 2) for n in range(4)})
    )
    with board.edit() as draft:
        for card in draft.scene.cards.find({"lane": "a"}, order_by="-points", limit=3).values():
            card.lane = None
        assert list(draft.scene.cards.find(order_by="lane")) == [2, 0, 1, 3]
    assert board.read().scene.cards.count({"lane": None}) == 3
    assert board.read(revision=0).scene.cards.count({"lane": "a"}) == 4


def test_a_scan_copies_no_row_that_it_passes_over():
    cards = sg.Snapshot(Board(cards={n: Card(points=n) for n in range(50)})).scene.cards
    assert list(cards.find({"points": sg.Range(min=48)})) == [48, 49] == list(cards._own)


@pytest.mark.parametrize("stored", [False, True])
def test_an_index_stays_right_and_costs_the_matches_through_edits_and_undo(
    stored, sqlite_url, looked_at
):
    dice, lanes = random.Random(14), ["a", "b", "c", None]

    def opened():
        options = {"store": SqlStore(sqlite_url), "name": "board"} if stored else {}
        return sg.SharedSceneAuthority(Board(), **options)

    board = opened()
    for turn in range(30):
        with board.edit() as draft:
            cards = draft.scene.cards
            for key in dice.sample(range(900), dice.choice([1, 5, 600])):
                if dice.random() < (0.95 if turn % 10 == 9 else 0.2):
                    cards.pop(key, None)
                else:
                    cards[key] = Card(lane=dice.choice(lanes))
        if turn % 7 == 3:
            board.undo(draft.revision)
        board = opened() if stored and turn == 15 else board
        for lane in lanes:
            expected = sorted(
                k for k, card in board.read().scene.cards.items() if card.lane == lane
            )
            assert list(board.read().scene.cards.find({"lane": lane})) == expected
            assert looked_at[-1] == len(expected)


def test_an_index_is_built_once_and_inherited(monkeypatch):
    board = sg.SharedSceneAuthority(Board(cards={n: Card(lane=str(n)) for n in range(500)}))
    monkeypatch.setattr("sergent.scene.pages.Pages.pairs", None)
    sg.apply_blocking(KIT, board, [Add(), Remove(card=7)]).unwrap()
    assert list(board.read().scene.cards.find({"lane": None})) == [500]


def test_rows_may_be_dicts_or_dataclasses():
    point = dataclasses.make_dataclass("Point", ["x"])
    assert list(sg.Table({2: {"x": 1}, 1: {}, 0: point(1)}).find({"x": 1})) == [0, 2]


@pytest.mark.parametrize(
    ("ask", "told"),
    [
        (lambda t: t.find({"lan": "a"}), "Card has no field 'lan'. Its fields are: lane, points"),
        (lambda t: t.find(order_by="-pts"), "no field 'pts'"),
        (lambda t: t.find("lane"), "where maps fields to values"),
        (lambda t: t.find(limit=-1), "limit= is a whole number"),
        (lambda t: t.count({"points": sg.Contains("1")}), "Contains looks in text"),
    ],
)
def test_a_mistaken_query_says_what_is_wrong(ask, told):
    with pytest.raises((TypeError, ValueError), match=told):
        ask(sg.Table({1: Card()}))


def test_an_index_on_no_field_is_refused():
    class Misspelt(BaseModel):
        cards: Annotated[sg.Table[int, Card], sg.Index("lan")]

    with pytest.raises(ValueError, match="no field 'lan'"):
        sg.SharedSceneAuthority(Misspelt(cards={}))


@pytest.mark.anyio
async def test_new_keys_follow_the_largest_of_their_own_table_in_a_plan_and_in_steps():
    start, plan = Board(cards={2: Card(), 5: Card()}), [Remove(card=5), Add(many=2), Add()]
    at_once = sg.apply_blocking(KIT, start, plan).unwrap()
    async with sg.begin(KIT, start) as tx:
        assert [(await tx.call(each)).value for each in plan] == [None, [6, 7], [8]]
        assert tx.scene == at_once and list(at_once.notes) == [1, 2]


def test_a_cleared_table_gives_no_key_again():
    board = sg.SharedSceneAuthority(Board(cards={5: Card()}))
    with board.edit() as draft:
        draft.scene.cards.clear()
    assert list(sg.apply_blocking(KIT, board, [Add()]).unwrap().cards) == [6]


def test_a_table_with_other_keys_gets_no_integer():
    class Named(BaseModel):
        cards: sg.Table[str, Card]

    class AddNamed(sg.Operation[Named]):
        """Add a card."""

        def apply(self, scene, context):
            scene.cards[context.new_key(scene.cards)] = Card()

    kit = sg.configure_toolkit(Named, operations=[AddNamed])
    error = sg.apply_blocking(kit, Named(cards={"a": Card()}), [AddNamed()]).error
    assert "Use new_id" in error.message


@pytest.mark.anyio
async def test_a_key_that_another_takes_first_conflicts_and_overwrites_nothing():
    board = sg.SharedSceneAuthority(Board(), policy="rebase")
    async with sg.begin(KIT.evolve(rebase="rows"), board) as tx:
        await tx.call(Add())
        with board.edit() as draft:
            draft.scene.cards[1] = Card(lane="theirs")
        assert (await tx.commit()).error.kind == "merge_conflict"
    assert board.read().scene.cards[1].lane == "theirs"


@pytest.mark.anyio
async def test_a_patch_keeps_its_keys_and_gains_none_that_are_drawn_later():
    board = sg.SharedSceneAuthority(Board(), policy="rebase")
    async with sg.begin(KIT, board) as tx:
        await tx.call(Add())
        patch = tx.patch
        await tx.call(Add())
    with board.edit() as draft:
        draft.scene.cards[9] = Card()
    assert patch.metadata == {"sergent.keys": {"cards": {"0/1": 1}, "notes": {"0/2": 1}}}
    result = await sg.commit_patch(KIT, board, KIT.load_patch(patch.to_json()))
    assert list(result.unwrap().cards) == [9, 1]
