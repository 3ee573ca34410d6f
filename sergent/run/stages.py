"""The course of one Run, from reading its base to its commit.

1. Read the base. If this Run ID has committed already, end with that commit.
2. Choose the Target, and render the view.
3. Get the Intent, and end there if it says to stop.
4. Get the plan, in one reply or in rounds, and try it on a fork. That gives a Patch.
5. Ask for approval, and commit.

Each step records what it finds in the Run's `Facts`, and fails by raising. `Lifecycle.drive` then
turns the facts and any exception into the result.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from sergent.authority.committer import Committer
from sergent.authority.patch import ProposedPlan
from sergent.authority.rehearsal import check_target
from sergent.authority.snapshot import Version
from sergent.authority.source import call_hooks
from sergent.lifecycle.committing import Approve, commit_rehearsed, end_if_unchanged
from sergent.lifecycle.lifecycle import Lifecycle
from sergent.lifecycle.model_call import ModelCall
from sergent.lifecycle.pacing import is_crowded, wait_in_queue
from sergent.lifecycle.repeats import RunIdUse
from sergent.models.client import ModelClient
from sergent.proposals.choices import NO_CHOICES
from sergent.proposals.context import Context, Inputs
from sergent.proposals.decoding import DecodeError, ModelDecoder, PlanDecoder
from sergent.proposals.hooks import problems_from, refuse_if_any
from sergent.proposals.intent import fixed_intent_of, says_proceed
from sergent.proposals.label_resolver import LabelResolver
from sergent.run.configured import AnyRun, PlanCapableRun
from sergent.run.lookup_rounds import run_lookup_rounds
from sergent.run.lookup_view import ASKED
from sergent.run.prompt import PromptTemplate, check_prompt_size, user_text
from sergent.run.rounds import Rounds
from sergent.scene.shapes import fork
from sergent.transaction.one_plan import rehearse_plan
from sergent.transaction.opening import choose_target, read_base
from sergent.transaction.toolkit import rules_of
from sergent.transaction.view import render_view
from sergent.tuples import new_tuple
from sergent_observability import Stage


class Stages:
    def __init__(
        self,
        run: AnyRun,
        life: Lifecycle,
        committer: Committer | None = None,
        approve: Approve | None = None,
        commit: bool = False,
        use: RunIdUse = "new",
    ) -> None:
        self._run = run
        self._life = life
        self._facts = life.facts
        self._committer = committer
        self._approve = approve
        self._commits = commit
        self._use = use
        self._in_rounds = type(run) is PlanCapableRun and run.max_rounds is not None

    async def run(self) -> None:
        run, life, facts = self._run, self._life, self._facts
        planning = run._prepared.planning
        if is_crowded():
            await wait_in_queue()
        base = facts.base or await read_base(facts, self._committer)
        life.enter("started")
        may_be_repeat = self._use != "new" and self._commits and planning
        if may_be_repeat and await self._has_committed():
            return
        facts.partly_hidden = run._overrides.visibility is not None
        facts.withheld = run._overrides.withheld
        check_prompt_size(len(facts.inputs.request), run.limits)

        # What the Run is about, and what the model is shown.
        max_rows = run.limits.max_rows_read
        if run.targeting:
            await choose_target(facts, run.targeting, run._overrides, run.limits)
            if facts.partly_hidden or self._in_rounds:  # the model may act before any dry run
                await call_hooks(base, max_rows, self._check_target, base)
        facts.target_chosen = True
        if run._lookup_rounds and ASKED not in facts.inputs.metadata:  # a replay has its answers
            await run_lookup_rounds(run, run._lookup_rounds, life, _stages_of)
        view = await call_hooks(base, max_rows, self._render_view, base)

        # The Intent, which may end the Run.
        life.checkpoint("before_intent")
        if not await self._decide(base, view) or planning is None:
            message = getattr(facts.inputs.intent, "message", None)
            facts.terminal_message = message if isinstance(message, str) and message else None
            return

        # The plan and its rehearsal, which leave a Patch in the facts.
        if self._in_rounds:
            assert isinstance(run, PlanCapableRun)
            await Rounds(run, life, self._committer).work_out(planning.prompt, view)
        else:
            decoder = rules_of(planning.toolkit).decoder
            call, reply = await self._ask(run.model, planning.prompt, decoder, "plan_call", view)
            plan = call.proposal = decoder.decode(reply)
            proposed = ProposedPlan(base, facts.inputs, plan, reply["operations"])
            await rehearse_plan(planning.toolkit, life, self._committer, proposed, view)

        # The approval and the commit.
        if facts.patch and self._commits:
            rules = rules_of(planning.toolkit)
            if self._committer and not run._overrides.commits_unchanged:  # as in the web app
                await end_if_unchanged(life, self._committer, rules)
            await commit_rehearsed(life, self._committer, rules, self._approve, self._use)
        else:
            life.checkpoint("before_commit")

    async def _has_committed(self) -> bool:
        """Whether this Run ID has committed before.

        If so, that commit is put in the facts. Asking first saves a model call, and a plan that
        would be refused because its work is already done.
        """
        committer, run_id = self._committer, self._facts.inputs.run_id
        if committer is None:
            return False
        if await committer.revision_of(run_id):
            await self._life.under_commit_lock(committer, partial(committer.earlier_commit, run_id))
        if self._facts.committed:
            self._facts.target_chosen = True
            self._life.enter("commit")
        return self._facts.committed is not None

    def _check_target(self, base: Version) -> None:
        if targeting := self._run.targeting:
            check_target(
                targeting.exists, self._run._overrides.visible(base.value), self._facts.inputs
            )

    def _render_view(self, base: Version) -> str:
        """Render the view, or return an empty string if no model will be shown one."""
        run, prepared = self._run, self._run._prepared
        asks_a_model = prepared.intent_prompt or prepared.planning
        if prepared.view is None and (self._in_rounds or not asks_a_model):
            return ""
        try:
            visible = run._overrides.visible(base.value)
            return render_view(prepared.view, run.limits, visible, self._facts.inputs)
        except LookupError:  # the view may have failed because the Target is missing
            self._check_target(base)
            raise

    async def _ask(
        self,
        model: ModelClient,
        prompt: PromptTemplate,
        decoder: ModelDecoder[Any] | PlanDecoder,
        stage: Stage,
        view: str,
    ) -> tuple[ModelCall, Mapping[str, Any]]:
        """Call the model.

        Returns the call, and its reply with each row's label replaced by its key.
        """
        run, life, facts, choices = self._run, self._life, self._facts, NO_CHOICES
        life.enter(stage)
        life.checkpoint("before_intent" if stage == "intent_call" else "after_intent_validation")
        if prompt.key_ofs and (base := facts.base):
            max_rows = run.limits.max_rows_read
            choices = await call_hooks(
                base, max_rows, run._overrides.choices, prompt.key_ofs, base.value
            )
        text = user_text(view, facts.inputs, choices, with_intent=bool(facts.model_calls))
        request = prompt.request(facts, text, choices)
        call = ModelCall(request, stage, life.pieces, life.news)
        facts.model_calls.append(call)
        reply = await call.ask(model, run.limits)
        if prompt.key_ofs:
            call.with_keys = decoder.with_keys(reply, LabelResolver(choices))
        return call, call.with_keys or reply

    async def _decide(self, base: Version, view: str) -> bool:
        """Get the Intent and check it. Returns whether the Run goes on to a plan."""
        facts, source, prompt = self._facts, self._run.intent, self._run._prepared.intent_prompt
        intent = fixed_intent_of(source)
        if prompt and source.decoder:
            model = source.model or self._run.model
            call, reply = await self._ask(model, prompt, source.decoder, "intent_call", view)
            if "operations" in reply and "operations" not in source.decoder.schema["properties"]:
                raise DecodeError(
                    f"It is a plan, and a {source.decoder.name} comes first",
                    "Script one, or configure intent=sg.pass_through_intent_source()",
                )
            intent = call.proposal = source.decoder.decode(reply, source.decoder.name)
        run_id, request, now, metadata, target, _ = facts.inputs
        facts.inputs = new_tuple(Inputs, (run_id, request, now, metadata, target, intent))
        facts.intent_text = self._run._prepared.intent_text
        self._life.enter("intent")
        if source.check:
            scene, max_rows = fork(base.value), self._run.limits.max_rows_read
            context: Context[Any] = Context(facts.inputs, scene, "intent")
            problems = await call_hooks(
                base, max_rows, problems_from, source.check, scene, fork(intent), context
            )
            refuse_if_any(problems, "The Intent was refused")
        proceeds = says_proceed(source, intent)
        facts.proceeds = bool(proceeds) and self._run._prepared.planning is not None
        self._life.checkpoint("after_intent_validation")
        return facts.proceeds


def _stages_of(run: AnyRun, life: Lifecycle) -> Callable[[], Awaitable[None]]:
    return Stages(run, life).run
