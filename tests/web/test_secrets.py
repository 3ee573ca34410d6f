"""What must never reach a client: hidden rows, prompts, tracebacks and providers' words."""

import random

import jsonpatch
import pytest

import sergent as sg
from sergent.models import ModelError
from sergent.testing import FunctionModel
from tests.web.desk import INSTRUCTIONS, SECRET, Note, own_notes, write
from tests.web.serving import events_in, refusal, take

pytestmark = pytest.mark.anyio


def assert_discreet(*told):
    for hidden in (SECRET, INSTRUCTIONS, "notes/b", "'b'", "bob", "Traceback", ".py"):
        assert hidden not in repr(told)


async def test_each_principals_deltas_add_up_to_their_own_view(serve, desk):
    clients = dict(zip(("ann", "bob"), await serve(visible=own_notes), strict=True))
    chance, steps = random.Random(0), 60
    async with clients["ann"].events("/commits") as a, clients["bob"].events("/commits") as b:
        streams = {"ann": a, "bob": b}
        held = {name: (await anext(events)).data["scene"] for name, events in streams.items()}
        for step in range(steps):
            with desk.edit() as draft:
                key, owner = chance.choice(["a", "b", "c/~d"]), chance.choice(["ann", "bob", None])
                if owner:
                    draft.scene.notes[key] = Note(owner=owner, text=f"{step // 7}")
                else:
                    draft.scene.notes.pop(key, None)
            notes = desk.read().scene.model_dump()["notes"]
            for name, events in streams.items():
                held[name] = jsonpatch.apply_patch(held[name], (await anext(events)).data["patch"])
                assert held[name]["notes"] == {k: n for k, n in notes.items() if n["owner"] == name}


async def test_of_a_hidden_commit_only_its_revision_is_told(serve):
    ann, bob = await serve(visible=own_notes)
    async with ann.events("/commits") as events:
        await anext(events)
        await bob.edit(write(f"More on {SECRET}", "b"))
        [commit] = await take(events, 1)
    assert commit.data == {"revision": 1, "patch": [], "mine": False}
    assert await ann.read("/history") == {"commits": [commit.data]}
    assert_discreet(await ann.read("/scene"), await ann.read("/scene?revision=0"))
    assert SECRET in (await bob.get("/history")).text
    async with bob.events("/commits", headers={"last-event-id": commit.id}) as events:
        assert (await anext(events)).name == "snapshot"  # Ann's deltas were for another view


async def test_a_preview_and_a_conflict_show_only_what_is_visible(serve, desk):
    def without_bobs_text(desk, principal):
        desk.notes["b"] = Note(owner="", text="")
        return desk

    ann, _ = await serve(visible=without_bobs_text)
    run_id = await ann.start({"call": "stamp"})
    preview = await ann.until(run_id, "preview")
    with desk.edit() as draft:
        draft.scene.notes["a"].text, draft.scene.notes["b"].text = "tea", f"More on {SECRET}"
    result = await ann.approve(run_id)
    assert [change["path"] for change in preview["patch"]] == ["/notes/a/text"]
    assert [row["path"] for row in result["error"]["conflicts"]] == [["notes", "a"]]
    assert len(preview["effects"]) == 1
    assert_discreet(preview, result)


async def test_a_row_that_went_out_of_sight_looks_deleted_in_a_conflict(serve):
    ann, _ = await serve(visible=own_notes)
    await ann.edit(write("eggs"))
    run_id = await ann.start(write("tea"))
    await ann.until(run_id, "preview")
    await ann.edit({"call": "give", "note": "a", "to": "bob"}, write(SECRET))
    for told in (await ann.approve(run_id), (await ann.post("/undo", json={"revision": 1})).json()):
        assert told["error"]["conflicts"][0]["current"] is None
        assert_discreet(told)


async def test_a_refusals_words_are_withheld_unless_explain_gives_some(serve):
    ann, _ = await serve(visible=own_notes)
    assert_discreet(await ann.outcome(write("refuse")), (await ann.edit(write("refuse"))).json())
    ann, _ = await serve(visible=own_notes, explain=lambda e, who: f"No, {who.id}: {e.kind}.")
    assert (await ann.outcome(write("refuse")))["error"]["message"] == "No, ann: validation_error."


@pytest.mark.parametrize(
    "hooks",
    [
        {},
        {"view": lambda scene, context: context.target},
        {"targeting": sg.Targeting(lambda s, _: list(s.notes.values())[-1], lambda s, t: True)},
    ],
)
async def test_the_model_sees_only_what_the_principal_does(serve, parrot, hooks):
    ann, _ = await serve(run=parrot.run(**hooks), visible=own_notes, review=False)
    assert (await ann.outcome(write("eggs")))["committed"]
    prompt = parrot.requests[0].messages[-1].content
    assert "milk" in prompt
    assert SECRET not in prompt


async def test_a_crash_is_logged_and_not_told(serve, caplog):
    ann, _ = await serve()
    result, edit = await ann.outcome(write("crash")), await ann.edit(write("crash"))
    assert (result["error"]["kind"], refusal(edit)) == ("internal_error", (500, "internal_error"))
    assert_discreet(result, edit.text)
    assert sum(SECRET in f"{r.getMessage()}{r.exc_info}" for r in caplog.records) == 2


@pytest.mark.parametrize("kind", ["provider_error", "provider_unavailable", "invalid_response"])
async def test_a_providers_error_may_quote_the_prompt_so_it_is_not_told(serve, parrot, kind):
    def complain(request):
        raise ModelError(kind, f"Bad request: {request.messages}")

    ann, _ = await serve(run=parrot.run(model=FunctionModel(complain)))
    result = await ann.outcome(write("eggs"))
    assert result["error"]["kind"] == kind
    assert_discreet(result)


def crash(*arguments):
    raise RuntimeError(SECRET)


@pytest.mark.parametrize(
    "hook",
    [
        {"authenticate": crash},
        {"authenticate": lambda request: "ann"},
        {"visible": crash},
        {"visible": lambda scene, principal: None},
    ],
)
async def test_a_broken_hook_fails_closed(serve, hook):
    ann, _ = await serve(**hook)
    scene, commits = await ann.get("/scene"), await ann.get("/commits")
    assert refusal(scene) == (500, "internal_error")
    assert "milk" not in commits.text
    assert_discreet(scene.text, commits.text)


async def test_an_ag_ui_response_that_breaks_ends_with_an_error(serve):
    ann, _ = await serve(visible=crash)
    response = await ann.post("/ag-ui", json={"threadId": "t", "runId": "r", "messages": []})
    assert [event.data["type"] async for event in events_in(response)][-1] == "RUN_ERROR"
    assert_discreet(response.text)
