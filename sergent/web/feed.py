"""Sending commits to many subscribers, from one `watch` of the authority.

Nothing is queued for a subscriber, which only remembers its revision. The latest commits are kept
here, and each is rendered once for all who see the same part of the Scene. A subscriber that is
further behind reads the authority's history for itself.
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
from sergent.web.responses import StreamBroken, log

_RECENT_COMMITS = 64


class FeedEntry:
    """A commit, with caches of what has been rendered from it for each audience.

    `before` and `after` are the sealed Scenes around it. Only a partial view needs them, so they
    are `None` in an app without `visible=`.
    """

    def __init__(self, commit: Commit, before: Any) -> None:
        self.commit = commit
        self.before = before
        self.after = None if before is None else apply_changes(before, steps_of(commit.changes))
        self.patches: dict[Hashable, JsonPatch] = {}
        self.frames: dict[Hashable, bytes] = {}


class _Watch:
    """One `watch` of the authority, from the first subscriber's arrival until the last leaves."""

    def __init__(self) -> None:
        self.subscribers = 0
        self.revision = -1
        self.recent: deque[FeedEntry] = deque(maxlen=_RECENT_COMMITS)
        self.changed = Signal()
        self.task: asyncio.Task[None]

    async def wait_past(self, revision: int) -> None:
        await self.changed.until(lambda: self.revision > revision or self.task.done())
        if self.revision <= revision:
            raise StreamBroken

    def entries_after(self, revision: int) -> list[FeedEntry]:
        skipped = len(self.recent) - (self.revision - revision)
        return list(islice(self.recent, skipped, None)) if skipped >= 0 else []


class Feed:
    def __init__(self, authority: SharedSceneAuthority[Any], *, with_scenes: bool) -> None:
        self._authority = authority
        self._with_scenes = with_scenes
        self._watch: _Watch | None = None

    async def history(self, after: int | None, limit: int) -> list[FeedEntry]:
        commits = await self._authority.ahistory(after=after, limit=limit)
        scene = await self._scene_at(commits[0].revision - 1) if commits else None
        entries = []
        for commit in commits:
            entries.append(FeedEntry(commit, scene))
            scene = entries[-1].after
        return entries

    async def follow(
        self,
        after: int | None,
        on_snapshot: Callable[[Snapshot[Any]], Awaitable[None]],
        on_entry: Callable[[FeedEntry], Awaitable[None]],
    ) -> None:
        """Call `on_entry` with each commit that follows the revision `after`, until cancelled.

        `on_snapshot` is called first if `after` is `None` or too old. It is also called in place of
        an erase, whose changes do not name the erased row.
        """
        with self._subscribed() as watch:
            while True:
                entries = [] if after is None else await self._next_entries(watch, after)
                if not entries or any(entry.commit.writer == "erase" for entry in entries):
                    entries = []
                    snapshot = await self._authority.aread()
                    after = snapshot.revision
                    await on_snapshot(snapshot)
                for entry in entries:
                    after = entry.commit.revision
                    await on_entry(entry)
                    if len(entries) > 1:  # catching up must not hold up Runs and other subscribers
                        await anyio.lowlevel.checkpoint()

    async def _next_entries(self, watch: _Watch, after: int) -> list[FeedEntry]:
        await watch.wait_past(after)
        try:
            return watch.entries_after(after) or await self.history(after, _RECENT_COMMITS)
        except HistoryExpired:
            return []

    @contextlib.contextmanager
    def _subscribed(self) -> Iterator[_Watch]:
        watch = self._watch
        if watch is None or watch.task.done():
            watch = self._watch = _Watch()
            watch.task = asyncio.create_task(self._run_watch(watch), name="sergent.web feed")
            watch.task.add_done_callback(lambda _: watch.changed.notify())
        watch.subscribers += 1
        try:
            yield watch
        finally:
            watch.subscribers -= 1
            if not watch.subscribers:
                watch.task.cancel()
                watch.recent.clear()
                self._watch = None if self._watch is watch else self._watch

    async def _run_watch(self, watch: _Watch) -> None:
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
        watch.changed.notify()
        async with contextlib.aclosing(self._authority.watch(after=head.revision)) as commits:
            async for commit in commits:
                if commit.writer == "erase":  # start again, since the kept entries may hold the row
                    return
                watch.recent.append(FeedEntry(commit, scene))
                watch.revision, scene = commit.revision, watch.recent[-1].after
                watch.changed.notify()

    async def _scene_at(self, revision: int) -> Any:
        if not self._with_scenes:
            return None
        return version_of(await self._authority.aread(revision=revision)).value
