"""The stages of a Run, in order."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sergent.authority.committer import Checked, Committed, Committer, Write
from sergent.authority.ledger import Entry
from sergent.authority.patch import Draft, Patch, Preview
from sergent.authority.rebase import check_patch
from sergent.authority.rehearsal import PlanRules, admit, check_target, rehearse, verify
from sergent.authority.snapshot import Version
from sergent.errors import Failure
from sergent.proposals.context import Context, Inputs
from sergent.proposals.decoding import Misfit
from sergent.proposals.hooks import in_hook, problems_from, refuse_if_any
from sergent.proposals.intent import says_proceed
from sergent.run.configured import AnyRun, Planning
from sergent.run.facts import STEP_OF
from sergent.run.lifecycle import Lifecycle
from sergent.run.model_call import ModelCall
from sergent.run.prompt import Phase, check_prompt_size, render_view, user_text
from sergent.scene.sealing import seal
from sergent.scene.shapes import fork
from sergent_observability import Stage

Approve = Callable[[Preview[Any]], bool | Awaitable[bool]]

NOT_ASKED: Any = object()
"""The answer of a policy's `approve` for a plan that needs no consent."""


class Stages:
    def __init__(
        self,
        run: AnyRun,
        life: Lifecycle,
        committer: Committer | None,
        *,
        approve: Approve | None,
        commit: bool,
        may_be_repeat: bool,
    ) -> None:
        self._run = run
        self._life = life
        self._facts = life.facts
        self._committer = committer
        self._approve = approve
        self._commits = commit
        self._may_be_repeat = may_be_repeat

    async def run(self) -> None:
        life, facts, planning = self._life, self._facts, self._run._prepared.planning
        base = facts.base or await read_base(life, self._committer)
        life.enter("started")
        if self._may_be_repeat and self._commits and planning and await self._has_committed():
            return
        with in_hook:
            view = self._look_at(base)
        life.checkpoint("before_intent")
        if not await self._decide(base, view) or planning is None:
            message = getattr(facts.inputs.intent, "message", None)
            facts.terminal_message = message if isinstance(message, str) and message else None
            return
        patch = self._rehearse(planning, await self._plan(planning, base, view), view)
        approved = self._approve is not None and await ask_approval(life, self._approve, patch)
        life.checkpoint("before_commit")
        if self._commits:
            await self._commit(planning.rules, patch, approved=approved)

    async def _has_committed(self) -> bool:
        """A repeat is answered before the model is paid again, or the plan refused as done."""
        committer, run_id = self._committer, self._facts.inputs.run_id
        if committer is None:
            return False
        if await committer.revision_of(run_id):
            await self._life.in_turn(committer, partial(committer.earlier_commit, run_id))
        if self._facts.committed:
            self._facts.target_chosen = True
            self._life.enter("commit")
        return self._facts.committed is not None

    def _look_at(self, base: Version) -> str:
        run, facts = self._run, self._facts
        check_prompt_size(len(facts.inputs.request), run.limits)
        if facts.inputs.target is None and run.targeting:
            select = run.targeting.select
            target = select(fork(base.value), facts.inputs.request) if select else None
            if target is None:
                message = (
                    "Nothing was selected for this request. Select something, or give target=."
                )
                raise Failure(message, kind="no_target")
            facts.inputs = facts.inputs._replace(target=seal(target))
        facts.target_chosen = True
        if run.view is None and not (run._prepared.intent_phase or run._prepared.planning):
            return ""  # no model will be asked
        try:
            return render_view(run.view, run.limits, base.value, facts.inputs)
        except LookupError:  # a view looks its Target up, so a missing one fails here first
            check_target(run.targeting.exists if run.targeting else None, base.value, facts.inputs)
            raise

    async def _ask(self, phase: Phase, stage: Stage, view: str) -> tuple[ModelCall, dict[str, Any]]:
        life, facts = self._life, self._facts
        life.enter(stage)
        life.checkpoint("before_intent" if stage == "intent_call" else "after_intent_validation")
        text = user_text(view, facts.inputs, with_intent="intent" in facts.calls)
        call = ModelCall(
            phase.request(facts.messages, text, facts.images), stage, life.pieces, life.news
        )
        facts.calls[STEP_OF[stage] or ""] = call
        return call, await call.ask(self._run.model, self._run.limits)

    async def _decide(self, base: Version, view: str) -> bool:
        facts, source, phase = self._facts, self._run.intent, self._run._prepared.intent_phase
        intent = source._proposal
        if phase and source.decoder:
            call, reply = await self._ask(phase, "intent_call", view)
            if "operations" in reply and "operations" not in source.decoder.schema["properties"]:
                raise Misfit(
                    f"It is a plan, and a {source.decoder.name} comes first",
                    "Script one, or configure intent=sg.pass_through_intent_source()",
                )
            intent = call.proposal = source.decoder.decode(reply, source.decoder.name)
        run_id, request, now, metadata, target, _ = facts.inputs
        facts.inputs = Inputs(run_id, request, now, metadata, target, intent)
        self._life.enter("intent")
        if source.check:
            with in_hook:
                scene = fork(base.value)
                context: Context[Any] = Context(facts.inputs, scene, "intent")
                problems = problems_from(source.check, scene, fork(intent), context)
                refuse_if_any(problems, "The Intent was refused")
        proceeds = says_proceed(source, intent)
        facts.proceeds = bool(proceeds) and self._run._prepared.planning is not None
        self._life.checkpoint("after_intent_validation")
        return facts.proceeds

    async def _plan(self, planning: Planning, base: Version, view: str) -> Draft:
        call, reply = await self._ask(planning.phase, "plan_call", view)
        plan = call.proposal = planning.decoder.decode(reply)
        draft = self._facts.draft = Draft(base, self._facts.inputs, plan, reply["operations"])
        self._life.enter("execution_plan")
        if planning.admits:
            with in_hook:
                admit(planning.rules, base.value, plan, draft.inputs)
        return draft

    def _rehearse(self, planning: Planning, draft: Draft, view: str) -> Patch[Any]:
        life, committer, rules, base = self._life, self._committer, planning.rules, draft.base.value
        life.enter("patch")
        if rules.target_exists:
            with in_hook:
                check_target(rules.target_exists, base, draft.inputs)
        life.checkpoint("before_dry_run")
        life.enter("dry_run")
        with in_hook:
            binding = (committer.invariants, rules.invariants) if committer else (rules.invariants,)
            rehearsal = rehearse(rules, base, draft.plan, draft.inputs, binding)
            verify(binding, base, rehearsal.after, rehearsal.changes)
        rows = committer.rows if committer else ()
        self._facts.patch = Patch(draft, rehearsal, view, rows, planning.targets)
        return self._facts.patch

    async def _commit(self, rules: PlanRules, patch: Patch[Any], *, approved: bool) -> None:
        self._life.enter("commit")
        if self._committer is None:
            self._facts.committed = _plain_commit(patch)
            return
        write = patch_write(
            self._committer,
            rules,
            patch,
            self._facts.inputs.metadata,
            stored=False,
            approved=approved,
            may_be_repeat=self._may_be_repeat,
        )
        await self._life.in_turn(self._committer, partial(self._committer.commit, write))


