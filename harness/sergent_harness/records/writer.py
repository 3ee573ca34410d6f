"""The observer that writes `sergent.run_record.v1` files."""

import json
import os
import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import anyio
import attrs
from pydantic_core import to_jsonable_python

from sergent import Progress, RunResult, Snapshot
from sergent.ids import check_id, random_id
from sergent_harness.records.details import DETAILS_EVENT, content_of, summary_of
from sergent_harness.records.line_file import LineFile
from sergent_observability import SCHEMA_VERSION
from sergent_observability.record import canonical_json, timestamp
from sergent_observability.redaction import Capture, check_capture, redact_data

_NAME_PART = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


class RecordFile:
    """An observer that records Runs in a new JSON Lines file. Any thread may use it.

    Close it after its Runs have ended, or use it in a `with` or `async with` block.

    Example:
        ```python
        with RecordFile("records", capture="full") as records:
            sg.run_blocking(run, scene, "Finish c1", observers=[records])
        ```

    Args:
        folder: Where the file is made. The folder is made too, if need be.
        app: The first part of the file's name.
        log_id: The second part of its name. By default it is random.
        capture: `"redacted"` leaves out requests, prompts, replies and data. `"full"` keeps them,
            which replay and eval cases need.
        scene_reference: With `"full"`, a function from a Run's base Snapshot to a text that is
            recorded in place of the Scene.

    Raises:
        ValueError: `app`, `log_id` or `capture` is not valid, or `scene_reference` is given without
            `capture="full"`.
        OSError: The file cannot be made.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        app: str = "sergent",
        log_id: str | None = None,
        capture: Capture = "redacted",
        scene_reference: Callable[[Snapshot[Any]], str] | None = None,
    ) -> None:
        log_id = random_id("log") if log_id is None else log_id
        for name, part in (("app", app), ("log_id", log_id)):
            if not _NAME_PART.fullmatch(part):
                raise ValueError(f"{name}= must match {_NAME_PART.pattern}, and {part!r} does not.")
        self._capture = check_capture(capture)
        if scene_reference is not None and not (capture == "full" and callable(scene_reference)):
            raise ValueError('scene_reference= is a function, and needs capture="full".')
        self._scene_reference = scene_reference
        home = Path(folder).expanduser().absolute()
        home.mkdir(parents=True, exist_ok=True)
        self._path = home / f"{app}+{log_id}+{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}.jsonl"
        self._file = LineFile(self._path)

    @property
    def path(self) -> Path:
        """The absolute path of the file."""
        return self._path

    @property
    def error(self) -> OSError | None:
        """The failure, such as a full disk, after which nothing more is written, or `None`."""
        return self._file.error

    def app_event(self, event: str, payload: object = None, *, run_id: str | None = None) -> bool:
        """Record something that the application did, such as a deployment.

        Args:
            event: A name of your own.
            payload: Details that have a JSON form. They are never redacted.
            run_id: The Run that it concerns, if any.

        Returns:
            Whether it was written. It is not if `error` is set.

        Raises:
            ValueError: The name, the payload or the Run ID is not valid, or the file is closed.
        """
        return self._event("app_activity", event, payload, run_id)

    def user_event(self, event: str, payload: object = None, *, run_id: str | None = None) -> bool:
        """Record something that a person did, such as rating an answer.

        Args:
            event: A name of your own.
            payload: Details that have a JSON form. They are never redacted.
            run_id: The Run that it concerns, if any.

        Returns:
            Whether it was written. It is not if `error` is set.

        Raises:
            ValueError: The name, the payload or the Run ID is not valid, or the file is closed.
        """
        return self._event("user_activity", event, payload, run_id)

    def progress(self, snapshot: Progress, /) -> None:
        """Write a line when a Run starts. The Run calls this.

        Args:
            snapshot: Where the Run is.
        """
        if (snapshot.stage, snapshot.status) == ("started", "running"):
            payload = {"snapshot": attrs.asdict(snapshot)}
            about = _about(snapshot.run_id, snapshot.scene_id, snapshot.revision)
            self._file.append(_line("sergent_activity", "run.start", payload, about))

    def finished(self, result: RunResult[Any, Any], /) -> None:
        """Write a Run's record. The Run calls this.

        Args:
            result: The Run's result.

        Raises:
            OSError: The file cannot be written. The Run reports it in `observer_errors`.
            ValueError: The file is closed.
        """
        record = result.run_record.to_dict()
        scene_id = record["scene"] and record["scene"]["scene_id"]
        about = _about(result.run_id, scene_id, result.revision)
        details = summary_of(result, self._capture)
        try:
            if self._capture == "full" and scene_id and not self.error:
                details["content"] = content_of(result, self._scene_reference)
        finally:  # a serializer of the user's that raises must not cost the record
            payload = {"run_record": record if self._capture == "full" else redact_data(record)}
            lines = _line("app_activity", DETAILS_EVENT, details, about)
            lines += _line("sergent_activity", "run.end", payload, about)
            if not self._file.append(lines, sync=True):
                raise OSError(f"The Run is not recorded, as {self._path} failed: {self.error}")

    def close(self) -> None:
        """Wait until every line is on the disk, and close the file."""
        self._file.close()

    async def aclose(self) -> None:
        """Do as `close` does, without blocking the event loop."""
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def _event(self, activity: str, event: str, payload: object, run_id: str | None) -> bool:
        if not isinstance(event, str) or event in ("", DETAILS_EVENT):
            raise ValueError(f"An event needs a name of your own, not {event!r}.")
        about = {} if run_id is None else {"run_id": check_id("run_id", run_id)}
        try:
            # Through text first, so that every key is a string and can be sorted.
            text = json.dumps(payload, allow_nan=False, default=to_jsonable_python)
            line = _line(activity, event, {} if payload is None else json.loads(text), about)
        except (ValueError, TypeError, RecursionError) as error:
            raise ValueError(f"The payload of {event!r} has no JSON form: {error}") from None
        return self._file.append(line)


def _about(run_id: str, scene_id: str | None, revision: int) -> dict[str, object]:
    return {"run_id": run_id} | ({"scene_id": scene_id, "revision": revision} if scene_id else {})


def _line(activity: str, event: str, payload: object, about: Mapping[str, object]) -> bytes:
    line = {
        "schema_version": SCHEMA_VERSION,
        "timestamp_utc": timestamp(datetime.now(UTC)),
        "activity": activity,
        "event": event,
        "payload": payload,
        **about,
    }
    return canonical_json(line).encode() + b"\n"
