"""Acting for a principal where there is no policy."""

from contextlib import AbstractAsyncContextManager
from typing import Any

from sergent.authority.edits import Edit
from sergent.authority.history import Commit
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.policy import Forbidden, Principal
from sergent.policy.caller import Caller
from sergent.policy.grants import signature
from sergent.run.handle import RunHandle

Authority = SharedSceneAuthority[Any]


def made_by(commit: Commit, principal: Principal) -> bool:
    return all(commit.metadata.get(key) == value for key, value in signature(principal).items())


class Unrestricted(Caller):
    """What the app needs of a policy's `Actor`. It may do anything but undo another's commit."""

    def __init__(self, principal: Principal) -> None:
        self._principal = principal
        self._metadata = signature(principal)

    @property
    def principal(self) -> Principal:
        return self._principal

    async def start(
        self, run: Any, scene: Any, request: str, **options: Any
    ) -> RunHandle[Any, Any]:
        options["metadata"] = {**(options.get("metadata") or {}), **self._metadata}
        return await super().start(run, scene, request, **options)

    def _edit(
        self, authority: Authority, base: Snapshot[Any], metadata: None, run_id: str | None
    ) -> AbstractAsyncContextManager[Edit[Any]]:
        return authority._aedit(base, self._metadata, run_id)

    async def undo(self, authority: Authority, revision: int, *, run_id: str | None) -> int:
        [commit] = await authority.ahistory(after=revision - 1, limit=1)
        if not made_by(commit, self._principal):
            raise Forbidden("Only your own commits can be undone.")
        return await authority.aundo(revision, metadata=self._metadata, run_id=run_id)
