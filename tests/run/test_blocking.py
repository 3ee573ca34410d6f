"""`run_blocking` works from scripts, threads and notebooks, again and again."""

import asyncio
import contextvars
import inspect
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio.lowlevel
import pytest

import sergent as sg
from sergent.testing import FunctionModel
from tests.needs import ROOT
from tests.run.run_parts import FINISH, Watcher, configure, new_authority, new_board

USER = contextvars.ContextVar("user")


def loops_of_two_runs():
    seen = []

    async def reply(request):
        await anyio.lowlevel.checkpoint()  # as the SDKs do, it asks which library is running
        seen.append((asyncio.get_running_loop(), USER.get()))
        return [FINISH]

    run = configure(model=FunctionModel(reply))
    for user in ("first", "second"):
        USER.set(user)
        assert sg.run_blocking(run, new_board(), "Finish").committed
    loops, users = zip(*seen, strict=True)
    assert users == ("first", "second")
    return set(loops)


def test_runs_in_a_row_share_a_loop_and_see_the_callers_context():
    assert len(loops_of_two_runs()) == 1


@pytest.mark.anyio
async def test_it_works_where_a_loop_is_already_running():
    assert len(loops_of_two_runs()) == 1


def test_it_works_from_many_threads():
    authority, run = new_authority(), configure()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: sg.run_blocking(run, authority, "Finish"), range(40)))
    revisions = sorted(result.revision for result in results if result.committed)
    assert revisions == list(range(1, authority.read().revision + 1)) != []
    assert {result.error.kind for result in results if result.error} <= {"stale_patch"}


def test_it_works_inside_another_runs_observer():
    inner = []
    watcher = Watcher(lambda _: inner.append(sg.run_blocking(configure(), new_board(), "Inner")))
    assert sg.run_blocking(configure(), new_board(), "Outer", observers=[watcher]).committed
    assert {result.status for result in inner} == {"success"}


def test_a_hook_cannot_use_it_to_commit():
    authority = new_authority()
    run = configure(checks=[lambda _: sg.run_blocking(configure(), authority, "Inner").error])
    assert "A hook cannot commit" in sg.run_blocking(run, authority, "Outer").error.message
    assert authority.read().revision == 0


def test_it_takes_the_arguments_of_invoke_run():
    arguments = dict(inspect.signature(sg.invoke_run).parameters)
    del arguments["task_group"]
    assert inspect.signature(sg.run_blocking).parameters == arguments


_INTERRUPTED = """
import asyncio, sys, sergent as sg
from tests.run.run_parts import *

async def hang(request):
    print("waiting", flush=True)
    await asyncio.Event().wait()

def script():
    authority, watcher = new_authority(), Watcher()
    try:
        sg.run_blocking(configure(model=FunctionModel(hang)), authority, "", observers=[watcher])
    except KeyboardInterrupt:
        print(watcher.results[0].status, sg.run_blocking(configure(), authority, "").revision)

async def notebook():
    script()

if sys.argv[1] == "script":
    script()
else:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(notebook())
    loop.close()
"""


@pytest.mark.parametrize("caller", ["script", "notebook"])
def test_ctrl_c_cancels_the_run_and_the_next_one_works(caller):
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-W", "error", "-c", listen + _INTERRUPTED, caller]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=ROOT, text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[0] == "cancelled 1\n"
        finally:
            process.kill()
