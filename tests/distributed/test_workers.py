"""Real `sergent worker` processes, killed at chosen moments."""

import json
import os
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial

import anyio
import pytest

import sergent as sg
from tests.stores.processes import kill
from tests.stores.stored_scene import add
from tests.stores.traces import noted, wait_until

pytestmark = pytest.mark.slow


def test_two_workers_drain_200_runs_through_a_kill(cluster_on, postgres_url):
    cluster = cluster_on(postgres_url)
    victim, _ = cluster.start("a"), cluster.start("b")
    # Each holds a Run at the model, so that the victim is sure to die with work in hand.
    requests = [f"model:{n}" if n <= 9 else str(n) for n in range(1, 201)]
    run_ids = [cluster.submit(request) for request in requests[:9]]
    cluster.wait_at_gate(*requests[:9])  # one worker takes eight at most
    run_ids += [cluster.submit(request) for request in requests[9:]]
    wait_until(lambda: cluster.board.read().revision >= 40)
    kill(victim)
    cluster.open_gates()
    cluster.start("a")

    outcomes = [cluster.result(run_id) for run_id in run_ids]
    history = cluster.board.history()
    assert {(each.status, each.usage.calls) for each in outcomes} == {("success", 2)}
    assert {c.run_id: c.revision for c in history} == {o.run_id: o.revision for o in outcomes}
    assert (len(history), cluster.board.read().scene.total) == (200, sum(range(1, 201)))
    again = Counter(cluster.noted("calls")) - Counter(set(cluster.noted("calls")))
    assert 1 <= again.total() <= 8, "only the calls in flight at the kill are made again"
    wait_until(lambda: set(cluster.noted("effects")) == {o.effects[0].id for o in outcomes})


@pytest.mark.parametrize("gate", ["guard", "committed"])
def test_a_recorded_reply_is_not_bought_again(cluster, gate):
    request = f"{gate}:5"
    run_id, worker = cluster.submit(request), cluster.start("a")
    cluster.wait_at_gate(request)
    kill(worker)
    cluster.open_gates()
    cluster.start("a")
    outcome = cluster.result(run_id)
    assert (outcome.status, outcome.revision, outcome.usage.calls) == ("success", 1, 2)
    assert outcome.changes == [{"path": ["total"], "before": 0, "after": 5}]
    assert cluster.noted("calls") == [f"intent {request}", f"plan {request}"]
    assert cluster.board.read().revision == 1


def test_a_recovered_run_keeps_the_base_that_its_reply_was_for(cluster):
    run_id, worker = cluster.submit("model:5"), cluster.start("a")
    cluster.wait_at_gate("model:5")
    kill(worker)
    add(cluster.board, 1)
    cluster.open_gates()
    cluster.start("a")
    outcome = cluster.result(run_id)
    assert (outcome.revision, outcome.changes[0]["before"]) == (2, 1)
    assert '"rebased"' in outcome.run_record.to_json()
    assert cluster.noted("calls") == ["intent model:5", "plan model:5", "plan model:5"]
    assert outcome.usage.calls == 2


@pytest.mark.parametrize(("gate", "kind"), [("model", "history_expired"), ("committed", None)])
def test_a_recovered_run_whose_base_was_pruned_ends_as_the_log_says(cluster, gate, kind):
    run_id, worker = cluster.submit(f"{gate}:5"), cluster.start("a")
    cluster.wait_at_gate(f"{gate}:5")
    kill(worker)
    cluster.store.prune("board", before=add(cluster.board, 1).revision)
    cluster.open_gates()
    cluster.start("a")
    outcome = cluster.result(run_id)
    assert (outcome.error and outcome.error.kind, outcome.committed) == (kind, kind is None)
    assert cluster.board.read().scene.total == (1 if kind else 6)


def test_a_plan_for_other_operations_is_asked_for_again(cluster):
    run_id, worker = cluster.submit("guard:5"), cluster.start("a")
    cluster.wait_at_gate("guard:5")
    kill(worker)
    cluster.open_gates()
    cluster.start("a", DEPLOYED="yes")
    assert cluster.result(run_id).revision == 1
    assert cluster.noted("calls").count("plan guard:5") == 2


@pytest.mark.parametrize(("gate", "kind"), [("guard", "worker_lost"), ("committed", None)])
def test_a_run_that_keeps_killing_its_worker_is_given_up(cluster, tmp_path, gate, kind):
    run_id, worker = cluster.submit(f"{gate}:5"), cluster.start("a")
    cluster.wait_at_gate(f"{gate}:5")
    kill(worker)
    with closing(sqlite3.connect(tmp_path / "store.db")) as database, database:
        database.execute("UPDATE workflow_status SET recovery_attempts = 99")
    cluster.start("a")
    outcome = cluster.result(run_id)
    assert (outcome.error and outcome.error.kind, outcome.usage.calls) == (kind, 2)
    assert outcome.committed == (cluster.board.read().revision == 1) == (kind is None)


