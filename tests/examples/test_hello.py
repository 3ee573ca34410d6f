import runpy

import sergent as sg
from sergent.testing import ScriptedModel
from tests.needs import ROOT

HELLO = ROOT / "examples/hello.py"


def test_it_is_short():
    assert len(HELLO.read_text().splitlines()) <= 25


def test_it_commits_what_the_model_proposes(monkeypatch, capsys):
    plan = '{"operations": [{"call": "move_card", "card": "c1", "to": "done"}]}'
    model = ScriptedModel(sg.Decision(proceed=True), plan)
    monkeypatch.setattr("sergent.models.names.client_for", lambda name: model)
    assert runpy.run_path(str(HELLO))["result"].scene.cards == {"c1": "done"}
    assert capsys.readouterr().out.startswith("success")


def test_without_a_key_it_names_the_variable(monkeypatch, capsys):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    runpy.run_path(str(HELLO))
    assert "ANTHROPIC_API_KEY" in capsys.readouterr().out
