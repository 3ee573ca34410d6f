"""A record holds the reply as the decoder got it, so it replays without the adapter."""

import pytest

import sergent as sg
from sergent_harness import RecordFile, find_run, replay
from tests.models.calls import AT_ONCE
from tests.models.small_scene import board, configured, plan, renaming
from tests.models.wires import MESSAGES, speaking

BREAD = {"call": "rename", "card": "c2", "title": "Bread"}
REFUSED = MESSAGES.error(400, "invalid_request_error", "Schema is too complex for compilation.")
UNENFORCED = MESSAGES.reply(renaming("Wrong"), end="schema_enforcement_failed")
CASES = {
    "letter case": ("claude-sonnet-5-5", [MESSAGES.reply(plan(BREAD | {"call": "Rename"}))]),
    "end mark": ("claude-sonnet-5-6", [MESSAGES.reply(plan(BREAD | {"end_of_item": True}))]),
    "fallback": ("claude-sonnet-5-5", [REFUSED, MESSAGES.reply(f"```json\n{plan(BREAD)}\n```")]),
    "retry": ("claude-sonnet-5-6", [UNENFORCED, MESSAGES.reply(plan(BREAD))]),
}


@speaking(MESSAGES)
@pytest.mark.parametrize("case", CASES)
def test_a_run_whose_reply_the_adapter_changed_replays(server, tmp_path, case):
    name, answers = CASES[case]
    server.script(*answers)
    run = configured(server.model(name, retry=AT_ONCE))
    with RecordFile(tmp_path, app="board", capture="full") as records:
        result = sg.run_blocking(run, board(), "Go.", observers=[records])
    replayed = replay(run, find_run(records.path, result.run_id))
    assert (replayed.divergence, replayed.result.scene.cards["c2"]) == (None, "Bread")
    assert len(server.requests) == len(answers)
