"""`sergent runs` over 10,000 and 100,000 Runs: its time should be linear and its memory flat.

One fully captured Run, with two model calls, is written again and again under new IDs. The command
lists each file in a process of its own, whose CPU time and peak memory the system reports.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import sergent as sg
from sergent.testing import ScriptedModel
from sergent_harness import RecordFile

SIZES = 1, 10_000, 100_000
MEMORY_LIMIT_MB = 150
LINEAR_ENOUGH = 1.5


class Move(sg.Operation[dict]):
    """Move a card to another column."""

    card: str
    to: str

    def apply(self, scene: dict, context: sg.Context) -> None:
        scene[self.card] = self.to


def one_run(folder: Path) -> tuple[str, str]:
    model = ScriptedModel(sg.Decision(proceed=True), [Move(card="c1", to="done")])
    run = sg.configure_plan_capable_run(dict, model=model, operations=[Move])
    with RecordFile(folder, capture="full") as records:
        result = sg.run_blocking(run, {"c1": "todo"}, "Finish c1", observers=[records])
    return records.path.read_text(), result.run_id


def measure(path: Path, runs: int) -> tuple[float, float]:
    """CPU seconds, and peak megabytes."""
    command = [sys.executable, "-m", "sergent_harness", "runs", path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        listed = sum(line.startswith("run_") for line in process.stdout)
        _, status, used = os.wait4(process.pid, 0)
    assert (status, listed) == (0, runs)
    unit = 1 if sys.platform == "darwin" else 1024
    return used.ru_utime + used.ru_stime, used.ru_maxrss * unit / 1e6


def main() -> None:
    figures = []
    with tempfile.TemporaryDirectory() as folder:
        lines, run_id = one_run(Path(folder))
        path = Path(folder, "many.jsonl")
        for runs in SIZES:
            with path.open("w") as file:
                file.writelines(lines.replace(run_id, f"run_{n:032x}") for n in range(runs))
            figures.append(measure(path, runs))
            size = path.stat().st_size / 1e6
            print(
                "{:>7,} Runs, {:4.0f} MB: {:5.1f} s, peak {:.0f} MB".format(
                    runs, size, *figures[-1]
                )
            )
    (start, _), (small, _), (large, peak) = figures
    ratio = ((large - start) / SIZES[2]) / ((small - start) / SIZES[1])
    print(f"Time per Run at {SIZES[2]:,} over that at {SIZES[1]:,}, less start-up: {ratio:.2f}")
    sys.exit(ratio > LINEAR_ENOUGH or peak >= MEMORY_LIMIT_MB)


if __name__ == "__main__":
    main()
