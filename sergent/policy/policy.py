"""`Policy`: the grants of a deployment's principals, and the Scenes that those grants govern."""

import json
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

from sergent.authority.committer import PendingCommit
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import check_whole_number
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
    """The rules for who may change some Scenes, with an audit trail of each decision.

    A principal may do what both `ceiling` and their own grant allow.

    Example:
        ```python
        policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations=[MoveCard]))
        board, ann = policy.authority(Board()), policy.acting_as(Principal("ann"))
        ```

    Args:
        ceiling: The most that any principal may do.
        default: The grant of a principal who has none stored. By default it allows nothing.
        store: Where the grants, the audit trail and the Scenes are kept. By default, in memory.
        multi_tenant: Whether every principal and Scene belongs to a tenant. Then `store` is
            required, and model clients do not fall back on API keys from the environment.

    Raises:
        TypeError: An argument is of the wrong type.
        ValueError: `multi_tenant` is set, and there is no `store`.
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
        """Make a `SharedSceneAuthority` to which only this policy's actors can commit.

        The Scene is kept in the policy's store.

        Args:
            scene: The first value of the Scene, or a Source.
            name: The Scene's name, which a SQL store requires. The same name in two tenants is two
                Scenes.
            tenant: The tenant that owns the Scene, under a multi-tenant policy.
            guards: Your own guards. They run before the policy's.
            **options: The other options of `SharedSceneAuthority`, except `store`.

        Returns:
            The new authority.

        Raises:
            TypeError: `store=` was given.
            ValueError: `tenant` is missing under a multi-tenant policy, or is given under another.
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
        """Get an actor that reads and writes as `principal`.

        This does no I/O, so you can call it for each request.

        Args:
            principal: A principal whom your application has authenticated.

        Returns:
            The actor.

        Raises:
            ValueError: The principal has no tenant under a multi-tenant policy, or has one under
                another.
        """
        return Actor(self._rules, self._tenants, self._checked(principal))

    async def grant_of(self, principal: Principal) -> tuple[Grant, int]:
        """Read a principal's grant, before the ceiling is applied.

        Args:
            principal: Whose grant to read.

        Returns:
            The grant and its version, which `set_grant` needs. If none is stored, the default grant
            and 0.
        """
        self._checked(principal)
        grant, version = await self._rules.store._call(lambda records: records.grant(principal))
        return grant or self._rules.default, version

    async def set_grant(
        self, principal: Principal, grant: Grant, *, version: int, by: str | None = None
    ) -> int:
        """Replace a principal's grant. It binds every later commit, even of a Run under way.

        Args:
            principal: Whose grant to replace.
            grant: The new grant. `Grant()` revokes everything.
            version: The version that `grant_of` returned, or 0 for a first grant.
            by: Who made the change, for the audit trail.

        Returns:
            The new version.

        Raises:
            Conflict: The stored grant is not at `version`, because someone has changed it.
            Failure: The audit trail could not be written (`audit_failed`), so nothing changed.
        """
        if not isinstance(grant, Grant):
            raise TypeError(f"Give a Grant, not {grant!r}. To revoke everything, give Grant().")
        if by is not None:
            check_name("by=", by)
        following = check_whole_number("version", version) + 1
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
        """Read a page of the audit trail.

        Args:
            tenant: Whose trail to read, under a multi-tenant policy.
            after: The `position` of the last entry that you have, or 0 to read from the start.
            limit: The most entries to return.

        Returns:
            The entries, oldest first.

        Raises:
            ValueError: `tenant` is missing under a multi-tenant policy, or is given under another.
        """
        self._check_tenant(tenant)
        page = check_whole_number("after", after), check_whole_number("limit", limit)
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


def governs(policy: Policy, authority: SharedSceneAuthority[Any]) -> bool:
    """Whether `policy.authority` made this authority."""
    return authority in policy._tenants
