"""A worker in this process: whom it acts for, and a session's store that fails."""

import contextlib

import anyio
import pytest

import sergent as sg
from sergent.distributed import Outcome, RunQueue
from sergent.flows import lookup_reply, with_lookups
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.session import Session, SqlSessionStore
from sergent.testing import ScriptedModel
from tests.stores.stored_scene import Add, Board, adding, board, open_board

pytestmark = pytest.mark.slow


@pytest.fixture
def store(open_store, sqlite_url):
    return open_store(sqlite_url, poll_seconds=0.05)


@contextlib.contextmanager
def working(store, run, authority):
    queue = RunQueue(store, runs={"add": run}, scenes=lambda _: authority)

    async def outcome(options):
        return await queue.result(await queue.submit("add", "board", "Add", **options))

    with contextlib.closing(queue), queue.worker("worker"):
        yield lambda **options: anyio.run(outcome, options)


def test_anothers_commit_is_not_taken_for_a_refused_runs_own(store):
    grant = Grant(operations="*")
    policy = Policy(ceiling=grant, default=grant, store=SqlPolicyStore(store), multi_tenant=True)
    shared, run = policy.authority(board(), name="board", tenant="t1"), adding(1, 2)
    bob, *others = (
        policy.acting_as(Principal(name, tenant=tenant))
        for name, tenant in [("bob", "t1"), ("ann", "t1"), ("eve", "t2")]
    )

    async def commit_as_bob(run_id):
        assert (await (await bob.start(run, shared, "Add", run_id=run_id))).committed

    with working(store, run, shared) as outcome:
        for actor in others:
            anyio.run(commit_as_bob, run_id := sg.run_id_from(actor.principal.id))
            told = outcome(actor=actor, run_id=run_id)
            assert (told.error.kind, told.committed, told.revision) == ("forbidden", False, None)


def test_the_end_of_a_turn_waits_out_an_outage(store, monkeypatch):
    save, outages = SqlSessionStore.save, [sg.Failure("It is down.", kind="store_unavailable")]

    async def down_at_the_end(self, session_id, text, **options):
        if '"committed"' in text and outages:
            raise outages.pop()
        return await save(self, session_id, text, **options)

    monkeypatch.setattr(SqlSessionStore, "save", down_at_the_end)
    run, shared = adding(1), open_board(store)
    with working(store, run, shared) as outcome:
        told = outcome(session_id="s")
    assert type(told) is Outcome, "with no citations, it is the class that earlier releases read"
    session = Session(run, shared, session_id="s", store=SqlSessionStore(store))
    assert [turn.outcome for turn in anyio.run(session.history)] == ["committed"]
    assert (anyio.run(session.usage).calls, outages) == (1, [])


def down_at_the_first_commit(store, outages):
    def guard(commit):
        if commit.patch and outages:
            raise outages.pop()

    return open_board(store, guards=[guard])


def test_a_turn_that_is_taken_again_after_an_outage_is_paid_for_once(store):
    outages = [sg.Failure("It is down.", kind="store_unavailable")]
    run, shared = adding(1), down_at_the_first_commit(store, outages)
    with working(store, run, shared) as outcome:
        assert outcome(session_id="s").committed
    session = Session(run, shared, session_id="s", store=SqlSessionStore(store))
    assert (anyio.run(session.usage).calls, outages) == (1, [])


def test_a_reply_is_not_reused_once_a_lookup_before_it_answers_otherwise(store):
    outages = [sg.Failure("It is down.", kind="store_unavailable")]

    class Due(sg.SceneLookup[Board]):
        """What is due. Its answer changes between attempts, as after a deployment."""

        def read(self, scene, context):
            return 1 if outages else 2

    asks, ready = lookup_reply(Due()), lookup_reply()
    model = ScriptedModel(asks, ready, [Add(amount=1)], ready, [Add(amount=2)])
    run = with_lookups(adding().evolve(model=model), [Due])
    shared = down_at_the_first_commit(store, outages)
    with working(store, run, shared) as outcome:
        assert outcome().committed
    assert (shared.read().scene.total, len(model.requests)) == (2, 5)
