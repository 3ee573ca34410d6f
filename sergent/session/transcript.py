"""A session's stored form. Each change reads it, alters it, and saves it by compare-and-set."""

import json
from collections.abc import Callable
from typing import Any, Literal, Self

import attrs
from pydantic import BaseModel, ConfigDict

from sergent.errors import Failure
from sergent.ids import derived_id, random_id
from sergent.models.usage import Usage
from sergent.policy import Principal
from sergent.session.stores import SessionStore
from sergent.session.turns import StoredUsage, Turn

_ADDED_IN_V2 = ("found", "patch")


class Lease(BaseModel, frozen=True, defer_build=True):
    """A turn's claim on its session. It ends at `until`, a Unix time, in case its process dies."""

    turn: str
    until: float


class Transcript(BaseModel):
    """Everything that is stored of one session."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    format: Literal["sergent.session.v1", "sergent.session.v2"]
    turns: tuple[Turn, ...] = ()
    usage: StoredUsage = Usage()
    lease: Lease | None = None
    # What `configure` has changed. `None` leaves it to the Run.
    model: str | None = None
    instructions: str | None = None
    operations: tuple[str, ...] | None = None

    def evolve(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def as_text(self) -> str:
        """Return the JSON, in format v1 if that loses nothing, so that 0.1.0 can read it."""
        stored = self.model_dump()
        is_new = any(turn[key] for turn in stored["turns"] for key in _ADDED_IN_V2)
        for turn in [] if is_new else stored["turns"]:
            for key in _ADDED_IN_V2:
                del turn[key]
        return json.dumps(stored | {"format": f"sergent.session.v{1 + is_new}"}, default=str)

    def is_leased_to(self, turn: Turn) -> bool:
        return self.lease is not None and self.lease.turn == turn.id

    def with_replaced(self, *revised: Turn) -> Self:
        """Replace the turns that have the same IDs as these."""
        by_id = {turn.id: turn for turn in revised}
        return self.evolve(turns=tuple(by_id.get(turn.id, turn) for turn in self.turns))

    def with_finished(self, turn: Turn) -> Self:
        """Record a turn's outcome and cost, and drop its lease.

        A turn that was cleared while it ran stays cleared, but its cost is counted.
        """
        lease = None if self.is_leased_to(turn) else self.lease
        if any(old.id == turn.id and old.outcome == "committed" for old in self.turns):
            return self.evolve(lease=lease)  # a repeat: keep the first, fuller record
        for old in self.turns:
            if old.id == turn.id and old.outcome == "unfinished":  # perhaps in another process
                turn = turn.model_copy(update={"started_at": old.started_at})
        return self.with_replaced(turn).evolve(usage=self.usage + turn.usage, lease=lease)

    def with_started(self, turn: Turn) -> Self:
        """Add a turn that is starting.

        If its ID is there already, the turn is being taken again, and keeps its place. But if it
        had ended without a commit, and other turns followed or its request differs, the old turn
        gets a new ID and this one goes last.
        """
        for old in self.turns:
            if old.id == turn.id:
                is_latest = old is self.turns[-1] and old.request == turn.request
                if is_latest or old.outcome in ("unfinished", "committed"):
                    return self
        earlier = (
            old.model_copy(update={"id": random_id("turn")}) if old.id == turn.id else old
            for old in self.turns
        )
        return self.evolve(turns=(*earlier, turn))


@attrs.frozen
class StoredSession:
    """Reads and updates one session in a store."""

    store: SessionStore
    session_id: str
    owner: Principal | None

    @property
    def digest(self) -> str:
        """Identifies the session in Run Records, without revealing its ID or its owner."""
        owner = self.owner and (self.owner.tenant, self.owner.id)
        return derived_id("conversation", ascii((owner, self.session_id)))

    async def read(self) -> Transcript:
        return (await self._load())[1]

    async def update(
        self, change: Callable[[Transcript], Transcript], *, create: bool = True
    ) -> Transcript:
        """Save `change(transcript)`, and return the transcript as it was before.

        `change` is called again if another writer came first. Without `create`, a session that does
        not exist is left so.
        """
        while True:
            seen, before = await self._load()
            if seen is None and not create:
                return before
            text = change(before).as_text()
            if await self.store.save(self.session_id, text, expected=seen, owner=self.owner):
                return before

    async def _load(self) -> tuple[str | None, Transcript]:
        try:
            text = await self.store.load(self.session_id, owner=self.owner)
            if text is None:
                return None, Transcript(format="sergent.session.v1")
            return text, Transcript.model_validate(json.loads(text))
        except (ValueError, RecursionError) as error:
            raise Failure(
                f"The session {self.session_id!r} is damaged, or is from a later release. It is "
                "left as it is. Upgrade Sergent, restore it, or delete it from its store.",
                kind="session_unreadable",
            ) from error
