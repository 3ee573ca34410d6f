"""Draws the next job: a new one, one that is in doubt, or one that was acknowledged long ago."""

import itertools
import random

from benchmarks.soak.model import Model
from benchmarks.soak.work import Job

KINDS = {"edit": 10, "run": 4, "erase": 1, "prune": 1}
ROWS = 12
LONGEST_TAIL = 40
"""The most revisions that a prune leaves."""


class Planner:
    def __init__(self, model: Model, chance: random.Random) -> None:
        self.retries: list[Job] = []
        self._model, self._chance = model, chance
        self._numbers = itertools.count(1)
        self._live = [self._new_row() for _ in range(ROWS)]
        self._removed: list[str] = []

    def draw(self, favoured: str) -> Job:
        """Half of the jobs are of the kind `favoured`, so that a writer soon meets its end."""
        chance, answered = self._chance, self._model.answers
        if self.retries:
            return self.retries.pop()
        if favoured in KINDS and chance.random() < 0.5:
            return self._new(favoured)
        if chance.random() < 0.15:  # but not an erase that found no row, and so has no commit
            return chance.choice([job for job, answer in answered.items() if answer is not None])
        return self._new(*chance.choices(list(KINDS), list(KINDS.values())))

    def _new(self, kind: str) -> Job:
        chance, head = self._chance, self._model.head
        job = Job(next(self._numbers), kind, known=head)
        if kind == "prune":
            return job._replace(before=max(0, head - chance.randrange(LONGEST_TAIL)))
        if kind == "erase" and (rows := self._erasable()):
            row = chance.choice(rows)
            if row in self._removed:
                self._removed.remove(row)
            elif chance.random() < 0.4:
                return job._replace(row=row, past_only=True)
            else:
                self._retire(row)
            return job._replace(row=row)
        row = chance.choice(self._live)
        if kind == "edit" and chance.random() < 0.05:
            self._retire(row)
            self._removed = [*self._removed[-2:], row]
            return job._replace(row=row, removes=True)
        return job._replace(kind="edit" if kind == "erase" else kind, row=row)

    def _erasable(self) -> list[str]:
        """Rows that have been written, and that no other erase is about to take."""
        written = {job.row for job in self._model.answers if not job.removes}
        busy = {job.row for job in self._model.unanswered if job.kind == "erase"}
        return [row for row in self._live + self._removed if row in written and row not in busy]

    def _retire(self, row: str) -> None:
        """No new job writes it, or its key would rightly come back."""
        self._live[self._live.index(row)] = self._new_row()

    def _new_row(self) -> str:
        return f"row-{next(self._numbers)}-mark"
