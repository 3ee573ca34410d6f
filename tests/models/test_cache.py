import json
import subprocess
import sys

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
    assert ask(CachingModel(Counter(), folder=tmp_path, on_miss="fail")).text == ANSWER


def test_a_folder_that_cannot_be_written_loses_no_reply(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert ask(CachingModel(Counter(), folder=tmp_path / "file")).text == '{"call": 1}'
    assert "could not be cached" in caplog.text


WRITER = """
import asyncio, pathlib, sys
from sergent.models.shelves import FolderShelf

async def main(shelf, letter):
    print(flush=True)
    sys.stdin.read()
    for _ in range(60):
        await shelf.put("key", letter * 200_000)
        found = await shelf.get("key")
        assert found == found[:1] * 200_000 != b""

asyncio.run(main(FolderShelf(pathlib.Path(sys.argv[1])), sys.argv[2].encode()))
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
