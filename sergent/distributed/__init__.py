"""A durable queue of Runs: any process submits them, and workers carry them out through crashes.

It is built on DBOS, and needs the `distributed` extra. Each queued Run is a DBOS workflow. After a
crash the workflow runs again from the start, and gets the recorded model replies again.

Modules:

- `queue`, `backend`, `status`, `pruning`: the queue, as any process uses it.
- `messages`: what is stored for a Run.
- `worker`, `worker_lock`: starting a worker, and keeping its ID unique.
- `execution`, `attempt`, `outages`: carrying out one Run.
- `recording`, `recorded_rows`: what a Run is given again after a crash.
- `dbos_tables`, `postgres`: where DBOS's tables are, and how it connects.
"""

try:
    from sergent.distributed.messages import Outcome
    from sergent.distributed.queue import RunQueue
except ModuleNotFoundError as error:
    raise ImportError(
        f"sergent.distributed needs {error.name}: pip install 'sergent[distributed]'"
    ) from error

__all__ = ["Outcome", "RunQueue"]
