import json

import pytest
from pydantic import SecretStr

import sergent as sg
from sergent.review.diff import changes_diff, patch_diff
from tests.review.desk import Assign, Close, Open, desk_in, patch_of


def edited(scene, change):
    authority = sg.SharedSceneAuthority(scene)
    with authority.edit() as draft:
        change(draft.scene)
    return authority.history()[0].changes


@pytest.mark.anyio
async def test_a_patch_is_shown_by_rows_with_its_effects_and_refusals():
    patch = await patch_of(
        desk_in(None),
        Assign(ticket="t1", owner="ann"),
        Assign(ticket="t9", owner="ann"),
        Close(ticket="t2"),
        Open(ticket="t3", title="Lamp"),
    )
    assert sorted(patch_diff(json.loads(patch.to_json())).splitlines()) == sorted(
        [
            "~ tickets t1 (Printer)",
            '    owner: null -> "ann"',
            "- tickets t2",
            '    title: "Door"',
            "+ tickets t3",
            '    title: "Lamp"',
            '! effect: {"closed": "Door"}',
            "! 1 other attempt was refused, so check that nothing is missing.",
        ]
    )


def test_an_undo_is_the_reverse():
    def change(scene):
        scene["rows"]["a"]["name"] = "New"
        scene["rows"]["b"] = {"name": "Added"}

    changes = edited({"rows": {"a": {"name": "Old"}}}, change)
    assert changes_diff(changes, undone=True) == (
        '~ rows a (New)\n    name: "New" -> "Old"\n- rows b\n    name: "Added"'
    )


def test_a_scene_that_has_no_rows():
    changes = edited({"title": "A", "tags": ["x"]}, lambda s: s.update(title="B", tags=["x", "y"]))
    assert changes_diff(changes) == '~ (the Scene)\n    title: "A" -> "B"\n~ tags\n    1: added "y"'


def test_a_long_text_is_shown_where_it_changes_and_all_that_is_new_is_shown():
    old, new = "a" * 5000 + "OLD" + "z" * 5000, "a" * 5000 + "N" * 900 + "z" * 5000
    shown = changes_diff(edited({"text": old}, lambda scene: scene.update(text=new)))
    assert f'…"{"a" * 30}OLD{"z" * 30}"… -> …"{"a" * 30}{"N" * 900}{"z" * 30}"…' in shown


def test_no_value_key_or_label_can_pass_for_a_line_or_an_escape_code():
    forged = "x\n- rows b\x1b[2J\u202e\x85"

    def change(scene):
        scene["rows"][forged][forged] = forged

    shown = changes_diff(edited({"rows": {forged: {"name": forged}}}, change))
    assert [line[:2] for line in shown.splitlines()] == ["~ ", "  "]
    assert shown.replace("\n", "").isprintable()


def test_each_place_where_a_long_text_changes_has_its_line():
    middle = " ".join(f"word{n}" for n in range(1000))
    changes = edited({"text": f"Ann {middle} 5"}, lambda s: s.update(text=f"Bob {middle} 6"))
    _, first, last = changes_diff(changes).splitlines()
    assert first.startswith('    text: "Ann word0') and '-> "Bob word0' in first
    assert 'word999 5" -> …' in last and last.endswith('word999 6"')


def test_what_goes_is_brief_and_bytes_are_in_hexadecimal():
    old = {"image": b"\xff" * 300_000, "text": "old " * 50_000}
    shown = changes_diff(edited(old, lambda scene: scene.update(image=b"\xfe\x00", text="new")))
    assert "image: 300,000 bytes, 0xffff" in shown and "… -> 2 bytes, 0xfe00" in shown
    assert '(200,000 characters) -> "new"' in shown and len(shown) < 500


def test_a_key_that_only_moves_is_no_change_of_value_but_a_secret_is():
    def change(scene):
        scene["doc"] = {"a": "w", "z": 1}
        scene["pin"] = SecretStr("2")

    shown = changes_diff(edited({"doc": {"z": 1, "a": "v"}, "pin": SecretStr("1")}, change))
    assert [line for line in shown.splitlines() if line[0] != "~"] == [
        '    a: "v" -> "w"',
        '    pin: "**********" -> "**********"',
        "! These look the same, but change their type or their order: doc/z",
    ]
