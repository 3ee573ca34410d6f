import contextlib

import anyio
import jsonpatch
import pytest

import sergent as sg
from sergent.web import WebLimits
from tests.web.desk import new_desk, own_notes, write
from tests.web.serving import take

pytestmark = pytest.mark.anyio


def count(desk, times=1):
    for _ in range(times):
        with desk.edit() as draft:
            draft.scene.count += 1


def revisions(events):
    return [event.data["revision"] for event in events]


async def test_a_snapshot_and_its_deltas_add_up_to_the_scene(serve, desk):
    ann, bob = await serve(review=False)
    async with ann.events("/commits") as events:
        first = await anext(events)
        await bob.edit(write("x\n\nevent: snapshot\ndata: {}\r\n\u2028 é"))
        await bob.outcome({"call": "shred", "note": "b"})
        await anyio.to_thread.run_sync(count, desk)
        commits = await take(events, 3)
    scene = first.data["scene"]
    for commit in commits:
        scene = jsonpatch.apply_patch(scene, commit.data["patch"])
    assert [event.name for event in (first, *commits)] == ["snapshot", *["commit"] * 3]
    assert await ann.read("/scene") == {"revision": 3, "scene": scene}


@pytest.mark.parametrize("visible", [None, own_notes])
async def test_resuming_anywhere_leaves_no_gap_and_no_repeat(serve, desk, visible):
    ann, bob = await serve(visible=visible)
    seen, headers = [], {}
    async with bob.events("/commits"):  # keeps the latest commits in memory; the rest are history
        for made, read in [(3, 1), (150, 70), (0, 80), (5, 7)]:
            count(desk, made)
            async with ann.events("/commits?after=0", headers=headers) as events:
                seen += await take(events, read)
            headers = {"last-event-id": seen[-1].id}
    assert [event.data["patch"][0]["value"] for event in seen] == list(range(1, 159))
    assert revisions(seen) == list(range(1, 159))


async def test_a_client_that_deltas_cannot_serve_gets_a_snapshot(serve, desk):
    ann, _ = await serve()
    count(desk, 4)
    async with ann.events("/commits") as events:
        from_before_the_restart = (await anext(events)).id
    short = sg.SharedSceneAuthority(new_desk(), name="desk", history_limit=2)
    count(short, 5)
    ann, _ = await serve(short)
    for last_id in (from_before_the_restart, "1", "6", "junk"):
        async with ann.events("/commits", headers={"last-event-id": last_id}) as events:
            first = await anext(events)
        assert (first.name, first.data["revision"]) == ("snapshot", 5)


async def test_a_burst_that_outruns_the_history_ends_in_a_snapshot(serve):
    short = sg.SharedSceneAuthority(new_desk(), history_limit=2)
    ann, _ = await serve(short)
    async with ann.events("/commits") as events:
        await anext(events)
        count(short, 5)
        caught_up = await anext(events)
        count(short)
        assert (caught_up.name, revisions([caught_up, await anext(events)])) == ("snapshot", [5, 6])


async def test_subscribers_share_one_watch_which_ends_with_the_last(serve, desk, monkeypatch):
    watches, ended, real = [], anyio.Event(), desk.watch

    async def watch(after):
        watches.append(after)
        try:
            async for commit in real(after):
                yield commit
        finally:
            ended.set()

    monkeypatch.setattr(desk, "watch", watch)
    ann, _ = await serve()
    async with contextlib.AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(ann.events("/commits?after=0")) for _ in "abc"]
        count(desk)
        assert revisions([await anext(events) for events in streams]) == [1, 1, 1]
    await ended.wait()
    assert len(watches) == 1


async def test_a_failed_watch_ends_its_streams_and_the_next_one_works(serve, desk, monkeypatch):
    ann, _ = await serve()
    with monkeypatch.context() as patch:
        patch.setattr(desk, "watch", lambda after: 1 / 0)
        async with ann.events("/commits?after=0") as events:
            assert [event async for event in events] == []
    async with ann.events("/commits?after=0") as events:
        count(desk)
        assert revisions(await take(events, 1)) == [1]


async def test_an_idle_stream_has_a_heartbeat_and_an_end(serve, monkeypatch):
    monkeypatch.setattr("sergent.web.responses.HEARTBEAT_SECONDS", 0.01)
    ann, _ = await serve()
    async with ann.stream("GET", "/commits?after=0") as response:
        assert await anext(line async for line in response.aiter_lines() if line == ":")
    ann, _ = await serve(limits=WebLimits(stream_seconds=0.05))
    assert (await ann.get("/commits?after=0")).status_code == 200


@pytest.mark.parametrize("visible", [None, own_notes])
async def test_two_servers_on_one_database(serve, sqlite_url, open_store, visible):
    def stored():
        store = open_store(sqlite_url, poll_seconds=0.01)
        return sg.SharedSceneAuthority(new_desk(), policy="rebase", name="desk", store=store)

    here, _ = await serve(stored(), visible=visible)
    there, _ = await serve(stored(), visible=visible)
    async with here.events("/commits") as events:
        await anext(events)
        await there.approve(await there.start(write("eggs")))
        await there.post("/undo", json={"revision": 1})
        commits = await take(events, 2)
    assert [commit.data["patch"][0]["value"] for commit in commits] == ["eggs", "milk"]
    async with there.events("/commits", headers={"last-event-id": commits[0].id}) as events:
        assert await anext(events) == commits[1]
    await here.edit(write("tea"))
    assert (await there.edit(write("jam"), base=2)).json()["error"]["conflicts"]
