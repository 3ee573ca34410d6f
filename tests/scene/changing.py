"""Puts any change to any Scene through a real Run."""

from typing import Any

import sergent as sg
from sergent.testing import FunctionModel, ScriptedModel


class Do(sg.Operation[Any]):
    """Call the function that the test put in the Run's metadata."""

    def apply(self, scene, context):
        return context.metadata["change"](scene)


_ANY_SCENE = sg.configure_plan_capable_run(
    Any,
    model=FunctionModel(lambda request: [Do()]),
    operations=[Do],
    intent=sg.pass_through_intent_source(),
    view=lambda scene, context: "",
)


def run_that(change):
    """A Run whose Operation calls `change(scene)`. Its Patches can be stored."""

    class Change(sg.Operation[Any]):
        """Make the change."""

        def apply(self, scene, context):
            change(scene)

    return _ANY_SCENE.evolve(model=FunctionModel(lambda request: [Change()]), operations=[Change])


def replace(scene, change, scene_type=Any, **options):
    """The result of a Run whose Operation returns `change(scene)`."""
    run = _ANY_SCENE if scene_type is Any else _ANY_SCENE.evolve(scene_type=scene_type)
    return sg.run_blocking(run, scene, "Change it", metadata={"change": change}, **options)


def mutate(scene, change, scene_type=Any, **options):
    """The result of a Run whose Operation calls `change(scene)` for its side effects."""

    def discarding(fork):
        change(fork)

    return replace(scene, discarding, scene_type, **options)


def assign(scene, **fields):
    def change(fork):
        for name, value in fields.items():
            setattr(fork, name, value)

    return mutate(scene, change)


def refusal(result):
    """The message of a Run that validation refused."""
    assert (result.status, result.stage) == ("failure", "dry_run"), result
    assert result.error.kind == "validation_error", result
    assert not result.changes
    return result.error.message


def default_view(scene):
    """The text in which the model is shown `scene`."""
    model = ScriptedModel([Do()])
    run = _ANY_SCENE.evolve(model=model, view=None)
    sg.run_blocking(run, scene, "Look", metadata={"change": lambda fork: None}).unwrap()
    return model.requests[0].messages[-1].content.split("\n")[1]
