"""`RunQueue`: submit a Run from any process, and follow it by its ID."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, closing
from datetime import datetime
from typing import Any, TypeVar

import anyio
from anyio.to_thread import run_sync

from sergent.authority.shared import SharedSceneAuthority
from sergent.distributed.backend import Backend
from sergent.distributed.execution import Executor, find_run
from sergent.distributed.messages import Order, Outcome
from sergent.distributed.pruning import Pruning
from sergent.distributed.worker import running_worker
from sergent.flows import invoke
from sergent.flows.result import FlowStep
from sergent.flows.single_run import caller_for
from sergent.ids import check_id, random_id
from sergent.models.request import Image, Message, checked_messages
from sergent.policy import Actor
from sergent.proposals.context import sealed_metadata
from sergent.run.configured import IntentOnlyRun, PlanCapableRun
from sergent.session.job import check_step
from sergent.session.stores import check_session_id
from sergent.stores.store import SqlStore, check_positive
from sergent.times import check_before
from sergent_observability import Progress

T = TypeVar("T")


class RunQueue:
    """A durable queue of Runs, in the database of a store.

    Any process can submit a Run and follow it by its ID. Workers carry the Runs out. After a crash
    a Run resumes with the model replies that it already had, and commits at most once. The
    constructor does no I/O.

    Example:
        ```python
        queue = RunQueue(store, runs={"tidy": run}, scenes=open_board)
        outcome = await queue.result(await queue.submit("tidy", "team", "Finish c1"))
        ```

    Args:
        store: The store whose database holds the queue and the Scenes.
        runs: The configured Runs, by name. Only a worker needs them.
        scenes: A function from a Scene's name to its authority on `store`. Only a worker needs it.
        name: The queue's name. Applications that share a database need different ones.
        concurrency: How many Runs each worker carries out at once.
        step: The flow that carries out a request, such as `partial(retry, attempts=2)`.

    Raises:
        TypeError: An argument is of the wrong type.
        ValueError: `name` or `concurrency` is not valid, or `step` is `best_of`.
    """

    def __init__(
        self,
        store: SqlStore,
        *,
        runs: Mapping[str, PlanCapableRun[Any, Any] | IntentOnlyRun[Any, Any]] | None = None,
        scenes: Callable[[str], SharedSceneAuthority[Any]] | None = None,
        name: str = "runs",
        concurrency: int = 8,
        step: FlowStep = invoke,
    ) -> None:
        if not isinstance(store, SqlStore):
            raise TypeError(f"A RunQueue needs a SqlStore, not {type(store).__name__}.")
        if not (runs is None or _are_runs(runs)):
            raise TypeError('runs= maps names to configured Runs, as in {"tidy": run}.')
        if not (scenes is None or callable(scenes)):
            raise TypeError("scenes= is a function from a Scene's name to its authority.")
        check_step(step)
        self._step = step
        self._backend = Backend(store, f"sergent-{_check_name('name', name)}")
        self._runs = dict(runs or {})
        self._scenes = scenes
        self._concurrency = max(1, int(check_positive("concurrency", concurrency)))

    async def submit(
        self,
        run: str,
        scene: str,
        request: str,
        *,
        target: object = None,
        messages: Iterable[Message] = (),
        images: Iterable[Image] = (),
        commit: bool = True,
        run_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        actor: Actor | None = None,
        session_id: str | None = None,
    ) -> str:
        """Add a Run to the queue. It is stored once this returns.

        Args:
            run: The Run's name in the workers' `runs`.
            scene: The Scene's name, for the workers' `scenes`.
            request: What the person asks for.
            target: The Run's Target.
            messages: Earlier messages of the conversation.
            images: Images that go with the request.
            commit: With False, nothing is committed, and the outcome has the Patch's text.
            run_id: The Run's ID. Submitting an ID again queues nothing new. By default it is
                random.
            metadata: JSON data for hooks, guards and history.
            timeout: The most seconds for all of the Run's tries, once a worker has begun it.
            actor: Whom the worker acts for, under the policy that governs the Scene there.
            session_id: Makes the Run a turn of that session, which is kept in the queue's database.

        Returns:
            The Run's ID.

        Raises:
            Failure: This queue has `runs`, and `run` is not among them (`unknown_run`), or the
                database is down.
            TypeError: An argument is of the wrong type, or `messages` is given with `session_id`.
            ValueError: `run_id` was submitted before for another Scene, Run, actor or session.
        """
        if not all(isinstance(text, str) for text in (run, scene, request)):
            raise TypeError(
                "submit takes the Run's name, the Scene's name and the request: all str."
            )
        if self._runs:
            find_run(self._runs, run)
        turns = checked_messages(messages)
        values = {"target": target, "metadata": sealed_metadata(metadata)}
        if principal := caller_for(actor).principal:
            values["principal"] = [principal.id, principal.tenant]
        if session_id is not None:
            values["session_id"] = check_session_id(session_id)
            if turns:
                raise TypeError("The session supplies messages= to each turn.")
        order = Order(
            run_id=random_id("run") if run_id is None else check_id("run_id", run_id),
            run=run,
            scene=scene,
            request=request,
            values=self._backend.codec.dumps(values),
            messages=turns,
            images=Message("user", "", images=images).images,
            commit=bool(commit),
            timeout=None if timeout is None else check_positive("timeout", timeout),
        )
        await run_sync(self._backend.submit, order)
        if run_id is not None:
            await run_sync(self._backend.check_is_same, order)
        return order.run_id

    async def progress(self, run_id: str) -> Progress:
        """Read how far a Run has got.

        Args:
            run_id: What `submit` returned.

        Returns:
            The latest progress that its worker has stored.

        Raises:
            Failure: There is no such Run, or it has been pruned (`unknown_run`).
        """
        return await _ask(self._backend.progress, run_id)

    async def result(self, run_id: str) -> Outcome:
        """Wait for a Run to end. Cancelling the wait does not stop the Run.

        Args:
            run_id: What `submit` returned.

        Returns:
            The outcome. A Run that failed does not raise: see its `error`.

        Raises:
            Failure: There is no such Run, or it has been pruned (`unknown_run`).
        """
        while (outcome := await _ask(self._backend.outcome, run_id)) is None:  # noqa: ASYNC110
            await anyio.sleep(self._backend.poll_seconds)
        return outcome

    async def cancel(self, run_id: str) -> None:
        """Ask for a Run to be stopped, or skipped if it has not begun.

        This does not wait, and a commit that has begun goes through. Use `result` to learn which
        happened.

        Args:
            run_id: What `submit` returned.

        Raises:
            Failure: There is no such Run, or it has been pruned (`unknown_run`).
        """
        await _ask(self._backend.cancel, run_id)

    async def prune(self, *, before: datetime) -> int:
        """Delete the requests, replies and outcomes of this queue's Runs that have ended.

        Their commits stay. On SQLite the files are then rewritten, so that no deleted byte is left.

        Args:
            before: Only Runs that ended before this time are deleted. It must have a time zone.

        Returns:
            How many Runs were deleted.
        """
        check_before(before)
        pruned = 0
        with closing(await run_sync(Pruning, self._backend, before)) as pruning:
            while deleted := await run_sync(pruning.delete_some):
                pruned += deleted
                await anyio.sleep(0.02)  # let waiting workers take SQLite's lock
            await run_sync(pruning.scrub)
        return pruned

    def worker(
        self, worker_id: str, *, take_over: Iterable[str] = (), grace_seconds: int = 10
    ) -> AbstractContextManager[None]:
        """Carry out queued Runs in background threads, for as long as a `with` block lasts.

        The worker first resumes the Runs that its ID left unfinished. A process can have one
        worker.

        Args:
            worker_id: An ID that no other live worker has, and that stays the same over restarts.
            take_over: The IDs of dead workers, whose unfinished Runs this one resumes too.
            grace_seconds: How long Runs under way may go on when the block ends. After that they
                wait for a restart.

        Returns:
            A context manager that starts the worker on entry, and stops it on exit.

        Raises:
            ValueError: The queue lacks `runs` or `scenes`, or an ID is not valid.
            Failure: On entry, a live worker has one of the IDs (`worker_running`).
            RuntimeError: On entry, this process already has a worker or another DBOS application.
        """
        if not (self._runs and self._scenes):
            raise ValueError("A worker needs a RunQueue that has both runs= and scenes=.")
        if isinstance(take_over, str):
            raise TypeError(f"take_over= is a list of worker IDs, such as [{take_over!r}].")
        return running_worker(
            self._backend,
            Executor(self._backend, self._runs, self._scenes, self._step),
            _check_name("A worker's ID", worker_id),
            concurrency=self._concurrency,
            take_over=[_check_name("A worker's ID", other) for other in take_over],
            grace_seconds=grace_seconds,
        )

    def close(self) -> None:
        """Close the queue's own connections. A later call opens new ones."""
        self._backend.close()


async def _ask(question: Callable[[str], T], run_id: str) -> T:
    return await run_sync(question, check_id("run_id", run_id), abandon_on_cancel=True)


def _are_runs(runs: object) -> bool:
    return isinstance(runs, Mapping) and all(
        isinstance(run, PlanCapableRun | IntentOnlyRun) for run in runs.values()
    )


def _check_name(what: str, name: str) -> str:
    if not (isinstance(name, str) and re.fullmatch(r"[\w.:@-]{1,200}", name)):
        raise ValueError(f"{what} is up to 200 letters, digits and . : @ _ -, not {name!r}.")
    return name
