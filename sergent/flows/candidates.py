"""Best of N: several plans rehearsed on one Snapshot, and one of them committed."""

import inspect
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from copy import copy
from datetime import UTC, datetime
from functools import partial
from typing import Any, Generic, TypeVar

import anyio.lowlevel
import attrs

from sergent.authority.patch import Patch, Preview, plan_of, rehearsal_of, set_closing_message
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.authority.source import call_hooks
from sergent.flows.compose import run_concurrently
from sergent.flows.result import FlowResult, FlowStep
from sergent.flows.scope import flow
from sergent.flows.single_run import caller_for, invoke
from sergent.policy import Actor
from sergent.policy.narrowing import ScopedModel
from sergent.proposals.hooks import check_hook
from sergent.proposals.intent import I
from sergent.proposals.limits import check_count
from sergent.run.configured import PlanCapableRun, with_models
from sergent.scene.fingerprint import fingerprint
from sergent.scene.shapes import fork
from sergent.scene.source_scene import pages_in
from sergent.transaction.toolkit import checked_observers
from sergent_observability import Observer

S = TypeVar("S")
CandidateResult = FlowResult[Any, Any]


@attrs.frozen
class Candidate(Generic[S]):
    """A plan that passed its dry run. `best_of` gives one to its `score` function.

    Attributes:
        patch: The plan's Patch, with its Operations and its preview.
    """

    patch: Patch[S]

    @property
    def scene(self) -> S:
        """A copy of the Scene as this plan would leave it."""
        scene: S = fork(rehearsal_of(self.patch).after)
        return scene


async def best_of(
    run: PlanCapableRun[S, I],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str,
    *,
    n: int = 3,
    score: Callable[[Candidate[S]], float | Awaitable[float]] | None = None,
    limit: int = 8,
    step: FlowStep = invoke,
    actor: Actor | None = None,
    approve: Callable[[Preview[S]], bool | Awaitable[bool]] | None = None,
    commit: bool = True,
    observers: Iterable[Observer] = (),
    **options: Any,
) -> FlowResult[S, I]:
    """Ask for several plans on the same Snapshot, and commit only the best.

    Without `score` the plans vote, and the most common list of Operations wins. A tie goes to the
    earlier candidate.

    Example:
        ```python
        chosen = await best_of(run, board, "Tidy the board", n=5)
        print(chosen.result.status, chosen.usage.cost)
        ```

    Args:
        run: The configured Run.
        scene: An authority, or a Scene or Snapshot, which is not changed. For a Source, give the
            authority.
        request: What the person asks for.
        n: How many plans to ask for.
        score: A sync or async function from a `Candidate` to a number. The highest wins.
        limit: How many candidates may be under way at once.
        step: The flow that makes each candidate. It is called like `invoke`.
        actor: Whom to act for, under a policy.
        approve: Called with the preview of the winner alone. Return True to commit it.
        commit: With False, nothing is committed, and the result has the winner's Patch.
        observers: Observers of every candidate and of the commit.
        **options: The other options of `invoke_run`, except `run_id` and `task_group`.

    Returns:
        The winner's result, with all the Runs. If every candidate failed, the first failure.

    Raises:
        TypeError: `run` cannot plan, `run_id` was given, or `score` returned no number.
        ValueError: `approve` was given with `commit=False`, or `n` or `limit` is below 1.
    """
    _check_arguments(run, score, approve, commit, options)
    caller = caller_for(actor)
    authority = _authority_for(run, scene)
    observers = checked_observers(observers)
    options |= {key: tuple(options[key]) for key in ("images", "messages") if key in options}
    options |= {
        "base": options.get("base") or await caller.read(authority),
        "now": options.get("now") or datetime.now(UTC),
        "commit": False,
        "actor": actor,
        "observers": observers,
    }
    scopes = [f"candidate {index}" for index in range(check_count("n=", n))]
    runs = [with_models(run, partial(ScopedModel, scope=scope)) for scope in scopes]
    steps = [partial(step, each, authority, request, **options) for each in runs]
    with flow() as whole:
        results = []
        for outcome in await run_concurrently("best_of", steps, limit):
            if isinstance(outcome, Exception):
                raise outcome
            results.append(outcome)
        winner = await _by_score(run, results, score) if score else _by_vote(results)
        result = winner.result
        if commit and result.patch and not result.error:
            await anyio.lowlevel.checkpoint_if_cancelled()
            patch = copy(result.patch)
            set_closing_message(patch, result.terminal_message)
            with flow("best_of[commit]"):
                result = await caller.commit_patch(
                    run, authority, patch, approve=approve, observers=observers
                )
    return attrs.evolve(winner, result=result, runs=whole.runs)


def _check_arguments(
    run: object, score: object, approve: object, commit: bool, options: dict[str, Any]
) -> None:
    if not isinstance(run, PlanCapableRun):
        raise TypeError(f"best_of takes a plan-capable Run, not {type(run).__name__}.")
    for name, hook, given in (("score=", score, "candidate"), ("approve=", approve, "preview")):
        if hook is not None:
            check_hook(name, hook, given, may_await=True)
    if approve is not None and not commit:
        raise ValueError("With commit=False there is nothing to approve.")
    if options.get("run_id") is not None:
        raise TypeError(
            "Each candidate has a Run ID of its own, so best_of takes no run_id=. To commit at "
            "most once, give commit=False, keep the winner's Patch, and use commit_patch."
        )


def _authority_for(run: PlanCapableRun[Any, Any], scene: object) -> SharedSceneAuthority[Any]:
    if isinstance(scene, SharedSceneAuthority):
        return scene
    value, revision = (scene.scene, scene.revision) if isinstance(scene, Snapshot) else (scene, 0)
    if pages_in(value):  # it is a Source's, and a new authority would fetch every row of it
        raise TypeError(
            "On a Source, best_of takes the authority. Give a Snapshot as base=, and "
            "commit=False to change nothing."
        )
    return SharedSceneAuthority(value, scene_type=run.scene_type, revision=revision)


def _by_vote(results: Sequence[CandidateResult]) -> CandidateResult:
    """Choose the most common plan. Stopping at the Intent counts as one; failures have no vote."""
    voters = [each for each in results if not each.result.error]
    ballots = [fingerprint(each.result.patch and each.result.patch.operations) for each in voters]
    if not voters:
        return results[0]
    [(favourite, _)] = Counter(ballots).most_common(1)
    return voters[ballots.index(favourite)]


async def _by_score(
    run: PlanCapableRun[Any, Any],
    results: Sequence[CandidateResult],
    score: Callable[[Candidate[Any]], Any],
) -> CandidateResult:
    scored = []
    for each in results:
        if (patch := each.result.patch) and not each.result.error:
            if (base := plan_of(patch).base).fetches:
                points = await call_hooks(base, run.limits.max_rows_read, score, Candidate(patch))
            else:
                points = score(Candidate(patch))
            points = await points if inspect.isawaitable(points) else points
            if not hasattr(points, "__float__") or math.isnan(points):
                raise TypeError(f"score= must return a number, and returned {points!r}.")
            scored.append((points, each))
    return max(scored, key=lambda pair: pair[0])[1] if scored else _by_vote(results)
