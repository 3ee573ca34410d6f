"""`Transaction`: a plan that its caller builds one call at a time, and commits once."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar, overload

import anyio
import anyio.lowlevel

from sergent.authority.call import Call
from sergent.authority.committer import Committer
from sergent.authority.patch import Patch, Preview
from sergent.errors import Failure, Reject
from sergent.lifecycle.committing import commit_rehearsed
from sergent.lifecycle.lifecycle import Lifecycle, Stopped, is_task_cancellation
from sergent.lifecycle.repeats import RunIdUse, run_id_used
from sergent.lifecycle.result import RunResult
from sergent.models.slots import Slots
from sergent.proposals.choices import Choices
from sergent.proposals.hooks import refuse_inside_hook
from sergent.proposals.label_resolver import LabelResolver
from sergent.proposals.lookup import Lookup, OutsideLookup, SceneLookup
from sergent.proposals.operation import Operation
from sergent.scene.shapes import fork
from sergent.transaction.call_decoding import named_call, typed_call
from sergent.transaction.opening import check_approve
from sergent.transaction.plan_builder import PlanBuilder, problems_in
from sergent.transaction.step import Step
from sergent.transaction.tool import Tool, tool_for
from sergent.transaction.toolkit import Toolkit

S = TypeVar("S")
T = TypeVar("T")

_FETCHING_FOR: ContextVar[object] = ContextVar("fetching_for", default=None)
"""The Transaction whose call is fetching in this context, to detect a call back into it."""


class CommitHooks(NamedTuple):
    """What a policy adds to a Transaction's commit."""

    approver: Callable[[Any, bool], Any] = lambda approve, insist: approve
    """Gives the `approve` to use, from the caller's and whether any call was refused."""
    around_commit: Callable[[], AbstractContextManager[object]] = nullcontext
    """A context manager under which the commit is made in the principal's name."""


