"""`sergent review`: answer the proposals that wait."""

import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sergent_harness.cli import scenes
from sergent_harness.cli.terminal import agrees, answer_to, plain, say, say_rows, warn
from sergent_harness.errors import InputError
from sergent_harness.text import clipped

if TYPE_CHECKING:
    from anyio.from_thread import BlockingPortal

    from sergent import Transaction
    from sergent.review import Proposal, Proposals

_NUMBERS = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?")


def review(
    named: scenes.Named = None,
    database: scenes.Database = None,
    tables: scenes.Tables = None,
    folder: scenes.Folder = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="Only show the proposals that wait.")
    ] = False,
    approve: Annotated[
        str | None, typer.Option(metavar="ID", help="Approve this proposal, without asking.")
    ] = None,
    decline: Annotated[
        str | None, typer.Option(metavar="ID", help="Decline this proposal, without asking.")
    ] = None,
) -> None:
    """Approve or decline the changes that wait for a person.

    It shows each proposal in turn. You can also approve only a part of one.
    """
    from anyio.from_thread import start_blocking_portal

    from sergent.review import Proposals

    if sum([only_list, approve is not None, decline is not None]) > 1:
        raise InputError("Give only one of --list, --approve and --decline.")
    # The event loop has a thread of its own, so that Ctrl-C works at a question.
    with (
        scenes.opened(named, database, tables, folder, "answer") as scene,
        start_blocking_portal() as portal,
    ):
        proposals = Proposals(scene.kit, scene.authority, actor=scene.actor)
        reviewer, waiting = _Reviewer(proposals, portal, tables), portal.call(proposals.waiting)
        if approve is not None or decline is not None:
            proposal = _with_id(approve or decline or "", waiting)
            _show(proposal)
            (reviewer.approve if approve else reviewer.decline)(proposal)
            return
        if not waiting:
            say("No proposals are waiting.")
        for proposal in waiting:
            _show(proposal)
            if not (only_list or reviewer.ask_about(proposal)):
                break
            say()
        raise typer.Exit(reviewer.exit_code)


def _with_id(start: str, waiting: list["Proposal"]) -> "Proposal":
    found = [each for each in waiting if start and each.id.startswith((start, f"run_{start}"))]
    if len(found) != 1:
        count = "Several proposals that wait have" if found else "No proposal that waits has"
        raise InputError(f"{count} an ID that starts with {start!r}. See `sergent review --list`.")
    return found[0]


def _show(proposal: "Proposal") -> None:
    from sergent.review.values import quoted

    author = f", by {quoted(proposal.author.id)}" if proposal.author else ""
    say(plain(f"{proposal.id}, {proposal.created_at:%Y-%m-%d %H:%M:%S} UTC{author}", "bold"))
    if proposal.request:
        say(f"For: {quoted(clipped(proposal.request, 1000))}")
    say_rows(proposal.diff)


class _Reviewer:
    def __init__(
        self, proposals: "Proposals[Any]", portal: "BlockingPortal", tables: list[str] | None
    ) -> None:
        self._proposals, self._portal, self._tables = proposals, portal, tables
        self.exit_code = 0
        """The exit code of the first approval or refusal that failed."""

    def ask_about(self, proposal: "Proposal") -> bool:
        """Ask what to do with a proposal, and do it. Returns false if the person quits."""
        from sergent import Failure

        pick = "[p]ick some, " * (proposal.undoes is None)
        while True:
            answer = answer_to(f"Approve? [y]es, [n]o, {pick}[s]kip, [q]uit:")
            try:
                if answer in (None, "q", "quit", "", "s", "skip"):
                    return answer in ("", "s", "skip")
                if answer in ("y", "yes", "n", "no"):
                    (self.approve if answer in ("y", "yes") else self.decline)(proposal)
                    return True
                if pick and answer in ("p", "pick") and self._approve_a_part(proposal):
                    return True
            except Failure as failure:
                self.exit_code = self.exit_code or scenes.exit_code(failure)
                warn(scenes.explained(failure, self._tables))
                current = self._portal.call(self._proposals.get, proposal.id)
                if current != proposal:
                    return True
                say("Nothing was changed, and it still waits.")

    def approve(self, proposal: "Proposal") -> None:
        commit = self._portal.call(self._proposals.approve, proposal)
        say(f"Committed as revision {commit.revision}.")

    def decline(self, proposal: "Proposal") -> None:
        self._portal.call(self._proposals.decline, proposal)
        say("Declined.")

    def _approve_a_part(self, proposal: "Proposal") -> bool:
        from sergent import Failure
        from sergent.authority.patch import document_of
        from sergent.review.diff import patch_diff

        portal = self._portal
        with portal.wrap_async_context_manager(self._proposals.revise(proposal)) as transaction:
            if not self._leave_some_out(transaction):
                return False
            say("What is left:")
            say_rows(patch_diff(document_of(transaction.patch)))
            if problems := portal.call(transaction.problems):
                warn(f"That cannot be committed: {' '.join(problems)}")
            if problems or not agrees("Commit this?"):
                return False
            result = portal.call(lambda: transaction.commit(approve=lambda preview: True))
        if result.error:
            raise Failure(result.error.message, kind=result.error.kind)
        say(f"Committed as revision {result.revision}.")
        return True

    def _leave_some_out(self, transaction: "Transaction[Any]") -> bool:
        from sergent import Reject
        from sergent.review.diff import changes_diff

        changing = {tool.name for tool in transaction.tools() if not tool.read_only}
        steps = [step for step in transaction.steps if step.ok and step.name in changing]
        for number, step in enumerate(steps, 1):
            say(plain(f"{number}. {step.name}", "bold"))
            say_rows(changes_diff(step.changes), "   ")
        numbers = _numbers(answer_to("Leave out which? As in 2 4-6:") or "", len(steps))
        if not 0 < len(numbers) < len(steps):
            say(f"Give some, but not all, of the numbers from 1 to {len(steps)}.")
            return False
        for number in sorted(numbers, reverse=True):  # a later one may need an earlier one
            try:
                self._portal.call(transaction.drop, steps[number - 1])
            except Reject as needed:
                warn(f"Number {number} cannot be left out alone. {needed.message}")
                return False
        return True


def _numbers(text: str, most: int) -> set[int]:
    """Parse a list such as `2 4-6`. The set is empty if any part is malformed or out of range."""
    numbers: set[int] = set()
    for word in text.replace(",", " ").split():
        found = _NUMBERS.fullmatch(word)
        if not (found and 1 <= int(found[1]) <= int(found[2] or found[1]) <= most):
            return set()
        numbers.update(range(int(found[1]), int(found[2] or found[1]) + 1))
    return numbers
