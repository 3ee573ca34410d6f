"""Starting and stopping DBOS, of which a process can have one."""

import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa
from dbos import DBOS

from sergent.distributed.backend import APPLICATION, WORKFLOW, Backend
from sergent.distributed.execution import Executor
from sergent.distributed.messages import FORMAT, JsonSerializer, Order, Outcome
from sergent.distributed.postgres import DBOS_SCHEMA, engine_for_dbos
from sergent.distributed.worker_lock import locked_worker_id

_RECOVERIES = 20
_CONNECTIONS = 20
_running = threading.Lock()
_ONE_DBOS_ONLY = (
    "A process can hold one DBOS, and this one has it already. Start the worker in its own."
)


@contextmanager
def running_worker(
    backend: Backend,
    executor: Executor,
    worker_id: str,
    *,
    concurrency: int,
    take_over: Iterable[str],
    grace_seconds: int,
) -> Iterator[None]:
    database, lost = backend.database, sorted(set(take_over) - {worker_id})

    def launch() -> None:
        backend.connect().register_queue(  # first, as DBOS looks for new queues once a second
            backend.queue_name,
            worker_concurrency=concurrency,
            polling_interval_sec=backend.poll_seconds,
            on_conflict="always_update",
        )
        DBOS.listen_queues([backend.queue_name])
        DBOS.launch()
        DBOS.recover_workflows(lost)

    async def run(order: Order) -> Outcome:
        return await executor.execute(order)

    if not _running.acquire(blocking=False):
        raise RuntimeError(_ONE_DBOS_ONLY)
    # DBOS would adopt the event loop of the thread that launches it. It gets one of its own.
    with ExitStack() as stack, ThreadPoolExecutor(1) as launcher:
        stack.callback(_running.release)
        backend.connect()
        stack.enter_context(
            locked_worker_id(database, worker_id, "Give each worker an ID of its own.")
        )
        engine = None if database.is_sqlite else engine_for_dbos(backend.url, _CONNECTIONS)
        if engine:
            stack.callback(engine.dispose)
        with ExitStack() as takeover:
            for other in lost:
                takeover.enter_context(
                    locked_worker_id(database, other, "Stop it before you take it over.")
                )
            _configure(backend, engine, worker_id)
            stop = {"destroy_registry": True, "workflow_completion_timeout_sec": grace_seconds}
            stack.callback(DBOS.destroy, **stop)  # type: ignore[arg-type]
            DBOS.workflow(name=WORKFLOW, max_recovery_attempts=_RECOVERIES)(run)
            launcher.submit(launch).result()
        yield


def _configure(backend: Backend, engine: sa.Engine | None, worker_id: str) -> None:
    DBOS(
        config={
            "name": APPLICATION,
            "system_database_url": backend.url.render_as_string(),
            "system_database_engine": engine,
            "run_migrations": False,  # `Backend.connect` has run them
            "use_listen_notify": False,  # it needs a session, and Runs get no messages
            "dbos_system_schema": DBOS_SCHEMA,
            "application_version": FORMAT,
            "executor_id": worker_id,
            "serializer": JsonSerializer(),
            "log_level": "WARNING",
        }
    )
    if DBOS.application_version != FORMAT:  # DBOS was configured before
        raise RuntimeError(_ONE_DBOS_ONLY)
