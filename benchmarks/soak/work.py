"""The Scene, and the jobs that are done to it."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlStore
from sergent.testing import ScriptedModel

NAME = "soak"
ACCOUNTS = 4
MARKER = re.compile(rb"(?:row|text)-\d+-mark")


class Job(NamedTuple):
    number: int
    kind: Literal["edit", "run", "erase", "prune"]
    known: int
    """The highest revision that had been acknowledged when the job was drawn."""
    row: str = ""
    """The key that it writes or erases. It is a marker too."""
    removes: bool = False
    past_only: bool = False
    before: int = 0

    @property
    def run_id(self) -> str:
        return sg.run_id_from(str(self.number))

    @property
    def marker(self) -> str:
        return f"text-{self.number}-mark"

    @property
    def text(self) -> str | None:
        """Twice, so that one is whole wherever a piece or a page ends."""
        return None if self.removes else self.marker * 2


class Books(BaseModel):
    accounts: sg.Table[int, int]
    rows: sg.Table[str, str]


def mixed(balance: int, number: int) -> int:
    """A job that is lost, repeated or out of order changes this for good, whatever is pruned."""
    return (balance * 31 + number) % (2**61 - 1)


class Book(sg.Operation[Books], commutes=True):
    """Change an account and a row."""

    number: int
    row: str
    text: str | None

    def write(self, scene: Books) -> None:
        account = self.number % ACCOUNTS
        scene.accounts[account] = mixed(scene.accounts[account], self.number)
        if self.text is None:
            scene.rows.pop(self.row, None)
        else:
            scene.rows[self.row] = self.text

    def apply(self, scene: Books, context: sg.Context) -> None:
        self.write(scene)
        context.emit(self.text)


class Client:
    """Does jobs through the public API, as an application would."""

    def __init__(self, url: str) -> None:
        self.store = SqlStore(url, outbox=True, timeout=60)
        empty = Books(accounts=dict.fromkeys(range(ACCOUNTS), 0), rows={})
        self.books = sg.SharedSceneAuthority(empty, name=NAME, store=self.store, policy="rebase")
        self.books.read()

    def do(self, job: Job) -> int | None:
        """The revision of its commit, if it made one. A prune gives the oldest that is left."""
        if job.kind == "prune":
            return self.store.prune(NAME, before=job.before)
        if job.kind == "erase":
            return self._erase(job)
        book = Book(number=job.number, row=job.row, text=job.text)
        while True:
            with suppress(sg.Conflict):  # the other writer came first
                return (self._edit if job.kind == "edit" else self._run)(job, book)

    def _edit(self, job: Job, book: Book) -> int:
        with self.books.edit(run_id=job.run_id, metadata={"about": job.text}) as draft:
            book.write(draft.scene)
        return draft.revision

    def _run(self, job: Job, book: Book) -> int:
        run = sg.configure_plan_capable_run(
            Books,
            model=ScriptedModel([book]),
            operations=[Book],
            intent=sg.pass_through_intent_source(),
            view=lambda scene, context: "",
        )
        result = sg.run_blocking(run, self.books, "Book it", run_id=job.run_id)
        if result.error:
            raise RuntimeError(f"The Run failed: {result.error}")
        return result.revision

    def _erase(self, job: Job) -> int | None:
        try:
            return self.books.erase(("rows", job.row), past_only=job.past_only, run_id=job.run_id)
        except sg.Reject as refusal:
            if refusal.kind != "not_found":
                raise
            return None
