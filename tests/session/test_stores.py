import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

import sergent as sg
from sergent.flows import Citation
from sergent.policy import Principal
from sergent.session import (
    FolderSessionStore,
    MemorySessionStore,
    Session,
    SqlSessionStore,
    turn_lock,
)
from sergent.testing import FunctionModel
from tests.needs import ROOT
from tests.policy.bank import NOTE, Email, Gated, Note, new_authority, prompt_of, run_on, scripted

pytestmark = pytest.mark.anyio
V1 = Path(__file__).with_name("session_v1.json")


@pytest.fixture(params=["memory", "folder", "sqlite", "postgres"])
def sessions(request, tmp_path):
    if request.param == "memory":
        return MemorySessionStore()
    if request.param == "folder":
        return FolderSessionStore(tmp_path / "sessions")
    return SqlSessionStore(request.getfixturevalue(f"{request.param}_store"))


def session_in(store, run=None, authority=None):
    return Session(
        run or scripted([NOTE]), authority or new_authority(), session_id="s", store=store
    )


async def test_a_store_compares_and_sets_lists_and_deletes_by_owner(sessions):
    ann, other_ann = Principal("ann"), Principal("ann", tenant="zeta")
    assert (await sessions.load("a"), await sessions.list()) == (None, [])
    for session_id in ("a", "A", "nul", "a.json"):
        assert await sessions.save(session_id, session_id, expected=None, owner=ann)
    assert not await sessions.save("a", "lost", expected=None, owner=ann)
    assert not await sessions.save("a", "lost", expected="stale", owner=ann)
    assert await sessions.save("a", "new", expected="a", owner=ann)
    for stranger in (None, other_ann):
        assert await sessions.load("a", owner=stranger) is None
        assert await sessions.list(owner=stranger) == []
        await sessions.delete("a", owner=stranger)
    await sessions.delete("nul", owner=ann)
    assert await sessions.list(owner=ann) == ["A", "a", "a.json"]
    assert [await sessions.load(each, owner=ann) for each in "aA"] == ["new", "A"]


async def test_a_resumed_session_has_its_turns_and_settings(sessions):
    first, text = session_in(sessions), "N\x00l \ud800 \N{SNOWMAN}\r\n'; --"
    await first.configure(instructions="Be brief.", operations=[Note])
    turn = (await first.chat(text)).turn
    run = scripted([NOTE])
    resumed = session_in(sessions, run)
    assert await resumed.history() == [turn]
    await resumed.chat("Again")
    [request] = run.model.requests
    assert text.replace("\ud800", "?") in prompt_of(request) and "Be brief." in prompt_of(request)
    assert "pay" not in request.schema_json
    assert (await resumed.usage()).calls == 2


@pytest.mark.parametrize(
    "session_id", ["../up", "a/b", "a\\b", "..", ".lock", "/abs", "a\n", "", "x" * 129, "é", 7]
)
def test_an_id_never_names_another_path(tmp_path, session_id):
    store = FolderSessionStore(tmp_path / "sessions")
    for deed in (store.load, store.delete, lambda each: store.save(each, "", expected=None)):
        with pytest.raises(ValueError, match="session's ID"):
            anyio.run(deed, session_id)
    assert list(tmp_path.iterdir()) == []


