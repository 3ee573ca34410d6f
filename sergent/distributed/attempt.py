"""One attempt at a queued Run. Each repeats the one before, as far as that one got."""

from functools import partial
from typing import Any

from sergent.authority.shared import SharedSceneAuthority
from sergent.distributed.recording import RecordedModel, Recording
from sergent.policy.caller import Caller
from sergent.run.handle import RunHandle
from sergent.session.job import Job


class Attempt(Job):
    handle: RunHandle[Any, Any] | None = None
    """Of the latest Run."""

    def __init__(
        self,
        run_id: str,
        authority: SharedSceneAuthority[Any],
        caller: Caller,
        recording: Recording,
        first_base: int | None,
    ) -> None:
        """Without `first_base`, the first Run takes the latest revision, as a later one does."""
        super().__init__(run_id, authority, caller, lambda handle: setattr(self, "handle", handle))
        self._recording, self._first_base = recording, first_base
        recording.begin(self.cancel)

    async def start(
        self, run: Any, scene: Any, request: str, **options: Any
    ) -> RunHandle[Any, Any]:
        if scene is self._authority and options.get("base") is None:
            revision, self._first_base = self._first_base, None
            if revision is None:
                # Read outside the step, or DBOS would keep a passing outage as its answer.
                latest = (await scene.aread()).revision
                revision = await self._recording.noted(["base"], partial(_given, latest))
            options["base"] = await scene.aread(revision=revision)
        model = RecordedModel(run.model, self._recording)
        run = run.evolve(model=model, _host=run._host._replace(fetch=self._recording.fetch))
        return await super().start(run, scene, request, **options)


async def _given(revision: int) -> int:
    return revision
