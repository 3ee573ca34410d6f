"""Tools around the engine: record files, replay, evals, the report and the `sergent` command.

Names are imported on first use, so that the command starts quickly.

- `records` writes and reads record files, and `report` makes an HTML page of them.
- `replaying` runs current code on a recorded Run, and `evals` runs files of cases. They share
  `playback`, `outside_answers` and `differences`.
- `scene_json`, `scene_reader` and `fetched_json` convert Scenes to and from JSON data.
- `scene_file` keeps a Scene in a JSON file that people edit too, using `jsonc` and `files`.
- `cli` is the command, and `demo` its kanban board.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "Case",
    "Difference",
    "Evaluation",
    "InputError",
    "Problem",
    "RecordFile",
    "RecordedRun",
    "Replay",
    "Verdict",
    "add_case",
    "aevaluate",
    "areplay",
    "evaluate",
    "find_run",
    "load_cases",
    "read_lines",
    "read_runs",
    "replay",
]

if TYPE_CHECKING:
    from sergent_harness.errors import InputError
    from sergent_harness.evals.cases import Case, add_case, load_cases
    from sergent_harness.evals.runner import Evaluation, Verdict, aevaluate, evaluate
    from sergent_harness.records.reader import Problem, find_run, read_lines, read_runs
    from sergent_harness.records.recorded import RecordedRun
    from sergent_harness.records.writer import RecordFile
    from sergent_harness.replaying import Difference, Replay, areplay, replay
else:

    def __getattr__(name):
        lightest_first = (
            "records.writer",
            "records.reader",
            "replaying",
            "evals.cases",
            "evals.runner",
        )
        for module in lightest_first if name in __all__ else ():
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
