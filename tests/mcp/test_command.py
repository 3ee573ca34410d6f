"""`sergent mcp` as a real subprocess."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import mcp
import pytest

from sergent_harness import read_runs
from tests.mcp.chat import ERAS, both_eras, chatting
from tests.needs import ROOT, missing, shared_data
from tests.spec.schemas import valid_lines
from tests.tables.application import Application
from tests.toolkits.library import SCHEMA, move

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

SERGENT = [sys.executable, "-m", "sergent_harness"]


class Database(NamedTuple):
    app: Application
    find: dict
    update: dict
    query: str
    before: str

    @property
    def city(self):
        return self.app.value(self.query)


@pytest.fixture(params=["chinook", "library"])
def database(request, sqlite_url):
    app = Application(sqlite_url)
    if request.param == "library":
        app.run(SCHEMA)
        find = {"table": "author", "where": {"name": "Ann"}}
        yield Database(app, find, move(1, "Oslo"), "SELECT city FROM author WHERE id = 1", "Rome")
    else:
        script = (shared_data("chinook") / "sqlite.sql").read_text(encoding="utf-8-sig")
        app.connection.executescript(script)
        find = {"table": "Customer", "where": {"LastName": {"contains": "köhler"}}}
        update = {"table": "Customer", "key": {"CustomerId": 2}, "set": {"City": "Oslo"}}
        query = "SELECT City FROM Customer WHERE CustomerId = 2"
        yield Database(app, find, update, query, "Stuttgart")
    app.connection.close()


def serving(*arguments):
    return mcp.StdioServerParameters(command=SERGENT[0], args=[*SERGENT[1:], "mcp", *arguments])


async def staged(chat, database):
    transaction = await chat.begin(request="Move them to Oslo")
    assert database.before in await chat.told("find", transaction=transaction, **database.find)
    wrong = database.update | {"set": {"Town": "Oslo"}}
    assert "The columns are" in await chat.refused("update", transaction=transaction, **wrong)
    await chat.told("update", transaction=transaction, **database.update)
    assert database.city == database.before
    return transaction


@both_eras
async def test_a_person_who_declines_and_then_accepts(database, era, tmp_path):
    command = serving("--database", database.app.url, "--record", str(tmp_path / "records"))
    async with chatting(command, "decline", "accept", "accept", era=era) as chat:
        assert database.find["table"] in await chat.told("describe")
        await chat.refused("commit", transaction=await staged(chat, database))
        assert database.city == database.before
        await chat.told("commit", transaction=await staged(chat, database))
        assert database.city == "Oslo"
        change = f'"{database.before}" -> "Oslo"'
        assert change in chat.questions[1] and change in await chat.told("history")
        await chat.told("undo", revision=1)
    assert database.city == database.before
    [records] = (tmp_path / "records").iterdir()
    assert valid_lines(records)
    assert [run.error and run.error.kind for run in read_runs(records)] == [None, "declined", None]


@both_eras
async def test_a_client_that_cannot_ask_leaves_it_for_another_process(database, era):
    url, table = database.app.url, database.find["table"]
    command = serving("--database", url, "--tables", table)
    async with chatting(command, era=era, can_ask=False) as chat:
        assert "sergent review" in await chat.told(
            "commit", transaction=await staged(chat, database)
        )
    assert database.city == database.before
    assert "Committed as revision 1." in sergent("review", "--database", url, input="y\n").stdout
    assert database.city == "Oslo"


def sergent(*arguments, **options):
    return subprocess.run(
        [*SERGENT, *arguments], capture_output=True, text=True, cwd=ROOT, **options
    )


@both_eras
def test_the_typescript_client(database, era):
    folder = os.environ.get("SERGENT_TEST_MCP")
    if not (folder and shutil.which("node")):
        missing("needs node, and SERGENT_TEST_MCP=DIR after `.ci/install-mcp-client DIR`")
    driver = ["node", Path(__file__).with_name("drive_server.mjs"), folder, era]
    driver += [json.dumps(database.update), *SERGENT, "mcp", "--database", database.app.url]
    ended = subprocess.run(driver, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    seen = json.loads(ended.stdout)
    assert (seen["version"], len(seen["tools"]), len(seen["questions"])) == (ERAS[era], 11, 1)
    assert (seen["committed"]["revision"], database.city) == (1, "Oslo")


async def test_read_only_adds_nothing_and_the_first_use_says_what_it_adds(app):
    app.run(SCHEMA)
    own = app.table_names()
    async with chatting(serving("--database", app.url, "--read-only")) as reader:
        assert list(await reader.tools()) == ["describe", "find", "history"]
        assert "Rome" in await reader.told("find", table="author")
        assert await reader.told("history") == "There are no commits."
        assert app.table_names() == own

        first, second = (sergent("mcp", "--database", app.url, input="") for _ in range(2))
        added = app.table_names() - own - {"sqlite_sequence"}
        assert added and all(name.startswith("sergent_") and name in first.stderr for name in added)
        assert (first.stdout, first.returncode, second.stderr) == ("", 0, "")

        async with chatting(serving("--database", app.url, "--consent", "autonomous")) as chat:
            await chat.told("commit", transaction=await chat.begin(("update", move(1, "Oslo"))))
        assert "Revision 1" in await reader.told("history")
        assert app.table_names() - own <= added | {"sqlite_sequence"}


NOISY = """
import atexit, os, subprocess, sys
import sergent as sg
from sergent.mcp import server

def noise():
    print("noise from print")
    print("noise from the first stdout", file=sys.__stdout__)
    os.write(1, b"noise from a library\\n")
    subprocess.run(["echo", "noise from a child"])

class Shout(sg.SceneLookup[dict]):
    def read(self, scene, context):
        noise()
        return "quiet"

noise()
atexit.register(noise)
kit = sg.configure_toolkit(dict, operations=[], lookups=[Shout])
served = server(kit, sg.SharedSceneAuthority({}))
"""


def test_nothing_but_the_protocol_reaches_stdout(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    client = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*SERGENT, "mcp", "noisy:served"], cwd=tmp_path, text=True, **pipes) as p:

        def send(method, params, **id):
            message = {"jsonrpc": "2.0", "method": method, "params": params, **id}
            print(json.dumps(message), file=p.stdin, flush=True)

        send("initialize", hello, id=1)
        assert json.loads(p.stdout.readline())["id"] == 1
        send("notifications/initialized", {})
        send("tools/call", {"name": "shout"}, id=2)
        assert json.loads(p.stdout.readline())["result"]["content"][0]["text"] == "quiet"
        rest, noise = p.communicate()
    assert (rest, noise.count("noise from"), p.returncode) == ("", 12, 0)
