"""A Transaction ends once, however it ends."""

import time

import anyio
import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    REFUSED,
    Add,
    AddCard,
    Board,
    Botch,
    Watcher,
    Weather,
    calls,
    committed,
    current,
    kit_with,
    meanwhile,
    new_board,
    outcome,
)

pytestmark = pytest.mark.anyio


async def test_leaving_the_block_without_a_commit_cancels_it(scene):
    async with sg.begin(KIT, scene) as tx:
        await tx.call(AddCard(title="Cake"))
        assert tx.result is None

    assert (tx.result.status, outcome(tx.result), tx.result.effects) == (*["cancelled"] * 2, ())
    assert tx.result.scene == await current(scene) == new_board()


async def test_an_exception_in_the_block_cancels_it_and_goes_on():
    with pytest.raises(LookupError):
        async with sg.begin(KIT, new_board()) as tx:
            await tx.call(FINISH)
            raise LookupError

    assert outcome(tx.result) == "cancelled"


@pytest.mark.parametrize("where", ["in the block", "in the approval"])
async def test_a_cancelled_task_cancels_it(board, where):
    async def cancel(preview=None):
        scope.cancel()
        await anyio.sleep_forever()

    watcher = Watcher()
    with anyio.CancelScope() as scope:
        async with sg.begin(KIT, board, observers=[watcher]) as tx:
            await tx.call(FINISH)
            await (cancel() if where == "in the block" else tx.commit(approve=cancel))

    assert scope.cancelled_caught
    assert list(map(outcome, watcher.results)) == ["cancelled"]
    assert await current(board) == new_board()


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_task_that_is_already_cancelled_does_not_commit():
    scene = sg.SharedSceneAuthority(new_board())
    with anyio.CancelScope() as scope:
        async with sg.begin(KIT, scene) as tx:
            await tx.call(FINISH)
            scope.cancel()
            await tx.commit()

    assert (outcome(tx.result), await current(scene)) == ("cancelled", new_board())


@pytest.mark.parametrize("made", [[], [DONE, REFUSED]], ids=["no calls", "no accepted Operation"])
async def test_with_no_operations_it_succeeds_with_no_commit_and_asks_nobody(scene, made):
    result = await committed(scene, *made, approve=lambda preview: False)

    assert (outcome(result), result.committed, result.revision) == ("success", False, 0)


@pytest.mark.parametrize("ending", ["success", "declined", "internal_error", "cancelled"])
async def test_it_settles_once_and_then_takes_nothing_more(ending):
    watcher = Watcher()
    async with sg.begin(KIT, new_board(), observers=[watcher]) as tx:
        step = await tx.call(FINISH)
        if ending == "internal_error":
            with pytest.raises(ZeroDivisionError):
                await tx.call(Botch(how="crash"))
        elif ending != "cancelled":
            assert await tx.commit(approve=lambda preview: ending == "success") is tx.result
    record = tx.result.run_record.to_json()

    for late in (tx.commit, tx.view, tx.problems, lambda: tx.call(FINISH), lambda: tx.drop(step)):
        with pytest.raises(RuntimeError, match="has ended"):
            await late()

    assert (outcome(tx.result), tx.steps) == (ending, (step,))
    assert [each.run_record.to_json() for each in watcher.results] == [record]


def crash(*_):
    raise ZeroDivisionError("A bug.")


class BadAdmit(Add):
    admit = crash


class BadRead(sg.SceneLookup[Board]):
    read = crash


class BadKey(sg.Operation[Board]):
    def apply(self, scene, context):
        scene.cards["a key that no model gave"].title = ""


class BadReturn(sg.Operation[Board]):
    def apply(self, scene, context):
        return "c1"


FAULTS = {
    "apply": (lambda tx: tx.call(Botch(how="crash")), ZeroDivisionError),
    "admit": (lambda tx: tx.call(BadAdmit(amount=1)), ZeroDivisionError),
    "read": (lambda tx: tx.call(BadRead()), ZeroDivisionError),
    "fetch": (lambda tx: tx.call(Weather(city="crash")), ZeroDivisionError),
    "view": (lambda tx: tx.view(), ZeroDivisionError),
    "a check": (lambda tx: tx.problems(), ZeroDivisionError),
    "a KeyError of its own": (lambda tx: tx.call(BadKey()), KeyError),
    "what apply returns": (lambda tx: tx.call(BadReturn()), TypeError),
}
FAULTY = kit_with(BadAdmit, BadKey, BadReturn, lookups=[BadRead], view=crash, checks=[crash])


