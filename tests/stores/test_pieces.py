"""A large value is written in pieces, which read back as the whole text would."""

import gc
import json
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import sergent as sg
from sergent.scene.sealing import seal
from sergent.stores.codec import codec, pieces
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.stand_ins import STAND_INS
from tests.stores.zoo import TYPES, Colour, Key, anatomy, animals


class Row(BaseModel):
    title: str
    tags: list[Any] = []


@dataclass
class Shelf:
    held: Any


CODEC = Codec(Row, Shelf, *TYPES)


def rows(count):
    return [Row(title=f"Row {number}", tags=["a", number]) for number in range(count)]


def written(value, by=CODEC):
    """The data and the classes, whether or not the text is wrapped. Keys are in their order."""
    return unwrapped("".join(by.dump_pieces(value)))


def unwrapped(text):
    data = json.loads(text)
    if type(data) is dict and "$classes" in data:
        return json.dumps(data["data"]), data["$classes"]
    return json.dumps(data), {}


def leave_room(patch, budget):
    patch.setattr(codec, "ITEM_BUDGET", budget)
    patch.setattr(pieces, "ITEM_BUDGET", max(budget, 1))
    patch.setattr(pieces, "PIECE", 50)


@pytest.mark.parametrize("budget", [0, 2, 9])
def test_every_kind_of_value_is_written_as_dumps_writes_it(budget, monkeypatch):
    leave_room(monkeypatch, budget)
    value = animals()
    assert written(value) == unwrapped(CODEC.dumps(value))
    assert anatomy(CODEC.loads("".join(CODEC.dump_pieces(value)))) == anatomy(value)


def test_a_codec_with_its_own_encoder_writes_pieces_too(monkeypatch):
    leave_room(monkeypatch, 1)
    value = STAND_INS.loads(CODEC.dumps(animals()))
    assert written(value, STAND_INS) == unwrapped(STAND_INS.dumps(value))


_keys = st.sampled_from(["a", "b", "$", "$class", "é", "\ud83d", "\ud83d" + "\ude00", 1, (1, 2)])
_values = st.recursive(
    st.sampled_from([None, 1, "", '"', Colour.RED, Key((1,)), frozenset({1, 2})]),
    lambda inner: st.one_of(
        st.lists(inner, max_size=5),
        st.lists(inner, max_size=5).map(tuple),
        st.dictionaries(_keys, inner, max_size=5),
        st.dictionaries(_keys, inner, max_size=5).map(sg.Table),
        inner.map(Shelf),
    ),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(_values, st.integers(0, 6))
def test_any_nesting_is_written_as_dumps_writes_it(value, budget):
    with pytest.MonkeyPatch.context() as patch:
        leave_room(patch, budget)
        assert written(value) == unwrapped(CODEC.dumps(value))
        assert anatomy(CODEC.loads("".join(CODEC.dump_pieces(value)))) == anatomy(value)


def test_a_small_value_is_one_piece():
    assert list(CODEC.dump_pieces(rows(3))) == [CODEC.dumps(rows(3))]


LARGE = {
    "table": lambda: seal(sg.Table({row.title: row for row in rows(12000)})),
    "integer keys": lambda: dict(enumerate(rows(12000))),
    "deep list": lambda: Shelf({"a": [(Shelf(rows(12000)),)]}),
    "many small lists": lambda: [[rows(20) for _ in range(20)] for _ in range(30)],
    "long rows": lambda: [Row(title="x" * 200) for _ in range(3000)],
}


@pytest.mark.parametrize("kind", LARGE)
def test_a_large_value_is_encoded_a_little_at_a_time(kind, monkeypatch):
    value, sizes, rests = LARGE[kind](), [], []

    def to_text(data):
        sizes.append(len(text := codec.to_text(data)))
        return text

    monkeypatch.setattr(pieces, "to_text", to_text)
    monkeypatch.setattr(pieces, "release_gil", lambda: rests.append(None))
    stream = CODEC.dump_pieces(value)
    first, made_so_far = next(stream), sum(sizes)
    found = [first, *stream]
    assert len(found) > 2 and max(map(len, found)) <= pieces.PIECE
    assert made_so_far < 2 * pieces.PIECE and max(sizes) < pieces.PIECE / 2
    assert len(rests) > 4 * len(found)
    assert CODEC.loads("".join(found)) == value


def test_a_late_misfit_names_its_whole_path():
    value = Shelf({"rows": rows(3000)})
    value.held["rows"][2900].tags.append(object())
    with pytest.raises(sg.InvalidScene, match="held/rows/2900/tags/2 cannot be stored"):
        list(CODEC.dump_pieces(value))


def test_depth_is_counted_through_what_was_put_off(monkeypatch):
    leave_room(monkeypatch, 0)
    value: Any = [1]
    for _ in range(127):
        value = [value]
    assert written(value) == unwrapped(CODEC.dumps(value))
    with pytest.raises(sg.InvalidScene, match="128 levels"):
        written([value])


def test_a_large_text_that_no_longer_fits_names_the_path_and_leaves_the_collector_on():
    text = "".join(CODEC.dump_pieces(Shelf(rows(6000))))
    with pytest.raises(sg.Failure, match="At held/5000/name: Row has no such field"):
        CODEC.loads(text.replace('"title":"Row 5000"', '"name":"x"'))
    assert gc.isenabled()
