"""Running cases, several at a time, through the caching client."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import anyio
import attrs

import sergent as sg
from sergent.lifecycle.blocking import block_on
from sergent.models import CachingModel, CallListener, ModelError, ModelReply, ModelRequest
from sergent.models.usage import usage_of
from sergent.policy.grants import wire_names
from sergent.run.configured import AnyRun, with_models
from sergent.transaction.overrides import overrides_of
from sergent.transaction.toolkit import checked_observers
from sergent_harness.errors import InputError
from sergent_harness.evals.cases import Case
from sergent_harness.evals.judge import problems_with
from sergent_harness.fetched_json import fetched_from_json, note_on
from sergent_harness.files import read_json
from sergent_harness.outside_answers import answering
from sergent_harness.playback import CAUSED_BY_REQUEST, Playback, in_zone, load_target, withholding
from sergent_harness.records.schema import TypedTarget
from sergent_harness.scene_json import scene_from_json


@attrs.frozen
class Verdict:
    """Whether one eval case passed, and why not.

    Attributes:
        case: The case.
        result: The result of its Run.
        usage: What the replies used when they were first made, even if they came from the cache.
            `result.usage` is what this evaluation spent.
        problems: Each way in which the Run did not do what the case expects.
    """

    case: Case
    result: sg.RunResult[Any, Any]
    usage: sg.Usage
    problems: tuple[str, ...]

    @property
    def passed(self) -> bool:
        """Whether there are no problems."""
        return not self.problems


@attrs.frozen
class Evaluation:
    """The outcome of running some eval cases.

    Attributes:
        verdicts: One for each case, in the order of the cases.
    """

    verdicts: tuple[Verdict, ...]

    @property
    def pass_rate(self) -> float:
        """The share of the cases that passed, from 0 to 1."""
        return sum(verdict.passed for verdict in self.verdicts) / len(self.verdicts)

    def check(self, *, min_pass_rate: float = 1.0) -> None:
        """Fail a test unless enough cases passed.

        Args:
            min_pass_rate: The smallest share of the cases that must pass.

        Raises:
            AssertionError: Fewer passed. The message lists every problem.
        """
        __tracebackhide__ = True
        if self.pass_rate < min_pass_rate:
            lines = [f"{each.case}: {text}" for each in self.verdicts for text in each.problems]
            raise AssertionError("\n".join([f"{self.pass_rate:.0%} of the cases passed.", *lines]))


def evaluate(
    run: AnyRun,
    cases: Iterable[Case],
    *,
    cache: str | os.PathLike[str] | None = None,
    offline: bool = False,
    concurrency: int = 8,
    observers: Iterable[sg.Observer] = (),
) -> Evaluation:
    """Run eval cases, and judge each by what it expects. It blocks.

    Each case runs on a Scene of its own, with no authority.

    Example:
        ```python
        evaluate(run, load_cases("cases.json"), cache=".sergent-cache").check()
        ```

    Args:
        run: The configured Run to evaluate.
        cases: The cases, as `load_cases` gives them.
        cache: A folder in which the model's replies are kept for later evaluations.
        offline: Call no model. A case whose reply is not in the cache fails.
        concurrency: How many cases run at once.
        observers: Observers to use in place of the Run's own.

    Returns:
        A verdict for each case, in order. A case that fails raises nothing.

    Raises:
        InputError: There are no cases, or a case's Scene, Target, zone or withheld Operations do
            not suit the Run. No model has been called then.
        ValueError: `concurrency` is below 1.
    """
    return block_on(partial(aevaluate, **locals()))


async def aevaluate(
    run: AnyRun,
    cases: Iterable[Case],
    *,
    cache: str | os.PathLike[str] | None = None,
    offline: bool = False,
    concurrency: int = 8,
    observers: Iterable[sg.Observer] = (),
) -> Evaluation:
    """Run eval cases, and judge each by what it expects. This is `evaluate` for async code.

    Args:
        run: The configured Run to evaluate.
        cases: The cases, as `load_cases` gives them.
        cache: A folder in which the model's replies are kept for later evaluations.
        offline: Call no model. A case whose reply is not in the cache fails.
        concurrency: How many cases run at once.
        observers: Observers to use in place of the Run's own.

    Returns:
        A verdict for each case, in order. A case that fails raises nothing.

    Raises:
        InputError: There are no cases, or a case's Scene, Target, zone or withheld Operations do
            not suit the Run. No model has been called then.
        ValueError: `concurrency` is below 1.
    """
    if concurrency < 1:
        raise ValueError(f"concurrency= is at least 1, not {concurrency!r}.")
    # Every case is read before any is paid for.
    listed = [(case, list[str]()) for case in cases]
    prepared = [
        (case, _arguments(run, case, not_recorded), not_recorded) for case, not_recorded in listed
    ]
    if not prepared:
        raise InputError("There are no cases to evaluate.")
    run = with_models(
        run, partial(CachingModel, folder=cache, on_miss="fail" if offline else "call")
    )
    watchers = checked_observers(observers)
    waiting = enumerate(prepared)
    verdicts: dict[int, Verdict] = {}

    async def work() -> None:
        for index, (case, arguments, not_recorded) in waiting:
            playback = [] if case.replies is None else [Playback(run.model.name, case.replies)]
            calls, offered = _Calls(), withholding(run, case.withheld)
            overrides = overrides_of(offered)
            if case.answers is not None:
                # Only a model that is really asked may come up with a lookup of its own.
                overrides = answering(
                    overrides, case.answers, fetch_others=not (playback or offline)
                )
            meter = partial(_Meter, calls, playback[0] if playback else None)
            metered = with_models(
                offered, meter, observers=[*playback, *watchers], overrides=overrides
            )
            result = await sg.invoke_run(metered, **arguments, task_group=tasks)
            usage, unanswered = calls.usage, calls.unanswered
            problems = tuple(problems_with(result, usage, case.expect, unanswered=unanswered))
            if problems and not_recorded:
                problems += (note_on(not_recorded, "the case"),)
            verdicts[index] = Verdict(case, result, usage, problems)

    async with anyio.create_task_group() as tasks:
        for _ in range(min(concurrency, len(prepared))):
            tasks.start_soon(work)
    return Evaluation(tuple(verdicts[index] for index in range(len(prepared))))


def _arguments(run: AnyRun, case: Case, not_recorded: list[str]) -> dict[str, Any]:
    offered = wire_names(getattr(run, "operations", ()))
    if case.withheld and not set(case.withheld) < offered:
        raise InputError(
            f"The case {case.name!r} withholds {', '.join(case.withheld)}. Name only some of the "
            f"Run's Operations, which are: {', '.join(sorted(offered)) or 'none'}."
        )
    data = read_json(case.scene_file) if case.scene_file else case.scene
    source = case.scene_file or f"The Scene of the case {case.name!r}"
    target = None if case.target is None else TypedTarget(type=case.target_type, value=case.target)
    if case.fetched is None:
        scene = scene_from_json(run.scene_type, data, source)
    else:
        scene = fetched_from_json(run.scene_type, data, case.fetched, source, not_recorded)
    return {
        "scene": scene,
        "request": case.request,
        "target": load_target(run, target),
        "messages": [sg.Message(turn.role, turn.content) for turn in case.messages],
        "now": case.now and in_zone(case.now, case.zone, f"The case {case.name!r}"),
        "metadata": case.metadata,
        "run_id": case.run_id or sg.run_id_from(f"eval/{case.name}"),
    }


@attrs.define
class _Calls:
    """What came of one case's model calls, including those of `with_lookups`."""

    usage: sg.Usage = attrs.Factory(sg.Usage)
    unanswered: bool = False


class _Meter:
    """Adds up usage. A cached reply counts as first billed, so `max_cost` is tested every time."""

    def __init__(self, calls: _Calls, playback: Playback | None, model: sg.ModelClient) -> None:
        self.name = model.name
        self._calls = calls
        self._model = playback or model

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        reply, answered = None, False
        try:
            reply, answered = await self._model.complete(request, listener), True
            return reply
        except ModelError as error:
            reply, answered = error.reply, error.kind in CAUSED_BY_REQUEST
            raise
        finally:
            self._calls.usage += usage_of(reply and attrs.evolve(reply, cached=False))
            self._calls.unanswered = not answered
