import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyrsistent import pmap, pvector

import sergent as sg
from examples import editor
from examples.editor import Document, Insert, Rewrite, Split
from sergent.testing import ScriptedModel

TEXT = "abcdefgh"
START = Document(paragraphs=pmap({"p": TEXT, "q": "last"}), order=pvector(["p", "q"]))

STORY = """\
The model's offsets follow what a person typed meanwhile:
  ¶ At last! We open in May 2027.
  ¶ Come early.
  ¶ Kindly do not fail to reply.
Accepting 'Kindly do not fail to reply.' -> 'Please reply.'
An approved rewrite:
  ¶ At last! We open in May 2027.
  ¶ Come early.
  ¶ Please reply.
A suggestion, accepted after a restart:
  ¶ At last! We open in May 2027.
  ¶ Come early.
  ¶ Please reply by Friday.
And undone:
  ¶ At last! We open in May 2027.
  ¶ Come early.
  ¶ Please reply.
"""


def race(edited, *plan):
    """The model plans on START, and a person has made it `edited` before the commit."""
    document = sg.SharedSceneAuthority(START, policy="rebase")
    seen = document.read()
    with document.edit() as draft:
        draft.scene = edited
    run = editor.assistant(ScriptedModel(plan))
    return sg.run_blocking(run, document, "Edit it", target="p", base=seen)


def texts(result):
    document = result.unwrap()
    return [document.paragraphs[each] for each in document.order]


def test_with_no_arguments_it_tells_its_story(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["editor.py"])
    runpy.run_path(editor.__file__, run_name="__main__")
    assert capsys.readouterr().out == STORY


def test_a_named_model_without_a_key_names_the_variable(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    monkeypatch.setattr("sys.argv", ["editor.py", "anthropic/claude-sonnet-5-5"])
    with pytest.raises(SystemExit, match="ANTHROPIC_API_KEY"):
        runpy.run_path(editor.__file__, run_name="__main__")


@pytest.mark.parametrize(
    ("typed", "plan", "expected"),
    [
        ("XXabcdefgh", [Insert(offset=4, text="-")], ["XXabcd-efgh"]),
        ("abcdefghXX", [Insert(offset=4, text="-")], ["abcd-efghXX"]),
        ("adefgh", [Split(offset=4)], ["ad", "efgh"]),
        ("abcdXefgh", [Insert(offset=1, text="123"), Split(offset=6)], ["a123bc", "dXefgh"]),
        ("abcdefXgh", [Split(offset=2), Rewrite(text="new")], ["new", "cdefXgh"]),
    ],
    ids=["typed before", "typed after", "deleted before", "pushed along", "split away"],
)
def test_offsets_keep_their_place(typed, plan, expected):
    assert texts(race(START.with_text("p", typed), *plan)) == [*expected, "last"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.data())
def test_a_rebased_plan_does_what_it_would_have_done_and_keeps_the_typing(data):
    plan, length = [], len(TEXT)
    for splits in data.draw(st.lists(st.booleans(), min_size=1, max_size=4)):
        offset = data.draw(st.integers(0, length))
        plan.append(Split(offset=offset) if splits else Insert(offset=offset, text="12"))
        length = offset if splits else length + 2
    at = data.draw(st.integers(0, len(TEXT)))
    typed = TEXT[:at] + "XYZ" + TEXT[at:]

    rebased = texts(race(START.with_text("p", typed), *plan))

    assert [text.replace("XYZ", "") for text in rebased] == texts(race(START, *plan))
    assert "".join(filter(str.isalpha, "".join(rebased))) == typed + "last"


@pytest.mark.parametrize("operation", [Rewrite(text="new"), Insert(offset=4, text="-")])
def test_typing_over_the_models_work_is_a_conflict(operation):
    result = race(START.with_text("p", "abXgh"), operation)
    assert result.error.kind == "merge_conflict"
    assert "typed over" in result.error.message


def test_typing_in_another_paragraph_does_not_stop_a_rewrite():
    assert texts(race(START.with_text("q", "typed"), Rewrite(text="new"))) == ["new", "typed"]


def test_a_paragraph_deleted_meanwhile_is_a_conflict():
    without = Document(paragraphs=START.paragraphs.remove("p"), order=pvector(["q"]))
    assert race(without, Rewrite(text="new")).error.kind == "merge_conflict"


def test_an_offset_past_the_end_is_refused():
    assert "only 8 characters" in race(START, Split(offset=9)).error.message
