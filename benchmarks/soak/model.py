"""What the database must hold, worked out from the writers' answers alone, in plain dicts."""

from collections import defaultdict
from collections.abc import Iterator

from benchmarks.soak.work import ACCOUNTS, Job, mixed

State = dict[str, dict]


class Violation(Exception):
    """The store has broken a promise."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


class Model:
    def __init__(self) -> None:
        self.unanswered: set[Job] = set()
        self.answers: dict[Job, int | None] = {}
        self.commits: dict[int, Job] = {}
        """By revision. It has those that stand with no acknowledgement, once a check finds them."""
        self.head = 0
        self.pruned_to = 0
        """By acknowledged prunes. One that is in doubt may have gone as far as `asked_to_prune`."""
        self.asked_to_prune = 0
        self.gone: set[str] = set()
        """The markers that acknowledged erases have removed."""
        self.delivered_through = 0
        self._writes: defaultdict[str, set[Job]] = defaultdict(set)

    def sent(self, job: Job) -> None:
        self.asked_to_prune = max(self.asked_to_prune, job.before)
        if job not in self.answers:
            self.unanswered.add(job)
        if job.kind in ("edit", "run"):
            self._writes[job.row].add(job)

    def acknowledge(self, job: Job, answer: int | None) -> None:
        self.unanswered.discard(job)
        if job.kind == "prune":
            require(job.before <= answer <= self.asked_to_prune, f"{job} left {answer} the oldest.")
            self.answers[job], self.pruned_to = answer, max(self.pruned_to, answer)
            return
        earlier = self.answers.setdefault(job, answer)
        require(earlier == answer, f"Applied twice: {job} was given {earlier}, and then {answer}.")
        if answer is None:
            is_removed = any(write.removes for write in self._writes[job.row])
            require(is_removed, f"{job} did not find its row.")
        else:
            self.stands(job, answer)
        if job.kind == "erase":
            self.gone |= self._markers_erased_by(job, answer or job.known + 1)

    def stands(self, job: Job, revision: int) -> None:
        other = self.commits.setdefault(revision, job)
        require(other == job, f"Lost: {other} had revision {revision}, and now {job} has it.")
        self.head = max(self.head, revision)

    def _markers_erased_by(self, erase: Job, revision: int) -> set[str]:
        """A write that raced the erase may have come after it, so that one is left out."""
        writes = self._writes[erase.row]
        earlier = [job for job in writes if self.answers.get(job, revision) < revision]
        if erase.past_only:
            return {job.marker for job in sorted(earlier, key=self.answers.get)[:-1]}
        return {job.marker for job in earlier} | ({erase.row} if writes == {*earlier} else set())

    def states(self, first: int) -> Iterator[tuple[int, State]]:
        """The Scene at each revision from `first` on, without what was erased later."""
        erased_at = self._erased_at()
        accounts, rows = dict.fromkeys(range(ACCOUNTS), 0), {}
        for revision in range(self.head + 1):
            job = self.commits.get(revision)
            if job and job.kind != "erase":
                account = job.number % ACCOUNTS
                accounts[account] = mixed(accounts[account], job.number)
            if job and not job.past_only:
                if job.kind == "erase" or job.removes:
                    rows.pop(job.row, None)
                else:
                    rows[job.row] = job.text
            if revision >= first:
                left = {row: text for row, text in rows.items() if erased_at[row] <= revision}
                yield revision, {"accounts": accounts.copy(), "rows": left}

    def queued(self) -> list[tuple[int, str]]:
        """The effects that must be in the outbox, with their revisions."""
        erased_at = self._erased_at()
        return [
            (revision, job.text)
            for revision, job in sorted(self.commits.items())
            if job.kind == "run" and revision > max(self.delivered_through, erased_at[job.row])
        ]

    def _erased_at(self) -> dict[str, int]:
        erases = sorted((at, job.row) for at, job in self.commits.items() if job.kind == "erase")
        return defaultdict(int, {row: at for at, row in erases})
