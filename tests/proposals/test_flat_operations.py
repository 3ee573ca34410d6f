"""Operations of plain scalars take a short path, which must refuse all that the long one does."""

import json
from typing import Literal

import pytest
from pydantic import ConfigDict

import sergent as sg
from tests.proposals.proposing import Keep, answer, failure, operation, plan_text, put


@pytest.mark.parametrize("extra", ["ignore", "allow"])
def test_an_unknown_field_is_refused_whatever_the_class_would_take(extra):
    class Put(Keep):
        model_config = ConfigDict(extra=extra)
        value: int

    reply = json.dumps({"operations": [{"call": "put", "value": 1, "other": 2}]})
    assert "other" in failure(answer(reply, Put), "schema_validation_failed")


def test_true_is_not_the_literal_one():
    failure(put(Literal[1], True), "schema_validation_failed")


def test_what_post_init_keeps_cannot_change_the_operation():
    kept = []

    class Put(Keep):
        value: int

        def model_post_init(self, context):
            self._notes.append("made")
            kept.append(self._notes)

        _notes: list[str] = []

    result = answer(plan_text("1"), Put)
    kept[0].append("later")
    assert result.patch.operations[0]._notes == ["made"]


def test_a_reply_exactly_at_the_depth_limit_is_read():
    limits, nested = sg.Limits(max_depth=5), operation(list[list[int]])
    assert answer(plan_text("[[1], [2]]"), nested, limits=limits).status == "success"
    failure(answer(plan_text("[[[1]]]"), nested, limits=limits), "limit_exceeded")
