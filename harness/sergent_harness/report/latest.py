"""Keeps the Runs that started last, in whatever order they are read."""

import heapq
import marshal
import pickle
import zlib
from collections.abc import Iterator
from datetime import datetime

from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Record


class Latest:
    """The latest Runs, compressed, since thousands of `RecordedRun`s take hundreds of megabytes."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen = 0
        self._heap: list[tuple[datetime, int, bytes]] = []

    def add(self, run: RecordedRun) -> None:
        self._seen += 1
        if len(self._heap) < self._limit:
            heapq.heappush(self._heap, (run._sort_time, self._seen, _packed(run)))
        elif run._sort_time >= self._heap[0][0]:
            heapq.heapreplace(self._heap, (run._sort_time, self._seen, _packed(run)))

    def __iter__(self) -> Iterator[RecordedRun]:
        """Oldest first."""
        return (_unpacked(packed) for _, _, packed in sorted(self._heap))


def _packed(run: RecordedRun) -> bytes:
    # The steps of a Record cannot be pickled, so it is made again from its JSON. Only an
    # unfinished Run has no JSON, and that has no steps. `marshal` takes deeper JSON than `pickle`.
    unfinished = run._record if run._source is None else None
    parts = unfinished, marshal.dumps(run._source), run._details, run.place
    return zlib.compress(pickle.dumps(parts), 1)


def _unpacked(packed: bytes) -> RecordedRun:
    unfinished, marshalled, details, place = pickle.loads(zlib.decompress(packed))
    source = marshal.loads(marshalled)
    return RecordedRun(unfinished or Record.model_validate(source), details, source, place)
