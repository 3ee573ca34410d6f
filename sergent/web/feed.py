"""Commits for many subscribers, from one `watch`.

A subscriber is only a position. The latest commits are kept here, each rendered once for all who
see the same; a subscriber that is further behind reads the authority's history for itself.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterator
from itertools import islice
from typing import Any

import anyio.lowlevel

from sergent.authority.history import Commit
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot, version_of
from sergent.errors import HistoryExpired
from sergent.scene.changes import JsonPatch, steps_of
from sergent.scene.steps import apply_changes
from sergent.waiting import Signal
from sergent.web.wire import StreamBroken, log

_KEPT = 64


class Step:
    """A commit between the sealed Scenes around it, which only a partial view needs."""

    def __init__(self, commit: Commit, before: Any) -> None:
        self.commit = commit
        self.before = before
        self.after = None if before is None else apply_changes(before, steps_of(commit.changes))
        self.patches: dict[Hashable, JsonPatch] = {}
        self.frames: dict[Hashable, bytes] = {}


class _Watch:
    """One spell of watching, from the first subscriber's arrival to the last one's leaving."""

    def __init__(self) -> None:
        self.subscribers = 0
        self.revision = -1
        self.recent: deque[Step] = deque(maxlen=_KEPT)
        self.news = Signal()
        self.task: asyncio.Task[None]

    async def passes(self, revision: int) -> None:
        await self.news.until(lambda: self.revision > revision or self.task.done())
        if self.revision <= revision:
            raise StreamBroken

    def steps_after(self, revision: int) -> list[Step]:
        skipped = len(self.recent) - (self.revision - revision)
        return list(islice(self.recent, skipped, None)) if skipped >= 0 else []


class Feed:
    def __init__(self, authority: SharedSceneAuthority[Any], *, with_scenes: bool) -> None:
        self._authority = authority
        self._with_scenes = with_scenes
        self._watch: _Watch | None = None

    async def history(self, after: int | None, limit: int) -> list[Step]:
        commits = await self._authority.ahistory(after=after, limit=limit)
        scene = await self._scene_at(commits[0].revision - 1) if commits else None
        steps = []
        for commit in commits:
            steps.append(Step(commit, scene))
            scene = steps[-1].after
        return steps

    async def follow(
        self,
        after: int | None,
        on_snapshot: Callable[[Snapshot[Any]], Awaitable[None]],
        on_step: Callable[[Step], Awaitable[None]],
    ) -> None:
        """Hand over each commit after a revision. With none, or past the history, a snapshot
        comes first. One also stands for an erase, whose changes do not name the row."""
        with self._subscribed() as watch:
            while True:
                steps = [] if after is None else await self._next_steps(watch, after)
                if not steps or any(step.commit.writer == "erase" for step in steps):
                    steps = []
                    snapshot = await self._authority.aread()
                    after = snapshot.revision
                    await on_snapshot(snapshot)
                for step in steps:
                    after = step.commit.revision
                    await on_step(step)
                    if len(steps) > 1:  # catching up must not hold up Runs and other subscribers
                        await anyio.lowlevel.checkpoint()

    async def _next_steps(self, watch: _Watch, after: int) -> list[Step]:
        await watch.passes(after)
        try:
            return watch.steps_after(after) or await self.history(after, _KEPT)
        except HistoryExpired:
            return []

    @contextlib.contextmanager
    def _subscribed(self) -> Iterator[_Watch]:
        watch = self._watch
        if watch is None or watch.task.done():
            watch = self._watch = _Watch()
            watch.task = asyncio.create_task(self._keep_watch(watch), name="sergent.web feed")
            watch.task.add_done_callback(lambda _: watch.news.notify())
        watch.subscribers += 1
        try:
            yield watch
        finally:
            watch.subscribers -= 1
            if not watch.subscribers:
                watch.task.cancel()
                watch.recent.clear()
                self._watch = None if self._watch is watch else self._watch

    async def _keep_watch(self, watch: _Watch) -> None:
        try:
            while True:
                with contextlib.suppress(HistoryExpired):  # a burst of commits outran the watch
                    await self._watch_from_head(watch)
        except Exception:
            log.exception("Watching the Scene failed, and subscribers will have to resume.")

    async def _watch_from_head(self, watch: _Watch) -> None:
        head = version_of(await self._authority.aread())
        scene = head.value if self._with_scenes else None
        watch.recent.clear()
        watch.revision = head.revision
        watch.news.notify()
        async with contextlib.aclosing(self._authority.watch(after=head.revision)) as commits:
            async for commit in commits:
                if commit.writer == "erase":  # all that is kept here may hold the row
                    return
                watch.recent.append(Step(commit, scene))
                watch.revision, scene = commit.revision, watch.recent[-1].after
                watch.news.notify()

    async def _scene_at(self, revision: int) -> Any:
        if not self._with_scenes:
            return None
        return version_of(await self._authority.aread(revision=revision)).value
