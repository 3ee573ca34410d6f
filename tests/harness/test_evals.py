import json

import anyio
import pytest

from sergent.testing import FunctionModel
from sergent_harness import Case, InputError, add_case, aevaluate, evaluate, load_cases, read_runs
from tests.harness import app

SCENE = app.board().model_dump()


def case(request="c1 to done", **expect):
    return Case(name=request, request=request, scene=SCENE, expect=expect)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        (case(operations=[{"call": "move", "card": "c1"}], text="ABOUT c1"), None),
        (case(changes=[{"path": ["cards", "c1"], "after": "done"}], max_tokens=240), None),
        (case("c9 to done", error="validation_error", text="no card"), None),
        (case("c9 to done"), "expected success, found validation_error"),
        (case("outage to x", status="failure"), "gave no answer"),
        (case(operations=[{"call": "move", "to": "doing"}]), 'at 0/to: expected "doing"'),
        (case(operations=[]), "operations at 0: expected nothing"),
        (case(changes=[]), "changes at cards/c1: expected nothing"),
        (case(changes=[{"path": ["cards", "c1"], "after": None}]), "expected null"),
        (case(text="weather"), 'text: expected "weather"'),
        (case(max_tokens=239), "tokens: expected at most 239, found 240"),
        (case(max_cost="0.002"), "cost: expected at most 0.002, found 0.0030"),
    ],
)
def test_a_verdict_is_the_same_from_the_model_and_from_the_cache(tmp_path, given, problem):
    for offline in (False, True):
        evaluation = evaluate(app.asking, [given], cache=tmp_path, offline=offline)
        if problem:
            with pytest.raises(AssertionError, match=problem):
                evaluation.check()
        else:
            evaluation.check()
    assert evaluation.verdicts[0].result.usage.cost == 0


@pytest.mark.anyio
async def test_cases_run_at_once_and_an_unknown_figure_breaks_its_ceiling():
    arrived, everyone = [], anyio.Event()

    async def answer(request):
        arrived.append(request)
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return [app.Move(card="c1", to="done")]

    cases = [case("a"), case("b", max_tokens=9), case("c")]
    evaluation = await aevaluate(app.run.evolve(model=FunctionModel(answer)), cases, concurrency=3)
    assert [verdict.passed for verdict in evaluation.verdicts] == [True, False, True]


def test_recorded_runs_become_regression_tests(tmp_path):
    file = tmp_path / "cases.json"
    for recorded in read_runs(app.record(tmp_path, "c1 to done", "stamp to it", "c9 to done")):
        add_case(file, recorded, with_replies=True)
    evaluate(app.run, load_cases(file), offline=True).check()
    verdicts = evaluate(app.edited, load_cases(file), offline=True).verdicts
    assert [verdict.passed for verdict in verdicts] == [False, True, False]
    with pytest.raises(InputError, match="two cases named"):
        add_case(file, recorded)


def test_a_misspelt_expectation_is_refused(tmp_path):
    written = {"name": "a", "request": "b", "scene": SCENE, "expect": {"max_token": 5}}
    file = tmp_path / "cases.json"
    file.write_text(json.dumps({"format": "sergent.eval_cases.v1", "cases": [written]}))
    with pytest.raises(InputError, match="case 1, at expect/max_token"):
        load_cases(file)
