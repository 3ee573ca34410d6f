"""The loop of a Run of several rounds: the model makes calls, is told their outcomes, and goes on.

The calls build up one `PlanBuilder`, as in a Transaction. The loop ends when the model gives up, or
finishes with work that passes the checks. Committing is left to `Stages`.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sergent.authority.call import NOT_ALLOWED, Call, text_of
from sergent.authority.committer import Committer
from sergent.authority.patch import Patch
from sergent.errors import Failure
from sergent.lifecycle.lifecycle import Lifecycle
from sergent.models.request import ModelRequest
from sergent.proposals.decoding import DecodeError
from sergent.proposals.label_resolver import LabelResolver
from sergent.proposals.limits import Limits, exceeded
from sergent.run.configured import PlanCapableRun
from sergent.run.prompt import NEXT, PromptTemplate, user_text
from sergent.run.round_call import RoundCall
from sergent.transaction.call_decoding import decoded_call
from sergent.transaction.plan_builder import PlanBuilder, problems_in


class _Reply(NamedTuple):
    calls: Sequence[Mapping[str, Any]]
    next: str
    message: str


class Rounds:
    def __init__(
        self, run: PlanCapableRun[Any, Any], life: Lifecycle, committer: Committer | None
    ) -> None:
        self._run, self._life, self._facts = run, life, life.facts
        self._work = PlanBuilder(run.toolkit, life.facts, committer)
        self._labels = LabelResolver()
        """Maps labels to keys. Its choices hold for a whole round, even if a call renames a row."""

    async def work_out(self, prompt: PromptTemplate, view: str) -> None:
        """Run the rounds.

        Record the closing message in the facts, and the Patch if there is one.
        """
        facts, most = self._facts, int(self._run.max_rounds or 0)
        if self._run.view is not None:
            self._work.add_view(view)
        self._labels.offer(choices := await self._work.choices(prompt.key_ofs))
        text = user_text(view, facts.inputs, choices, with_intent=bool(facts.model_calls))
        request = prompt.request(facts, text + _rounds_left(most), choices)
        call = None
        try:
            for left in reversed(range(most)):
                call = await self._ask(request, call)
                if (answer := await self._take(call)) is None:
                    return
                if left:
                    answer += await self._choose_anew(prompt) + _rounds_left(left)
                    request = prompt.after(request, call.raw or "", answer, self._labels.choices)
        finally:
            facts.proposed = self._work.proposed()
        raise Failure(
            f"The model did not finish in {most} rounds, and nothing was committed. "
            "Ask for less, or raise max_rounds=.",
            kind="limit_exceeded",
            metadata={"limit": "max_rounds", "allowed": most},
        )

    async def _choose_anew(self, prompt: PromptTemplate) -> str:
        """Refresh the row choices for the next round. Returns their text if they have changed."""
        before, now = self._labels.choices, await self._work.choices(prompt.key_ofs)
        self._labels.offer(now)
        return "" if before.text == now.text else f"\n\n{now.text.rstrip()}"

    async def _ask(self, request: ModelRequest, last: RoundCall | None) -> RoundCall:
        life = self._life
        life.enter("plan_call")
        life.checkpoint("after_intent_validation")
        call = RoundCall(request, "plan_call", life.pieces, life.news)
        if last:
            call.earlier_attempts = last.earlier_attempts + len(last.attempts)
            call.earlier_messages = len(last.request.messages)
        self._facts.model_calls.append(call)
        call.proposal = _read(await call.ask(self._run.model, self._run.limits), self._run.limits)
        life.enter("execution_plan")
        return call

    async def _take(self, call: RoundCall) -> str | None:
        """Act on a reply. Returns what to tell the model, or `None` if the rounds are over."""
        reply, facts, work = call.proposal, self._facts, self._work
        assert isinstance(reply, _Reply)
        if reply.next == "give_up":
            facts.gave_up = True
        else:
            made = await self._make(reply.calls)
            told = _results(made, len(reply.calls))
            if reply.next == "continue":
                return told or 'There were no calls. Make some, or set "next" to "finish".'
            if made and made[-1].error:
                return f"{told}\n{_NOT_FINISHED}"
            if work.has_operations:
                patch = work.patch(untold=len(made))
                if problems := await self._problems_with(patch):
                    return f"{told}\n{problems}\n{_NOT_FINISHED}".lstrip()
                self._life.enter("patch")
                self._life.enter("dry_run")
                facts.patch = patch
        facts.terminal_message = reply.message or None
        call.say(reply.message)
        return None

    async def _make(self, wires: Sequence[Mapping[str, Any]]) -> list[Call]:
        """Make a reply's calls in order, and stop after the first that is refused."""
        made: list[Call] = []
        for wire in wires:
            self._life.checkpoint("before_dry_run")
            operands = dict(wire)
            name = operands.pop("call", None)
            call = decoded_call(self._run.toolkit, name, operands, self._labels)
            made.append(await self._work.make(call))
            if made[-1].error:
                break
        return made

    async def _problems_with(self, patch: Patch[Any]) -> str:
        """What to tell the model if the final checks refuse the work, or else an empty string."""
        problems = problems_in(await self._work.refusals(patch))
        if problems and self._run._overrides.visibility:
            return NOT_ALLOWED
        return (
            f"Your changes cannot be saved as they are: {'; '.join(problems)}" if problems else ""
        )


_NOT_FINISHED = (
    "So the work is not finished, and the person has not had your message. "
    "The calls that were not refused still stand: do not make them again. Go on, or give up."
)


def _read(reply: Mapping[str, Any], limits: Limits) -> _Reply:
    calls, next_, message = reply.get("calls"), reply.get("next"), reply.get("message", "")
    if not (
        reply.keys() <= set(_Reply._fields)
        and isinstance(calls, list)
        and all(isinstance(each, dict) for each in calls)
        and next_ in NEXT
        and isinstance(message, str)
    ):
        raise DecodeError(
            f'It must hold just "calls", a list of objects, "next", one of {", ".join(NEXT)}, '
            'and "message", a text'
        )
    if len(calls) > limits.max_operations:
        found = f"The reply has {len(calls):,} calls"
        raise exceeded(limits, "max_operations", found, "Split the request")
    return _Reply(calls, next_, message)


def closing_message(reply: str) -> str | None:
    """The message for the person in the text of a round's reply, or `None` if it has none."""
    try:
        return _read(json.loads(reply), Limits(max_operations=sys.maxsize)).message or None
    except (ValueError, DecodeError):
        return None


def _results(made: Sequence[Call], asked: int) -> str:
    lines = [f"{number}. {call.name}: {text_of(call)}" for number, call in enumerate(made, 1)]
    if len(made) < asked:
        lines.append(f"The calls after number {len(made)} were skipped.")
    return "\n".join(["Results:", *lines]) if lines else ""


def _rounds_left(left: int) -> str:
    return "\n\nThis is your last round: finish, or give up." if left == 1 else ""
