import asyncio
import json
import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import attrs
import pytest

from sergent.models import CachingModel, ModelError, ModelReply, Router, Tokens
from sergent.models.request import Image, Message
from tests.models.calls import ANSWER, Listener, ask, closed, error_of, request
from tests.models.loopback import serving
from tests.models.wires import CHAT, MESSAGES, speaking
from tests.needs import ROOT


@attrs.define
class Counter:
    """Gives a different reply to every call."""

    name: str = "test/counter"
    template: str = '{"call": %d}'
    during: object = None
    calls: int = 0

    async def complete(self, request, listener, /):
        self.calls += 1
        if self.during:
            self.during()
        return ModelReply(text=self.template % self.calls, tokens=Tokens(input=3, output=2))


@pytest.fixture(params=["memory", "folder"])
def place(request, tmp_path):
    return {"folder": tmp_path / "not" / "yet"} if request.param == "folder" else {}


THEN = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=-9)))


def prune(model, before=datetime(9000, 1, 1, tzinfo=UTC)):
    return asyncio.run(model.prune(before=before))


def pictured(data):
    return request(
        messages=(Message("user", "?", images=[Image(media_type="image/png", data=data)]),)
    )


def test_the_key_covers_everything_that_shapes_the_reply(place):
    yes, no = {"type": "boolean"}, {"type": "null"}
    different = [
        request(),
        request("Another question, \ud83d"),
        request(messages=(Message("system", request().messages[0].content),)),
        request(schema=closed(a=yes)),
        request(schema=closed(a=yes, b=no)),
        request(schema=closed(b=no, a=yes)),
        request(schema_name="Other"),
        request(settings={"max_output_tokens": 5}),
        request(settings={"thinking_effort": "low"}),
        request(settings={"extra": {"temperature": 1, "seed": 1}}),
        request(settings={"extra": {"temperature": 1, "seed": 2}}),
        request(cache_scope="tenant-2"),
        pictured(b"1"),
        pictured(b"2"),
    ]
    inner = Counter()
    model = CachingModel(inner, **place)
    first = [ask(model, asked).text for asked in different]
    assert [ask(model, asked).text for asked in different] == first
    assert inner.calls == len(different)
    assert ask(model, request(settings={"timeout_seconds": 1})).cached
    inner.name = "test/other"
    assert not ask(model).cached


@speaking(CHAT)
def test_two_servers_with_one_model_name_do_not_share_replies(server, wire, tmp_path):
    with serving(wire) as other:
        for each in (server, other):
            each.script(wire.reply(ANSWER))
            assert not ask(CachingModel(each.model(), folder=tmp_path)).cached
    assert all(wire.key not in path.read_text() for path in tmp_path.iterdir())


@speaking(MESSAGES)
def test_a_hit_is_free_and_streams_though_the_adapter_lowers_the_schema(server, wire, place):
    schema = closed(n={"type": "integer", "minimum": 1})
    asked, listener = request(schema=schema), Listener()
    server.script(wire.reply(ANSWER))
    model = CachingModel(server.model(), **place)
    paid, free = ask(model, asked), ask(model, asked, listener)
    assert paid.cost > 0
    assert free == attrs.evolve(paid, cached=True, request_id=None)
    assert (listener.heard["text"], asked.schema, len(server.requests)) == (ANSWER, schema, 1)


def test_a_route_is_cached_under_the_model_that_answered():
    router = Router(accounts={})
    second = Counter("test/second", '{"second": %d}')
    first = Counter("test/first", during=lambda: router.assign(second))
    router.assign(first)
    model = CachingModel(router.route())
    assert [ask(model).text, ask(model).text] == ['{"call": 1}', '{"second": 1}']
    router.assign(first)
    assert (ask(model).text, first.calls) == ('{"call": 1}', 1)


def test_a_miss_can_be_an_error(tmp_path):
    ask(CachingModel(Counter(), folder=tmp_path))
    inner = Counter()
    offline = CachingModel(inner, folder=tmp_path, on_miss="fail")
    assert ask(offline).cached
    error = error_of(offline, request("Something new"))
    assert (error.kind, error.reply.cost, inner.calls) == ("cache_miss", 0, 0)


def test_failures_and_replies_that_are_no_json_object_are_not_kept(place):
    def fail():
        raise ModelError("timeout", "Too slow.")

    inner = Counter(template="Prose %d", during=fail)
    model = CachingModel(inner, **place)
    assert error_of(model).kind == "timeout"
    inner.during = None
    assert [ask(model).text, ask(model).text] == ["Prose 2", "Prose 3"]


def test_memory_keeps_the_most_recently_used():
    model = CachingModel(Counter(), max_entries=2)
    hits = [ask(model, request(text)).cached for text in "abacab"]
    assert hits == [False, False, True, False, True, False]


@pytest.mark.parametrize(
    "damage", [b"", b'{"version": "serg', b"[]", b"\xff", b'{"text": 3}', b"[" * 100_000], ids=len
)
def test_a_damaged_entry_is_replaced(tmp_path, damage):
    model = CachingModel(Counter(), folder=tmp_path)
    ask(model)
    (entry,) = tmp_path.iterdir()
    entry.write_bytes(damage)
    assert [ask(model).cached, ask(model).cached] == [False, True]


