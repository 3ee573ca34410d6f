"""`sergent worker`: carry out a module's queued Runs, and deliver its effects."""

import logging
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent_harness.cli.loading import load_object
from sergent_harness.cli.terminal import say
from sergent_harness.errors import InputError

if TYPE_CHECKING:
    from sergent.stores import Dispatcher


def worker(
    module: Annotated[
        str,
        typer.Argument(
            metavar="MODULE", help="The module or file with your RunQueue, or MODULE:NAME."
        ),
    ],
    worker_id: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="This worker's ID, which must be unique and stay the same after a restart. "
            "By default, the host's name.",
        ),
    ] = None,
    take_over: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Resume the Runs of a worker that will not come back."),
    ] = None,
) -> None:
    """Carry out queued Runs, and deliver their effects.

    It serves the module's RunQueue and Dispatchers until SIGINT or SIGTERM.
    """
    import anyio

    from sergent import Failure

    queues, dispatchers = _find(module)
    name = socket.gethostname() if worker_id is None else worker_id
    logging.basicConfig()
    with ExitStack() as stack:
        try:
            for queue in queues:
                stack.enter_context(queue.worker(name, take_over=take_over or ()))
        except (Failure, ValueError) as error:
            raise InputError(str(error)) from error
        anyio.run(_serve, name, dispatchers)


def _find(module: str) -> tuple[list[Any], list[Any]]:
    try:
        from sergent.distributed import RunQueue
        from sergent.stores import Dispatcher
    except ImportError as error:
        raise InputError(str(error)) from error

    named = ":" in module and not module.endswith(".py")
    values = [load_object(module)] if named else load_object(f"{module}:__dict__").values()
    queues = list({each: None for each in values if isinstance(each, RunQueue)})
    dispatchers = list({each: None for each in values if isinstance(each, Dispatcher)})
    if not (queues or dispatchers):
        raise InputError(f"{module} has no RunQueue or Dispatcher. Make one at its top level.")
    if len(queues) > 1:
        raise InputError(f"{module} has {len(queues)} RunQueues. Choose one, as MODULE:NAME.")
    return queues, dispatchers


async def _serve(name: str, dispatchers: Sequence["Dispatcher"]) -> None:
    import anyio

    with _noting_signals() as received:
        async with anyio.create_task_group() as tasks:
            for dispatcher in dispatchers:
                tasks.start_soon(dispatcher.run)
            say(f"Worker {name} is ready.")
            # A signal that lands on another thread does not wake this one.
            while not received:  # noqa: ASYNC110
                await anyio.sleep(0.1)
            tasks.cancel_scope.cancel()


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM in a list. anyio's signal receiver does not work on Windows."""
    received: list[int] = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            earlier = signal.signal(number, lambda number, _: received.append(number))
            stack.callback(signal.signal, number, earlier)  # so a second signal acts at once
        yield received
