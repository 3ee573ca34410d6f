"""Reading record files, one line at a time. What is damaged is reported, and the rest is kept."""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn

import attrs
from pydantic import ValidationError

from sergent_harness.errors import InputError, first_problem
from sergent_harness.records.details import DETAILS_EVENT
from sergent_harness.records.events import Events
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Details, End, Line, Record
from sergent_observability import SCHEMA_VERSION

PathLike = str | os.PathLike[str]
_BAD_LINES_AT_START = 20


@attrs.frozen
class Problem:
    """A part of a record file that could not be read.

    Attributes:
        kind: `torn_line` for a last line that was cut short, `damaged_line` for any other bad line,
            or `unfinished_run` for a Run that has a start and no end.
        path: The file.
        line: The number of the line, from 1.
        message: What is wrong, for people.
    """

    kind: Literal["torn_line", "damaged_line", "unfinished_run"]
    path: Path
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}: {self.message}"


OnProblem = Callable[[Problem], object]


def _warn(problem: Problem) -> None:
    warnings.warn(str(problem), stacklevel=2)


def read_lines(*paths: PathLike, on_problem: OnProblem = _warn) -> Iterator[Line]:
    """Read every line of some record files, including your own events.

    Args:
        *paths: Record files, or folders whose `.jsonl` files are all read.
        on_problem: Called with a `Problem` for each part that cannot be read, which is then
            skipped. The default issues a warning.

    Yields:
        Each line, with its `timestamp_utc`, `activity`, `event`, `payload`, `run_id`, `scene_id`
        and `revision`.

    Raises:
        InputError: A path is missing or unreadable, is not a record file, or has a newer format.
    """
    for path in record_files(paths):
        yield from (entry.line for entry in _entries(path, on_problem))


def read_runs(*paths: PathLike, on_problem: OnProblem = _warn) -> Iterator[RecordedRun]:
    """Read the Runs in some record files, one at a time.

    Example:
        ```python
        failed = [run for run in read_runs("records") if run.error]
        ```

    Args:
        *paths: Record files, or folders whose `.jsonl` files are all read.
        on_problem: Called with a `Problem` for each part that cannot be read, which is then
            skipped. The default issues a warning.

    Returns:
        An iterator. It gives each file's Runs in the order in which they ended, and then its
        unfinished ones.

    Raises:
        InputError: A path is missing or unreadable, is not a record file, or has a newer format. It
            is raised during iteration.
    """
    return runs_and_events(paths, on_problem, None)


def runs_and_events(
    paths: Iterable[PathLike], on_problem: OnProblem, events: Events | None
) -> Iterator[RecordedRun]:
    """Do as `read_runs` does, and add the files' events to `events` along the way."""
    for path in record_files(paths):
        for run in _runs(path, on_problem, events):
            if events:
                events.run_ids.add(run.run_id)
            yield run


def find_run(path: PathLike, run_id: str, *, on_problem: OnProblem = _warn) -> RecordedRun:
    """Find one Run in a record file by its ID.

    Args:
        path: A record file, or a folder of them.
        run_id: The ID or the start of it, with or without `run_`.
        on_problem: Called with a `Problem` for each part that cannot be read, which is then
            skipped. The default issues a warning.

    Returns:
        The Run. If its ID was used several times, this is the last that asked a model, or else the
        last that was not a repeat of an earlier commit.

    Raises:
        InputError: No Run matches, Runs with different IDs match, or the file cannot be read.
    """
    return pick_run(read_runs(path, on_problem=on_problem), run_id, path)


def pick_run(runs: Iterable[RecordedRun], run_id: str, path: PathLike) -> RecordedRun:
    """Choose among the Runs of the file at `path`, as `find_run` describes."""
    found: RecordedRun | None = None
    for run in runs:
        if run.run_id.startswith(run_id) or run.run_id.partition("_")[2].startswith(run_id):
            if found and found.run_id != run.run_id:
                raise InputError(
                    f"{run_id!r} fits both {found.run_id} and {run.run_id}. Give more of the ID."
                )
            found = max(run, found or run, key=_relevance)
    if found is None:
        raise InputError(f"{path} has no Run {run_id}. `sergent runs` lists those that it has.")
    return found


def _relevance(run: RecordedRun) -> tuple[bool, bool, datetime]:
    return run.usage.calls > 0, not run._record.is_repeat, run._sort_time


def record_files(paths: Iterable[PathLike]) -> list[Path]:
    """Expand folders to their files. Each file is listed once, so no Run is counted twice."""
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"There is no file {path}.")
        inside = sorted(path.glob("*.jsonl"), key=_when_made) if path.is_dir() else [path]
        if not inside:
            raise InputError(f"The folder {path} holds no .jsonl file.")
        files |= {file.resolve(): file for file in inside}
    return list(files.values())


