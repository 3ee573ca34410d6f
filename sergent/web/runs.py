"""The Runs that clients have started: finding them, wherever they are, and starting new ones."""

import asyncio
import inspect
import json
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import anyio
from anyio.to_thread import run_sync

from sergent.errors import Failure
from sergent.ids import ID_PATTERN, random_id, run_id_from
from sergent.policy import Actor, Principal
from sergent.review.proposal import author_key
from sergent.session import Session, Turn
from sergent.session.job import Conversation
from sergent.session.stores import check_session_id
from sergent.stores.web_runs import RunRow
from sergent.web.executor import RunExecutor
from sergent.web.followed_run import FollowedRun
from sergent.web.refusals import Refusal, bad_request, closing
from sergent.web.responses import log
from sergent.web.run_log import RunLog, RunRequest
from sergent.web.served_run import ServedRun
from sergent.web.viewer import Viewer

TargetFor = Callable[[Any, Principal], object]

_SETTLING_SECONDS = 2


def keyed_id(viewer: Viewer, scene_id: str, purpose: str, key: str) -> str:
    """Derive a Run ID from an idempotency key. Principals who choose the same key do not clash."""
    principal = viewer.principal
    return run_id_from(json.dumps(["web", scene_id, principal.tenant, principal.id, purpose, key]))


