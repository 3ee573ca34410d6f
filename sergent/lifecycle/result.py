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

S = TypeVar("S")


class RunResult(Generic[S, I]):
    """The frozen outcome of a Run. Its values are copies, made when first read."""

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
        """The Scene of a successful Run. Otherwise it raises `RunFailed`."""
        if self.error:
            raise RunFailed(self.error)
        return self.scene

    @property
    def run_id(self) -> str:
        return self._facts.inputs.run_id

    @property
    def status(self) -> Status:
        assert self._facts.status
        return self._facts.status

    @property
    def stage(self) -> Stage:
        """The last stage reached."""
        return self._facts.stage

    @property
    def committed(self) -> bool:
        """Whether a commit stands. A stop, and `commit=False`, succeed without one."""
        return self._facts.committed is not None

    @cached_property
    def base(self) -> Snapshot[S]:
        """What the Run planned on. It raises `RunFailed` if the Run never got to read its store."""
        return snapshot_of(self._base())

    @cached_property
    def scene(self) -> S:
        """The committed Scene, or without a commit the base."""
        committed = self._facts.committed
        scene: S = fork((committed.after if committed else self._base()).value)
        return scene

    @property
    def revision(self) -> int:
        return self._facts.revision

    @cached_property
    def intent(self) -> I | None:
        intent: I | None = fork(self._facts.inputs.intent)
        return intent

    @cached_property
    def proposed(self) -> tuple[Mapping[str, Any], ...]:
        """The Operations as the model wrote them, even if they were then refused."""
        return fork(tuple(self._facts.proposed.wire)) if self._facts.proposed else ()

    @property
    def patch(self) -> Patch[S] | None:
        """The plan, if it passed its dry run."""
        return self._facts.patch

    @property
    def changes(self) -> Changes:
        if (made := self._facts.committed) is None:
            return NO_CHANGES
        return changes_between(made.before.value, made.after.value, made.entry.changes)

    @cached_property
    def effects(self) -> tuple[Effect, ...]:
        return fork(self._facts.committed.entry.effects) if self._facts.committed else ()

    @cached_property
    def error(self) -> RunError | None:
        return fork(self._facts.error)

    @property
    def citations(self) -> tuple[Citation, ...]:
        """The sources that its lookups gave, each once."""
        return citations_in(self._facts.calls)

    @cached_property
    def usage(self) -> Usage:
        return sum((call.usage for call in self._facts.model_calls), Usage())

    @property
    def _spent(self) -> Usage:
        """`usage` is unknown once a call is cut off, but what came before has been billed."""
        attempts = (attempt for call in self._facts.model_calls for attempt in call.attempts)
        return known_total(usage_of(attempt.reply) for attempt in attempts)

    @property
    def terminal_message(self) -> str | None:
        """The model's closing message, or that of an Intent at which the Run ended."""
        return self._facts.terminal_message

    @property
    def terminal_metadata(self) -> Mapping[str, Any]:
        return self._facts.terminal_metadata

    @cached_property
    def run_record(self) -> RunRecord:
        return assemble(self._facts)

    @cached_property
    def observer_errors(self) -> tuple[RunError, ...]:
        return fork(self._observer_errors)

    # What the Run was given, so that an observer can keep enough to run it again.

    @property
    def request(self) -> str:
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
        return self._facts.messages

    @property
    def now(self) -> datetime:
        return self._facts.inputs.now

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        return fork(self._facts.inputs.metadata)

    def _base(self) -> Version:
        if self._facts.base is None:
            assert self.error
            raise RunFailed(self.error)
        return self._facts.base
