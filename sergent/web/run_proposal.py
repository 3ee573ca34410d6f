"""A web Run's proposal: submitting it, withdrawing it, and learning that someone committed it."""

import time
from collections.abc import Collection
from typing import Any

from sergent.authority.committer import PendingCommit
from sergent.authority.patch import Patch
from sergent.errors import Failure, Reject
from sergent.review import Proposals
from sergent.scene.json_form import json_form
from sergent.web.provisional_turn import ExternalCommit
from sergent.web.responses import log


def proposal_ended_error(status: str | None) -> Failure:
    """Why a Run cannot commit a proposal that no longer waits."""
    if status == "expired":
        return Failure("Nobody answered in time, and nothing was committed.", kind="timeout")
    return Reject("The proposal was answered elsewhere.", kind="declined")


class RunProposal:
    """One after another, each try's Patch waits under the Run's ID."""

    def __init__(self, proposals: Proposals[Any], run_id: str, deadline: float) -> None:
        self._proposals, self._run_id, self._deadline = proposals, run_id, deadline
        self._table, self._committer = proposals._table, proposals._committer
        self.digest: str | None = None
        """Of the Patch that a commit has to answer. One that could not be stored has none."""

    async def submit(self, patch: Patch[Any]) -> None:
        """If that fails, the Run still waits, but only for its owner, and for this process."""
        self.digest = None
        try:
            if patch.run_id == self._run_id:  # or it is of a Run that the step made up
                await self._proposals._submit(patch, self._deadline - time.time())
                self.digest = patch.digest
        except ValueError as error:  # as when its Target has no JSON form
            log.info("The Patch of %s cannot be stored. %s", self._run_id, error)
        except Failure as error:
            log.warning("The proposal of %s was not stored. %s", self._run_id, error.message)

    def mark(self, commit: PendingCommit[Any]) -> None:
        """In the commit's transaction, so that it and a decline cannot both win."""
        if self.digest is None:
            return
        if not (commit.patch and commit.patch.digest == self.digest):  # a later try needed no yes
            self._table.answer(self._run_id, self.digest, None, commit)
        elif not self._table.answer(self._run_id, self.digest, commit.revision, commit):
            raise proposal_ended_error("expired" if time.time() >= self._deadline else None)

    async def withdraw(self, digests: Collection[str] | None) -> ExternalCommit | None:
        """End it, if it has one of these digests. Returns any commit that has come first."""

        def decline() -> None:
            row = self._table.get(self._run_id)
            if row and row.status == "waiting" and (digests is None or row.digest in digests):
                self._table.answer(row.id, row.digest, None)

        await self._proposals._blocking(decline)
        if (revision := await self._committer.revision_of(self._run_id)) is None:
            return None
        entry = await self._committer.entry_of(self._run_id)
        return ExternalCommit(revision, tuple(json_form(list(entry.operations))) if entry else ())