class Runs:
    """Finds a principal's Runs, in this process or in the store, and starts new ones."""

    def __init__(self, executor: RunExecutor, target: TargetFor | None) -> None:
        self._executor, self._target = executor, target
        self._run, self._authority, self._limits = executor.run, executor.authority, executor.limits
        self._sessions, self._local_runs = executor.sessions, executor.local_runs
        self._table = executor.local_runs.table
        self._start_locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @property
    def keeps_sessions(self) -> bool:
        return self._sessions is not None

    @property
    def takes_targets(self) -> bool:
        return self._target is not None

    async def find(self, viewer: Viewer, run_id: str) -> FollowedRun:
        run = self._followed(viewer, await self._require(viewer, run_id, None))
        await run.readable()
        return run

    async def live(self, viewer: Viewer, session_id: str | None = None) -> list[FollowedRun]:
        """Return the viewer's Runs that have not settled, oldest first."""
        found: dict[str, RunLog | ServedRun] = {}
        if self._table:
            owner = author_key(viewer.principal)
            for row in await run_sync(self._table.unsettled, owner, session_id):
                here = self._local_runs.get(row.run_id)
                found[row.run_id] = here or await self._from_row(viewer, row, None)
        for served in self._local_runs.runs:
            in_session = session_id in (None, served.log.asked.session_id)
            if served.viewer.principal == viewer.principal and in_session:
                found[served.run_id] = served
        runs = [self._followed(viewer, each) for each in found.values()]
        for run in runs:
            await run.readable()
        return [run for run in runs if run.log.result is None]

    async def turns(self, viewer: Viewer, session_id: str) -> list[Turn]:
        conversation, actor = self._conversation(session_id), cast(Actor, viewer.actor)
        await self.live(viewer, session_id)  # this takes over any turn whose process has died
        return await Session(
            self._run, self._authority, actor=actor, **conversation._asdict()
        ).history()

    async def start(
        self, viewer: Viewer, asked: RunRequest, key: str | None
    ) -> tuple[FollowedRun, bool]:
        """Start a Run, or find the one that `key` has started. Also return whether it is new."""
        if not asked.request.strip():
            raise bad_request("The request is empty. Say what is to be done.")
        stored_form = asked.stored_form()
        for name, text in (
            ("request", stored_form.request),
            ("target", asked.target and stored_form.target),
        ):
            if len(text or "") > self._limits.max_request_chars:
                limit = f"{self._limits.max_request_chars:,} characters (max_request_chars)"
                raise Refusal(413, "limit_exceeded", f"The {name} is over {limit}. Shorten it.")
        conversation = None if asked.session_id is None else self._conversation(asked.session_id)
        options = {"target": await self._target_for(asked.target, viewer.principal)}
        options |= {} if conversation else {"messages": asked.messages}
        scene_id = self._authority.scene_id
        run_id = random_id("run") if key is None else keyed_id(viewer, scene_id, "run", key)
        found: RunLog | ServedRun | None = None
        lock_key = (viewer.principal, asked.session_id) if conversation else run_id
        async with self._start_locks.setdefault(lock_key, asyncio.Lock()):
            while found is None:
                found = None if key is None else await self._existing_for_key(viewer, run_id)
                if is_new := found is None:
                    # List them before storing this one, so no two turns wait for each other.
                    turns = await self.live(viewer, asked.session_id) if conversation else []
                    earlier = [turn for turn in turns if turn.run_id != run_id]
                    new = RunLog(run_id, stored_form)
                    found = await self._executor.start(viewer, new, earlier, **options)
        run = self._followed(viewer, found)
        if run.log.asked != stored_form:
            message = "That idempotency key was used for another request. Send a new key."
            raise Refusal(422, "key_reused", message)
        await run.accepted()
        return run, is_new

    async def _existing_for_key(self, viewer: Viewer, run_id: str) -> RunLog | ServedRun | None:
        """Return the Run that a key has started, or remove it if it is to be started again."""
        found = await self._locate(viewer, run_id, None)
        known = found.log if isinstance(found, ServedRun) else found
        if not (known and known.may_start_again):
            return found
        # Starting again is safe even if its commit was in doubt, since a Run ID commits only once.
        if isinstance(found, ServedRun):
            await found.changed.until(lambda: found.job is None)
            await found.save()
            self._local_runs.remove(found)
        if self._executor.finished.pop(run_id, None) is None and self._table:
            row = await run_sync(self._table.get, run_id, author_key(viewer.principal))
            if row and RunLog.from_text(row.body).may_start_again:
                await run_sync(self._table.remove, run_id, row.holder)
        return None

    def _followed(self, viewer: Viewer, found: RunLog | ServedRun) -> FollowedRun:
        return FollowedRun(found, partial(self._require, viewer, found.run_id), self._local_runs)

    async def _require(
        self, viewer: Viewer, run_id: str, known: RunLog | None
    ) -> RunLog | ServedRun:
        if found := await self._locate(viewer, run_id, known):
            return found
        message = "You have no such Run on this server. If it committed, it is in the history."
        raise Refusal(404, "not_found", message)

    async def _locate(
        self, viewer: Viewer, run_id: str, known: RunLog | None
    ) -> RunLog | ServedRun | None:
        """Find the viewer's Run in this process or the store. `known` is reused if current."""
        if served := self._local_runs.get(run_id):
            return served if served.viewer.principal == viewer.principal else None
        if run_id in self._executor.finished:
            owner, finished = self._executor.finished[run_id]
            return finished if owner == viewer.principal else None
        if not (self._table and ID_PATTERN.fullmatch(run_id)):
            return None
        version = known.version if known else -1
        row = await run_sync(self._table.get, run_id, author_key(viewer.principal), version)
        return row and await self._from_row(viewer, row, known)

    async def _from_row(
        self, viewer: Viewer, row: RunRow, known: RunLog | None
    ) -> RunLog | ServedRun:
        """Return the Run of a stored row, and take it over if its lease has run out."""
        stored = known if known and not row.body else RunLog.from_text(row.body)
        if row.is_settled:
            return stored
        if self._executor.is_closed:
            raise closing()
        is_free = row.held_until <= time.time()
        if not (is_free and (served := await self._executor.take_over(viewer, row, stored))):
            return stored
        with anyio.move_on_after(_SETTLING_SECONDS):  # it may have been answered meanwhile
            await served.changed.until(lambda: served.job is None or served.log.waits_for)
        return served

    def _conversation(self, session_id: str) -> Conversation:
        if self._sessions is None:
            raise Refusal(404, "not_found", "This app keeps no sessions. Give it sessions=.")
        try:
            return Conversation(self._sessions, check_session_id(session_id))
        except ValueError as error:
            raise bad_request(str(error)) from None

    async def _target_for(self, given: Any, principal: Principal) -> Any:
        if self._target is None:
            if given is not None:
                raise bad_request("This app takes no Target. Leave it out, or give it target=.")
            return None
        try:
            target = self._target(given, principal)
            return await target if inspect.isawaitable(target) else target
        except Failure:
            raise
        except (ValueError, TypeError, LookupError):
            log.info("target= could not read what a client sent.", exc_info=True)
            raise bad_request("The target is missing, or is not one that this app takes.") from None
