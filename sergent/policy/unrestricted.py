"""`Unrestricted`: what the servers and the command use in place of an `Actor` without a policy."""

from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from sergent.authority.edits import Edit
from sergent.authority.history import Commit
from sergent.authority.ledger import Entry
from sergent.authority.shared import SharedSceneAuthority, open_edit
from sergent.authority.snapshot import Snapshot
from sergent.policy.actor import Actor, guard_of
from sergent.policy.caller import Caller
from sergent.policy.grants import Forbidden, Principal, author_metadata
from sergent.run.handle import RunHandle
from sergent.transaction.begin import begin
from sergent.transaction.toolkit import Toolkit
from sergent.transaction.transaction import Transaction

Authority = SharedSceneAuthority[Any]


def made_by(commit: Commit | Entry, principal: Principal) -> bool:
    """Tell whether a commit's metadata names `principal`.

    Unlike a policy, this takes a missing `tenant` key to mean no tenant, since the application may
    have written the metadata itself.
    """
    return all(
        commit.metadata.get(key) == value for key, value in author_metadata(principal).items()
    )


class Unrestricted(Caller):
    """Has the methods of an `Actor`, but no policy behind them.

    It names its principal, if it has one, as the author of each write. That principal may do
    anything except undo someone else's commit.
    """

    def __init__(self, principal: Principal | None) -> None:
        self._principal = principal
        self._metadata = author_metadata(principal) if principal else {}

    @property
    def principal(self) -> Principal | None:
        return self._principal

    async def start(
        self, run: Any, scene: Any, request: str, **options: Any
    ) -> RunHandle[Any, Any]:
        return await super().start(run, scene, request, **self._with_author(**options))

    def begin(
        self, toolkit: Toolkit[Any], authority: Authority, request: str = "", **options: Any
    ) -> AbstractAsyncContextManager[Transaction[Any]]:
        return begin(toolkit, authority, request, **self._with_author(**options))

    def _edit(
        self, authority: Authority, base: Snapshot[Any], metadata: None, run_id: str | None
    ) -> AbstractAsyncContextManager[Edit[Any]]:
        return open_edit(authority, base, self._metadata, run_id)

    async def undo(self, authority: Authority, revision: int, **options: Any) -> int:
        if self._principal:
            [commit] = await authority.ahistory(after=revision - 1, limit=1)
            await self._check_undo(commit)
        return await authority.aundo(revision, **self._with_author(**options))

    async def _check_undo(self, commit: Commit) -> None:
        if self._principal and not made_by(commit, self._principal):
            raise Forbidden("Only your own commits can be undone.")

    def _with_author(
        self, metadata: Mapping[str, Any] | None = None, **options: Any
    ) -> dict[str, Any]:
        return options | {"metadata": {**(metadata or {}), **self._metadata}}


def acting_on(authority: Authority, actor: Actor | Unrestricted | None) -> Actor | Unrestricted:
    """Check that `actor` suits `authority`, and return it. For `None`, return an `Unrestricted`."""
    if not isinstance(actor, Actor | Unrestricted | None):
        raise TypeError(f"actor= is what policy.acting_as(principal) returns, not {actor!r}.")
    if isinstance(actor, Actor) and authority not in actor._tenants:
        raise ValueError("The actor's policy does not govern this Scene. Use policy.authority().")
    if not isinstance(actor, Actor) and guard_of(authority):
        raise ValueError("A policy governs this Scene. Give actor=policy.acting_as(principal).")
    return actor or Unrestricted(None)
