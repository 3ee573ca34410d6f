"""What a Step costs beside a whole Run, and how a Transaction grows with its Steps."""

import asyncio
import itertools
import sys

import sergent as sg
from benchmarks.interleave import median_microseconds, report
from benchmarks.workload import Add, Contender, Move, Retitle, TableBoard, make_cards, sergent

SIZES = (10, 100_000)
SHORT, LONG = 20, 200
KIT = sg.configure_toolkit(TableBoard, operations=[Move, Retitle, Add])


def transaction(cards: int, steps: int) -> Contender:
    """As an agent does it: each call is a name with JSON text, and each Step's text is read."""
    board = sg.SharedSceneAuthority(TableBoard(cards=make_cards(cards)))
    titles = map(str, itertools.count())
    last = ""

    async def run_once() -> None:
        nonlocal last
        async with sg.begin(KIT, board) as tx:
            for number in range(steps):
                last = next(titles)
                arguments = f'{{"id": "c{number % cards}", "title": "{last}"}}'
                assert (await tx.call("retitle", arguments)).text.startswith("Done")
            assert (await tx.commit()).committed

    def check() -> None:
        assert board.read().scene.cards[f"c{(steps - 1) % cards}"].title == last

    return Contender(run_once, check)


async def main() -> bool:
    contenders = {("run", size): sergent(size) for size in SIZES}
    contenders |= {(n, size): transaction(size, n) for n in (SHORT, LONG) for size in SIZES}
    times = await median_microseconds(contenders)
    met = []
    for size in SIZES:
        run, short, long = (times[name, size] for name in ("run", SHORT, LONG))
        print(
            f"CPU microseconds at {size:,} cards: a one-plan Run {run:,.0f}, "
            f"{SHORT} Steps {short:,.0f}, {LONG} Steps {long:,.0f}"
        )
        # A Step bears its share of the Transaction's start and commit.
        met.append(report("a Step / a one-plan Run", short / SHORT / run, at_most=0.5))
        met.append(report(f"{LONG} Steps / {SHORT} Steps", long / short, at_most=12))
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
