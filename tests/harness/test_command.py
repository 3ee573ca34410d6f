import io
import json
import sys
from pathlib import Path

import pytest

from sergent_harness.cli import main
from sergent_harness.cli import run as run_command
from tests.harness import app

RUN = "tests.harness.app:run"
HOSTILE = "[bold]x[/nope] \x1b]0;title\x07 \x9b2J \u202e"


@pytest.fixture
def scene(tmp_path):
    path = tmp_path / "board.json"
    path.write_text(app.board().model_dump_json(), encoding="utf-8-sig")
    path.chmod(0o640)
    return path


@pytest.mark.parametrize(
    ("flags", "answer", "code", "column"),
    [
        (["--yes"], "", 0, "done"),
        ([], "y\n", 0, "done"),
        ([], "n\n", 3, "todo"),
        ([], "", 3, "todo"),
        (["--dry-run"], "y\n", 0, "todo"),
    ],
)
def test_run_shows_asks_and_writes(sergent, scene, flags, answer, code, column):
    link = Path("link.json")
    link.symlink_to(scene)
    done = sergent("run", RUN, "--scene", link, "c1 to done", *flags, input=answer, code=code)
    assert '- "todo"' in done.stdout and '+ "done"' in done.stdout
    assert json.loads(scene.read_bytes())["cards"]["c1"] == column
    assert scene.stat().st_mode & 0o777 == 0o640
    assert link.is_symlink() and len(list(scene.parent.iterdir())) == 2


def test_run_leaves_a_file_that_changed_meanwhile(sergent, scene, monkeypatch):
    monkeypatch.setattr(run_command, "_agrees", lambda path: path.write_text("theirs"))
    assert "meanwhile" in sergent("run", RUN, "--scene", scene, "c1 to done", code=4).stderr
    assert scene.read_text() == "theirs"


def test_run_reports_a_failure(sergent, scene):
    told = json.loads(sergent("run", RUN, "--scene", scene, "c9 to x", "--json", code=1).stdout)
    assert (told["error"]["kind"], told["written"]) == ("validation_error", False)
    assert told["operations"] == [{"call": "move", "card": "c9", "to": "x"}]
    assert "app.py" in sergent("run", RUN, "--scene", scene, "c1 to crash", code=1).stderr


def test_a_failed_import_names_the_users_line(sergent, scene):
    Path("broken.py").write_text("import json\njson.loads('')\n")
    assert "broken.py, line 2" in sergent("run", "broken:run", "--scene", scene, "x", code=2).stderr


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        (RUN, '{\n"cards": {,}}', "line 2, column 11"),
        (RUN, '{"cards": {"c1": 5}}', "at cards/c1"),
        (RUN, '{"cards": {}, "cards": {}}', "'cards' twice"),
        ("tests.harness.app:board", "{}", "not a configured Run"),
        ("no_such_module:run", "{}", "no module no_such_module"),
        ("app", "{}", "MODULE:NAME"),
    ],
)
def test_run_names_what_is_wrong(sergent, scene, name, content, told):
    scene.write_text(content)
    assert told in sergent("run", name, "--scene", scene, "c1 to x", "--yes", code=2).stderr


def test_runs_filters_and_totals(sergent, endings):
    def listed(*flags):
        return json.loads(sergent("runs", endings[0], "--json", *flags).stdout)

    totals = listed("--totals")["totals"]
    assert (totals["runs"], totals["cost"], totals["runs_without_cost"]) == (12, None, 1)
    assert totals["known"] == {"input_tokens": 1100, "output_tokens": 220, "cost": "0.0165"}
    assert listed("--status", "success")["totals"]["cost"] == "0.0075"
    assert [run["request"] for run in listed("--call", "stamp")["runs"]] == ["stamp to done"]
    assert len(listed("--error", "validation_error", "--request", "FULL")["runs"]) == 1
    assert listed("--until", "2001-01-01")["runs"] == listed("--model", "other")["runs"] == []
    assert "Cost: at least $0.0165 (not known for 1 Run)" in sergent("runs", endings[0]).stdout


def test_a_damaged_file_is_listed_and_exits_with_1(sergent, tmp_path):
    path = app.record(tmp_path, "c1 to done")
    path.write_text("oops\n" + path.read_text())
    done = sergent("runs", path, code=1)
    assert "line 1" in done.stderr and "c1 to done" in done.stdout


def test_show_explains_every_run(sergent, endings):
    path, results = endings
    for result in results:
        shown = sergent("show", path, result.run_id[:12], "--prompts").stdout
        assert (result.error.message.splitlines()[0] if result.error else "success") in shown
    told = json.loads(sergent("show", path, result.run_id, "--json").stdout)
    assert told["run_record"] == result.run_record.to_dict()


def test_from_a_run_to_a_regression_test(sergent, scene):
    done = sergent("run", RUN, "--scene", scene, "c1 to done", "-y", "--record", "log", "--json")
    run_id, edited = json.loads(done.stdout)["run_id"], "tests.harness.app:edited"
    assert "1 same" in sergent("replay", RUN, "log").stdout
    [told] = json.loads(sergent("replay", edited, "log", run_id, "--json", code=1).stdout)[
        "replays"
    ]
    assert told["differences"][0]["replayed"] == "DONE"
    sergent("case", "log", run_id, "--to", "cases.json")
    assert "1 of 1 passed" in sergent("eval", RUN, "cases.json").stdout
    assert 'found "DONE"' in sergent("eval", edited, "cases.json", "--offline", code=1).stdout
    assert json.loads(sergent("eval", RUN, "cases.json", "--json").stdout)["spent"]["cost"] == "0"


def test_replaying_only_redacted_runs_is_no_pass(sergent, tmp_path):
    path = app.record(tmp_path, "c1 to done", capture="redacted")
    assert "is redacted" in sergent("replay", RUN, path, code=2).stdout


def test_an_ascii_terminal_gets_escapes(tmp_path, monkeypatch):
    screen = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setattr(sys, "argv", ["sergent", "runs", str(app.record(tmp_path, "c1 to café"))])
    with pytest.raises(SystemExit, match="0"):
        main()
    assert rb"caf\xe9" in screen.buffer.getvalue()


def test_text_stays_text(sergent, scene):
    outputs = [
        sergent("run", RUN, "--scene", scene, f"c1 to {HOSTILE}", "-y", "--record", "log"),
        sergent("run", RUN, "--scene", scene, f"{HOSTILE} to x", code=1),
        sergent("runs", "log"),
        sergent("show", "log", "run_", "--prompts"),
        sergent("replay", "tests.harness.app:edited", "log", code=1),
        sergent("case", "log", "run_", "--to", "cases.json", "--name", HOSTILE),
        sergent("eval", RUN, "cases.json"),
    ]
    for done in outputs:
        assert "[bold]x[/nope]" in done.output
        assert not set(done.output) & set("\x1b\x07\x9b\u202e")
