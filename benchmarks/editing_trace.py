"""A person's real edits, each as a commit: what history costs, and that all of it reads back.

python -m benchmarks.editing_trace sveltecomponent.json.gz

The trace is from github.com/josephg/editing-traces (Joseph Gentle, CC BY 4.0).
"""

import gc
import gzip
import json
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import sergent as sg
from benchmarks.documents import Document
from benchmarks.interleave import report
from sergent.stores import SqlStore


def versions(trace: Any) -> Iterator[str]:
    yield (text := trace["startContent"])
    for transaction in trace["txns"]:
        for at, deleted, inserted in transaction["patches"]:
            text = text[:at] + inserted + text[at + deleted :]
        yield text


def replayed(trace: Any, **options: Any) -> sg.SharedSceneAuthority[Document]:
    texts = versions(trace)
    document = sg.SharedSceneAuthority(Document(text=next(texts)), **options)
    for text in texts:
        with document.edit() as draft:
            draft.scene.text = text
    assert document.read().scene.text == trace["endContent"]
    return document


def check_past(document: sg.SharedSceneAuthority[Document], trace: Any, every: int) -> None:
    for revision, text in enumerate(versions(trace)):
        if revision % every == 0:
            assert document.read(revision=revision).scene.text == text, revision


def main(path: str) -> bool:
    trace = json.loads(gzip.decompress(Path(path).read_bytes()))
    commits = len(trace["txns"])
    tracemalloc.start()
    document = replayed(trace, history_limit=commits)
    gc.collect()
    in_memory = tracemalloc.get_traced_memory()[0] / commits
    tracemalloc.stop()
    check_past(document, trace, every=50)  # each is rewound from the end, through all between
    with TemporaryDirectory() as scratch:
        with SqlStore(url := f"sqlite:///{scratch}/trace.db") as store:
            start = time.perf_counter()
            replayed(trace, name="trace", store=store)
            print(f"{commits:,} commits to SQLite took {time.perf_counter() - start:.0f} s")
        on_disk = sum(file.stat().st_size for file in Path(scratch).iterdir()) / commits
        with SqlStore(url) as store:
            reopened = sg.SharedSceneAuthority(Document(text=""), name="trace", store=store)
            check_past(reopened, trace, every=1)
    return all(
        [
            report("bytes a commit, in memory", in_memory, at_most=3000),
            report("bytes a commit, on SQLite, with its snapshots", on_disk, at_most=3000),
        ]
    )


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
