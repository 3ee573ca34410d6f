"""What the model is shown, and what the Run is about."""

import json

import sergent as sg
from sergent.testing import ScriptedModel
from tests.run.run_parts import FINISH, Board, MoveCard, configure, new_board

BY_NAME = sg.Targeting(
    select=lambda board, request: next((key for key in board.cards if key in request), None),
    exists=lambda board, key: key in board.cards,
)


def asked(scene=None, request="Finish c1", arguments=None, **options):
    """The result, and the requests for the Intent and the plan."""
    model = ScriptedModel(sg.Decision(proceed=True, message="On it"), [FINISH])
    run = configure(model=model, **{"intent": sg.model_intent_source()} | options)
    return sg.run_blocking(run, scene or new_board(), request, **arguments or {}), model.requests


def text_of(request):
    return "\n".join(message.content for message in request.messages)


def test_the_view_is_rendered_once_and_is_all_that_is_shown_of_the_scene():
    views = iter(["Two cards"])
    _, requests = asked(view=lambda scene, context: next(views))
    assert [("Two cards" in text, "todo" in text) for text in map(text_of, requests)] == [
        (1, 0)
    ] * 2


def test_the_same_value_gives_the_same_bytes():
    board = new_board()
    reordered = Board(cards=dict(reversed(list(board.cards.items()))))
    assert asked(board)[1] == asked(reordered)[1]


def test_each_call_gets_its_own_instructions_and_settings():
    brief, long = sg.ModelSettings(max_output_tokens=50), sg.ModelSettings(max_output_tokens=900)
    source = sg.model_intent_source(instructions="Decline jokes.", settings=brief)
    _, (intent, plan) = asked(intent=source, instructions="Keep a board.", settings=long)
    assert (intent.settings, plan.settings) == (brief, long)
    for words in ("Keep a board.", "move_card", "Move a card to another column."):
        assert words in text_of(intent)
        assert words in text_of(plan)
    assert ["Decline jokes." in text_of(request) for request in (intent, plan)] == [True, False]
    assert "On it" in text_of(plan)


def test_examples_come_before_earlier_turns_and_the_request_comes_last():
    earlier = [sg.Message("user", "Hello"), sg.Message("assistant", "Hi")]
    examples = [("Start c7", [MoveCard(card="c7", to="doing")])]
    _, (_, plan) = asked(examples=examples, arguments={"messages": iter(earlier)})
    system, example, answer, *turns, last = plan.messages
    assert (system.role, turns) == ("system", earlier)
    assert "Start c7" in example.content
    assert json.loads(answer.content)["operations"][0]["card"] == "c7"
    assert last.content.endswith("Finish c1")


def test_metadata_never_reaches_the_model():
    result, requests = asked(arguments={"metadata": {"user": "u-secret"}})
    assert result.metadata == {"user": "u-secret"}
    assert "u-secret" not in repr(requests)


def test_a_given_target_wins_over_a_selected_one_and_the_scene_is_the_default():
    def view(scene, context):
        seen.append(context.target)

    seen = []
    asked(view=view, targeting=BY_NAME)
    _, requests = asked(view=view, targeting=BY_NAME, arguments={"target": "c2"})
    asked(view=view, arguments={"target": 0})
    asked(view=view)
    assert seen == ["c1", "c2", 0, new_board()]
    assert 'Target: "c2"' in text_of(requests[0])


def test_with_no_target_the_model_is_not_called():
    result, requests = asked(request="Finish it", targeting=BY_NAME)
    assert (result.error.kind, result.stage, requests) == ("no_target", "started", [])


def test_a_target_that_does_not_exist_fails_patch_validation():
    result, _ = asked(targeting=BY_NAME, arguments={"target": "c9"})
    assert (result.error.kind, result.stage) == ("patch_validation", "patch")
    evidence = result.run_record.to_dict()["steps"][-1]["output"]["value"]
    assert evidence["patch_validation"] == {"status": "failure"}
