"""The two blocks of data from which the page's script lists the Runs. `runs.js` reads them."""

import base64
import json
import math
import zlib
from collections.abc import Iterable

from sergent_harness.records import describe
from sergent_harness.records.events import Events
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.report.deduplication import Deduplicator
from sergent_harness.report.markup import Markup, concatenated, tag
from sergent_harness.report.run_section import run_section
from sergent_harness.report.search_words import changed_path, run_words
from sergent_harness.text import clipped, visible


def listing(runs: Iterable[RecordedRun], events: Events) -> Markup:
    """The rows are plain, one to a line, so that grep finds them. The rest is compressed."""
    rows, pieces, packer, packed = [], Deduplicator(), zlib.compressobj(9), bytearray()
    for run in runs:
        own = events.of(run)
        rows.append(_row(run))
        line = _compact([pieces.store(run_section(run, own)), pieces.store(run_words(run, own))])
        packed += packer.compress(f"{line}\n".encode())
    packed += packer.flush()
    plain = ",\n".join(rows).replace("<", "\\u003c")  # nothing else could end the element
    return concatenated(
        tag("script", Markup(f"[\n{plain}\n]"), type="application/json", id="rows"),
        tag("script", base64.b64encode(packed).decode(), type="text/plain", id="bodies"),
    )


def _row(run: RecordedRun) -> str:
    usage, spent, group = run.usage, run._spent, describe.group(run)
    paths = map(changed_path, run.changes or ())
    return _compact(
        [
            visible(run.run_id),
            run.status,
            visible(describe.ending(run)),
            visible(clipped(describe.headline(run), 200)),
            run.started_at and math.floor(run.started_at.timestamp() * 1000),
            run.duration_ms,
            (spent.input_tokens or 0) + (spent.output_tokens or 0),
            int(None not in (usage.input_tokens, usage.output_tokens)),
            float(spent.cost or 0),
            int(usage.cost is not None),
            group and visible(f"{group.kind} {group.id.removeprefix(f'{group.kind}_')}"),
            group and group.name and visible(f"{group.kind} {clipped(group.name, 200)}"),
            visible(clipped(" ".join(paths), 200)),  # only for grep
        ]
    )


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
