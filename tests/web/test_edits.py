import asyncio

import pytest
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

import sergent as sg
from sergent.testing import ScriptedModel
from tests.web.desk import Desk, Stamp, new_desk, write
from tests.web.serving import refusal

pytestmark = pytest.mark.anyio


async def test_edits_from_one_base_merge_unless_they_share_a_row(serve, desk):
    ann, bob = await serve()
    assert (await ann.edit(write("eggs"), base=0)).json() == {"revision": 1}
    assert (await bob.edit(write("plans", "b"), base=0)).json() == {"revision": 2}
    late = await bob.edit(write("tea"), base=0)
    assert refusal(late) == (409, "merge_conflict")
    assert late.json()["error"]["conflicts"][0]["current"]["text"] == "eggs"
    assert [note.text for note in desk.read().scene.notes.values()] == ["eggs", "plans"]


@pytest.mark.parametrize(
    ("operations", "base", "expected", "cause"),
    [
        ([write("x"), write("x", "nowhere")], None, (422, "validation_error"), "nowhere"),
        ([{"call": "stamp"}], None, (400, "bad_request"), "unknown call"),
        ([write(3)], None, (400, "bad_request"), "text"),
        ([], None, (400, "bad_request"), "at least one"),
        ([write("x")] * 257, None, (413, "limit_exceeded"), "too large"),
        ([write("x")], 7, (404, "not_found"), "no revision 7"),
        ([write("x")], -1, (400, "bad_request"), "base"),
    ],
)
async def test_a_bad_edit_changes_nothing(serve, desk, operations, base, expected, cause):
    ann, _ = await serve()
    response = await ann.edit(*operations, base=base)
    assert refusal(response) == expected
    assert cause in response.json()["error"]["message"]
    assert desk.read().revision == 0


async def test_edits_with_no_base_do_not_conflict_with_one_another(serve, sqlite_store):
    desk = sg.SharedSceneAuthority(new_desk(), name="desk", store=sqlite_store)
    ann, _ = await serve(desk)
    await asyncio.gather(*(ann.edit({"call": "count"}) for _ in range(5)))
    assert (await desk.aread()).scene.count == 5


class Weigh(sg.Operation[Desk]):
    """Note a weight."""

    grams: float

    def apply(self, scene, context):
        scene.notes["a"].text = str(self.grams)


async def test_nan_is_no_operand(serve):
    ann, _ = await serve(edits=[Weigh])
    body = '{"operations": [{"call": "weigh", "grams": NaN}]}'
    response = await ann.post("/edits", content=body, headers={"content-type": "application/json"})
    assert refusal(response) == (400, "bad_request")


async def test_edits_are_off_unless_listed_and_never_drop_an_effect(serve, desk, caplog):
    ann, _ = await serve(edits=[])
    assert refusal(await ann.edit(write("x"))) == (404, "not_found")
    ann, _ = await serve(edits=[Stamp])
    assert refusal(await ann.edit({"call": "stamp"})) == (500, "internal_error")
    assert "An edit carries no effects" in caplog.text
    assert desk.read().revision == 0


async def test_a_retried_edit_or_undo_commits_once(serve, desk):
    ann, _ = await serve()
    key = {"idempotency-key": "k"}
    for _ in range(2):
        assert (await ann.edit({"call": "shred", "note": "a"}, headers=key)).json()["revision"] == 1
    for _ in range(2):
        assert (await ann.post("/undo", json={"revision": 1}, headers=key)).json()["revision"] == 2
    assert desk.read().scene.notes["a"].text == "milk"


async def test_undo_is_for_ones_own_commits_and_explains_a_conflict(serve):
    ann, bob = await serve()
    await ann.edit(write("eggs"))
    assert refusal(await bob.post("/undo", json={"revision": 1})) == (403, "forbidden")
    assert refusal(await ann.post("/undo", json={"revision": 2})) == (404, "not_found")
    await bob.edit(write("tea"))
    [row] = (await ann.post("/undo", json={"revision": 1})).json()["error"]["conflicts"]
    assert [row[side]["text"] for side in ("base", "current", "proposed")] == [
        *("eggs", "tea", "milk")
    ]


async def test_history_pages_and_past_scenes(serve):
    ann, bob = await serve()
    for client in (ann, bob, ann):
        await client.edit({"call": "count"})
    await ann.post("/undo", json={"revision": 3})
    latest = (await ann.read("/history?limit=3"))["commits"]
    assert [(c["revision"], c["writer"], c["mine"], c["undoes"]) for c in latest] == [
        (2, "edit", False, None),
        (3, "edit", True, None),
        (4, "undo", True, 3),
    ]
    assert (await ann.read("/history?after=1&limit=1"))["commits"] == latest[:1]
    assert (await ann.read("/scene?revision=3"))["scene"]["count"] == 3
    for query in ("limit=201", "after=5", "after=-1", "limit=many"):
        assert refusal(await ann.get(f"/history?{query}")) == (400, "bad_request")


class Agenda(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel, serialize_by_alias=True, validate_by_name=True
    )
    time_slots: dict[int, str]


class Book(sg.Operation[Agenda]):
    """Book nine o'clock."""

    name: str

    def apply(self, scene, context):
        scene.time_slots[9] = self.name


async def test_a_conflict_is_told_in_the_json_forms_own_keys(serve):
    run = sg.configure_plan_capable_run(Agenda, model=ScriptedModel(), operations=[Book])
    ann, _ = await serve(sg.SharedSceneAuthority(Agenda(time_slots={})), run, edits=[Book])
    await ann.edit({"call": "book", "name": "Ann"})
    error = (await ann.edit({"call": "book", "name": "Bob"}, base=0)).json()["error"]
    assert error["conflicts"] == [
        {"path": ["timeSlots", "9"], "base": None, "current": "Ann", "proposed": "Bob"}
    ]
