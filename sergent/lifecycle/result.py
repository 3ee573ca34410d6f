"""What came of a Run or a Transaction."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from sergent.authority.call import citations_in
from sergent.authority.patch import Patch
from sergent.authority.snapshot import Snapshot, Version, snapshot_of
from sergent.errors import RunFailed
from sergent.lifecycle.facts import Facts
from sergent.lifecycle.record import assemble
from sergent.models.request import Message
from sergent.models.usage import Usage, known_total, usage_of
from sergent.proposals.context import Effect
from sergent.proposals.intent import I
from sergent.proposals.lookup import Citation
from sergent.scene.changes import NO_CHANGES, Changes, changes_between
from sergent.scene.shapes import fork
from sergent_observability import RunError, RunRecord, Stage, Status
from sergent_observability.observers import known_usage

S = TypeVar("S")


class RunResult(Generic[S, I]):
    """The outcome of a Run or a Transaction. It is frozen, and the values that it gives are copies.

    `status` says whether it succeeded, and `error` why not. Success does not imply a change, since
    a model may decide not to act, so read `committed` and `changes` too.

    Example:
        ```python
        result = sg.run_blocking(run, board, "Finish c1")
        print(result.error.message if result.error else result.changes.unified_diff())
        ```
    """

    _facts: Facts
    _observer_errors: tuple[RunError, ...]

    def __init__(self, facts: Facts, observer_errors: tuple[RunError, ...]) -> None:
        self.__dict__["_facts"], self.__dict__["_observer_errors"] = facts, observer_errors

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A RunResult is frozen.")

    def __repr__(self) -> str:
        error = f", {self.error.kind}: {self.error.message}" if self.error else ""
        return f"<RunResult {self.status} at {self.stage}, revision {self.revision}{error}>"

    def unwrap(self) -> S:
        """Give the Scene, or raise if the Run did not succeed.

        Returns:
            The same value as `scene`.

        Raises:
            RunFailed: The Run failed or was cancelled.
        """
        if self.error:
            raise RunFailed(self.error)
        return self.scene

    @property
    def run_id(self) -> str:
        """The ID of the Run or Transaction."""
        return self._facts.inputs.run_id

    @property
    def status(self) -> Status:
        """How it ended: `"success"`, `"failure"` or `"cancelled"`."""
        assert self._facts.status
        return self._facts.status

    @property
    def stage(self) -> Stage:
        """The last stage that it reached, from `"queued"` to `"commit"`."""
        return self._facts.stage

    @property
    def committed(self) -> bool:
        """Whether there is a commit.

        A Run succeeds without one if its Intent says to stop, if its model gives up, or with
        `commit=False`.
        """
        return self._facts.committed is not None

    @cached_property
    def base(self) -> Snapshot[S]:
        """The Snapshot that the Run planned on.

        Raises:
            RunFailed: The Run ended before it had read the Scene from its store.
        """
        return snapshot_of(self._base())

    @cached_property
    def scene(self) -> S:
        """The Scene as the commit left it or, without a commit, as the Run found it.

        Raises:
            RunFailed: The Run ended before it had read the Scene from its store.
        """
        committed = self._facts.committed
        scene: S = fork((committed.after if committed else self._base()).value)
        return scene

    @property
    def revision(self) -> int:
        """The revision of `scene`."""
        return self._facts.revision

    @cached_property
    def intent(self) -> I | None:
        """The Run's Intent, or `None` if it formed none."""
        intent: I | None = fork(self._facts.inputs.intent)
        return intent

    @cached_property
    def proposed(self) -> tuple[Mapping[str, Any], ...]:
        """The Operations that were proposed, as JSON, even if the plan was then refused."""
        return fork(tuple(self._facts.proposed.wire)) if self._facts.proposed else ()

    @property
    def patch(self) -> Patch[S] | None:
        """The plan with its preview, or `None` if no plan passed its dry run.

        After `commit=False`, give it to `commit_patch` or store its `to_json()`.
        """
        return self._facts.patch

    @property
    def changes(self) -> Changes:
        """What the commit changed. It is empty without a commit."""
        if (made := self._facts.committed) is None:
            return NO_CHANGES
        return changes_between(made.before.value, made.after.value, made.entry.changes)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        """What the committed Operations emitted, for you to carry out.

        Without a commit there are none.
        """
        return fork(self._facts.committed.entry.effects) if self._facts.committed else ()

    @cached_property
    def error(self) -> RunError | None:
        """Why it failed or was cancelled, with a `kind` and a `message`, or `None` on success."""
        return fork(self._facts.error)

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that its lookups gave, each once."""
        return citations_in(self._facts.calls)

    @cached_property
    def usage(self) -> Usage:
        """The number of model calls, their tokens and their cost."""
        return sum((call.usage for call in self._facts.model_calls), Usage())

    @property
    def terminal_message(self) -> str | None:
        """The model's message for the person, or `None`.

        It is the closing message of a Run of several rounds, or the `message` of an Intent at which
        the Run stopped.
        """
        return self._facts.terminal_message

    @property
    def terminal_metadata(self) -> Mapping[str, Any]:
        """Why a successful Run made no new commit, in three special cases. Otherwise it is empty.

        - `repeated`: its Run ID had committed before, and this result describes that commit.
        - `gave_up`: the model of a Run of several rounds gave up.
        - `unchanged`: the web app left out a plan that would have changed nothing.
        """
        return self._facts.terminal_metadata

    @cached_property
    def run_record(self) -> RunRecord:
        """The full account of the Run: its steps, prompts, replies and timings."""
        return assemble(self._facts)

    @cached_property
    def observer_errors(self) -> tuple[RunError, ...]:
        """What the observers raised. These errors have no effect on the outcome."""
        return fork(self._observer_errors)

    # What the Run was given, so that an observer can keep enough to run it again.

    @property
    def request(self) -> str:
        """The request that the Run was given."""
        return self._facts.inputs.request

    @cached_property
    def target(self) -> Any:
        """The Target, or `None` if it is the whole Scene."""
        return fork(self._facts.inputs.target)

    @property
    def target_given(self) -> bool:
        """Whether the caller passed `target=`, rather than leave it to the Run's Targeting."""
        return self._facts.target_given

    @property
    def messages(self) -> tuple[Message, ...]:
        """The earlier messages of the conversation that the model was shown."""
        return self._facts.messages

    @property
    def now(self) -> datetime:
        """The time that hooks read as `context.now`."""
        return self._facts.inputs.now

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        """The Run's metadata. Keys that start with `sergent.` are Sergent's own."""
        return fork(self._facts.inputs.metadata)

    def _base(self) -> Version:
        if self._facts.base is None:
            assert self.error
            raise RunFailed(self.error)
        return self._facts.base


def facts_of(result: RunResult[Any, Any]) -> Facts:
    return result._facts


def spent_by(result: RunResult[Any, Any]) -> Usage:
    """What is known to have been billed, even if a call was cut off and `usage` is unknown."""
    attempts = (attempt for call in result._facts.model_calls for attempt in call.attempts)
    return known_total(usage_of(attempt.reply) for attempt in attempts)


known_usage.register(RunResult, spent_by)
