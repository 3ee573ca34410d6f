"""What an authority should do, said as simply as possible: a list of every state, and no diff.

A state maps each row of the board to its value.
"""

from itertools import groupby

from tests.authority.two_boards import Add, json_board, plain

CAP = 6


class Refused(Exception):
    """With the error kind."""


def rows_of(scene):
    board = plain(scene)
    return board["cards"] | {"total": board["total"], "log": board["log"]}


def board_of(state):
    cards = {key: dict(row) for key, row in state.items() if key not in ("total", "log")}
    return {"cards": cards, "total": state["total"], "log": list(state["log"])}


def differing(before, after):
    return {row for row in before | after if before.get(row) != after.get(row)}


def capped(state, kind):
    if state["total"] > CAP:
        raise Refused(kind)
    return state


def play(state, plan, kind):
    """The state after a plan, and what each stretch that does not commute wrote to its rows."""
    written = []
    for commutes, stretch in groupby(plan, lambda operation: isinstance(operation, Add)):
        board = board_of(state)
        try:
            for operation in stretch:
                operation.apply(board, None)
        except Exception:
            raise Refused(kind) from None
        before, state = state, rows_of(board)
        if not commutes:
            written.append({row: state.get(row) for row in differing(before, state)})
    return state, written


class Sequential:
    """Each method gives the state that a writer should commit, or raises `Refused`."""

    def __init__(self, policy):
        self.policy = policy
        self.states = [rows_of(json_board())]

    @property
    def revision(self):
        return len(self.states) - 1

    def dry_run(self, base, plan):
        return capped(play(self.states[base], plan, "validation_error")[0], "validation_error")

    def run(self, base, plan, *, viewed, shown):
        self.dry_run(base, plan)
        if self.policy == "strict" and base != self.revision:
            raise Refused("stale_patch")
        _, rehearsed = play(self.states[base], plan, None)
        after, replayed = play(self.states[-1], plan, "merge_conflict")
        self._require_unchanged(base, set(viewed).union(*rehearsed, *replayed))
        if shown and replayed != rehearsed:
            raise Refused("merge_conflict")
        return capped(after, "merge_conflict")

    def edit(self, base, drafted):
        rows = differing(self.states[base], drafted)
        self._require_unchanged(base, rows)
        merged = self.states[-1] | {row: drafted.get(row) for row in rows}
        kept = {row: value for row, value in merged.items() if value is not None}
        return capped(kept, "validation_error")

    def undo(self, revision):
        return self.edit(revision, self.states[revision - 1])

    def _require_unchanged(self, base, rows):
        if rows & differing(self.states[base], self.states[-1]):
            raise Refused("merge_conflict")