class Transaction(Generic[S]):
    """A plan that you or your agent build one call at a time, and commit once.

    Get one from `begin`. Its calls work on a private copy of the Scene, which nobody else sees
    before the commit, and it holds no lock. Calls that arrive together run one after another, in
    order of arrival.

    A mistake by the model, such as a bad argument, gives a `Step` that is not `ok`, and the
    Transaction goes on. An unexpected exception in your own code ends the Transaction, and is
    raised.
    """

    _commit_hooks = CommitHooks()

    def __init__(
        self,
        kit: Toolkit[S],
        life: Lifecycle,
        committer: Committer | None,
        work: PlanBuilder,
        use: RunIdUse,
        choices: Choices,
    ) -> None:
        self._kit, self._life, self._committer, self._work = kit, life, committer, work
        self._use, self._choices = use, choices
        self._labels = LabelResolver(current=True)
        self._call_queue = Slots(1)
        """Makes the calls and the commit run one at a time, in order of arrival."""
        self._committing = False

    def __repr__(self) -> str:
        state = self._life.facts.status or "open"
        return f"<Transaction {self.run_id} of {len(self.steps)} Steps, {state}>"

    @property
    def run_id(self) -> str:
        """The Transaction's Run ID, which commits at most once."""
        return self._life.facts.inputs.run_id

    @property
    def steps(self) -> tuple[Step, ...]:
        """Every call so far, in order, including the refused ones but not the dropped ones."""
        return tuple(Step(call, self._work) for call in self._work.calls if call.kind != "view")

    @property
    def refused(self) -> tuple[Step, ...]:
        """The calls that were refused.

        An agent that gives up leaves partial work, so look at these before you commit.
        """
        return tuple(step for step in self.steps if not step.ok)

    @property
    def scene(self) -> S:
        """A copy of the Scene with the work so far applied.

        The commit does not check that what you read here is still true, so use a lookup for facts
        that matter.
        """
        scene: S = fork(self._work.scene)
        return scene

    @property
    def patch(self) -> Patch[S]:
        """The work so far, to store, to resume with `begin`, or to give to `commit_patch`."""
        self._use = "operations"  # someone may now commit the Patch under this Run ID
        return self._work.patch()

    @property
    def preview(self) -> Preview[S]:
        """The Operations, changes and effects of the work so far."""
        return self._work.patch().preview

    @property
    def result(self) -> RunResult[S] | None:
        """The result once the Transaction has ended, or `None` while it is open."""
        return self._life.result

    def tools(self, *, strict: bool = False) -> list[Tool]:
        """Describe what may be called here, as tools for an agent.

        Under a policy, only the granted Operations are listed. A `KeyOf` operand is described with
        the rows that there were at `begin`.

        Args:
            strict: Whether each schema requires every field, as a provider's strict mode demands.
                Otherwise a field with a default may be left out.

        Returns:
            A `Tool` for each Operation, and then for each lookup.
        """
        offered = *self._kit.operations, *self._kit.lookups
        return [tool_for(cls, strict=strict, choices=self._choices) for cls in offered]

    @overload
    async def call(self, call: Operation[S] | SceneLookup[S] | OutsideLookup, /) -> Step: ...
    @overload
    async def call(
        self, name: str, arguments: Mapping[str, Any] | str | None = None, /
    ) -> Step: ...
    async def call(self, called: object, arguments: object = None, /) -> Step:
        """Apply an Operation to the private copy of the Scene, or answer a lookup.

        An unknown name, bad arguments or a `Reject` do not raise. They give a Step that is not
        `ok`, and leave the Scene as it was. Any other exception from your Operation or lookup ends
        the Transaction, and is raised as it is.

        Args:
            called: An Operation or a lookup, or the wire name of one.
            arguments: With a name, the arguments as a mapping or as JSON text.

        Returns:
            The Step, whose `text` is what to tell a model.

        Raises:
            Failure: The Transaction timed out or was cancelled, or its Source could not be read.
            RuntimeError: The Transaction has ended, or is committing.
            TypeError: `called` is not an Operation, a lookup or a name.

        Example:
            ```python
            await tx.call(MoveCard(card="c1", to="done"))
            await tx.call("move_card", {"card": "c2", "to": "done"})
            ```
        """
        is_typed = not isinstance(called, str)
        if is_typed and not (isinstance(called, (Operation, Lookup)) and arguments is None):
            raise TypeError(
                "call takes an Operation or a lookup, such as AddCard(title=...), or else a name "
                f"and its arguments. It was given {called!r}."
            )
        return Step(await self._in_order(self._make, called, arguments), self._work)

    async def view(self) -> str:
        """Render the Toolkit's view of the Scene, with the work so far applied.

        Under `rebase="view"`, the commit then conflicts if another writer has changed what the view
        showed.

        Returns:
            The text, to put in a prompt.

        Raises:
            RuntimeError: The Transaction has ended, or is committing.
        """
        return str((await self._in_order(self._work.make, Call("view", {"call": "view"}))).value)

    async def problems(self) -> list[str]:
        """Run `check_plan`, the record validators and the checks now, without committing.

        Returns:
            The problems for which they would refuse the work so far. The list is empty if there are
            none.

        Raises:
            RuntimeError: The Transaction has ended, or is committing.
        """
        return await self._in_order(self._problems)

    async def drop(self, step: Step) -> None:
        """Take one Operation out of the plan, and replay the other calls without it.

        Later answers may change, so read `steps` again. New IDs stay as they were.

        Args:
            step: The Step of an accepted Operation of this Transaction.

        Raises:
            Reject: A later Operation would be refused without this one. Nothing was dropped.
            ValueError: The Step is not an Operation that is still in this plan.
            RuntimeError: The Transaction has ended, or is committing.
        """
        if not (isinstance(step, Step) and step._owner is self._work):
            raise ValueError(f"drop takes one of this Transaction's steps, not {step!r}.")
        if mistake := await self._in_order(self._drop, step):
            raise mistake  # raised here so that it does not end the Transaction

    async def commit(
        self, *, approve: Callable[[Preview[S]], bool | Awaitable[bool]] | None = None
    ) -> RunResult[S]:
        """Commit all the accepted Operations or none, and end the Transaction.

        It first waits for any calls that are under way. With no Operations it succeeds with no
        commit.

        Args:
            approve: A function, sync or async, that is given the `Preview` of the change before the
                commit. Unless it returns `True`, the result is a failure of kind `declined`.

        Returns:
            The result. A refusal or a conflict is in `result.error`, and is not raised.

        Raises:
            RuntimeError: The Transaction has ended or is committing, or this was called from inside
                a hook.
        """
        check_approve(approve)
        if self._committer:
            refuse_inside_hook()
        self._check_open()
        self._committing = True
        life, committer, may_be_used = self._life, self._committer, self._use != "new"

        async def stages() -> None:
            await anyio.lowlevel.checkpoint_if_cancelled()
            life.checkpoint("before_dry_run")
            if await _finish(self._work, life):
                ask = self._commit_hooks.approver(
                    approve, any(call.error for call in self._work.calls)
                )
                await commit_rehearsed(life, committer, self._kit._rules, ask, self._use)
            elif committer and may_be_used and (made := await committer.revision_of(self.run_id)):
                raise run_id_used(self.run_id, made)

        try:
            async with self._call_queue.held():
                if life.result is None:  # an earlier call may have ended it meanwhile
                    life.facts.proposed = self._work.proposed()
                    with self._commit_hooks.around_commit():
                        await life.drive(stages)
        finally:
            self._committing = False  # if it was cancelled while it waited, it is still open
        assert life.result
        return life.result

    def _check_open(self) -> None:
        if _FETCHING_FOR.get() is self:  # it would wait for the very call that it is part of
            raise RuntimeError(
                "A lookup's fetch cannot use its own Transaction. Return what it found."
            )
        if self._committing or self._life.result:
            raise RuntimeError(
                "This Transaction has ended, or is committing. See tx.result, or begin another."
            )

    async def _in_order(self, work: Callable[..., Awaitable[T]], *arguments: object) -> T:
        """Run `work` once the earlier calls have ended. What it raises ends the Transaction."""
        self._check_open()
        async with self._call_queue.held():
            if self._life.result:
                self._check_open()
            try:
                self._life.checkpoint("before_dry_run")
                return await work(*arguments)
            except BaseException as error:
                if not is_task_cancellation(error):  # a caller may give up on one slow lookup
                    self._end(error)
                if isinstance(error, Stopped):
                    raise cancelled() from None
                raise

    async def _make(self, called: Any, arguments: object) -> Call:
        if isinstance(called, str):
            decoder = self._kit._rules.decoder.decoders.get(called)
            if decoder and decoder.key_ofs:
                read = partial(self._work.choices, decoder.key_ofs)
                choices = await (self._life.interruptibly(read) if self._work.fetches else read())
                self._labels.offer(choices)
            call = named_call(self._kit, called, arguments, self._labels)
        else:
            call = typed_call(self._kit, called)
        if call.kind != "outside_lookup" and not self._work.fetches:
            return await self._work.make(call)
        token = _FETCHING_FOR.set(self)
        try:
            return await self._life.interruptibly(partial(self._work.make, call))
        finally:
            _FETCHING_FOR.reset(token)

    async def _problems(self) -> list[str]:
        work = self._work
        return problems_in(await work.refusals(work.patch())) if work.has_operations else []

    async def _drop(self, step: Step) -> Exception | None:
        """Returns the caller's mistake, if any, since raising it would end the Transaction."""
        call = next((each for each in self._work.calls if each.number == step._call.number), None)
        if call is None or not call.is_planned:
            return ValueError(f"{step!r} is no Operation that is still in the plan.")
        try:
            await self._work.drop(call)
        except Reject as refusal:
            return refusal
        return None

    def _end(self, problem: BaseException) -> None:
        if self._life.result is None:
            self._life.facts.proposed = self._work.proposed()
            self._life.settle(problem)

    async def _leave(self) -> None:
        """Cancel the Transaction, unless it has ended.

        A commit by another task that already holds the commit lock goes through.
        """
        self._life.cancel()
        if not self._committing:
            self._end(Stopped())
            return
        with anyio.CancelScope(shield=True):
            async with self._call_queue.held():
                self._end(Stopped())


