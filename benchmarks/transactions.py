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


def transaction(cards: int, steps: int, *, commit: bool = True) -> Contender:
    """As an agent does it: each call is a name with JSON text, and each Step's text is read."""
    board = sg.SharedSceneAuthority(TableBoard(cards=make_cards(cards)))
    titles = map(str, itertools.count())
    last, ended = "", []

    async def run_once() -> None:
        nonlocal last
        async with sg.begin(KIT, board) as tx:
            for number in range(steps):
                last = next(titles)
                arguments = f'{{"id": "c{number % cards}", "title": "{last}"}}'
                assert (await tx.call("retitle", arguments)).text.startswith("Done")
            assert not commit or (await tx.commit()).committed
        ended[:] = [tx]

    def check() -> None:
        scene = board.read().scene if commit else ended[0].scene
        assert scene.cards[f"c{(steps - 1) % cards}"].title == last

    return Contender(run_once, check)


async def main() -> bool:
    contenders = {("run", size): sergent(size) for size in SIZES}
    contenders |= {(n, size): transaction(size, n) for n in (SHORT, LONG) for size in SIZES}
    contenders |= {("steps", size): transaction(size, SHORT, commit=False) for size in SIZES}
    times = await median_microseconds(contenders)
    met = []
    for size in SIZES:
        run, steps, short, long = (times[name, size] for name in ("run", "steps", SHORT, LONG))
        print(
            f"CPU microseconds at {size:,} cards: a one-plan Run {run:,.0f}, a Step "
            f"{steps / SHORT:,.0f}, {SHORT} Steps committed {short:,.0f}, {LONG} {long:,.0f}"
        )
        met.append(report("a Step / a one-plan Run", steps / SHORT / run, at_most=0.5))
        print(f"{'the same, with its share of the commit':<66}{short / SHORT / run:8.2f}")
        met.append(report(f"{LONG} Steps / {SHORT} Steps", long / short, at_most=12))
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
