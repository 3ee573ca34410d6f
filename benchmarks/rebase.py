"""What a Run that must be rebased costs, beside one that commits exactly."""

import asyncio
import sys

import sergent as sg
from benchmarks.interleave import median_microseconds, report
from benchmarks.workload import PROMPT, Contender, Script, TableBoard, configure, make_cards


class Stale:
    """Runs on bases that are `gap` commits old, by others, to other cards."""

    def __init__(self, size: int, gap: int) -> None:
        self._gap = gap
        self._script = Script()
        self._run = configure(TableBoard, self._script)
        self._board = sg.SharedSceneAuthority(TableBoard(cards=make_cards(size)), policy="rebase")
        self._bases: list[sg.Snapshot[TableBoard]] = []
        self._last: sg.RunResult[TableBoard] | None = None

    async def prepare(self) -> Contender:
        # The script has two states. A base in each keeps its three rows equal to the head's.
        for _ in range(2):
            await sg.invoke_run(self._run, self._board, PROMPT)
            self._bases.append(self._board.read())
        for number in range(self._gap):
            with self._board.edit() as draft:
                draft.scene.cards[
                    f"c{3 + number * 7919 % (len(draft.scene.cards) - 4)}"
                ].estimate += 1
        return Contender(self._run_once, self._check)

    async def _run_once(self) -> None:
        base = self._bases[(self._script.calls + 1) % 2] if self._gap else None
        self._last = await sg.invoke_run(self._run, self._board, PROMPT, base=base)

    def _check(self) -> None:
        assert self._last and len(self._last.changes) == 3
        assert self._board.read().revision == self._script.calls + self._gap, "a Run failed"
        kind = self._last.run_record.to_dict()["steps"][-1]["output"]["value"]["commit_kind"]
        assert kind == ("rebased" if self._gap else "exact")


async def main() -> bool:
    cases = [(size, gap) for size in (10, 100_000) for gap in (0, 1, 1_000, 20_000)]
    times = await median_microseconds({case: await Stale(*case).prepare() for case in cases})
    met = [
        report(
            f"rebased / exact, {size:,} cards, {gap:,} edits between",
            times[size, gap] / times[size, 0],
            at_most=2,
        )
        for size, gap in cases
        if gap
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