def work_of(transaction: Transaction[Any]) -> PlanBuilder:
    return transaction._work


def commit_hooks_of(transaction: Transaction[Any]) -> CommitHooks:
    return transaction._commit_hooks


def set_commit_hooks(transaction: Transaction[Any], hooks: CommitHooks) -> None:
    transaction._commit_hooks = hooks


async def close_transaction(transaction: Transaction[Any]) -> None:
    """End what `open_transaction` began. It is cancelled, unless it has ended already."""
    await transaction._leave()


async def commit_as_answered(transaction: Transaction[S], *, approved: bool) -> RunResult[S]:
    """Commit or decline work that a person has already judged, bypassing the policy's gate."""
    transaction._commit_hooks = CommitHooks(around_commit=transaction._commit_hooks.around_commit)
    return await transaction.commit(approve=lambda preview: approved)


def cancelled() -> Failure:
    return Failure("The Transaction was cancelled, and nothing was committed.", kind="cancelled")


async def _finish(work: PlanBuilder, life: Lifecycle) -> bool:
    """Run the final checks, and put the Patch in the facts. Returns whether there is one."""
    if not work.has_operations:
        return False
    life.enter("patch")
    patch = work.patch()
    life.enter("dry_run")
    for refusal in await work.refusals(patch):
        raise refusal
    life.facts.patch = patch
    return True
