"""Finishing a Run that another process began. Only its stored log and proposal are left of it."""

from typing import Any

import attrs

from sergent.authority.patch import set_closing_message
from sergent.authority.shared import SharedSceneAuthority
from sergent.flows import flow
from sergent.flows.result import FlowResult, decided_by
from sergent.lifecycle.facts import Facts
from sergent.lifecycle.lifecycle import Stopped
from sergent.lifecycle.result import RunResult
from sergent.policy import Actor
from sergent.review import Proposal
from sergent.run.configured import PlanCapableRun, prepared_of
from sergent.transaction.opening import checked_inputs, new_life, read_base, resolve_scene
from sergent.web.run_proposal import proposal_ended_error
from sergent.web.served_run import ServedRun
from sergent_observability import Progress


class Takeover:
    """Provides the flow for such a Run: it waits for an answer to the proposal, and commits it.

    If the Run has no current proposal, it is cancelled, as it would be at a shutdown.
    """

    def __init__(
        self,
        served: ServedRun,
        run: PlanCapableRun[Any, Any],
        proposal: Proposal | None,
        orders: list[str],
    ) -> None:
        self._served, self._run = served, run
        log = served.log
        log.skip_unsaved_ids()
        served.is_taken_over = served.is_accepted = True
        digest = log.latest_preview
        is_current = digest and (log.waits_for or digest in log.answers)
        self._proposal = proposal if proposal and is_current and proposal.digest == digest else None
        if self._proposal is None:
            served.is_interrupted = True
            log.stop_waiting()
        served.apply_orders(orders)  # first: a commit may be due to its owner's approval
        if self._proposal:
            served.proposal.digest = self._proposal.digest
            owner_said_no = not (log.waits_for or log.answers.get(self._proposal.digest))
            if self._proposal.status != "waiting" and not owner_said_no:
                served.proposal_ended(self._proposal.digest, self._proposal.status)

    async def step(
        self, _: object, authority: SharedSceneAuthority[Any], request: str, **options: Any
    ) -> FlowResult[Any, Any]:
        served, actor = self._served, self._served.viewer.actor
        # The wait gets a Lifecycle, so that it can be cancelled and time out as a Run does.
        facts = Facts(checked_inputs(request, None, served.run_id, None, None), "")
        committer, facts.base = resolve_scene(
            prepared_of(self._run).scene_type, authority, None, ""
        )

        async def wait() -> None:
            await read_base(facts, committer)
            if self._proposal is None:
                raise Stopped
            is_approved = await served.answer_to(self._proposal.digest)
            if self._proposal.patch is None:  # the last process had withdrawn it
                raise proposal_ended_error(self._proposal.status)
            facts.patch = self._run.load_patch(self._proposal.patch)
            if not is_approved:
                if isinstance(actor, Actor):
                    await actor.decline(authority, facts.patch)
                raise proposal_ended_error("declined")

        with flow() as whole:
            # An answer that came in time stands, however late the Run is taken over.
            life = new_life(facts, (), (), options["timeout"] if served.log.waits_for else None)
            await life.drive(wait)
            result = life.result
            if facts.patch and not facts.error:
                set_closing_message(
                    facts.patch, (served.log.provisional or {}).get("message") or None
                )
                result = await actor.commit_patch(
                    self._run, authority, facts.patch, approve=lambda _: True, observers=[self]
                )
        assert result
        return decided_by(result, whole.runs)

    # These two observe `commit_patch`, which has its own Run ID and repeats the earlier stages.

    def progress(self, snapshot: Progress, /) -> None:
        if snapshot.stage == "commit":
            self._served.progress(attrs.evolve(snapshot, run_id=self._served.run_id))

    def finished(self, result: RunResult[Any, Any], /) -> None:
        self._served.finished(result)
