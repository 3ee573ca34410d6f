"""Rounds, retries and turns on a worker that dies."""

import anyio
import pytest

import sergent as sg
from sergent.policy import Grant, Policy, Principal
from sergent.session import Session, SqlSessionStore
from sergent.testing import ScriptedModel
from tests.stores.processes import kill
from tests.stores.stored_scene import Add, Board, add
from tests.stores.traces import wait_until

pytestmark = pytest.mark.slow


def rounds(request, *numbers):
    return [f"round {number} {request}" for number in numbers]


def die_at_gate(cluster, worker, request):
    cluster.wait_at_gate(request)
    kill(worker)
    cluster.open_gates()


def session_of(cluster):
    run = sg.configure_plan_capable_run(Board, model=ScriptedModel(), operations=[Add])
    return Session(run, cluster.board, session_id="s", store=SqlSessionStore(cluster.store))


def turns_of(cluster):
    return anyio.run(session_of(cluster).history)


@pytest.mark.parametrize(("gate", "again"), [("model", [4]), ("guard", []), ("committed", [])])
def test_a_worker_that_dies_in_round_four_buys_no_earlier_reply_again(cluster, gate, again):
    request = f"{gate}:5"
    run_id = cluster.submit(request, run="rounds")
    die_at_gate(cluster, cluster.start("a"), request)
    cluster.start("a")
    outcome = cluster.result(run_id)
    assert (outcome.revision, outcome.terminal_message, outcome.usage.calls) == (1, "Added.", 4)
    assert cluster.noted("calls") == rounds(request, 1, 2, 3, 4, *again)
    assert len(cluster.noted("quotes")) == 2
    assert cluster.board.read().scene.total == 5
    if gate != "committed":
        assert outcome.citations == (sg.Citation("market"),)


def test_a_second_try_plans_on_the_latest_scene_and_outlasts_its_worker(cluster):
    run_id, worker = cluster.submit("model:5", run="rounds"), cluster.start("a", RETRY="yes")
    cluster.wait_at_gate("model:5")
    kill(worker)
    add(cluster.board, 100)  # so the total that the first try was told is out of date
    cluster.open_gates()
    cluster.start("a", RETRY="yes")
    outcome = cluster.result(run_id)
    assert (outcome.status, outcome.usage.calls) == ("success", 8)
    assert cluster.noted("calls") == rounds("model:5", 1, 2, 3, 4, 4, 1, 2, 3, 4)
    assert "total: 100" in cluster.noted("prompts")[-1]
    assert cluster.board.read().scene.total == 105


@pytest.mark.parametrize("gate", ["model", "committed"])
def test_a_turn_is_kept_once_through_a_crash(cluster, gate):
    request, worker = f"{gate}:5", cluster.start("a")
    cluster.result(cluster.submit("first", run="rounds", session_id="s"))
    run_id = cluster.submit(request, run="rounds", session_id="s")
    die_at_gate(cluster, worker, request)
    cluster.start("a")
    assert cluster.result(run_id).revision == 2
    assert cluster.noted("calls").count(f"round 3 {request}") == 1
    assert "Request: first" in cluster.noted("prompts")[-1]
    assert [(turn.request, turn.revision, len(turn.operations)) for turn in turns_of(cluster)] == [
        ("first", 1, 2),
        (request, 2, 2),
    ]
    assert {(turn.message, turn.usage.calls) for turn in turns_of(cluster)} == {("Added.", 4)}


def test_a_turn_whose_worker_is_stopped_is_paid_for_once(cluster):
    run_id, worker = cluster.submit("model:5", run="rounds", session_id="s"), cluster.start("a")
    cluster.wait_at_gate("model:5")
    worker.terminate()
    worker.join()
    assert [turn.outcome for turn in turns_of(cluster)] == ["unfinished"]
    cluster.open_gates()
    cluster.start("a")
    assert cluster.result(run_id).committed
    assert anyio.run(session_of(cluster).usage).calls == 4


def test_cancelling_a_turn_frees_its_session(cluster):
    cluster.start("a")
    held = cluster.submit("model:5", run="rounds", session_id="s")
    cluster.wait_at_gate("model:5")
    behind, last = (cluster.submit(text, run="rounds", session_id="s") for text in ("no", "yes"))
    wait_until(lambda: cluster.progress(behind).status == "running")
    anyio.run(cluster.queue.cancel, behind)
    assert cluster.result(behind).status == "cancelled"
    anyio.run(cluster.queue.cancel, held)
    assert (cluster.result(held).status, cluster.result(last).revision) == ("cancelled", 1)
    assert [turn.outcome for turn in turns_of(cluster)] == ["cancelled", "committed"]


def test_an_actor_needs_a_governed_scene_and_keeps_its_run_id(cluster):
    policy, run_id = Policy(ceiling=Grant(operations="*")), sg.run_id_from("once")
    cluster.submit("1", actor=policy.acting_as(Principal("ann")), run_id=run_id)
    with pytest.raises(ValueError, match="another Scene, Run, actor or session"):
        cluster.submit("1", actor=policy.acting_as(Principal("bob")), run_id=run_id)
    cluster.start("a")
    assert "No policy governs" in cluster.result(run_id).error.message
    assert cluster.noted("calls") == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"actor": "ann"}, "acting_as"),
        ({"session_id": "../s"}, "A session's ID"),
        ({"session_id": "s", "messages": [sg.Message("user", "Hi")]}, "supplies messages="),
    ],
)
def test_a_bad_submission_is_refused_at_once(cluster, options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        cluster.submit("1", **options)
