"""What a principal cannot see, they cannot change."""

from collections import OrderedDict
from typing import Annotated

import pytest

import sergent as sg
from sergent.policy import Grant, Policy
from sergent.scene.diff import seal_changes
from sergent.web.visibility import touches_hidden
from sergent_harness import InputError, RecordFile, read_runs, replay
from tests.web.desk import SECRET, Shred, new_desk, own_notes, write
from tests.web.serving import refusal

pytestmark = pytest.mark.anyio

REFUSED = (422, "validation_error")


def give(note, to):
    return {"call": "give", "note": note, "to": to}


async def test_a_hidden_row_is_refused_just_as_one_that_is_not_there(serve, desk):
    ann, _ = await serve(visible=own_notes)
    absent = give("nowhere", "ann")
    for hidden in (give("b", "ann"), write("x", "b"), {"call": "shred", "note": "b"}):
        assert (await ann.edit(hidden)).json() == (await ann.edit(absent)).json()
        run_id = await ann.start(hidden)
        with pytest.raises(AssertionError, match="ended with no preview"):
            await ann.until(run_id, "preview")
        assert await ann.until(run_id, "result") == await ann.outcome(absent)
    assert desk.read().revision == 0


async def test_an_old_base_or_a_waiting_run_does_not_keep_a_lost_right(serve, desk):
    def until_counted(scene, principal):
        return scene.model_copy(update={"notes": sg.Table()}) if scene.count else scene

    ann, bob = await serve(visible=until_counted)
    run_id = await ann.start(write("eggs"))
    await ann.until(run_id, "preview")
    await bob.edit({"call": "count"})
    assert refusal(await ann.edit(write("eggs"), base=0)) == REFUSED
    assert not (await ann.approve(run_id))["committed"]
    assert desk.read().scene.notes["a"].text == "milk"


async def test_anothers_hidden_commit_cannot_be_undone_but_ones_own_can(serve):
    grant = Grant(operations="*", edit=True, undo="any")
    policy = Policy(ceiling=grant, default=grant)
    ann, bob = await serve(policy.authority(new_desk()), policy=policy, visible=own_notes)
    await bob.edit({"call": "shred", "note": "b"})
    await ann.edit(give("a", "bob"))
    await bob.edit({"call": "count"})
    assert refusal(await ann.post("/undo", json={"revision": 1})) == REFUSED
    for revision in (2, 3):
        assert (await ann.post("/undo", json={"revision": revision})).status_code == 200


@pytest.mark.parametrize(
    ("whole", "seen", "after", "touches"),
    [
        ({"a": 1, "b": 2}, {"a": 1}, {"a": 3, "b": 2, "new": 4}, False),
        ({"a": 1, "b": 2}, {"a": 1}, {"a": 1, "b": 3}, True),
        ({"b": {}}, {}, {"b": {"new": 1}}, True),
        ({"b": {"c": 1}}, {"b": None}, {"b": {"c": 2}}, True),
        ({"next_id": 7}, {"next_id": 0}, {"next_id": 8}, False),
        (["b", "a"], ["a"], ["b", "c"], False),
        (["b", "a"], ["a"], ["c", "a"], True),
        (["b", "a"], ["a"], ["a"], True),
        (["b", "a"], [], ["new", "b", "a"], False),
        ([{"a": 1, "b": 2}], [{"a": 1}], [{"a": 3, "b": 2}], False),
        ([{"a": 1, "b": 2}], [{"a": 1}], [{"a": 1, "b": 3}], True),
        ([0, [1], {"b": 2}], [0, [1]], [[1], {"b": 3}], True),
        ([0, {"b": 2}, [1]], [0, [1]], [{"b": 2}, [2]], False),
        ({"b": 2, "a": 1}, {"a": 1}, {"a": 1, "b": 2}, False),
        (OrderedDict(b=2, a=1), OrderedDict(a=1), OrderedDict(a=1, b=2), True),
    ],
)
def test_what_counts_as_hidden(whole, seen, after, touches):
    assert touches_hidden(whole, seen, seal_changes(whole, after)[1]) is touches


class ShredByText(Shred, call="shred"):
    note: Annotated[str, sg.KeyOf("notes", label="text")]


@pytest.mark.parametrize("options", [{}, {"max_rounds": 1}])
async def test_a_hidden_row_is_no_choice_and_its_label_leads_nowhere(serve, desk, parrot, options):
    run = parrot.run(operations=[ShredByText], **options)
    ann, _ = await serve(run=run, visible=own_notes, edits=[])
    await ann.outcome()
    [request] = parrot.requests
    assert '["milk", "none of these"]' in request.schema_json and SECRET not in repr(request)
    if not options:
        hidden, absent = ({"call": "shred", "note": text} for text in (SECRET, "nowhere"))
        assert await ann.outcome(hidden) == await ann.outcome(absent)
        declined = await ann.outcome({"call": "shred", "note": "none of these"})
        assert declined["error"]["kind"] == "no_target"


async def test_a_choice_among_the_visible_rows_is_not_replayed_on_all(serve, parrot, tmp_path):
    with RecordFile(tmp_path / "records", capture="full") as file:
        run = parrot.run(operations=[ShredByText], observers=[file])
        ann, _ = await serve(run=run, visible=own_notes, edits=[])
        await ann.outcome({"call": "shred", "note": "none of these"})
    with pytest.raises(InputError, match="only a part of the Scene"):
        replay(run, *read_runs(tmp_path / "records"))
