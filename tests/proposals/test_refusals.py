"""What `apply` raises or returns is the model's fault, or else the code's."""

import enum

import pytest
from pydantic import BaseModel, Field

from tests.proposals.proposing import answer, operation, plan_text


class Colour(enum.StrEnum):
    RED = "red"


class Row(BaseModel):
    size: int = Field(ge=1)


def error_of(annotation, value_text, action):
    class Put(operation(annotation)):
        def apply(self, scene, context):
            return action(scene, self.value)

    return answer(plan_text(value_text), Put).error


@pytest.mark.parametrize(
    ("annotation", "text", "action"),
    [
        (int, "7", lambda scene, value: scene[value]),
        (Colour, '"red"', lambda scene, value: scene[value.value]),
        (int, "0", lambda scene, value: Row(size=value)),
    ],
    ids=["a missing number", "a missing enum value", "a row that its class refuses"],
)
def test_the_models_fault(annotation, text, action):
    assert error_of(annotation, text, action).kind == "validation_error"


def bare_key_error(scene, value):
    raise KeyError


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda scene, value: scene["typo"], "KeyError: 'typo'"),
        (bare_key_error, "KeyError"),
        (lambda scene, value: value, "Put.apply returned 7"),
    ],
)
def test_the_codes_fault(action, words):
    error = error_of(int, "7", action)
    assert error.kind == "internal_error"
    assert error.message.count(words) == 1
