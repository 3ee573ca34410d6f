"""Files that released versions wrote. Never rewrite one: for a new format, add one beside it.

`python -m tests.stores.test_released_formats FILE` writes such a file.
"""

import shutil
import sys
from pathlib import Path

import anyio
import pytest

import sergent as sg
from sergent.stores import Dispatcher, SqlStore
from tests.stores.stored_scene import add, open_board, retitle
from tests.stores.zoo import TYPES, Zoo, anatomy, animals

FILES = sorted(Path(__file__).with_name("released").glob("*.sqlite"))


def open_zoo(store):
    return sg.SharedSceneAuthority(Zoo(animals={}), name="zoo", store=store)


def write(path):
    with SqlStore(f"sqlite:///{path}", types=TYPES, outbox=True) as store:
        with open_zoo(store).edit() as draft:
            draft.scene.animals = animals()
        board = open_board(store)
        add(board, 5, run_id=sg.run_id_from("first"), metadata={"user": "ann"})
        for number in range(2, 30):
            retitle(board, f"Title {number}")
        board.undo(29)


def test_there_is_a_released_file():
    assert FILES


@pytest.mark.parametrize("released", FILES, ids=lambda path: path.stem)
def test_a_released_file_opens_and_takes_commits(released, open_store, tmp_path):
    copy = shutil.copy(released, tmp_path)
    store = open_store(f"sqlite:///{copy}", types=TYPES, outbox=True)
    zoo, board = open_zoo(store), open_board(store)
    for held in (zoo.read().scene.animals, {c.path[1]: c.after for c in zoo.history()[0].changes}):
        assert len(held) >= 13
        assert anatomy(held) == anatomy({kind: animals()[kind] for kind in held})

    titles = [board.read(revision=number).scene.cards["c0"].title for number in (0, 2, 29, 30)]
    assert titles == ["Card 0", "Title 2", "Title 29", "Title 28"]
    first, *_, last = board.history()
    assert (first.operations[0]["amount"], first.metadata, last.undoes) == (5, {"user": "ann"}, 29)
    assert add(board, 5, run_id=sg.run_id_from("first")).revision == 1
    assert (board.undo(1), board.read().scene.total) == (31, 0)
    delivered = []
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert [(each.id, each.data) for each in delivered] == [(first.effects[0].id, {"added": 5})]


if __name__ == "__main__":
    write(sys.argv[1])
