"""Which row a conflict names, and what it shows of it."""

import asyncio
from typing import Any
from uuid import UUID

import pytest
from pydantic import BaseModel, Field

import sergent as sg
from sergent.testing import ScriptedModel
from tests.authority.two_boards import configure


def conflict_between(authority, first, second):
    base = authority.read()
    with authority.edit() as draft:
        first(draft.scene)
    with pytest.raises(sg.Conflict) as raised, authority.edit(base) as draft:
        second(draft.scene)
    return raised.value


@pytest.mark.parametrize(("count", "ending"), [(5, "k4 changed"), (7, "k4 and 2 more changed")])
def test_the_message_names_five_rows_and_the_list_has_all(count, ending):
    keys = [f"k{number}" for number in range(count)]
    conflict = conflict_between(
        sg.SharedSceneAuthority(dict.fromkeys(keys, 0)),
        lambda scene: scene.update(dict.fromkeys(keys, 1)),
        lambda scene: scene.update(dict.fromkeys(keys, 2)),
    )
    assert ending in conflict.message
    assert len(conflict.conflicts) == count


@pytest.mark.parametrize("pattern", [("other", "*", "*"), ("cards", "*", "*", "*")])
def test_a_pattern_that_does_not_match_leaves_the_default_row(pattern):
    conflict = conflict_between(
        sg.SharedSceneAuthority({"cards": {"c1": {"a": 0, "b": 0}}}, rows=[pattern]),
        lambda scene: scene["cards"]["c1"].update(a=1),
        lambda scene: scene["cards"]["c1"].update(b=1),
    )
    assert conflict.conflicts[0]["path"] == ["cards", "c1"]


def test_an_excluded_field_is_named_and_not_shown():
    class Account(BaseModel):
        token: str = Field(exclude=True)

    conflict = conflict_between(
        sg.SharedSceneAuthority(Account(token="first")),
        lambda scene: setattr(scene, "token", "second"),
        lambda scene: setattr(scene, "token", "third"),
    )
    assert conflict.conflicts == [
        {"path": ["token"], "base": None, "current": None, "proposed": None}
    ]


class Bump(sg.Operation[Any]):
    key: UUID

    def apply(self, scene, context):
        if scene["counts"][self.key]:
            raise sg.Reject("It is set already.")
        scene["counts"][self.key] = 1


def test_a_refused_stored_patch_still_shows_a_row_whose_key_is_not_text():
    key = UUID(int=7)
    authority = sg.SharedSceneAuthority({"counts": {key: 0}}, policy="rebase")
    run = configure(ScriptedModel([Bump(key=key)]), [Bump])
    text = sg.run_blocking(run, authority, "", commit=False).patch.to_json()
    with authority.edit() as draft:
        draft.scene["counts"][key] = 5
    error = asyncio.run(sg.commit_patch(run, authority, run.load_patch(text))).error
    [conflict] = error.metadata["scene_metadata"]["conflicts"]
    assert conflict == {"path": ["counts", str(key)], "base": 0, "current": 5, "proposed": 1}
    assert "rebase function" not in error.message
