import asyncio
from operator import itemgetter
from typing import Any

import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    Add,
    Assign,
    Create,
    Delete,
    Move,
    Prepend,
    SetTotal,
    by_hand,
    card,
    commit,
    conflicts,
    outcome,
    overtaken,
    paths,
    plain,
    planning,
    total_at_most,
    typed_board,
)

ELSEWHERE = Assign(card="c2", to="bo")


def test_strict_is_the_default_policy_and_fails_after_any_commit():
    board = sg.SharedSceneAuthority(typed_board())

    result = overtaken(board, planning(FINISH))

    assert (outcome(result), result.stage) == ("stale_patch", "commit")
    assert result.error.metadata == {"base_revision": 0, "current_revision": 1}
    assert (card(board)["column"], board.read().revision) == ("todo", 1)


@pytest.mark.parametrize(
    ("policy", "second", "added"),
    [("strict", "stale_patch", ["x"]), ("rebase", "success", ["x", "y"])],
)
def test_two_runs_from_one_revision_never_hide_each_other(share, policy, second, added):
    board = share(typed_board(0), policy=policy, revision=4)
    base = board.read()

    results = [commit(board, Create(card=key), base=base) for key in "xy"]

    assert list(map(outcome, results)) == ["success", second]
    assert (list(board.read().scene.cards), board.read().revision) == (added, 4 + len(added))


def test_a_rebased_result_holds_the_other_work_and_lists_only_its_own_changes(any_board):
    result = overtaken(any_board, planning(FINISH), ELSEWHERE)

    assert (result.base.revision, result.revision) == (0, 2)
    assert result.scene == any_board.read().scene
    assert result.scene["cards"]["c2"]["owner"] == "bo"
    assert result.changes == [sg.Change(("cards", "c1", "column"), "todo", "done")]


def test_the_record_of_a_rebased_commit(board):
    record = overtaken(board, planning(FINISH), ELSEWHERE).run_record.to_dict()

    assert record["scene"] == {
        "scene_id": board.scene_id,
        "revision_before": 0,
        "revision_after": 2,
    }
    assert record["steps"][-1]["output"]["value"] == {"commit_kind": "rebased", "metadata": {}}


def test_the_record_of_a_merge_conflict(board):
    record = overtaken(board, planning(FINISH), Assign(card="c1", to="ann")).run_record.to_dict()

    *_, rehearsal, last = record["steps"]
    assert (last["name"], last["status"], last["output"]) == ("commit", "failure", None)
    assert (last["error"], record["scene"]["revision_after"]) == (record["outcome"]["error"], None)
    metadata = last["error"]["metadata"]
    assert paths(metadata.pop("scene_metadata")["conflicts"]) == [["cards", "c1"]]
    assert metadata == {
        "base_revision": 0,
        "current_live_revision": 1,
        "patch": rehearsal["output"]["value"]["compiled_patch"],
    }


def test_a_conflict_names_each_row_with_its_three_values(any_board):
    run = planning(FINISH, Delete(card="c2"), Move(card="c3", to="doing"), Create(card="c4"))
    blank = {"column": "todo", "owner": None}

    result = overtaken(any_board, run, Assign(card="c1", to="ann"), ELSEWHERE, Create(card="c4"))

    sides = itemgetter("base", "current", "proposed")
    assert {"/".join(each["path"]): sides(each) for each in conflicts(result)} == {
        "cards/c1": (blank, blank | {"owner": "ann"}, blank | {"column": "done"}),
        "cards/c2": (blank, blank | {"owner": "bo"}, None),
        "cards/c4": (None, blank, blank),
    }
    assert all(f"cards/c{number}" in result.error.message for number in (1, 2, 4))
    assert (result.scene, result.changes) == (result.base.scene, [])
    assert card(any_board, "c3") == blank


def test_proposed_is_what_the_plan_made_of_the_base(any_board):
    [conflict] = conflicts(overtaken(any_board, planning(FINISH), Assign(card="c1", to="ann")))

    assert conflict["proposed"] == {"column": "done", "owner": None}


