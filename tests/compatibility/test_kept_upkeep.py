"""The third format of the log opens as it was first written: pruned, erased and in pieces.

Its writer's cards had a `priority`, which the classes here lack.
"""

import shutil
from pathlib import Path

import pytest
from pydantic import create_model

import sergent as sg
from sergent.stores.log.checking import faults_in
from sergent.stores.store import database_of
from tests.stores.stored_scene import open_board, retitle

KEPT = Path(__file__).with_name("kept") / "upkeep.sqlite"


def open_newer(store):
    card = create_model("Card", title=str, column=(str, "todo"), priority=(int, 0))
    scene = create_model("Board", cards=sg.Table[str, card], total=(int, 0))
    cards = {key: card(title=key) for key in ("c0", "c1", "c2")}
    return sg.SharedSceneAuthority(scene(cards=cards), name="board", store=store)


def test_it_reads_and_takes_commits(open_store, tmp_path):
    store = open_store(f"sqlite:///{shutil.copy(KEPT, tmp_path)}")
    board = open_board(store)
    assert faults_in(database_of(store)) == []
    assert [(c.revision, c.writer, c.erased) for c in board.history()] == [
        *((3, "edit", False), (4, "edit", True), (5, "erase", True))
    ]
    with pytest.raises(sg.HistoryExpired):
        board.read(revision=1)
    assert retitle(board, "again", run_id=sg.run_id_from("pruned")) == 1
    assert (board.undo(3), retitle(board, "edited")) == (6, 7)
    cards = open_newer(store).read().scene.cards
    assert [(card.title, card.priority) for card in cards.values()] == [("edited", 1), ("c1", 2)]
