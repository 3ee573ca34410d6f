"""`Caller`: the interface through which flows and sessions start Runs and commit Patches."""

from collections.abc import Iterable, Mapping
from typing import Any

from sergent.authority.patch import Patch
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.lifecycle.result import RunResult
from sergent.policy.grants import Principal
from sergent.run.handle import RunHandle
from sergent.run.invoke import commit_patch, invoke_run
from sergent_observability import Observer


class Caller:
    """Calls the engine directly, for no principal. The subclass `Actor` adds a policy."""

    @property
    def principal(self) -> Principal | None:
        return None

    async def read(self, authority: SharedSceneAuthority[Any]) -> Snapshot[Any]:
        return await authority.aread()

    async def start(
        self, run: Any, scene: Any, request: str, **options: Any
    ) -> RunHandle[Any, Any]:
        return invoke_run(run, scene, request, **options)

    async def commit_patch(
        self,
        run: Any,
        authority: SharedSceneAuthority[Any],
        patch: Patch[Any],
        *,
        approve: Any = None,
        metadata: Mapping[str, Any] | None = None,
        observers: Iterable[Observer] = (),
    ) -> RunResult[Any, Any]:
        return await commit_patch(
            run, authority, patch, approve=approve, metadata=metadata, observers=observers
        )

    async def _has_declined(self, digest: str) -> bool:
        """Tell whether a reviewer has declined the Patch that has this digest."""
        return False


NOBODY = Caller()
"""The caller that is used when no `actor=` is given."""
