"""`Session`: a conversation over a Scene.

A turn is stored as `unfinished` before its Run starts, and completed afterwards. So a store that
is down stops a turn before it can commit, and a process that dies loses no request.
"""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from functools import partial
from types import EllipsisType
from typing import Any, Generic, TypeVar

import anyio

from sergent.authority.patch import Preview
from sergent.authority.shared import SharedSceneAuthority, revision_of
from sergent.authority.snapshot import check_whole_number
from sergent.flows import FlowResult, flow, invoke
from sergent.flows.result import FlowStep
from sergent.flows.scope import set_conversation
from sergent.flows.single_run import caller_for
from sergent.ids import random_id
from sergent.models.client import ModelClient
from sergent.models.usage import Usage
from sergent.policy import Actor
from sergent.policy.grants import wire_names
from sergent.policy.narrowing import offering
from sergent.policy.on_behalf import has_declined
from sergent.proposals.context import sealed_metadata
from sergent.proposals.hooks import check_hook
from sergent.proposals.intent import I
from sergent.proposals.operation import Operation
from sergent.run.configured import AnyRun, IntentOnlyRun, PlanCapableRun, check_run
from sergent.session.interrupted import interrupted_result
from sergent.session.middleware import Middleware, Next, TurnRequest
from sergent.session.model_names import client_named, name_to_store
from sergent.session.stores import MemorySessionStore, SessionStore, check_session_id, check_store
from sergent.session.streaming import TurnStream, streamed
from sergent.session.transcript import StoredSession, Transcript
from sergent.session.turn_lock import LOG, turn_lock_for
from sergent.session.turns import (
    HISTORY_CHARS,
    Reply,
    Turn,
    completed_turn,
    history_messages,
    interrupted_turn,
)

S = TypeVar("S")