async def test_a_write_that_breaks_off_leaves_the_old_file(tmp_path, monkeypatch):
    store = FolderSessionStore(tmp_path)
    await store.save("s", "old", expected=None)
    monkeypatch.setattr("os.fsync", lambda descriptor: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        await store.save("s", "new", expected="old")
    assert (await store.load("s"), await store.list()) == ("old", ["s"])
    [file] = tmp_path.glob("*/*.json")
    assert file.stat().st_mode & 0o077 == 0


async def planted(folder, content):
    store = FolderSessionStore(folder)
    await store.save("s", "", expected=None)
    [file] = folder.glob("*/*.json")
    file.write_bytes(content)
    return session_in(store), file


@pytest.mark.parametrize("resaved", [False, True])
async def test_a_session_of_the_first_format_carries_on(tmp_path, resaved):
    content = V1.read_bytes()
    content = b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n") + b"\r\n" if resaved else content
    session, _ = await planted(tmp_path, content)
    await session.chat("Again")
    old, new = await session.history()
    assert (old.outcome, old.citations, new.outcome) == (
        "declined",
        (Citation("accounts/a", "100"),),
        "committed",
    )
    assert (await session.usage()).cost == Decimal("0.0125")


@pytest.mark.parametrize(
    "content",
    [b"", b"{", b"[]", b"\xff\xfe{", b'{"format": "sergent.session.v3"}', b"[" * 100_000],
    ids=range(6),
)
async def test_a_session_that_cannot_be_read_is_not_overwritten(tmp_path, content):
    session, file = await planted(tmp_path, content)
    with pytest.raises(sg.Failure) as raised:
        await session.chat("Go")
    assert (raised.value.kind, file.read_bytes()) == ("session_unreadable", content)


class Flaky(MemorySessionStore):
    saves_left = 0

    async def save(self, *arguments, **options):
        self.saves_left -= 1
        if self.saves_left < 0:
            raise OSError("The disk is full.")
        return await super().save(*arguments, **options)


async def test_a_failing_store_stops_a_turn_before_its_commit_and_hides_none_after():
    store, bank = Flaky(), new_authority()
    session = session_in(store, scripted([Email(to="a")], [NOTE]), bank)
    with pytest.raises(OSError, match="full"):
        await session.chat("Write")
    assert bank.read().revision == 0
    store.saves_left = 1
    reply = await session.chat("Write")
    assert (reply.saved, len(reply.result.effects)) == (False, 1)
    assert [turn.outcome for turn in await session.history()] == ["unfinished"]
    store.saves_left = 2
    with anyio.fail_after(turn_lock.LEASE_SECONDS / 2):  # it does not wait for its own lease
        assert (await session.chat("Again")).saved


class Elsewhere:
    """A store as another process has it. It counts its reads and writes."""

    def __init__(self, store):
        self.store, self.loads, self.saves = store, anyio.Semaphore(0), anyio.Semaphore(0)

    async def load(self, *arguments, **options):
        self.loads.release()
        return await self.store.load(*arguments, **options)

    async def save(self, *arguments, **options):
        self.saves.release()
        return await self.store.save(*arguments, **options)


async def test_a_turn_waits_for_another_process_s_for_as_long_as_that_takes(monkeypatch):
    clock = SimpleNamespace(time=lambda: 0)
    monkeypatch.setattr(turn_lock, "time", clock)
    monkeypatch.setattr(turn_lock, "LEASE_SECONDS", 0.03)
    monkeypatch.setattr(turn_lock, "_POLL_SECONDS", 0.001)
    store, model, run = MemorySessionStore(), Gated([NOTE]), scripted([NOTE])
    here, there = Elsewhere(store), Elsewhere(store)
    async with anyio.create_task_group() as group:
        group.start_soon(session_in(here, run_on(model)).chat, "Slow")
        await model.called()
        clock.time = lambda: 100  # long after the first lease's end
        for _ in range(here.saves.value + 1):
            await here.saves.acquire()
        group.start_soon(session_in(there, run).chat, "Next")
        for _ in range(3):
            await there.loads.acquire()
        assert run.model.requests == []
        model.release.set()
    assert "committed: the state includes it" in prompt_of(run.model.requests[0])


async def test_a_turn_that_waits_for_another_process_can_be_aborted():
    store, model, replies = MemorySessionStore(), Gated([NOTE]), []
    there = Elsewhere(store)
    waiting = session_in(there)

    async def wait():
        replies.append(await waiting.chat("Next"))
        model.release.set()

    async with anyio.create_task_group() as group:
        group.start_soon(session_in(store, run_on(model)).chat, "Slow")
        await model.called()
        group.start_soon(wait)
        await there.loads.acquire()
        waiting.abort()
    assert (replies[0].turn.outcome, replies[0].saved) == ("cancelled", False)
    assert [turn.request for turn in await waiting.history()] == ["Slow"]


@pytest.mark.parametrize("deleted", [False, True])
async def test_a_turn_under_way_does_not_bring_back_what_was_erased(deleted):
    async def reply(request):
        await (store.delete("s") if deleted else session.clear())
        return [NOTE]

    store = MemorySessionStore()
    session = session_in(store, run_on(FunctionModel(reply)))
    assert (await session.chat("Go")).result.committed
    assert (await session.history(), await store.list()) == ([], [] if deleted else ["s"])


def workers(place, *names, turns):
    """What each printed. They start their turns at the same moment."""
    command = [sys.executable, "-m", "tests.session.worker", place]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
    started = [subprocess.Popen([*command, name, str(turns)], **pipes) for name in names]
    for process in started:
        assert process.stdout.readline() == "ready\n"
    for process in started:
        process.stdin.write("\n")
        process.stdin.flush()
    return [process.communicate()[0] for process in started]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["folder", "sqlite", "postgres"])
def test_new_processes_carry_on_and_two_at_once_lose_no_turn(kind, request, tmp_path, open_store):
    place = str(tmp_path) if kind == "folder" else request.getfixturevalue(f"{kind}_url")
    store = FolderSessionStore(place) if kind == "folder" else SqlSessionStore(open_store(place))
    session = Session(scripted([NOTE]), new_authority(), session_id="shared", store=store)
    anyio.run(session.chat, "From the first process")
    prompts = workers(place, "left", "right", turns=6)
    assert all("Request: From the first process" in prompt for prompt in prompts)
    history = anyio.run(session.history)
    for name in ("left", "right"):
        own = [turn.request for turn in history if turn.request.startswith(name)]
        assert own == [f"{name} {index}" for index in range(6)]
    assert {turn.outcome for turn in history} == {"committed"}
    assert anyio.run(session.usage).calls == 13


def test_a_process_that_dies_in_a_turn_leaves_it_unfinished(tmp_path):
    workers(str(tmp_path), "dies", turns=1)
    run = scripted([NOTE])
    session = Session(run, new_authority(), session_id="shared", store=FolderSessionStore(tmp_path))
    messages = anyio.run(session.chat, "Well?").result.messages
    assert messages[0].content == "Request: dies 0"
    assert json.loads(messages[1].content)["outcome"].startswith("unfinished")


def test_the_engine_loads_none_of_this_and_this_needs_no_sqlalchemy():
    code = (
        "import sys, sergent\n"
        "assert not {'sergent.session', 'sergent.flows', 'sergent.policy'} & set(sys.modules)\n"
        "import sergent.session, sergent.flows, sergent.policy\n"
        "assert 'sqlalchemy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
