"""A web Run's proposal: submitting it, withdrawing it, and learning that someone committed it."""

import time
from collections.abc import Collection
from typing import Any

from sergent.authority.committer import PendingCommit
from sergent.authority.patch import Patch
from sergent.authority.shared import committer_of
from sergent.errors import Failure, Reject
from sergent.review import Proposals
from sergent.review.proposals import scene_under_review, submit_expiring, withdraw
from sergent.scene.json_form import json_form
from sergent.web.provisional_turn import ExternalCommit
from sergent.web.responses import log


def proposal_ended_error(status: str | None) -> Failure:
    """Return the error of a Run whose proposal has stopped waiting, with this status."""
    if status == "expired":
        return Failure("Nobody answered in time, and nothing was committed.", kind="timeout")
    return Reject("The proposal was answered elsewhere.", kind="declined")


class RunProposal:
    """The proposal that is stored under a Run's ID. Each try's Patch replaces the last one's."""

    def __init__(self, proposals: Proposals[Any], run_id: str, deadline: float) -> None:
        self._proposals, self._run_id, self._deadline = proposals, run_id, deadline
        self._committer = committer_of(scene_under_review(proposals).authority)
        self._table = self._committer.proposals
        self.digest: str | None = None
        """The digest of the stored Patch, or `None` if none could be stored."""

    async def submit(self, patch: Patch[Any]) -> None:
        """Store the Patch. If that fails the Run still waits, but only in this process."""
        self.digest = None
        try:
            if patch.run_id == self._run_id:  # a custom flow may start Runs with other IDs
                await submit_expiring(self._proposals, patch, self._deadline - time.time())
                self.digest = patch.digest
        except ValueError as error:  # as when its Target has no JSON form
            log.info("The Patch of %s cannot be stored. %s", self._run_id, error)
        except Failure as error:
            log.warning("The proposal of %s was not stored. %s", self._run_id, error.message)

    def mark(self, commit: PendingCommit[Any]) -> None:
        """Answer the proposal in the commit's transaction, so that a decline cannot also win."""
        if self.digest is None:
            return
        if not (commit.patch and commit.patch.digest == self.digest):  # from a later try
            self._table.answer(self._run_id, self.digest, None, commit)
        elif not self._table.answer(self._run_id, self.digest, commit.revision, commit):
            raise proposal_ended_error("expired" if time.time() >= self._deadline else None)

    async def withdraw(self, digests: Collection[str] | None) -> ExternalCommit | None:
        """Decline the proposal if its digest is among `digests`. `None` stands for any digest.

        Returns the commit of the Run's ID, if one came first.
        """
        await withdraw(self._proposals, self._run_id, digests)
        if (revision := await self._committer.revision_of(self._run_id)) is None:
            return None
        entry = await self._committer.entry_of(self._run_id)
        return ExternalCommit(revision, tuple(json_form(list(entry.operations))) if entry else ())
