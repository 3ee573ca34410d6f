"""The queue as any process sees it, through DBOS's client. Every call blocks."""

import contextvars
import threading
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import sqlalchemy as sa
from dbos import DBOSClient, WorkflowStatus

import sergent.stores.fork_safety as fork_safety
from sergent.distributed.dbos_tables import prepared_url
from sergent.distributed.messages import FORMAT, Answer, JsonSerializer, Order, Outcome, unpack
from sergent.distributed.postgres import DBOS_SCHEMA, engine_for_dbos
from sergent.distributed.status import StatusTable
from sergent.errors import Failure
from sergent.models.client import ModelReply
from sergent.models.usage import Usage, usage_of
from sergent.session import SqlSessionStore
from sergent.stores.schemas import QUEUE
from sergent.stores.store import SqlStore, codec_of, database_of
from sergent_observability import Progress, RunError, Status

T = TypeVar("T")

APPLICATION = "sergent"
WORKFLOW = "sergent.run"


class Backend:
    def __init__(self, store: SqlStore, queue_name: str) -> None:
        self.database = database_of(store)
        self.status = StatusTable(self.database)
        self.codec = codec_of(store)
        self.sessions = SqlSessionStore(store)
        self.poll_seconds = store.poll_seconds
        self.queue_name = queue_name
        self.url = self.database.url
        """The URL of DBOS's database, which is known once `connect` has been called."""
        self._client: DBOSClient | None = None
        self._engine: sa.Engine | None = None
        self._connecting = threading.Lock()
        fork_safety.in_child(self, Backend._start_afresh)
        if self.database.is_sqlite:
            fork_safety.before_fork(self, Backend._close_unless_connecting)

    def _start_afresh(self) -> None:
        fork_safety.keep_forever(self._client)  # its connections are the parent's
        self._client, self._engine, self._connecting = None, None, threading.Lock()

    def _close_unless_connecting(self) -> None:
        if self._client:  # otherwise `connect` may hold the lock, and be waiting for this fork
            self.close()

    def connect(self) -> DBOSClient:
        """Return DBOS's client. It creates the tables, since no worker may have started yet."""
        with self._connecting:
            if self._client is None:
                self.database.ensure(QUEUE)
                self.url = prepared_url(self.database)
                self._engine = None if self.database.is_sqlite else engine_for_dbos(self.url, 5)
                self._client = DBOSClient(
                    system_database_url=self.url.render_as_string(),
                    system_database_engine=self._engine,
                    lazy=True,  # so that an outage is met in `_call`
                    dbos_system_schema=DBOS_SCHEMA,
                    serializer=JsonSerializer(),
                    application_name=APPLICATION,
                    retry_connection_errors=False,
                )
            return self._client

    def close(self) -> None:
        with self._connecting:
            if self._client:
                self._client.destroy()
            if self._engine:
                self._engine.dispose()
            self._client = self._engine = None

    def submit(self, order: Order) -> None:
        self._call(
            lambda client: client.enqueue(
                {
                    "workflow_name": WORKFLOW,
                    "queue_name": self.queue_name,
                    "workflow_id": order.run_id,
                    "app_version": FORMAT,
                },
                order,
            )
        )

    def check_is_same(self, order: Order) -> None:
        """Raise if the Run ID was first submitted for another Scene, Run, actor or session.

        DBOS keeps only the first order of an ID, whose outcome would otherwise pass for this one's.
        """
        while not (found := self._call(lambda c: c.list_workflows(workflow_ids=[order.run_id]))):
            self.submit(order)  # the first has just been pruned
        [workflow] = found
        assert workflow.input
        first: Order = workflow.input["args"][0]
        in_our_queue = (workflow.queue_name or self.queue_name) == self.queue_name
        if not (in_our_queue and self._address(first) == self._address(order)):
            raise ValueError(
                f"{order.run_id} was submitted before, for another Scene, Run, actor or session. "
                "Make the Scene's name part of the key that the run_id comes from."
            )

    def _address(self, order: Order) -> tuple[object, ...]:
        values = self.codec.loads_or_plain(order.values)
        return order.scene, order.run, values.get("principal"), values.get("session_id")

    def cancel(self, run_id: str) -> None:
        if self.outcome(run_id) is None:
            self.status.cancel(run_id)

    def progress(self, run_id: str) -> Progress:
        running = self.status.progress(run_id)
        outcome = self.outcome(run_id)
        if outcome is None:
            return running or Progress(run_id, None, "queued", "queued", 0)
        revision = outcome.revision or 0
        return Progress(run_id, outcome.scene_id, outcome.stage, outcome.status, revision)

    def outcome(self, run_id: str) -> Outcome | None:
        workflow = self._workflow(run_id)
        if workflow.status == "SUCCESS":
            assert isinstance(workflow.output, Outcome)
            return unpack(workflow.output, self.codec)
        if workflow.status == "CANCELLED":
            error = RunError("cancelled", "The Run was cancelled through DBOS.")
            return self.aborted(run_id, "cancelled", error)
        if workflow.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":
            message = "The Run's worker died every time it was tried. See the workers' logs."
            return self.aborted(run_id, "failure", RunError("worker_lost", message))
        if workflow.status == "ERROR":
            return self.aborted(run_id, "failure", RunError("internal_error", str(workflow.error)))
        return None

    def aborted(self, run_id: str, status: Status, error: RunError) -> Outcome:
        """Return the outcome of a Run that left no result. If it did commit, that is a success."""
        last = self.status.progress(run_id)
        if last is None:
            return Outcome(run_id=run_id, status=status, stage="queued", error=error)
        usage = sum(map(usage_of, self.recorded_replies(run_id)), Usage())
        ended = partial(Outcome, run_id=run_id, scene_id=last.scene_id, usage=usage)
        if revision := self.status.committed_revision(last):
            return ended(status="success", stage="commit", committed=True, revision=revision)
        return ended(status=status, stage=last.stage, revision=last.revision, error=error)

    def recorded_replies(self, run_id: str) -> list[ModelReply | None]:
        return [each.reply for each in self.recorded_answers(run_id)]

    def recorded_answers(self, run_id: str) -> list[Answer]:
        outputs = (step["output"] for step in self._call(lambda c: c.list_workflow_steps(run_id)))
        return [each for each in outputs if isinstance(each, Answer)]

    def _workflow(self, run_id: str) -> WorkflowStatus:
        found = self._call(lambda c: c.list_workflows(workflow_ids=[run_id], load_input=False))
        if not found:
            message = f"No Run {run_id} was submitted to this database, or it has been pruned."
            raise Failure(message, kind="unknown_run")
        return found[0]

    def _call(self, work: Callable[[DBOSClient], T]) -> T:
        # In a workflow's context, DBOS would record the call as one of its steps.
        attempt = partial(contextvars.Context().run, work, self.connect())
        return self.database.call_library(attempt)