def test_an_entry_of_the_first_format_is_found_even_after_an_editor_saved_it(tmp_path):
    entry = {
        "version": "sergent.model_cache.v1",
        "text": ANSWER,
        "identity": {"provider": "test", "model": "counter"},
        "tokens": {"input": 3, "output": 2},
    }
    key = "2a58180aeab6cbf7b3ee99f5f79b983aa1282efcd857562c487c6a8323a5952f"
    text = json.dumps(entry, indent=1) + "\n\n"
    (tmp_path / f"{key}.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    model = CachingModel(Counter(), folder=tmp_path, on_miss="fail")
    assert (prune(model, THEN), ask(model).text) == (0, ANSWER)
    assert (prune(model), error_of(model).kind) == (1, "cache_miss")


def test_a_folder_that_cannot_be_written_loses_no_reply(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert ask(CachingModel(Counter(), folder=tmp_path / "file")).text == '{"call": 1}'
    assert "could not be cached" in caplog.text


def test_pruning_memory_goes_by_when_a_reply_was_stored_and_not_used():
    model = CachingModel(Counter())
    ask(model, request("old"))
    between = datetime.now(UTC)
    ask(model, request("new"))
    assert ask(model, request("old")).cached
    assert prune(model, between) == 1
    assert [ask(model, request(text)).cached for text in ("old", "new")] == [False, True]


def test_pruning_a_folder_goes_by_the_time_of_each_file(tmp_path):
    model = CachingModel(Counter(), folder=tmp_path)
    for text, offset in [("old", -1), ("new", 0)]:
        others = set(tmp_path.iterdir())
        ask(model, request(text))
        (entry,) = set(tmp_path.iterdir()) - others
        os.utime(entry, (0, THEN.timestamp() + offset))
    assert prune(CachingModel(Counter("test/other"), folder=tmp_path), THEN) == 1
    assert [ask(model, request(text)).cached for text in ("old", "new")] == [False, True]


def test_pruning_takes_what_killed_writers_left_and_nothing_of_anyone_else(tmp_path):
    model = CachingModel(Counter(), folder=tmp_path)
    ask(model)
    (entry,) = tmp_path.iterdir()
    whole = entry.read_bytes()
    assert entry.stat().st_mode & 0o777 == 0o600
    ours = {f".{'a' * 32}.tmp": whole[:50], f".{'b' * 32}.tmp": b"", entry.name: whole[:50]}
    theirs = {
        "copy.json": whole,
        f"{'c' * 64}.json": b'{"text": "named by its hash"}',
        f"{'d' * 64}.json": whole.replace(b".v1", b".v2"),
        f".{'e' * 32}.tmp": b"a download",
        f"{'f' * 64}.json/{entry.name}": whole,
    }
    for name, content in (ours | theirs).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert prune(model) == 1
    left = {path for path in tmp_path.rglob("*") if path.is_file()}
    assert left == {tmp_path / name for name in theirs}


def test_a_reply_that_is_pruned_as_it_is_written_is_still_given(tmp_path, monkeypatch, caplog):
    model, replace = CachingModel(Counter(), folder=tmp_path), os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (prune(model), replace(*paths)))
    assert ask(model).text == '{"call": 1}'
    assert (list(tmp_path.iterdir()), caplog.text) == ([], "")


@pytest.mark.parametrize("error", [FileNotFoundError, PermissionError])
def test_pruning_passes_over_a_file_that_is_gone_or_locked(tmp_path, monkeypatch, caplog, error):
    model, unlink, errors = CachingModel(Counter(), folder=tmp_path), type(tmp_path).unlink, [error]
    ask(model, request("a"))
    ask(model, request("b"))

    def fail_once(path):
        if errors:
            raise errors.pop()
        unlink(path)

    monkeypatch.setattr(type(tmp_path), "unlink", fail_once)
    assert prune(model) == 1
    assert ("could not be pruned" in caplog.text) == (error is PermissionError)


def test_pruning_needs_a_time_zone_and_makes_no_folder(place, tmp_path):
    model = CachingModel(Counter(), **place)
    for before in (THEN.replace(tzinfo=None), date(2020, 1, 1), 30):
        with pytest.raises(ValueError, match=r"with a time zone, such as datetime\.now\(UTC\)"):
            prune(model, before)
    assert (prune(model), list(tmp_path.iterdir())) == (0, [])


WRITER = """
import asyncio, pathlib, sys
from sergent.models.cache_storage import FolderStorage

async def main(shelf, letter):
    print(flush=True)
    sys.stdin.read()
    for _ in range(60):
        await shelf.put("key", letter * 200_000)
        found = await shelf.get("key")
        assert found == found[:1] * 200_000 != b""

asyncio.run(main(FolderStorage(pathlib.Path(sys.argv[1]), bool), sys.argv[2].encode()))
"""


@pytest.mark.slow
def test_processes_that_share_a_folder_never_read_half_an_entry(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": ROOT}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, c], **pipes) for c in "ab"]
    for writer in writers:
        with writer.stdout:
            writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0, 0]
    assert [path.name for path in tmp_path.iterdir()] == ["key.json"]
