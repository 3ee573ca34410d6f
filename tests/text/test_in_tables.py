"""A Text that is a column of the application's own table."""

import asyncio

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlTables
from sergent.toolkits import for_tables
from tests.tables.conftest import app
from tests.text.docs import LONG

__all__ = ["app"]


class Page(BaseModel):
    body: sg.Text


class Wiki(BaseModel):
    page: sg.Table[int, Page]


@pytest.mark.parametrize("rest", ["", LONG[:2000]], ids=["short", "long"])
def test_a_stored_patch_and_its_undo_merge_with_another_programs_edits(app, store, rest):
    app.run("CREATE TABLE page (id INTEGER PRIMARY KEY, body TEXT NOT NULL)")
    app.run(f"INSERT INTO page VALUES (1, 'one two three {rest}')")
    wiki = sg.SharedSceneAuthority(SqlTables(Wiki), name="wiki", store=store, policy="rebase")
    kit = for_tables(Wiki)

    async def propose():
        async with sg.begin(kit, wiki) as tx:
            body = {"body": f"one two 3 {rest}"}
            assert (await tx.call("update", {"table": "page", "key": {"id": 1}, "set": body})).ok
            return kit.load_patch(tx.patch.to_json())

    patch = asyncio.run(propose())
    app.run(f"UPDATE page SET body = '1 two three {rest}'")
    asyncio.run(sg.commit_patch(kit, wiki, patch)).unwrap()
    assert app.value("SELECT body FROM page") == f"1 two 3 {rest}"
    app.run(f"UPDATE page SET body = 'I two 3 {rest}'")
    wiki.undo(1)
    assert app.value("SELECT body FROM page") == f"I two three {rest}"
