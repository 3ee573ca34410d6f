"""A Folder in a conversation, the web app, a worker, a policy, a record, MCP and the command."""

import asyncio
import json
import sys

import mcp
import pytest

import sergent as sg
from sergent.flows import best_of
from sergent.policy import Grant, MemoryPolicyStore, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.session import Session
from sergent.stores import Folder
from sergent.testing import ScriptedModel
from sergent.web import SceneApp, open_access
from sergent_harness import RecordFile, read_runs, replay
from tests.distributed.conftest import cluster_on, postgres_url
from tests.folder.disk import KIT, READ, REPLACE, TO_3, fill, on_disk, opened, rounds_run
from tests.harness.conftest import sergent
from tests.mcp.chat import chatting
from tests.stores.processes import kill
from tests.text.docs import LONG
from tests.web.serving import Client, served

__all__ = ["cluster_on", "postgres_url", "sergent"]

START, TYPED, MERGED, EDITED = (
    {"a.md": f"{first}\r\n{LONG[:3000].replace(chr(10), ' ')}\r\n".encode()}
    for first in ("one two three", "1 two three", "1 two 3", "one two 3")
)


@pytest.fixture
def run(root):
    fill(root, START)
    return rounds_run(ScriptedModel(*[READ, REPLACE] * 2))


@pytest.mark.anyio
async def test_a_conversation(run, root):
    assert (await Session(run, opened(root)).chat("Use a digit")).result.committed
    assert on_disk(root) == EDITED


@pytest.mark.anyio
async def test_the_best_of_several(run, root):
    assert (await best_of(run, opened(root), "Use a digit", n=1)).result.committed and on_disk(
        root
    ) == EDITED


@pytest.mark.anyio
async def test_the_web_app_merges_what_is_typed_while_it_waits(run, root):
    api = SceneApp(run, opened(root), authenticate=open_access)
    async with served(api) as url, Client(base_url=url) as client:
        run_id = await client.start()
        await client.until(run_id, "preview")
        fill(root, TYPED)
        assert (await client.approve(run_id))["committed"] and on_disk(root) == MERGED
        assert (await client.read("/scene"))["scene"]["files"]["a.md"].startswith("1 two 3\n")
        assert "1 two 3" in json.dumps(await client.read("/history"))


@pytest.mark.slow
def test_a_worker_that_is_killed_between_rounds_merges_too(cluster_on, database_url, root):
    fill(root, START)
    cluster = cluster_on(database_url)
    cluster._environment |= {"APP": "tests.folder.worker_app", "FOLDER": str(root)}
    run_id = cluster.submit("model:", "files", "notes")
    worker = cluster.start("a")
    cluster.wait_at_gate("model:")
    kill(worker)
    fill(root, TYPED)
    cluster.open_gates()
    cluster.start("a")
    assert cluster.result(run_id).status == "success" and on_disk(root) == MERGED


@pytest.mark.anyio
@pytest.mark.parametrize("in_sql", [False, True])
async def test_under_a_policy(root, sqlite_store, in_sql):
    fill(root, START)
    grant = Grant(operations=KIT.operations, consent="edit-enabled")
    policy = Policy(
        store=SqlPolicyStore(sqlite_store) if in_sql else MemoryPolicyStore(),
        ceiling=grant,
        default=grant,
    )
    notes, ann = policy.authority(Folder(root), name="n"), policy.acting_as(Principal("ann"))
    for call, kind in [
        (("delete_file", {"path": "a.md"}), "approval_required"),
        (("replace", TO_3), None),
    ]:
        async with ann.begin(KIT, notes) as tx:
            await tx.call(*call)
            error = (await tx.commit()).error
        assert (error and error.kind) == kind
    assert on_disk(root) == EDITED


def test_a_record_holds_only_the_files_that_were_read_and_replays_without_them(root, tmp_path):
    fill(root, START | {"other.md": "unread"})
    calls = [{"call": "list_files"}, {"call": "search", "text": "three"}]
    look = json.dumps({"calls": calls, "next": "continue", "message": ""})
    run = rounds_run(ScriptedModel(look, READ, REPLACE))
    with RecordFile(tmp_path / "records", capture="full") as file:
        assert sg.run_blocking(run, opened(root), "Go", observers=[file]).committed
    (root / "a.md").unlink()
    [recorded] = read_runs(file.path)
    again = replay(run, recorded)
    assert "unread" not in file.path.read_text() and not (again.differences or again.notes)


def serving(*arguments):
    command = ["-m", "sergent_harness", "mcp", "--folder", *map(str, arguments)]
    return mcp.StdioServerParameters(command=sys.executable, args=command)


@pytest.mark.slow
@pytest.mark.anyio
async def test_sergent_mcp(root):
    fill(root, START)
    async with chatting(serving(root, "--read-only")) as chat:
        assert {"read_file", "history"} <= (
            await chat.tools()
        ).keys() and "replace" not in await chat.tools()
        assert await chat.told("list_files") == "a.md" and "no commits" in await chat.told(
            "history"
        )
    assert not (root / ".sergent").exists()

    async def type_and_accept():
        fill(root, TYPED)
        return "accept"

    async with chatting(serving(root), type_and_accept, "accept") as chat:
        transaction = await chat.begin(("read_file", {"path": "a.md"}), ("replace", TO_3))
        assert "revision 1" in await chat.told("commit", transaction=transaction)
        assert "    -one two three\n    +one two 3" in chat.questions[0]
        assert on_disk(root) == MERGED
        await chat.told("undo", revision=1)
    assert on_disk(root) == TYPED


def test_sergent_edit_history_and_undo(sergent, run, root, monkeypatch):
    monkeypatch.setattr("sergent.models.names.client_for", lambda name: run.model)
    edit = "edit", "--folder", root, "--model", "a/b", "Use a digit"
    assert "no commits" in sergent("history", "--folder", root).stdout
    assert "No proposals" in sergent("review", "--folder", root).stdout
    sergent("undo", "--folder", root, 1, code=1)
    assert "+one two 3" in sergent(*edit, "--dry-run").stdout
    assert not (root / ".sergent").exists()
    assert ".sergent" in sergent(*edit, input="y\n").stderr and on_disk(root) == EDITED
    assert "+one two 3" in sergent("history", "--folder", root).stdout
    fill(root, MERGED)
    assert "+one two three" in sergent("undo", "--folder", root, 1, "--yes").stdout
    assert on_disk(root) == TYPED


@pytest.mark.parametrize("answers", ["y\n", "p\n2\ny\n"], ids=["whole", "a part"])
def test_sergent_review_merges_what_was_typed_since(sergent, root, answers):
    notes = opened(root, START)

    async def propose():
        async with sg.begin(KIT, notes) as tx:
            await tx.call("replace", TO_3)
            await tx.call("replace", {"path": "a.md", "old": "Line 9 ", "new": "Row 9 "})
            await Proposals(KIT, notes).submit(tx.patch)

    asyncio.run(propose())
    fill(root, TYPED)
    assert "one two 3" in sergent("review", "--folder", root, input=answers).stdout
    wanted = MERGED["a.md"].replace(b"Line 9 ", b"Row 9 " if answers == "y\n" else b"Line 9 ")
    assert on_disk(root) == {"a.md": wanted}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "is no directory"),
        ([""], "is no directory"),
        ([".", "--database", "a.db"], "Give --folder without"),
    ],
)
def test_a_wrong_folder_is_told(sergent, arguments, cause):
    assert cause in sergent("history", "--folder", *arguments, code=2).stderr