async def ask_approval(life: Lifecycle, approve: Approve, patch: Patch[Any]) -> bool:
    """Whether the Patch was approved, rather than let through unasked. A refusal raises."""
    life.checkpoint("before_commit")
    answer = approve(patch.preview)
    if inspect.isawaitable(answer):
        answer = await answer
    life.checkpoint("before_commit")
    if answer is not True and answer is not NOT_ASKED:
        raise Failure("The change was not approved, and nothing was committed.", kind="declined")
    return answer is True


async def read_base(life: Lifecycle, committer: Committer | None) -> Version:
    assert committer
    life.facts.base = await committer.off_loop(committer.ledger.head)
    return life.facts.base


async def commit_stored(
    life: Lifecycle,
    committer: Committer,
    rules: PlanRules,
    patch: Patch[Any],
    approve: Approve | None,
) -> None:
    """The stages of `commit_patch`. Its dry run is the replay inside the turn."""
    facts = life.facts
    if facts.base is None:
        await read_base(life, committer)
    life.enter("started")
    facts.target_chosen, facts.draft = True, patch._draft
    life.enter("patch")
    if patch.scene_id != committer.scene_id:
        raise Failure(
            f"The Patch is for the Scene {patch.scene_id}, and this authority holds "
            f"{committer.scene_id}. Commit it to the authority that it was planned on.",
            kind="patch_validation",
        )
    facts.patch = patch
    approved = approve is not None and await ask_approval(life, approve, patch)
    life.enter("commit")
    write = patch_write(
        committer,
        rules,
        patch,
        facts.inputs.metadata,
        stored=True,
        approved=approved,
        may_be_repeat=True,
    )
    await life.in_turn(committer, partial(committer.commit, write))


def patch_write(
    committer: Committer,
    rules: PlanRules,
    patch: Patch[Any],
    metadata: Mapping[str, Any],
    *,
    stored: bool,
    approved: bool,
    may_be_repeat: bool,
) -> Write:
    def check(head: Version) -> Checked:
        committer.check_lineage(patch._draft.base, head, may_be_repeat=may_be_repeat)
        return check_patch(committer, rules, patch, head, stored=stored, approved=approved)

    return Write("patch" if stored else "run", patch.run_id, metadata, check, patch, approved)


def _plain_commit(patch: Patch[Any]) -> Committed:
    (base, inputs, _, wire), (value, changes, effects, *_) = patch._draft, patch._rehearsal
    after = Version(value, base.revision + 1, base.scene_id)
    entry = Entry(
        *(after.revision, inputs.run_id, "run", "plain", datetime.now(UTC)),
        *(changes, effects, wire, inputs.metadata, None),
    )
    return Committed(entry, base, after)
