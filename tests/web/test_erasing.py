"""What the web app's clients and tables keep of a row that is erased."""

import pytest

from tests.upkeep.looking import holds
from tests.web.cluster import node, previewed, result_of  # noqa: F401
from tests.web.desk import SECRET, own_notes, write

# ruff: noqa: F811

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("visible", [None, own_notes])
async def test_subscribers_get_a_snapshot_without_it(node, visible):
    here, there = await node(visible=visible), await node()
    async with here.ann.events("/commits") as events:
        first = await anext(events)
        await here.ann.edit(write("private"))
        await anext(events)
        await there.authority.aerase(("notes", "a"))
        erased = await anext(events)
        await there.ann.edit({"call": "count"})
        assert (await anext(events)).name == "commit"
        async with here.ann.events("/commits", headers={"last-event-id": first.id}) as resumed:
            assert (await anext(resumed)).name == "snapshot"
    assert (erased.name, "a" in erased.data["scene"]["notes"]) == ("snapshot", False)
    assert "private" not in str(await here.ann.read("/history"))


async def test_stored_runs_that_may_show_it_go_and_others_go_on(node):
    here, there = await node(), await node()
    declined, answer = await previewed(here.ann, write(f"{SECRET}?", "b"))
    await here.ann.post(f"{declined}/decline", json=answer)
    await result_of(here.ann, declined)
    waiting, _ = await previewed(here.ann, write(f"{SECRET}!", "b"))
    other, answer = await previewed(here.ann, write("eggs"))
    await there.authority.aerase(("notes", "b"))
    assert [(await there.ann.get(path)).status_code for path in (declined, waiting)] == [404, 404]
    await here.ann.post(f"{other}/approve", json=answer)
    assert (await result_of(here.ann, other))["committed"]
    assert not holds(there.store, SECRET)
