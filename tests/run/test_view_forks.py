"""A view is given a fork of the Scene, which is made only if the view could look at it."""

import functools

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel


class Counted:
    copies = 0

    def __deepcopy__(self, memo):
        Counted.copies += 1
        return self


class Page(BaseModel, arbitrary_types_allowed=True):
    words: list[str]
    counted: Counted = Counted()


def shown_by(view):
    """What the model was shown, and how often the Scene was copied for that."""
    model, page = ScriptedModel(sg.Decision(proceed=False)), sg.Snapshot(Page(words=["hello"]))
    run = sg.configure_intent_only_run(
        Page, model=model, intent=sg.model_intent_source(), view=view
    )
    before = Counted.copies
    result = sg.run_blocking(run, page, "Look")
    copies = Counted.copies - before
    assert (result.status, page.scene.words) == ("success", ["hello"])
    return model.requests[0].messages[-1].content.splitlines()[1], copies


def test_a_view_that_never_names_the_scene_costs_no_copy():
    assert shown_by(lambda scene, context: context.request) == ("Look", 0)


class Viewer:
    def __call__(self, scene, context):
        return scene.words.pop()


@pytest.mark.parametrize(
    "view",
    [
        lambda scene, context: scene.words.pop(),
        lambda scene, context: context.target.words.pop(),
        lambda scene, context: scene.words.pop() if context.target is scene else "two forks",
        lambda scene, context: next(scene.words.pop() for _ in "x"),
        lambda scene, context: "{scene.words[0]}".format(**locals()),
        lambda scene, context: eval("scene.words.pop()"),
        lambda *given: given[0].words.pop(),
        functools.partial(lambda unused, scene, context: scene.words.pop(), None),
        Viewer(),
        Viewer().__call__,
    ],
)
def test_each_way_to_reach_the_scene_gets_one_fork(view):
    assert shown_by(view) == ("hello", 1)
