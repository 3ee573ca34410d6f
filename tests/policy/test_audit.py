import contextlib
import threading

import anyio
import anyio.to_thread
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.policy.guard import Rules
from sergent.stores.store import database_of
from tests.policy.acting import RUN, attempt, decisions, proposal, regrant, revision
from tests.policy.bank import NOTE, PAY, Gated, new_bank, run_on, scripted
from tests.policy.conftest import EVERYTHING

pytestmark = pytest.mark.anyio


@pytest.fixture
def failing_audit(policy_store, sql_store, monkeypatch):
    """While it is open, the trail can be read and not written."""

    def execute(statement):
        database_of(sql_store).write(lambda connection: connection.execute(sa.text(statement)))

    @contextlib.contextmanager
    def in_memory():
        with monkeypatch.context() as patched:
            patched.setattr(policy_store._records, "append", lambda entry: 1 / 0)
            yield

    @contextlib.contextmanager
    def in_sql():
        if database_of(sql_store).is_sqlite:
            abort = "BEGIN SELECT RAISE(ABORT, 'full'); END"
            execute(f"CREATE TRIGGER stop BEFORE INSERT ON sergent_audit {abort}")
            yield
            execute("DROP TRIGGER stop")
        else:
            execute("ALTER TABLE sergent_audit ADD CONSTRAINT stop CHECK (false) NOT VALID")
            yield
            execute("ALTER TABLE sergent_audit DROP CONSTRAINT stop")

    return in_sql if sql_store else in_memory


async def test_the_trail_tells_each_decision_once(policy, bank, ann, bob):
    await policy.set_grant(bob.principal, Grant(operations=["pay"]), version=0, by="root")
    patch = await proposal(ann, bank, PAY)
    for _ in range(2):
        await ann.commit_patch(RUN, bank, patch)
    for _ in range(2):
        await bob.approve(bank, patch)
        await ann.commit_patch(RUN, bank, patch)
    trail = await policy.audit()
    assert [(entry.decision, entry.principal) for entry in trail] == [
        ("granted", "bob"),
        ("offered", "ann"),
        ("denied", "ann"),
        ("approved", "bob"),
        ("allowed", "ann"),
    ]
    assert trail[0].details["by"] == "root"
    last = trail[-1]
    assert (last.digest, last.operations, last.revision) == (patch.digest, ("pay",), 1)
    assert await policy.audit(after=trail[1].position, limit=2) == trail[2:4]


async def test_a_commit_that_another_guard_refuses_is_not_audited_as_allowed(policy, ann):
    bank = policy.authority(new_bank(), name="shut", guards=[lambda commit: "We are shut."])
    assert (await attempt(ann, bank, NOTE)).error.kind == "validation_error"
    assert await decisions(policy) == ["offered"]


async def test_what_cannot_be_audited_is_not_committed(policy, bank, ann, failing_audit):
    await regrant(policy, ann, operations="*", edit=True)
    patch, model = await proposal(ann, bank, NOTE), Gated([NOTE])
    async with anyio.create_task_group() as group:
        handle = await ann.start(run_on(model), bank, "Go", task_group=group)
        await model.called()
        with failing_audit():
            model.release.set()
            assert (await handle).error.kind == "audit_failed"
            assert (await ann.commit_patch(RUN, bank, patch)).error.kind == "audit_failed"
            with pytest.raises(sg.Failure, match="audit trail"):
                async with ann.edit(bank) as draft:
                    draft.scene.accounts.clear()
    assert await revision(bank) == 0
    assert (await ann.commit_patch(RUN, bank, patch)).revision == 1


async def test_nothing_else_is_decided_unaudited(policy, bank, ann, failing_audit):
    patch, run = await proposal(ann, bank, PAY), scripted([NOTE])
    with failing_audit():
        for action in (
            lambda: ann.start(run, bank, "Go"),
            lambda: ann.approve(bank, patch),
            lambda: policy.set_grant(ann.principal, EVERYTHING, version=0),
        ):
            with pytest.raises(sg.Failure) as raised:
                await action()
            assert raised.value.kind == "audit_failed"
    assert run.model.requests == []
    assert await ann.needs_approval(patch)
    assert await policy.grant_of(ann.principal) == (Grant(operations="*"), 0)


def _process(open_store, url):
    store = SqlPolicyStore(open_store(url))
    policy = Policy(ceiling=EVERYTHING, default=Grant(operations="*"), store=store)
    return policy, policy.authority(new_bank(), name="bank"), policy.acting_as(Principal("ann"))


@pytest.mark.parametrize("setting", [["sql", "asyncio"]])
async def test_another_process_sees_grants_and_approvals(open_store, database_url):
    (_, here, ann), (policy, there, same_ann) = (_process(open_store, database_url) for _ in "ab")
    patch = await proposal(ann, here, PAY)
    await same_ann.approve(there, patch)
    await regrant(policy, same_ann)
    assert (await ann.commit_patch(RUN, here, patch)).error.kind == "forbidden"
    await regrant(policy, same_ann, operations="*")
    assert (await ann.commit_patch(RUN, here, patch)).committed


@pytest.mark.parametrize("setting", [["sql", "asyncio"]])
@pytest.mark.parametrize("stored", [True, False], ids=["a stored grant", "the default"])
async def test_a_revocation_waits_for_a_commit_that_has_read_the_grant(
    open_store, postgres_url, monkeypatch, stored
):
    (_, bank, ann), (policy, _, _) = (_process(open_store, postgres_url) for _ in "ab")
    if stored:
        await regrant(policy, ann, operations="*")
    patch = await proposal(ann, bank, NOTE)
    judged, go_on, judge = threading.Event(), threading.Event(), Rules.patch_refusal

    def judge_and_wait(*arguments, **options):
        refusal = judge(*arguments, **options)
        judged.set()
        go_on.wait()
        return refusal

    monkeypatch.setattr(Rules, "patch_refusal", judge_and_wait)
    watcher = database_of(open_store(postgres_url))
    blocked = sa.text(
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )
    async with anyio.create_task_group() as group:
        group.start_soon(ann.commit_patch, RUN, bank, patch)
        await anyio.to_thread.run_sync(judged.wait)
        group.start_soon(regrant, policy, ann)
        try:
            with anyio.fail_after(20):
                while not await anyio.to_thread.run_sync(watcher.read, lambda c: c.scalar(blocked)):
                    pass
        finally:
            go_on.set()
    assert (await decisions(policy))[-2:] == ["allowed", "granted"]
