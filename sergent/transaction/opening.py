"""The start of every Run and Transaction: checking its arguments, and finding its base."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from sergent.authority.committer import Committer, Repeat
from sergent.authority.patch import Patch, plan_of
from sergent.authority.rehearsal import Invariants
from sergent.authority.shared import SharedSceneAuthority, base_version, committer_of
from sergent.authority.snapshot import Snapshot, Version, own_version, version_of
from sergent.authority.source import call_hooks
from sergent.ids import UnusedId, check_id, random_id
from sergent.lifecycle.facts import Facts
from sergent.lifecycle.lifecycle import Lifecycle
from sergent.proposals.context import KEYS, Inputs, sealed_metadata
from sergent.proposals.hooks import check_hook
from sergent.proposals.limits import Limits
from sergent.scene.sealing import seal, seal_scene
from sergent.scene.validation import SceneType
from sergent.transaction.overrides import Overrides
from sergent.transaction.targeting import Targeting, selected
from sergent.transaction.toolkit import Toolkit, checked_observers
from sergent.tuples import new_tuple
from sergent_observability import Observer


def checked_inputs(
    request: str,
    target: object,
    run_id: str | None,
    now: datetime | None,
    metadata: Mapping[str, Any] | None,
) -> Inputs:
    if not isinstance(request, str):
        raise TypeError(f"The request is a str, not {type(request).__name__}.")
    if now is not None and not (isinstance(now, datetime) and now.tzinfo):
        raise ValueError("now= is a datetime with a time zone, such as datetime.now(UTC).")
    run_id = random_id("run") if run_id is None else str(check_id("run_id", run_id))
    metadata = sealed_metadata(metadata)
    target = None if target is None else seal(target)
    return new_tuple(Inputs, (run_id, request, now or datetime.now(UTC), metadata, target, None))


def may_have_committed(run_id: str | None) -> bool:
    return run_id is not None and type(run_id) is not UnusedId


def check_approve(approve: object) -> None:
    if approve is not None:
        check_hook("approve=", approve, "preview", may_await=True)


def check_toolkit(kit: object) -> None:
    if not isinstance(kit, Toolkit):
        raise TypeError(
            f"The first argument is a Toolkit, not {type(kit).__name__}. "
            "Make one with sg.configure_toolkit, or give run.toolkit."
        )


def check_offers(kit: Toolkit[Any], patch: Patch[Any]) -> None:
    """Raise `ValueError` if the Patch uses an Operation or a lookup that `kit` lacks."""
    proposed, offered = plan_of(patch), {*kit.operations, *kit.lookups}
    asked = [
        call.request for call in proposed.calls or () if call.request is not None and not call.error
    ]
    if unknown := {
        type(each).__name__ for each in (*proposed.plan, *asked) if type(each) not in offered
    }:
        raise ValueError(
            f"This Run does not offer {', '.join(sorted(unknown))}. "
            "Use the Patch's own Run or Toolkit."
        )


def new_life(
    facts: Facts, own: tuple[Observer, ...], observers: Iterable[Observer], timeout: Any
) -> Lifecycle:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise ValueError(f"timeout= is a number of seconds, not {timeout!r}.")
    return Lifecycle(facts, own + checked_observers(observers) if observers else own, timeout)


def resolve_scene(
    wanted: SceneType, scene: object, base: Snapshot[Any] | None, run_id: str
) -> tuple[Committer | None, Version | None]:
    """Turn the `scene` argument into a committer and a base.

    The committer is `None` unless `scene` is an authority. The base is `None` if it has yet to be
    read from a store.
    """
    committer, version = None, None
    if isinstance(scene, SharedSceneAuthority):
        committer = committer_of(scene)
        if base is not None:
            version = base_version(committer, base)
        elif not committer.does_io:
            version = committer.ledger.head()
    elif base is not None:
        raise ValueError("base= needs a SharedSceneAuthority. Pass the Snapshot as the Scene.")
    elif isinstance(scene, Snapshot):
        given = version_of(scene)  # dropping the origin detaches it from its authority
        version = given._replace(value=wanted.with_tables(given.value), origin=None)
    else:
        version = own_version(wanted.with_tables(seal_scene(scene)), 0, f"scene_{run_id[-32:]}")
    if version and not wanted.fits(version.value):
        raise TypeError(f"This Run is for a {wanted}, not a {type(version.value).__name__}.")
    if (
        committer
        and not version
        and not committer.invariants.scene_type.serves_as(wanted.annotation)
    ):
        raise TypeError(f"This Run is for a {wanted}, not a {committer.invariants.scene_type}.")
    return committer, version


def check_scene_type(kit: Toolkit[Any], authority: SharedSceneAuthority[Any]) -> None:
    """Raise `TypeError` if the authority holds another type of Scene than the Toolkit is for."""
    resolve_scene(kit._rules.invariants.scene_type, authority, None, "")


def invariants_for(kit: Toolkit[Any], committer: Committer | None) -> Sequence[Invariants]:
    """The types and checks that a plan must satisfy: the authority's, then the Toolkit's own."""
    own = kit._rules.invariants
    return (committer.invariants, own) if committer else (own,)


async def read_base(facts: Facts, committer: Committer | None) -> Version:
    if facts.base is None:
        assert committer
        facts.base = await committer.off_loop(committer.ledger.head)
    return facts.base


async def go_back_if_committed(facts: Facts, committer: Committer | None) -> None:
    """If this Run ID has committed, use that commit's base and its new keys.

    A retry then gets the same answers to the same calls, and is recognized as a repeat.
    """
    if not (committer and (revision := await committer.revision_of(facts.inputs.run_id))):
        return
    made = await committer.off_loop(Repeat(revision, committer.ledger, committer.source).rebuilt)
    facts.base = made.before
    if KEYS in made.entry.metadata:
        metadata = {KEYS: made.entry.metadata[KEYS], **facts.inputs.metadata}
        facts.inputs = facts.inputs._replace(metadata=metadata)


async def choose_target(
    facts: Facts, targeting: Targeting[Any] | None, overrides: Overrides, limits: Limits
) -> None:
    if targeting and facts.inputs.target is None:
        base, request = facts.base, facts.inputs.request
        assert base
        target = await call_hooks(
            base,
            limits.max_rows_read,
            lambda: selected(targeting, overrides.visible(base.value), request),
        )
        facts.inputs = facts.inputs._replace(target=target)
    facts.target_chosen = True
