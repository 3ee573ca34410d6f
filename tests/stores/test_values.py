"""A value comes back exactly as it went in, or is refused before the commit."""

import json
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sergent as sg
from sergent.stores.codec.codec import Codec
from tests.stores.zoo import TYPES, Account, Colour, Converted, Key, Zoo, anatomy, animals


def open_zoo(store, **held):
    return sg.SharedSceneAuthority(Zoo(animals=held), name="zoo", store=store)


def strict_json(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.mark.parametrize("kind", animals())
def test_each_kind_of_value_comes_back_exactly(kind):
    value = animals()[kind]
    text = Codec(*TYPES).dumps(value)
    assert text.isascii() and strict_json(text)
    assert anatomy(Codec(*TYPES).loads(text)) == anatomy(value)


def test_values_survive_a_snapshot_and_the_log(open_store, database_url):
    first = open_zoo(open_store(database_url, types=TYPES), snapshot=animals())
    with first.edit() as draft:
        draft.scene.animals["log"] = animals()
    with first.edit() as draft:
        draft.scene.animals["log"]["models"][0]._token = "changed"
        draft.scene.animals["log"]["models"][0].level = 3
    second = open_zoo(open_store(database_url, types=TYPES))
    assert anatomy(second.read().scene) == anatomy(first.read().scene)
    assert anatomy(second.read().scene.animals["snapshot"]) == anatomy(animals())

    held = second.read().scene.animals["log"]
    account = held["models"][0]
    assert (account.name, account.notes, account._token) == ("ann!", "excluded", "changed")
    assert account.password.get_secret_value() == "hunter2"
    assert (held["moments"][0] + timedelta(days=1)).astimezone(UTC).hour == 6
    assert held["records"][2] in {Converted("a")}


_keys = st.one_of(
    st.sampled_from(["a", "b", "$", "$$", "$class", "$dict"]),
    st.text(st.characters(codec=None) | st.sampled_from("\ud83d\ude00"), max_size=3),
    st.integers(0, 3),
    st.sampled_from([None, Colour.RED, Key((1,)), (1, "a")]),
)
_values = st.recursive(
    _keys | st.floats() | st.binary(max_size=2) | st.frozensets(_keys, max_size=2),
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=2).map(tuple),
        st.dictionaries(_keys, inner, max_size=3),
        st.dictionaries(_keys, inner, max_size=3).map(sg.Table),
    ),
    max_leaves=8,
)


def test_after_any_edits_another_process_holds_the_same_scene(open_store, sqlite_url):
    writer, follower = (open_zoo(open_store(sqlite_url, types=TYPES)) for _ in range(2))

    @settings(max_examples=120)
    @given(_values)
    def check(value):
        with writer.edit() as draft:
            draft.scene.animals["it"] = value
        assert anatomy(follower.read().scene) == anatomy(writer.read().scene)

    check()


class Opaque:
    pass


class Stranger(pydantic.BaseModel):
    pass


class Zone(tzinfo):
    def utcoffset(self, _):
        return timedelta()


class Text(str):
    pass


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"a": [Opaque()]}, "animals/it/a/0 cannot be stored: a Opaque has no exact JSON form"),
        ([Text("x")], "animals/it/0 cannot be stored: a Text"),
        (Stranger(), r"animals/it cannot be stored: .*Stranger.*types=\[...\]"),
        (datetime(2026, 1, 1, tzinfo=Zone()), "animals/it cannot be stored: its time zone"),
        (defaultdict(lambda: 1), "animals/it cannot be stored: its default_factory"),
        (nested(130), "more than 128 levels deep"),
    ],
)
def test_what_would_not_come_back_is_refused_with_its_path(sqlite_store, value, message):
    authority = open_zoo(sqlite_store)
    with pytest.raises(sg.InvalidScene, match=message), authority.edit() as draft:
        draft.scene.animals["it"] = value
    assert authority.read().revision == 0


def test_a_refusal_leaves_the_database_free(open_store, database_url):
    first, second = (open_zoo(open_store(database_url, timeout=0.5)) for _ in range(2))
    with (
        pytest.raises(sg.InvalidScene, match="metadata/who"),
        first.edit(metadata={"who": Opaque()}),
    ):
        pass
    with second.edit() as draft:
        draft.scene.animals["good"] = 1
    assert (draft.revision, first.read().scene.animals) == (1, {"good": 1})


def test_an_initial_scene_that_cannot_be_stored_leaves_its_name_free(sqlite_store):
    with pytest.raises(sg.InvalidScene, match="animals/bad"):
        open_zoo(sqlite_store, bad=Opaque()).read()
    assert open_zoo(sqlite_store, good=1).read().scene.animals == {"good": 1}


def test_stored_data_cannot_name_a_class_that_was_not_declared():
    for name in ("Stranger", "tests.stores.test_values.Stranger", "this.Zen"):
        with pytest.raises(sg.Failure, match="no such class is declared"):
            Codec(Account).loads(json.dumps({"$class": name}))
    assert "this" not in sys.modules


def test_classes_of_one_name_are_told_apart():
    twin = pydantic.create_model("Stranger", __module__="elsewhere")
    codec = Codec(list[Stranger | twin])
    assert list(map(type, codec.loads(codec.dumps([twin(), Stranger()])))) == [twin, Stranger]


def test_classes_are_found_in_the_initial_value_and_by_subclassing():
    codec = Codec(dict[str, Any], sample={"a": [Stranger()]})
    codec.dumps(Stranger())

    class Late(Stranger):
        age: int = 1

    assert codec.loads(codec.dumps(Late())) == Late()


def test_the_codec_needs_no_sqlalchemy():
    script = (
        "import sys; sys.modules['sqlalchemy'] = None\n"
        "from sergent.stores.codec.codec import Codec; print(Codec().dumps((1,)))\n"
        "from sergent.stores import SqlStore"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == '{"$tuple":[1]}\n'
    assert "pip install 'sergent[sql]'" in done.stderr
