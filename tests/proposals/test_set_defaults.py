"""A default that holds a set is shown to the model in the same way by every process."""

import os
import subprocess
import sys

from tests.needs import ROOT

PRINT_THE_REQUEST = """
import enum, json, pydantic
import sergent as sg
from sergent.testing import ScriptedModel

Size = enum.Enum("Size", {"small": "s", "medium": "m", "large": "l"})

class Filter(pydantic.BaseModel):
    owners: set[str] = {"cy", "ann", "bob"}

class Tag(sg.Operation[dict]):
    colours: set[str] = {"red", "green", "blue"}
    counts: frozenset[int] = frozenset({10, 8, 1})
    sizes: set[Size] = set(Size)
    mixed: set[str | int] = {"b", "a", 1}
    groups: list[set[str]] = [{"z", "x", "y"}, {"b", "a"}]
    nested_counts: list[set[int]] = [{1, 8}]
    ordered: list[str] = ["z", "a"]
    only: Filter = Filter()

    def apply(self, scene, context): ...

model = ScriptedModel(sg.Decision(proceed=True), [Tag()])
sg.run_blocking(sg.configure_plan_capable_run(dict, model=model, operations=[Tag]), {}, "Tag it")
request = model.requests[-1]
print(*(message.content for message in request.messages), request.schema)
"""


def request_with(seed):
    environment = os.environ | {"PYTHONHASHSEED": seed}
    command = [sys.executable, "-c", PRINT_THE_REQUEST]
    return subprocess.check_output(command, cwd=ROOT, env=environment, text=True)


def test_the_request_does_not_depend_on_the_hash_seed():
    request = request_with("1")
    assert request == request_with("2")
    for default in (
        '["blue", "green", "red"]',
        "[1, 8, 10]",
        '["l", "m", "s"]',
        '["a", "b", 1]',
        '[["x", "y", "z"], ["a", "b"]]',
        "[[8, 1]]",
        '["z", "a"]',
        '{"owners": ["ann", "bob", "cy"]}',
    ):
        assert f"Default: {default}." in request