def _when_made(path: Path) -> tuple[str, str]:
    """A sort key for record files, whose names end with the time at which they were made."""
    return path.name.rpartition("+")[2], path.name


class _ParsedLine(NamedTuple):
    number: int
    line: Line
    body: End | Details | None


def _runs(path: Path, on_problem: OnProblem, events: Events | None) -> Iterator[RecordedRun]:
    started: dict[str | None, list[_ParsedLine]] = {}  # one Run ID may be under way twice
    details: dict[str | None, Details] = {}
    for entry in _entries(path, on_problem):
        number, line, body = entry
        if isinstance(body, Details):
            details[line.run_id] = body
        elif isinstance(body, End):
            run_id, source = body.run_record.run_id, line.payload["run_record"]
            if others := started.pop(run_id, [])[:-1]:
                started[run_id] = others
            own_details = details.pop(run_id, None)
            yield RecordedRun(body.run_record, own_details, source, f"{path}:{number}")
        elif (line.activity, line.event) == ("sergent_activity", "run.start") and line.run_id:
            started.setdefault(line.run_id, []).append(entry)
        elif events and line.activity in ("app_activity", "user_activity"):
            events.add(line)
    for number, line, _ in (entry for entries in started.values() for entry in entries):
        message = f"{line.run_id} has no end. It is still running, or its process stopped."
        on_problem(Problem("unfinished_run", path, number, message))
        known = {
            "run_id": line.run_id,
            "timing": {"started_at": line.timestamp_utc},
            "scene": {"scene_id": line.scene_id, "revision_before": line.revision},
            "outcome": {"status": "unfinished"},
        }
        yield RecordedRun(Record.model_validate(known), None, None, f"{path}:{number}")


def _entries(path: Path, on_problem: OnProblem) -> Iterator[_ParsedLine]:
    # Bad lines wait for the next good one: only then is it known that they are not the torn end,
    # or the whole of some other kind of file.
    bad: list[Problem] = []
    is_record_file = may_be_torn = False
    for number, text in _text_lines(path):
        try:
            entry = _parse(path, number, text)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            message = f"The line is damaged and is left out: {_cause(error)}."
            bad.append(Problem("damaged_line", path, number, message))
            may_be_torn = isinstance(error, json.JSONDecodeError) and error.msg != "Extra data"
            if is_record_file and len(bad) > 1:
                on_problem(bad.pop(0))
            elif not is_record_file and text.startswith('{"act'):  # how every line begins
                is_record_file = True
            elif len(bad) == _BAD_LINES_AT_START:
                break
            continue
        is_record_file = True
        while bad:
            on_problem(bad.pop(0))
        yield entry
    if bad and not is_record_file:
        raise InputError(
            f"{path} is not a record file, which is {SCHEMA_VERSION} as JSON Lines in UTF-8. "
            f"Line {bad[0].line}: {bad[0].message.partition(': ')[2]}"
        )
    if bad and may_be_torn:
        message = "The last line is torn and is left out. Its writer stopped, or the disk was full."
        bad[-1] = Problem("torn_line", path, bad[-1].line, message)
    for problem in bad:
        on_problem(problem)


def _text_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from ((n, text) for n, text in enumerate(file, 1) if not text.isspace())
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_decode = json.JSONDecoder(parse_constant=_no_constant).decode


def _parse(path: Path, number: int, text: str) -> _ParsedLine:
    text.encode()  # fails on bytes that were not UTF-8
    data: Any = _decode(text)
    version = data.get("schema_version") if isinstance(data, dict) else None
    if not (isinstance(version, str) and version.startswith("sergent.run_record.")):
        raise ValueError("it has no schema_version of a Run Record")
    if version != SCHEMA_VERSION:
        raise InputError(
            f"{path}, line {number}: The version is {version[:80]!r}, and this release reads "
            f"{SCHEMA_VERSION!r}. Upgrade Sergent to read it."
        )
    line = Line.model_validate(data)
    if (line.activity, line.event) == ("sergent_activity", "run.end"):
        return _ParsedLine(number, line, End.model_validate(line.payload))
    if (line.activity, line.event) == ("app_activity", DETAILS_EVENT):
        return _ParsedLine(number, line, Details.model_validate(line.payload))
    return _ParsedLine(number, line, None)


def _cause(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"it is not JSON ({error.msg}, column {error.colno})"
    if isinstance(error, ValidationError):
        return first_problem(error)
    return "it is not UTF-8" if isinstance(error, UnicodeError) else str(error)
