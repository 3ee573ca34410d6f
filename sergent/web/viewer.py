"""What one principal sees of the Scene. Every value that a client gets from the Scene is made here.

For a partial view, nothing is computed on the whole Scene and then filtered. Deltas, previews and
conflicts are computed again from the visible Scenes, so they cannot reveal more than those do.

A Source has no partial view. There, all but `scene` is computed from just the rows concerned.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import anyio.to_thread
import attrs

from sergent.authority.history import Commit
from sergent.authority.patch import Preview, patch_of, sides_of
from sergent.authority.snapshot import Snapshot, version_of
from sergent.authority.source import call_hooks
from sergent.errors import Reject
from sergent.policy import Actor, Principal
from sergent.policy.unrestricted import Unrestricted, made_by
from sergent.proposals.context import Effect
from sergent.proposals.operation import wire_form
from sergent.run.configured import PlanCapableRun
from sergent.scene import steps
from sergent.scene.changes import Changes, JsonPatch, json_patch
from sergent.scene.json_form import json_form
from sergent.scene.paths import ABSENT, child, describe
from sergent.scene.sealing import seal
from sergent.scene.shapes import fork, shape_of
from sergent.scene.source_scene import in_memory
from sergent.transaction.overrides import overrides_of, with_overrides
from sergent.web.error_messages import refusal_for, sentence_for
from sergent.web.excerpts import excerpt, patch_with_rows
from sergent.web.feed import FeedEntry
from sergent.web.refusals import Refusal
from sergent.web.responses import Json, log
from sergent.web.visibility import touches_hidden
from sergent_observability import RunError

Visible = Callable[[Any, Principal], Any]
Explain = Callable[[RunError, Principal], str | None]


@attrs.frozen
class Viewer:
    """The principal of one request, with their actor and the hooks `visible` and `explain`."""

    principal: Principal
    actor: Actor | Unrestricted
    _visible: Visible | None
    _explain: Explain | None
    _on_source: bool
    _max_rows_read: int

    @property
    def audience(self) -> Hashable:
        """A cache key, which is equal for two viewers only if they see the same."""
        return self.principal if self._visible else None

    @property
    def is_partial(self) -> bool:
        return self._visible is not None

    def is_author_of(self, commit: Commit) -> bool:
        return made_by(commit, self.principal)

    async def scene(self, snapshot: Snapshot[Any]) -> Json:
        version = version_of(snapshot)
        sealed = version.value
        if self._on_source:
            sealed = await call_hooks(version, self._max_rows_read, in_memory, sealed)
        return {
            "revision": snapshot.revision,
            "scene": await anyio.to_thread.run_sync(self._visible_json, sealed),
        }

    async def snapshot(self, snapshot: Snapshot[Any]) -> Json:
        """Return the state that a stream starts from. A Source's is empty: deltas bring rows."""
        if not self._on_source:
            return await self.scene(snapshot)
        empty = json_form(excerpt(version_of(snapshot).value))
        return {"revision": snapshot.revision, "scene": empty, "partial": True}

    def delta(self, entry: FeedEntry) -> JsonPatch:
        audience = self.audience
        if audience not in entry.patches:
            entry.patches[audience] = self._patch(entry.commit.changes, entry.before, entry.after)
        return entry.patches[audience]

    def _patch(self, changes: Changes, before: Any, after: Any) -> JsonPatch:
        if self._visible:
            return json_patch(self.part(before), self.part(after))
        return patch_with_rows(changes) if self._on_source else changes.json_patch()

    def commit(self, entry: FeedEntry) -> Json:
        """Describe a commit. Of one that changed only hidden things, give just the revision."""
        commit, patch, mine = entry.commit, self.delta(entry), self.is_author_of(entry.commit)
        payload = {"revision": commit.revision, "patch": patch, "mine": mine}
        if patch or mine or not self._visible:
            when = commit.committed_at.isoformat()
            payload |= {"writer": commit.writer, "committed_at": when, "undoes": commit.undoes}
        return payload | ({"run_id": commit.run_id} if mine else {})

    def preview(self, preview: Preview[Any]) -> Json:
        return {
            "digest": preview.digest,
            "base_revision": patch_of(preview).base_revision,
            "operations": [wire_form(operation) for operation in preview.operations],
            "patch": self._patch(preview.changes, *sides_of(preview)),
            "effects": [self._effect(effect) for effect in preview.effects],
        }

    def _effect(self, effect: Effect) -> Json:
        # An Operation makes its effects from the whole Scene, and `visible` cannot judge them.
        return {"id": effect.id} | ({} if self._visible else {"data": json_form(effect.data)})

    def error(self, error: RunError) -> Json:
        try:
            worded = self._explain(error, self.principal) if self._explain else None
        except Exception:
            log.exception("explain= failed, so the client gets the stock sentence.")
            worded = None
        message = worded or sentence_for(error, sees_all=self._visible is None)
        return {"kind": error.kind, "message": message}

    def refusal(self, raised: Exception) -> Refusal:
        return refusal_for(raised, self.error)

    async def conflict(
        self,
        error: RunError,
        rows: Iterable[Json],
        base: Any,
        current: Snapshot[Any],
        proposed: Any,
    ) -> Json:
        """Describe a conflict, with those of its rows in which this principal can see a change."""
        scenes = {"base": base, "current": version_of(current).value, "proposed": proposed}
        forms = {
            s: await anyio.to_thread.run_sync(self._visible_json, v) for s, v in scenes.items()
        }
        conflicts = []
        for row in rows:
            path = _by_alias(base, forms["base"], row["path"])
            seen = {side: _value_in(form, path) for side, form in forms.items()}
            if seen["base"] != seen["current"]:
                conflicts.append({"path": path} | seen)
        return self._with_conflicts(error, current.revision, conflicts)

    def source_conflict(
        self, error: RunError, rows: Iterable[Json], scene: Any, revision: int
    ) -> Json:
        """Describe a conflict on a Source, with its rows as the commit found them."""
        empty = excerpt(scene)
        form = json_form(empty)
        conflicts = [
            row | {"path": _by_alias(empty, form, row["path"])}
            for row in rows
            if row["base"] != row["current"]
        ]
        return self._with_conflicts(error, revision, conflicts)

    def _with_conflicts(self, error: RunError, revision: int, conflicts: list[Json]) -> Json:
        payload = self.error(error) | {"revision": revision, "conflicts": conflicts}
        if conflicts and payload["message"] == sentence_for(error, sees_all=not self._visible):
            names = ", ".join(describe(tuple(each["path"])) for each in conflicts[:5])
            payload["message"] = f"Someone changed {names} meanwhile. Look and try again."
        return payload

    def refuse_hidden(self, scene: Any, changes: Sequence[steps.DiffStep]) -> None:
        """Refuse a change to something hidden, with the same kind of error as for a missing row."""
        if self._visible and touches_hidden(scene, self.part(scene), changes):
            raise Reject("It changes something that visible= hides from this principal.")

    def restricted(self, run: PlanCapableRun[Any, Any]) -> PlanCapableRun[Any, Any]:
        """Limit the Run's model to what the principal sees, since it would tell them if asked."""
        if self._visible is None:
            return run
        return with_overrides(run, overrides_of(run)._replace(visibility=self))

    def part(self, sealed: Any) -> Any:
        """Return the visible part of a sealed Scene, also sealed."""
        if self._visible is None:
            return sealed
        part = self._visible(fork(sealed), self.principal)
        if part is None:
            raise TypeError("visible= returned None. Return the Scene, less what is hidden.")
        return seal(part)

    def _visible_json(self, sealed: Any) -> Any:
        return json_form(self.part(sealed))


def _by_alias(value: Any, form: Any, path: Sequence[Any]) -> list[str]:
    """Return a row's path as keys of the JSON form, which may use the aliases of fields."""
    keys = []
    for key in path:
        field = shape_of(type(value)).fields.get(key)
        alias = field.alias if field else None
        keys.append(alias if isinstance(form, dict) and alias and alias in form else str(key))
        value, form = child(value, key), _value_in(form, keys[-1:])
    return keys


def _value_in(form: Any, path: Sequence[str]) -> Any:
    for key in path:
        form = child(form, int(key) if isinstance(form, list) and key.isdecimal() else key)
    return None if form is ABSENT else form
