"""Making an authority, and that nobody else holds what it has committed."""

from typing import Any

import pytest

import sergent as sg
from tests.authority.two_boards import Add, Card, by_hand, commit, planning, typed_board


def test_a_name_maps_to_one_scene_id_and_no_name_to_a_new_one():
    names = ["board/7 ☃", "board/7 ☃", "board/8", "", None, None]

    ids = [sg.SharedSceneAuthority({}, name=name).read().scene_id for name in names]

    assert ids[0] == ids[1]
    assert len(set(ids)) == 5


def test_every_commit_raises_the_revision_by_one_even_if_it_changes_nothing(share):
    board = share(typed_board(), revision=41)

    assert board.read().revision == 41
    assert [commit(board, Add(amount=0)).revision, by_hand(board), board.undo(42)] == [42, 43, 44]


def test_the_initial_scene_is_validated_against_its_class_or_the_given_type():
    with pytest.raises(sg.InvalidScene, match="column"):
        sg.SharedSceneAuthority(Card.model_construct(column=7))
    with pytest.raises(sg.InvalidScene, match="apples"):
        sg.SharedSceneAuthority({"apples": "7"}, scene_type=dict[str, int])


async def waits(pending):
    pass


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("policy", "merge"),
        ("name", 7),
        ("revision", -1),
        ("revision", True),
        ("history_limit", 0),
        ("rows", ("cards", "*")),
        ("checks", print),
        ("guards", [waits]),
        ("guards", [lambda: None]),
        ("store", "sqlite:///app.db"),
    ],
)
def test_a_wiring_mistake_raises_at_once_and_names_the_option(option, value):
    with pytest.raises((TypeError, ValueError), match=option):
        sg.SharedSceneAuthority({}, **{option: value})


def test_nothing_given_or_got_can_change_what_was_committed(share):
    held = []

    class Keep(sg.Operation[Any], commutes=True):
        """Replace a list with a filtered copy, and keep hold of both."""

        def apply(self, scene, context):
            held.append(scene["lists"])
            scene["lists"] = [each for each in scene["lists"] if each] + [["run"]]
            context.emit(scene["lists"])
            held.extend([scene["lists"], *scene["lists"]])

    def check(transition):
        held.extend([transition.before["lists"], transition.after["lists"][-1]])

    def guard(pending):
        held.extend([pending.metadata["by"], *(effect.data for effect in pending.effects)])
        held.extend(each.after for each in pending.changes if isinstance(each.after, list))

    def everything():
        scenes = [authority.read(revision=number).scene for number in range(3)]
        commits = [(each.changes, each.effects, each.metadata) for each in authority.history()]
        return repr((scenes, commits, result.patch.preview))

    initial, metadata = {"lists": [["first"]]}, {"by": ["ann"]}
    authority = share(initial, checks=[check], guards=[guard])
    base = authority.read()
    held += [initial["lists"][0], base.scene["lists"][0], metadata["by"]]
    with authority.edit(metadata=metadata) as draft:
        draft.scene["lists"].append(["edit"])
    result = sg.run_blocking(planning(Keep()), authority, "Go", base=base, metadata=metadata)
    last = authority.history()[-1]
    held += [draft.scene["lists"][1], result.scene["lists"][0], authority.read().scene["lists"][0]]
    held += [result.changes[0].after, result.effects[0].data, result.patch.preview.effects[0].data]
    held += [last.changes[0].after, last.effects[0].data, last.metadata["by"]]
    before = everything()

    for each in held:
        each.append("spoiled")

    assert everything() == before
    assert authority.read().scene == {"lists": [["first"], ["edit"], ["run"]]}
