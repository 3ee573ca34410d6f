"""What a commit did on the disk, as the log has it.

Its text is `{"format": 1, "files": [[path, before, after]], "made": ..., "emptied": ...}`. A side
is null, or `[version, mode, owner]`, where the version is in `log/file_versions.py`.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from sergent.stores.folder.files import File
from sergent.stores.folder.planning import DiskPlan, FileChange
from sergent.stores.folder.scene import parents_of
from sergent.stores.log.file_versions import FORMAT, Versions, load_commit


def dump_plan(connection: sa.Connection, origin: str, plan: DiskPlan) -> str:
    files = []
    for path, *sides in plan.files:
        versions = Versions(connection, origin, path)
        files.append([path, *(f and [versions.keep(f.saved), f.mode, f.owner] for f in sides)])
    return json.dumps(
        {"format": FORMAT, "files": files, "made": plan.made, "emptied": plan.emptied}
    )


def load_plans(
    origin: str, texts: Sequence[str], connection: sa.Connection
) -> list[Callable[[], DiskPlan]]:
    """For each commit's text, a function that rebuilds its plan with no further query.

    A plan is rebuilt only when it is needed, so many commits to a large file take little memory.
    """
    commits, wanted = list(map(load_commit, texts)), defaultdict[str, list[int]](list)
    for path, *sides in (file for commit in commits for file in commit["files"]):
        wanted[path] += [side[0] for side in sides if side]
    chains = {p: Versions(connection, origin, p).chain(numbers) for p, numbers in wanted.items()}

    def file(path: str, side: Any) -> File | None:
        return side and File(chains[path].text(side[0]), side[1], side[2] and tuple(side[2]))

    def plan(commit: Any) -> DiskPlan:
        files = [FileChange(p, file(p, was), file(p, now)) for p, was, now in commit["files"]]
        return DiskPlan(files, commit["made"], commit["emptied"])

    return [partial(plan, commit) for commit in commits]


def without_files(text: str, *, keep: Collection[str]) -> str:
    """A commit with only some of its files, and the directories that hold those."""
    commit, parents = load_commit(text), {parent for path in keep for parent in parents_of(path)}
    commit["files"] = [file for file in commit["files"] if file[0] in keep]
    for side in ("made", "emptied"):
        commit[side] = {path: like for path, like in commit[side].items() if path in parents}
    return json.dumps(commit)
