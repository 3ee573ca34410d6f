import runpy

import pytest

import sergent as sg
from examples import editor
from examples.editor import Document, Splice
from sergent.testing import ScriptedModel

STORY = """\
The model's change is merged with what was typed:
At last! We open in May 2027.
Kindly do not fail to reply.

Accepting this, after typing some more:
--- a/text
+++ b/text
@@ -1,2 +1,2 @@
 At last! We open in May 2027.
-Kindly do not fail to reply.
+Please reply.

An approved rewrite:
Dear all,
At last! We open in May 2027.
Please reply.

A suggestion, accepted after a restart:
News
Dear all,
At last! We open in May 2027.
Please reply by Friday.

And undone, with the later typing kept:
Good News
Dear all,
At last! We open in May 2027.
Please reply.

"""


def race(typed, *plan):
    """The model plans on one text, and a person has made it `typed` before the commit."""
    document = sg.SharedSceneAuthority(Document("one two three four"), policy="rebase")
    seen = document.read()
    with document.edit() as draft:
        draft.scene = Document(typed)
    return sg.run_blocking(editor.assistant(ScriptedModel(plan)), document, "Edit it", base=seen)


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
    ("typed", "expected"),
    [
        ("zero one two three four", "zero one two 3 four"),
        ("one two three four five", "one two 3 four five"),
        ("two three four", "two 3 four"),
    ],
)
def test_offsets_keep_their_place(typed, expected):
    assert race(typed, Splice(offset=8, remove=5, insert="3")).unwrap().text == expected


def test_typing_over_the_models_work_is_a_conflict():
    result = race("one two tree four", Splice(offset=8, remove=5, insert="3"))
    assert result.error.kind == "merge_conflict"


def test_an_offset_past_the_end_is_refused():
    assert "only 18 characters" in race("one", Splice(offset=19)).error.message
