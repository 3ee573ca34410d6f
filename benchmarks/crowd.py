"""How long the event loop's other tasks wait while 10,000 Runs are in flight at once."""

import asyncio
import json
import sys
import time

import sergent as sg
from benchmarks.interleave import report
from benchmarks.workload import TableBoard, configure, make_cards

RUNS = 10_000


async def longest_stall_and_total() -> tuple[float, float]:
    """All start together, and all get their model's reply at the same moment: the worst case."""
    asked, all_asked = 0, asyncio.Event()

    async def reply(request: sg.models.ModelRequest) -> str:
        nonlocal asked
        asked += 1
        if asked == RUNS:
            all_asked.set()
        await all_asked.wait()
        card = request.messages[-1].content.rpartition(" ")[2]
        return json.dumps({"operations": [{"call": "retitle", "id": card, "title": "New"}]})

    run = configure(TableBoard, reply)
    board = sg.SharedSceneAuthority(TableBoard(cards=make_cards(RUNS)), policy="rebase")
    handles = [sg.invoke_run(run, board, f"Retitle c{number}") for number in range(RUNS)]
    longest, start = 0.0, time.process_time()
    waiting = [handle.result for handle in handles]
    while waiting:
        before = time.process_time()
        await asyncio.sleep(0)  # as any other task would
        longest = max(longest, time.process_time() - before)
        while waiting and waiting[-1].done():
            waiting.pop()
    assert board.read().revision == RUNS
    return longest, time.process_time() - start


def main() -> bool:
    longest, total = asyncio.run(longest_stall_and_total())
    print(f"{RUNS:,} Runs took {total:.2f} s of CPU, and the longest stall was {longest:.2f} s")
    return report("the longest stall / all of the Runs", longest / total, at_most=0.1)


if __name__ == "__main__":
    sys.exit(not main())