@pytest.mark.parametrize("where", FAULTS)
async def test_a_fault_in_the_applications_code_settles_with_internal_error_and_raises(
    where, outside
):
    provoke, raised = FAULTS[where]
    async with sg.begin(FAULTY, new_board()) as tx:
        await tx.call(FINISH)
        with pytest.raises(raised):
            await provoke(tx)

        assert (outcome(tx.result), tx.result.scene) == ("internal_error", new_board())
    assert tx.result.error.metadata["exception_type"] == raised.__name__


@pytest.mark.parametrize("options", [{"kit": FAULTY}, {"approve": crash}], ids=["check", "approve"])
async def test_a_fault_during_the_commit_is_its_result(options):
    assert outcome(await committed(new_board(), FINISH, **options)) == "internal_error"


@pytest.mark.parametrize(
    ("answer", "ends"), [(True, "success"), (False, "declined"), ("yes", "declined")]
)
async def test_approval_sees_the_preview_holds_no_lock_and_must_say_true(board, answer, ends):
    async def ask(preview):
        assert (preview.operations, preview.digest) == ((FINISH,), tx.patch.digest)
        await meanwhile(board, Add(amount=1))
        return answer

    async with sg.begin(KIT, board) as tx:
        await calls(tx, DONE, FINISH, REFUSED)

        assert outcome(await tx.commit(approve=ask)) == ends
    assert ((await current(board)).cards["c1"].column == "done") == (ends == "success")


async def test_a_guard_judges_the_accepted_operations(share):
    board = share(guards=[lambda commit: f"{commit.operations} by {commit.metadata['by']}"])

    result = await committed(board, DONE, REFUSED, FINISH, metadata={"by": "ann"})

    assert outcome(result) == "validation_error"
    assert result.error.metadata["verification_issues"] == [f"{(FINISH,)} by ann"]


@pytest.fixture
def advance(monkeypatch):
    now = time.monotonic
    return lambda seconds: monkeypatch.setattr(time, "monotonic", lambda: now() + seconds)


@pytest.mark.parametrize("then", ["call", "commit"])
async def test_the_timeout_counts_the_time_between_calls(advance, then):
    board = sg.SharedSceneAuthority(new_board())
    async with sg.begin(KIT, board, timeout=60) as tx:
        await tx.call(FINISH)
        advance(61)
        if then == "call":
            with pytest.raises(sg.Failure, match="60 seconds"):
                await tx.call(DONE)
        else:
            await tx.commit()

    assert (outcome(tx.result), board.read().revision) == ("timeout", 0)


async def test_the_timeout_interrupts_an_outside_lookup(outside):
    async with sg.begin(KIT, new_board(), timeout=0.05) as tx:
        with pytest.raises(sg.Failure, match="seconds"):
            await tx.call(Weather(city="slow"))

    assert outcome(tx.result) == "timeout"


async def test_the_timeout_interrupts_an_approval(outside, advance):
    async with sg.begin(KIT, new_board(), timeout=60) as tx:
        await tx.call(FINISH)
        advance(59.9)

        result = await tx.commit(approve=lambda preview: outside.release.wait())
    assert outcome(result) == "timeout"


async def test_observers_of_the_toolkit_and_of_the_transaction_see_each_stage(scene):
    own, given = Watcher(), Watcher()

    result = await committed(scene, FINISH, kit=KIT.evolve(observers=[own]), observers=[given])

    stages = ["started", "execution_plan", "patch", "dry_run", "commit"]
    running = [(stage, "running") for stage in stages]
    assert own.seen == given.seen == [("queued", "queued"), *running, ("commit", "success")]
    assert [each.scene for each in own.results + given.results] == [result.scene] * 2


async def test_an_observer_that_fails_cannot_affect_it():
    watcher = Watcher()
    watcher.progress = watcher.finished = crash

    result = await committed(new_board(), FINISH, observers=[watcher])

    assert (outcome(result), len(result.observer_errors)) == ("success", 8)


async def test_a_lookup_that_calls_its_own_transaction_fails_and_does_not_hang():
    class Nested(sg.OutsideLookup):
        async def fetch(self, context):
            await tx.call(FINISH)

    async with sg.begin(kit_with(lookups=[Nested]), new_board()) as tx:
        with pytest.raises(RuntimeError, match="cannot use its own Transaction"):
            await tx.call(Nested())


async def test_a_commit_that_is_cancelled_while_it_waits_in_line_leaves_it_open(outside):
    async with sg.begin(KIT, new_board()) as tx:
        await tx.call(FINISH)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(tx.call, Weather(city="slow"))
            await outside.waiting.wait()
            with anyio.move_on_after(0):
                await tx.commit()
            outside.release.set()
        assert (await tx.commit()).committed