def test_a_row_that_someone_has_already_set_to_the_same_value_conflicts(any_board):
    assert paths(conflicts(overtaken(any_board, planning(FINISH), FINISH))) == [["cards", "c1"]]


def test_rows_are_compared_by_value_so_the_base_may_be_older_than_the_history(share):
    board = share(typed_board(), history_limit=1)
    base = board.read()
    for column in ("doing", "review", "todo"):
        by_hand(board, Move(card="c1", to=column))

    assert commit(board, FINISH, base=base).revision == 4


def test_a_commuting_add_leaves_the_other_rows_of_a_mixed_plan_bound(any_board):
    run = planning(Add(amount=1), FINISH, Add(amount=2))

    assert overtaken(any_board, run, SetTotal(to=10)).scene["total"] == 13
    result = overtaken(any_board, run, Add(amount=1), Move(card="c1", to="todo"))
    assert paths(conflicts(result)) == [["cards", "c1"]]


def test_a_set_after_an_add_is_bound_even_if_it_changed_nothing_on_the_base(any_board):
    result = overtaken(any_board, planning(Add(amount=1), SetTotal(to=1)), Add(amount=5))

    assert conflicts(result) == [{"path": ["total"], "base": 0, "current": 5, "proposed": 1}]


class Wary(sg.Operation[Any]):
    """Add to the total, while nobody owns c2."""

    def admit(self, scene, context):
        if unowned(scene):
            return
        raise sg.Reject("Taken.")

    def apply(self, scene, context):
        scene["total"] += 1


def unowned(scene):
    return scene["cards"]["c2"]["owner"] is None


JUDGES = {
    "admit": planning(Wary()),
    "check_plan": planning(FINISH, check_plan=lambda s, *_: None if unowned(s) else "Taken."),
    "checks": planning(FINISH, checks=[lambda t: None if unowned(t.after) else "Taken."]),
    "exists": planning(FINISH, targeting=sg.Targeting(lambda *_: "c2", lambda s, _: unowned(s))),
}


@pytest.mark.parametrize("judge", JUDGES)
def test_every_judge_is_asked_again_on_the_current_scene(board, judge):
    assert outcome(overtaken(board, JUDGES[judge], Assign(card="c3", to="cy"))) == "success"

    result = overtaken(board, JUDGES[judge], ELSEWHERE)

    assert conflicts(result) == []
    why = "The Target is not in the Scene" if judge == "exists" else "Taken."
    assert why in result.error.metadata["validation_error"]["message"]
    assert why in result.error.message
    assert board.read().revision == 3


def test_a_replay_is_validated(board):
    class Halve(sg.Operation[Any], commutes=True):
        """Halve the total."""

        def apply(self, scene, context):
            scene["total"] = scene["total"] / 2 if scene["total"] % 2 else scene["total"] // 2

    result = overtaken(board, planning(Halve()), SetTotal(to=3))

    assert outcome(result) == "merge_conflict"
    assert "total" in result.error.metadata["validation_error"]["message"]
    assert board.read().scene.total == 3


@pytest.mark.parametrize(("between", "applications"), [(0, 1), (3, 2)])
def test_what_was_checked_last_is_committed_and_nothing_is_applied_after(
    board, between, applications
):
    applied, checked = [], []

    class Count(sg.Operation[Any]):
        """Write down how often this has been applied."""

        def apply(self, scene, context):
            applied.append((context.now, context.new_id()))
            scene["total"] = len(applied)

    base = board.read()
    for _ in range(between):
        by_hand(board, Prepend(line="x"))
    run = planning(Count(), checks=[lambda transition: checked.append(transition.after)])

    sg.run_blocking(run, board, "Count", base=base).unwrap()

    assert (len(applied), len(set(applied))) == (applications, 1)
    assert board.read().scene == checked[-1]
    assert checked[-1].total == applications


