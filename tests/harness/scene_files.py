"""A change to a Scene's file, made as `sergent run` makes it."""

import json

import pytest

import sergent as sg
from sergent.testing import ScriptedModel
from sergent_harness import InputError
from sergent_harness.scene_file import SceneFile


def run_of(scene_type, change):
    """`change` edits the Scene in place, unless it returns `Replace(new_scene)`."""

    class Change(sg.Operation[scene_type]):
        """Make the change."""

        def apply(self, scene, context):
            returned = change(scene)
            return returned.scene if isinstance(returned, Replace) else None

    return sg.configure_plan_capable_run(
        scene_type,
        model=ScriptedModel([Change()]),
        operations=[Change],
        intent=sg.pass_through_intent_source(),
    )


class Replace:
    def __init__(self, scene):
        self.scene = scene


class Editor:
    def __init__(self, path):
        self.path = path

    def read(self, scene_type, content):
        self._put(content)
        return SceneFile(self.path, scene_type).scene

    def __call__(self, scene_type, content, change):
        """The file afterwards: text if it was given as text, and otherwise data."""
        self._put(content)
        file = SceneFile(self.path, scene_type)
        with file.tracking_identity():
            result = sg.run_blocking(run_of(scene_type, change), file.scene, "Change it")
        assert result.error is None, result.error.message
        file.save(result.scene)
        text = self.path.read_bytes().decode()
        return text if isinstance(content, str) else json.loads(text)

    def refusal(self, scene_type, content, change):
        written = self._put(content)
        with pytest.raises(InputError) as refused:
            self(scene_type, content, change)
        assert self.path.read_bytes() == written
        assert self.path.name in str(refused.value)
        return str(refused.value)

    def _put(self, content):
        written = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.path.write_bytes(written)
        return written
