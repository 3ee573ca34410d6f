"""The closing message streams as plain prose, however the reply's JSON is cut."""

import json

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sergent as sg
from sergent.models import ModelError, ModelReply
from sergent.testing import finish, give_up
from tests.run.rounds import NUT, NUTS, TOO_MANY, Stock, Take, in_rounds, new_stock, raw
from tests.run.run_parts import Gate

AWKWARD = 'Say "hi"\\n\n\t/ é \u2028 😀😀 \\ud83d \x00 "next": "finish", "message": "no"} \\'
LOST = object()


class Streaming:
    """Each reply is a list of pieces, among which `LOST` fails an attempt and a Gate waits."""

    name = "testing/streaming"

    def __init__(self, *replies):
        self.replies = list(replies)

    async def complete(self, request, listener):
        text = ""
        for piece in self.replies.pop(0):
            if piece is LOST:
                listener.attempt_failed(ModelError("provider_unavailable", "Lost.", retryable=True))
                listener.attempt_started()
                text = ""
            elif isinstance(piece, Gate):
                await piece(None)
            elif isinstance(piece, tuple):
                listener.delta(*piece)
            else:
                listener.delta(piece)
                text += piece
        return ModelReply(text=text)


class Forward(sg.Operation[Stock]):
    """Its fields are named as a reply's are."""

    next: str
    message: str

    def apply(self, scene, context):
        pass


def streamed(*replies, model=None):
    """The result, and the deltas of its message."""

    async def follow():
        run = in_rounds(model=model or Streaming(*replies), operations=[Take, Forward])
        handle = sg.invoke_run(run, new_stock(), "Go")
        deltas = [delta async for delta in handle.deltas() if delta.kind == "message"]
        return await handle, deltas

    return anyio.run(follow)


def by_attempt(deltas):
    return {n: "".join(d for d in deltas if d.attempt == n) for n in {d.attempt for d in deltas}}


@given(
    message=st.text() | st.just(AWKWARD),
    ending=st.sampled_from(["finish", "give_up"]),
    order=st.just(["calls", "next", "message"]) | st.permutations(["calls", "next", "message"]),
    style=st.fixed_dictionaries(
        {"ensure_ascii": st.booleans(), "indent": st.sampled_from([None, 0, 2, 300])}
    ),
    sizes=st.lists(st.integers(1, 40), min_size=1),
)
def test_the_pieces_add_up_to_the_message(message, ending, order, style, sizes):
    decoy = {"call": "forward", "next": "finish", "message": AWKWARD}
    fields = {"calls": [decoy], "next": ending, "message": message}
    text, pieces = json.dumps({key: fields[key] for key in order}, **style), []
    while text:
        size = sizes[len(pieces) % len(sizes)]
        pieces, text = [*pieces, text[:size]], text[size:]
    result, deltas = streamed(pieces)
    assert (result.error, result.terminal_message or "") == (None, message)
    assert "".join(deltas) == message and all(deltas)


@pytest.mark.parametrize(
    "text",
    [
        finish(AWKWARD, Forward(next="finish", message="Not this.")),
        finish(AWKWARD).replace("ud83d\\ude00", "uD83D\\uDE00").replace("/", "\\/"),
        json.dumps(json.loads(give_up(AWKWARD)), ensure_ascii=False, separators=(",", ":")),
        json.dumps(json.loads(finish(AWKWARD, NUT)), indent=2),
    ],
    ids=["after a decoy", "other escapes", "compact", "indented"],
)
def test_each_character_is_passed_on_as_soon_as_it_is_whole(text):
    assert streamed(list(text))[1] == list(AWKWARD)


@pytest.mark.anyio
async def test_it_arrives_while_the_model_is_still_writing():
    gate, (start, rest) = Gate(), finish("Here | it is.", NUT).split("|")
    run = in_rounds(model=Streaming([start, gate, rest]))
    async with anyio.create_task_group() as group:
        handle, heard = sg.invoke_run(run, new_stock(), "Go", task_group=group), []
        async for delta in handle.deltas():
            if delta.kind == "message":
                heard.append((delta, gate.opened.is_set()))
                gate.opened.set()
    assert heard == [("Here ", False), (" it is.", True)]


def test_a_client_that_does_not_stream_gives_it_whole():
    assert streamed(model=in_rounds([NUT], finish(AWKWARD)).model)[1] == [AWKWARD]


def test_neither_reasoning_nor_the_message_of_a_reply_that_goes_on_is_passed_on():
    thought = (finish("Just a thought."), "reasoning")
    assert streamed([raw(message="Let me see.")], [thought, finish("Done.")])[1] == ["Done."]


@pytest.mark.parametrize("cut", [10, -9, -5, -2, None])
def test_a_retried_attempt_starts_the_message_again_under_a_higher_number(cut):
    first = [raw({"call": "count_of", "item": NUTS.item})]
    result, deltas = streamed(first, [finish("A longer try 😀")[:cut], LOST, *finish("Done.", NUT)])
    said = by_attempt(deltas)
    assert said.pop(3) == result.terminal_message == "Done."
    assert said.keys() <= {2} and "A longer try 😀".startswith(said.get(2, ""))


def test_a_retry_whose_message_comes_first_gives_it_whole():
    retried = '{"message": "Done.", "next": "finish", "calls": []}'
    _, deltas = streamed([finish("Nearly")[:-2], LOST, retried])
    assert by_attempt(deltas) == {1: "Nearly", 2: "Done."}


def test_the_message_of_a_refused_ending_is_superseded_as_a_failed_attempt_is():
    refused = [finish("All!", TOO_MANY)]
    _, deltas = streamed(["{", LOST, *refused], refused, [finish("One.", NUT)])
    assert by_attempt(deltas) == {2: "All!", 3: "All!", 4: "One."}
    assert len({delta.stage for delta in deltas}) == 1


@pytest.mark.parametrize("bad", ["\\ud83d", "\\ude00", "\ud83d", "\\x", "\\u12", "\n"], ids=ascii)
def test_it_stops_at_what_is_no_text(bad):
    result, deltas = streamed(list(finish("So far | and on.", NUT).replace("|", bad)))
    assert ("".join(deltas), result.error.kind) == ("So far ", "invalid_response")
