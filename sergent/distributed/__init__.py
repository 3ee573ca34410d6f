"""Runs that any process submits and workers carry out, through crashes. It is built on DBOS."""

try:
    from sergent.distributed.messages import Outcome
    from sergent.distributed.queue import RunQueue
except ModuleNotFoundError as error:
    raise ImportError(
        f"sergent.distributed needs {error.name}: pip install 'sergent[distributed]'"
    ) from error

__all__ = ["Outcome", "RunQueue"]
