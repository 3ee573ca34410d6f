"""A one-plan Run in this working tree, to the same in the git revision that is given."""

import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack

from benchmarks.interleave import report

SIZES, PROCESSES, PAIRS = (10, 100_000), 8, 40
# Each tree has a process, which times one batch for each line that it is sent.
TIMER = """
import asyncio, gc, sys, time
from benchmarks.workload import sergent

async def main():
    run_once, check = sergent(int(sys.argv[1]))
    gc.freeze()
    for _ in sys.stdin:
        start = time.process_time()
        for _ in range(100):
            await run_once()
        print(time.process_time() - start, flush=True)
        check()

asyncio.run(main())
"""


def ratio(ours: str, theirs: str, size: int) -> float:
    def seconds(timer: subprocess.Popen[str]) -> float:
        print(file=timer.stdin, flush=True)
        return float(timer.stdout.readline())

    command = [sys.executable, "-c", TIMER, str(size)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        new, old = (
            stack.enter_context(subprocess.Popen(command, cwd=tree, **pipes))
            for tree in (ours, theirs)
        )
        return statistics.median(seconds(new) / seconds(old) for _ in range(PAIRS))


def main(revision: str) -> bool:
    with tempfile.TemporaryDirectory() as tree:
        archive = subprocess.check_output(["git", "archive", revision])
        subprocess.run(["tar", "-x", "-C", tree], input=archive, check=True)
        met = []
        for size in SIZES:
            # Two processes of the same code can differ by a few percent, so several are tried.
            mean = statistics.mean(ratio(".", tree, size) for _ in range(PROCESSES))
            met.append(report(f"this tree / {revision}, {size:,} cards", mean, at_most=1))
    return all(met)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