def test_an_id_has_one_worker_and_only_a_dead_one_is_taken_over(cluster_on, database_url):
    cluster = cluster_on(database_url)
    run_id, first = cluster.submit("model:5"), cluster.start("a")
    cluster.wait_at_gate("model:5")
    start = partial(cluster.start, IMPATIENT="yes")
    for refused in [start("a"), start("b", "--take-over", "a")]:
        refused.join()
        assert refused.exitcode == 2
        assert "The worker 'a' is running" in refused.output.read_text()
    kill(first)
    cluster.open_gates()
    cluster.start("b", "--take-over", "a")
    assert cluster.result(run_id).revision == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_worker_that_is_told_to_stop_finishes_what_it_has(cluster, number):
    run_id, worker = cluster.submit("model:5"), cluster.start("a", LIKE_WINDOWS="yes")
    wait_until(lambda: "Worker a is ready." in noted(worker.output))
    cluster.wait_at_gate("model:5")
    os.kill(worker.pid, number)
    cluster.open_gates()
    worker.join()
    assert (worker.exitcode, cluster.result(run_id).revision) == (0, 1)


def test_a_run_outlasts_its_database(cluster_on, postgres, postgres_url):
    cluster = cluster_on(postgres_url)
    run_id, worker = cluster.submit("guard:5"), cluster.start("a")
    cluster.wait_at_gate("guard:5")
    postgres.crash()
    try:
        cluster.open_gates()
        wait_until(lambda: "A Run is waiting for its store" in worker.output.read_text())
    finally:
        postgres.start()
    assert cluster.result(run_id).revision == 1
    assert len(cluster.noted("calls")) == 2


def test_progress_and_cancelling(cluster):
    queued, running, by_dbos = (cluster.submit(text) for text in ("1", "model:2", "model:3"))
    assert cluster.progress(queued).status == "queued"
    anyio.run(cluster.queue.cancel, queued)
    cluster.start("a")
    wait_until(
        lambda: {cluster.progress(each).stage for each in (running, by_dbos)} == {"plan_call"}
    )
    anyio.run(cluster.queue.cancel, running)
    cluster.queue._backend.connect().cancel_workflow(by_dbos)
    assert {cluster.result(each).status for each in (queued, running, by_dbos)} == {"cancelled"}
    assert cluster.progress(running) == sg.Progress(
        running, cluster.board.scene_id, "plan_call", "cancelled", 0
    )
    assert "intent 1" not in cluster.noted("calls")

    cluster.open_gates()
    late = cluster.submit("4")
    assert cluster.result(late).committed
    anyio.run(cluster.queue.cancel, late)
    assert (cluster.result(late).status, cluster.board.read().scene.total) == ("success", 4)


def test_every_way_to_end_has_an_outcome(cluster, tmp_path):
    cluster.start("a")
    failing = {
        "refusal": cluster.submit("refuse"),
        "timeout": cluster.submit("model:1", timeout=0.2),
        "unknown_run": cluster.submit("1", run="missing"),
        "internal_error": cluster.submit("bug"),
    }
    assert [cluster.result(run_id).error.kind for run_id in failing.values()] == list(failing)
    misplaced = cluster.result(cluster.submit("1", scene="in-memory"))
    assert "on the queue's own store" in misplaced.error.message
    chat = cluster.result(cluster.submit("chat"))
    assert (chat.status, chat.committed, chat.terminal_message) == ("success", False, "Noted.")
    assert chat.intent == {"proceed": False, "message": "Noted."}
    proposed = cluster.result(cluster.submit("2", commit=False))
    assert (proposed.committed, proposed.run_id in proposed.patch) == (False, True)

    metadata, run_id = {"user": ("ann", b"\xff", "\0")}, sg.run_id_from("once")
    for _ in range(2):
        assert cluster.result(cluster.submit("3", run_id=run_id, metadata=metadata)).revision == 1
    assert [commit.metadata for commit in cluster.board.history()] == [metadata]

    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        query = "SELECT coalesce(output, error) FROM operation_outputs"
        stored = [json.loads(text) for (text,) in database.execute(query)]  # and so not pickle
    assert {"Start", "Answer"} <= {each.get("$class") for each in stored}
