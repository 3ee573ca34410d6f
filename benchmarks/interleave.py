"""CPU time per call, with the contenders taking turns so that all meet the same machine."""

import gc
import statistics
import time
from collections.abc import Mapping
from typing import TypeVar

from benchmarks.workload import Contender

K = TypeVar("K")
ROUNDS, BATCH_SECONDS = 9, 0.1


async def median_microseconds(contenders: Mapping[K, Contender]) -> dict[K, float]:
    samples: dict[K, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, (run_once, check) in contenders.items():
            # The collector stays on, but nobody pays for walking what another contender left.
            gc.collect()
            gc.freeze()
            calls, start = 0, time.process_time()
            while (elapsed := time.process_time() - start) < BATCH_SECONDS:
                await run_once()
                calls += 1
            samples[name].append(elapsed / calls * 1e6)
            check()
    gc.unfreeze()
    return {name: statistics.median(times[1:]) for name, times in samples.items()}  # less warm-up


def report(what: str, figure: float, *, at_least: float = 0, at_most: float = float("inf")) -> bool:
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    met = at_least <= figure <= at_most
    print(f"{what:<66}{figure:8.2f}  ({target}{'' if met else ': MISSED'})")
    return met
