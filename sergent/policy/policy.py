"""`Policy`: a deployment's ceiling, its principals' grants, and the Scenes that they govern."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from sergent.authority.committer import PendingCommit
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import check_revision
from sergent.authority.source import Source
from sergent.errors import Conflict
from sergent.policy.actor import Actor, Tenants
from sergent.policy.audit import AuditEntry, entry_for
from sergent.policy.grants import Grant, Principal, check_name, grant_as_json
from sergent.policy.guard import Guard, Rules
from sergent.policy.stores import MemoryPolicyStore, PolicyStore, SqlPolicyStore
from sergent.proposals.hooks import Problems, check_hooks

S = TypeVar("S")

_NOTHING = Grant()


class Policy:
    """A principal may do what both `ceiling` and their grant allow; with none stored, `default`.

    With `multi_tenant`, every principal and Scene belongs to a tenant, the store must be named,
    and no model client takes its key from the environment unasked.
    """

    def __init__(
        self,
        *,
        ceiling: Grant,
        default: Grant = _NOTHING,
        store: MemoryPolicyStore | SqlPolicyStore | None = None,
        multi_tenant: bool = False,
    ) -> None:
        if not (isinstance(ceiling, Grant) and isinstance(default, Grant)):
            raise TypeError("ceiling= and default= are each a Grant(operations=[...]).")
        if store is None and multi_tenant:
            raise ValueError("A multi-tenant policy has no default store. Give store=.")
        if not isinstance(store, PolicyStore | None):
            raise TypeError(
                "store= is SqlPolicyStore(sql_store) or MemoryPolicyStore(), "
                f"not {type(store).__name__}."
            )
        self._rules = Rules(store=store or MemoryPolicyStore(), ceiling=ceiling, default=default)
        self._multi_tenant = multi_tenant
        self._tenants = Tenants()

    @overload
    def authority(
        self,
        scene: Source[S],
        *,
        name: str | None = ...,
        tenant: str | None = ...,
        guards: Iterable[Callable[[PendingCommit[S]], Problems]] = ...,
        **options: Any,
    ) -> SharedSceneAuthority[S]: ...
    @overload
    def authority(
        self,
        scene: S,
        *,
        name: str | None = ...,
        tenant: str | None = ...,
        guards: Iterable[Callable[[PendingCommit[S]], Problems]] = ...,
        **options: Any,
    ) -> SharedSceneAuthority[S]: ...
    def authority(
        self,
        scene: Any,
        *,
        name: str | None = None,
        tenant: str | None = None,
        guards: Iterable[Callable[[PendingCommit[S]], Problems]] = (),
        **options: Any,
    ) -> SharedSceneAuthority[S]:
        """A `SharedSceneAuthority`, with its `options`, to which only this policy's actors commit.

        It is kept where the policy is. Two tenants' Scenes of one name are two Scenes.
        """
        self._check_tenant(tenant)
        if "store" in options:
            raise TypeError(
                "A governed Scene is kept with its audit trail. "
                "Give the store to the policy, as Policy(store=SqlPolicyStore(store))."
            )
        authority = SharedSceneAuthority(
            scene,
            name=name if tenant is None or name is None else json.dumps([tenant, name]),
            guards=(*check_hooks("guards=", guards, "commit"), Guard(self._rules, tenant)),
            store=self._rules.store._scenes,
            **options,
        )
        self._tenants[authority] = tenant
        return authority

    def acting_as(self, principal: Principal) -> Actor:
        """The way to read and write as `principal`. It does no I/O, so make one per request."""
        return Actor(self._rules, self._tenants, self._checked(principal))

    async def grant_of(self, principal: Principal) -> tuple[Grant, int]:
        """A principal's grant, before the ceiling, and its version: 0 while it is the default."""
        self._checked(principal)
        grant, version = await self._rules.store._call(lambda records: records.grant(principal))
        return grant or self._rules.default, version

    async def set_grant(
        self, principal: Principal, grant: Grant, *, version: int, by: str | None = None
    ) -> int:
        """Replace the grant that has `version`, or raise `Conflict`. Returns the new version.

        It binds every commit from then on. `by` tells the audit trail who made the change.
        """
        if not isinstance(grant, Grant):
            raise TypeError(f"Give a Grant, not {grant!r}. To revoke everything, give Grant().")
        if by is not None:
            check_name("by=", by)
        following = check_revision("version", version) + 1
        details = {"grant": grant_as_json(grant), "version": following, "by": by}
        entry = entry_for("granted", self._checked(principal), details=details)
        if not await self._rules.store._call(
            lambda records: records.replace_grant(principal, grant, version, entry), writes=True
        ):
            raise Conflict(
                f"The grant of {principal.id!r} is not at version {version}. "
                "Read it again with grant_of, and decide anew."
            )
        return following

    async def audit(
        self, *, tenant: str | None = None, after: int = 0, limit: int = 1000
    ) -> list[AuditEntry]:
        """Up to `limit` decisions that follow the position `after`, oldest first."""
        self._check_tenant(tenant)
        page = check_revision("after", after), check_revision("limit", limit)
        return await self._rules.store._call(lambda records: records.trail(tenant, *page))

    def _checked(self, principal: Principal) -> Principal:
        if not isinstance(principal, Principal):
            raise TypeError(f'Give a Principal, such as Principal("ann"), not {principal!r}.')
        self._check_tenant(principal.tenant)
        return principal

    def _check_tenant(self, tenant: str | None) -> None:
        if self._multi_tenant:
            check_name("Under a multi-tenant policy, tenant=", tenant)
        elif tenant is not None:
            raise ValueError("tenant= keeps nothing apart without Policy(multi_tenant=True).")