class Session(Generic[S, I]):
    """A conversation about one Scene.

    Each request is a turn: a Run whose model is also told what the earlier turns proposed, and what
    came of them. A session takes one turn at a time.

    Example:
        ```python
        session = Session(run, board, session_id="tidy-up", store=FolderSessionStore("chats"))
        reply = await session.chat("Finish c1")
        ```

    Args:
        run: The configured Run that each turn uses.
        authority: The Scene's authority.
        session_id: The session to resume or begin. By default it is random. It has up to 128 ASCII
            letters, digits, `_`, `.` and `-`, and cannot start with `.` or `-`.
        store: Where the conversation is kept. By default, in this object.
        actor: Whom to act for, under a policy. The session belongs to that principal.
        target: The default Target of each turn.
        approve: The default approver of each turn.
        step: The flow that takes a turn, such as `partial(retry, attempts=2)`.
        middleware: Wrappers around each turn, outermost first.
        history_turns: The most earlier turns that the model is told of.
        history_chars: The most characters that those turns may take in the prompt.

    Raises:
        TypeError: An argument is of the wrong type.
        ValueError: `session_id` is not a valid ID.
    """

    def __init__(
        self,
        run: PlanCapableRun[S, I] | IntentOnlyRun[S, I],
        authority: SharedSceneAuthority[S],
        *,
        session_id: str | None = None,
        store: SessionStore | None = None,
        actor: Actor | None = None,
        target: object = None,
        approve: Callable[[Preview[S]], bool | Awaitable[bool]] | None = None,
        step: FlowStep = invoke,
        middleware: Iterable[Middleware] = (),
        history_turns: int = 20,
        history_chars: int = HISTORY_CHARS,
    ) -> None:
        _check_wiring(run, authority, store)
        self._run, self._authority, self._actor, self._step = run, authority, actor, step
        self._caller = caller_for(actor)
        self._target, self._approve = target, approve
        self._middleware = tuple(middleware)
        for each in self._middleware:
            check_hook("Each of middleware=", each, "request", "call_next", may_await=True)
        self._history_turns = check_whole_number("history_turns", history_turns)
        self._history_chars = check_whole_number("history_chars", history_chars)
        self._client: ModelClient | None = None
        self._stored = StoredSession(
            MemorySessionStore() if store is None else store,
            random_id("session") if session_id is None else check_session_id(session_id),
            self._caller.principal,
        )
        self._turn_lock = turn_lock_for(self._stored)

    @property
    def session_id(self) -> str:
        """The session's ID. Give it to a later `Session` on the same store to resume."""
        return self._stored.session_id

    def __repr__(self) -> str:
        return f"<Session {self.session_id}>"

    async def chat(
        self,
        text: str,
        *,
        metadata: Mapping[str, Any] | None = None,
        credentials: object = None,
        **options: Any,
    ) -> Reply[S, I]:
        """Take a turn, once the turns before it have ended.

        Args:
            text: What the person asks for.
            metadata: JSON data for hooks, guards and history. The session adds `session_id`.
            credentials: Anything that middleware needs, such as a token. Only middleware sees it.
            **options: The options of `invoke_run`, except `messages` and `task_group`.

        Returns:
            The reply. A Run that fails does not raise: see `reply.result.error`.

        Raises:
            Reject: Middleware or the policy refuses the turn.
            Failure: The stored session cannot be read (`session_unreadable`), or its SQL store is
                down. Nothing has been committed.
            TypeError: `text` is not a string, or `actor` or `messages` was given.
        """
        if not isinstance(text, str):
            raise TypeError(f"The request is a str, not {type(text).__name__}.")
        if clashing := {"actor", "messages"} & options.keys():
            raise TypeError(f"The session supplies {clashing.pop()}= to each turn.")
        approve = self._approve if options.get("commit", True) else None
        call: Next = partial(
            self._take_turn, {"target": self._target, "approve": approve} | options
        )
        for middleware in reversed(self._middleware):
            call = partial(_call_middleware, middleware, call)
        request = TurnRequest(
            session_id=self.session_id,
            text=text,
            principal=self._stored.owner,
            metadata=dict(sealed_metadata(metadata)),
            credentials=credentials,
        )
        return await call(request)

    def stream(self, text: str, **options: Any) -> AbstractAsyncContextManager[TurnStream[S, I]]:
        """Take a turn, as `chat` does, and follow the model's text as it arrives.

        Example:
            ```python
            async with session.stream("Finish c1") as stream:
                async for delta in stream:
                    print(delta, end="")
            ```

        Args:
            text: What the person asks for.
            **options: The options of `chat`.

        Returns:
            An async context manager that gives a `TurnStream`. The end of its block waits for the
            turn, and an exception in the block cancels the turn. It raises what `chat` raises.
        """
        return streamed(partial(self.chat, text, **options))

    def abort(self) -> None:
        """Cancel the turn that is under way in this process, if there is one.

        It may be called from any task or thread. A commit that has begun goes through.
        """
        if current_flow := self._turn_lock.current_flow:
            current_flow.cancel()

    async def history(self) -> list[Turn]:
        """Read the conversation.

        Returns:
            Every turn since the last `clear`, oldest first.

        Raises:
            Failure: The stored session cannot be read (`session_unreadable`).
        """
        return [await self._refreshed(turn) for turn in (await self._stored.read()).turns]

    async def usage(self) -> Usage:
        """Read what the conversation has cost.

        Returns:
            The total calls, tokens and cost of every turn, including cleared ones.
        """
        return (await self._stored.read()).usage

    async def clear(self) -> None:
        """Delete the turns. The Scene, the usage and what was set with `configure` stay."""
        await self._stored.update(lambda transcript: transcript.evolve(turns=()), create=False)

    async def configure(
        self,
        *,
        model: str | ModelClient | EllipsisType | None = ...,
        instructions: str | EllipsisType | None = ...,
        operations: Iterable[str | type[Operation[S]]] | EllipsisType | None = ...,
    ) -> None:
        """Change the model, the instructions or the Operations for later turns.

        An argument that is left out stays as it is, and `None` restores the Run's own. The choices
        are stored with the session, except a client object, which only this `Session` keeps.

        Args:
            model: A model's name, or a client. If the Run's model is a Router's route, the name may
                be one of that Router's `account/model`.
            instructions: Instructions in place of the Run's.
            operations: Which of the Run's Operations to offer, as classes or wire names.

        Raises:
            ValueError: The model's name is not valid, or `operations` is empty or has one that the
                Run lacks.
        """
        changes: dict[str, Any] = {}
        if isinstance(model, str):
            changes["model"] = name_to_store(model, self._run.model)
        elif model is not ...:
            self._run.evolve(model=model or self._run.model)
            changes["model"] = None
        if instructions is not ...:
            self._run.evolve(instructions="" if instructions is None else instructions)
            changes["instructions"] = instructions
        if operations is not ...:
            changes["operations"] = (
                None if operations is None else self._checked_operations(operations)
            )
        await self._stored.update(lambda transcript: transcript.evolve(**changes))
        if model is not ...:
            self._client = None if isinstance(model, str) else model

    def _checked_operations(
        self, operations: Iterable[str | type[Operation[S]]]
    ) -> tuple[str, ...]:
        calls, ours = wire_names(operations), wire_names(getattr(self._run, "operations", ()))
        if not (calls and calls <= ours):
            raise ValueError(f"Enable one or more of {sorted(ours)}, not {sorted(calls)}.")
        return tuple(sorted(calls))

    def _configured(self, transcript: Transcript) -> AnyRun:
        """Return the Run with the choices that `configure` has stored."""
        named = transcript.model and client_named(transcript.model, self._run.model)
        changes = {
            "model": named or self._client,
            "instructions": transcript.instructions,
        }
        changes = {name: value for name, value in changes.items() if value is not None}
        run = self._run.evolve(**changes) if changes else self._run
        if transcript.operations is None or not isinstance(run, PlanCapableRun):
            return run
        enabled = [each for each in run.operations if each.__traits__.call in transcript.operations]
        if not enabled:
            raise ValueError(
                f"This session has {list(transcript.operations)} enabled, and its Run offers none "
                "of them. Enable others with configure(operations=...)."
            )
        return offering(run, enabled)

    async def _take_turn(self, options: dict[str, Any], request: TurnRequest) -> Reply[S, I]:
        options = options | {"metadata": {**request.metadata, "session_id": self.session_id}}
        async with self._turn_lock.slot.held():
            turn = Turn(
                id=self._new_turn_id(),
                started_at=datetime.now(UTC),
                request=request.text[: self._run.limits.max_prompt_chars],
                outcome="unfinished",
            )
            begun, flow_result = False, None
            try:
                with flow() as current_flow:
                    self._turn_lock.current_flow = current_flow
                    set_conversation(current_flow, self._stored.digest)
                    before = await self._turn_lock.begin(turn)
                    begun = True
                    async with self._turn_lock.leased(turn):
                        flow_result = await self._call_step(before, request.text, options)
                flow_result = flow_result or await interrupted_result(
                    current_flow.runs, self._run, self._authority, request.text, self._caller, None
                )
            except BaseException as error:
                if begun:
                    await self._save(
                        interrupted_turn(
                            turn,
                            current_flow.runs,
                            self._authority.scene_id,
                            error,
                            self._history_chars,
                        )
                    )
                raise
            finally:
                self._turn_lock.current_flow = None
            turn = completed_turn(turn, flow_result, self._history_chars)
            saved = begun and await self._save(turn)
        return Reply(
            result=flow_result.result,
            runs=flow_result.runs,
            citations=flow_result.citations,
            turn=turn,
            saved=saved,
        )

    async def _call_step(
        self, before: Transcript, text: str, options: dict[str, Any]
    ) -> FlowResult[S, I]:
        recent = before.turns[max(len(before.turns) - self._history_turns, 0) :]
        refreshed = [await self._refreshed(turn) for turn in recent]
        if changed := [now for now, then in zip(refreshed, recent, strict=True) if now is not then]:
            # Store the new outcomes, since the authority may later forget those commits.
            await self._stored.update(lambda old: old.with_replaced(*changed), create=False)
        messages = history_messages(refreshed, self._history_chars)
        run = self._configured(before)
        return await self._step(
            run, self._authority, text, messages=messages, actor=self._actor, **options
        )

    async def _save(self, turn: Turn) -> bool:
        """Store the finished turn, and tell whether that worked.

        It never raises, since the caller must still learn of a commit and get its effects.
        """
        try:
            with anyio.CancelScope(shield=True):
                await self._finish(turn)
        except Exception:
            LOG.exception("The end of a turn of the session %s was not saved.", self.session_id)
            return False
        return True

    # The session of a `Job` overrides the next two methods.

    def _new_turn_id(self) -> str:
        return random_id("turn")

    async def _finish(self, turn: Turn) -> None:
        await self._stored.update(lambda old: old.with_finished(turn), create=False)

    async def _refreshed(self, turn: Turn) -> Turn:
        """Update a `proposed` turn if its Patch has since been committed or declined."""
        if turn.outcome != "proposed":
            return turn
        if turn.run_id and (revision := await revision_of(self._authority, turn.run_id)):
            return turn.model_copy(
                update={"outcome": "committed", "revision": revision, "patch": None}
            )
        if turn.digest and await has_declined(self._caller, turn.digest):
            return turn.model_copy(update={"outcome": "declined", "patch": None})
        return turn


def _check_wiring(run: object, authority: object, store: object) -> None:
    check_run(run)
    if not isinstance(authority, SharedSceneAuthority):
        raise TypeError("A session's Scene outlives a turn. Give sg.SharedSceneAuthority(scene).")
    check_store("store=", store)


async def _call_middleware(
    middleware: Middleware, call: Next, request: TurnRequest
) -> Reply[Any, Any]:
    return await middleware(request, call)