def test_a_view_that_can_no_longer_be_rendered_is_a_conflict(any_board):
    run = planning(FINISH, view=lambda scene, context: scene["cards"]["c2"], rebase="view")

    assert outcome(overtaken(any_board, run, Delete(card="c2"))) == "merge_conflict"


def test_the_view_rule_on_the_default_view_lets_through_only_an_equal_scene(any_board):
    run = planning(Add(amount=1), rebase="view")

    assert outcome(overtaken(any_board, run)) == "success"
    assert outcome(overtaken(any_board, run, ELSEWHERE)) == "merge_conflict"


class RemoveLine(sg.Operation[Any]):
    """Remove a line of the log."""

    index: int
    expected: str | None = None

    def apply(self, scene, context):
        if self.expected not in (None, scene["log"][self.index]):
            raise sg.Reject(f"Line {self.index} is not {self.expected}.")
        del scene["log"][self.index]


@pytest.fixture
def logged(share):
    return share({"log": list("pqrs")})


def test_indices_are_read_in_sequence_and_an_expected_value_catches_the_slip(logged):
    slip = commit(logged, RemoveLine(index=0, expected="p"), RemoveLine(index=2, expected="r"))
    assert (outcome(slip), slip.error.metadata["index"]) == ("validation_error", 1)
    assert logged.read().scene["log"] == list("pqrs")

    assert commit(logged, RemoveLine(index=0), RemoveLine(index=1)).scene["log"] == list("qs")


def test_a_function_shifts_operands_and_history_holds_those_that_committed(logged):
    def shift(patch, base, current):
        grown = len(current["log"]) - len(base["log"])
        current["log"].clear()  # a copy of its own
        return [RemoveLine(index=each.index + grown) for each in patch.operations]

    result = overtaken(logged, planning(RemoveLine(index=2), rebase=shift), Prepend(line="o"))

    assert result.unwrap()["log"] == list("opqs")
    assert [each["index"] for each in logged.history()[-1].operations] == [3]


def refuses(patch, base, current):
    raise sg.Conflict("Not on my watch.")


@pytest.mark.parametrize(
    ("function", "kind", "said"),
    [
        (refuses, "merge_conflict", "Not on my watch."),
        (lambda *_: [], "merge_conflict", "same calls"),
        (lambda *_: [Delete(card="c1")], "merge_conflict", "same calls"),
        (lambda *_: [Add(amount=99)], "merge_conflict", "Over the cap."),
        (lambda *_: 1 / 0, "internal_error", "ZeroDivisionError"),
    ],
)
def test_a_function_that_refuses_or_misbehaves_commits_nothing(board, function, kind, said):
    run = planning(Add(amount=1), rebase=function, checks=[total_at_most(5)])
    assert outcome(sg.run_blocking(run, board, "Nothing to rebase over")) == "success"

    result = overtaken(board, run, ELSEWHERE)

    assert (outcome(result), board.read().revision) == (kind, 2)
    assert said in result.error.message


def test_a_failing_operation_undoes_those_before_it(any_board):
    before = plain(any_board.read().scene)

    result = commit(any_board, FINISH, Delete(card="c9"))

    assert outcome(result) == "validation_error"
    assert "Operation 2 (delete)" in result.error.message
    assert (plain(any_board.read().scene), any_board.read().revision) == (before, 0)


def test_a_base_must_come_from_the_authority(board, share):
    for foreign in (share(typed_board()).read(), sg.Snapshot(typed_board()), 0):
        with pytest.raises(ValueError, match="read from this authority"):
            commit(board, FINISH, base=foreign)


def test_a_scene_in_memory_is_bound_before_invoke_run_returns():
    board = sg.SharedSceneAuthority(typed_board())

    async def main():
        handle = sg.invoke_run(planning(FINISH), board, "Finish")
        by_hand(board, ELSEWHERE)
        return await handle

    assert outcome(asyncio.run(main())) == "stale_patch"
