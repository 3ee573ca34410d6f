"""What an editor needs: a Target that the caller gives, and a function that shifts offsets."""

import pytest
from pydantic import Field

import sergent as sg
from sergent.testing import ScriptedModel


class Insert(sg.Operation[dict]):
    offset: int = Field(ge=0)

    def apply(self, scene, context):
        text = scene[context.target]
        scene[context.target] = f"{text[: self.offset]}!{text[self.offset :]}"


def shifting(by):
    def rebase(patch, base, current):
        assert patch.target in current
        for step in patch.operations:
            yield step.model_copy(update={"offset": step.offset + by})

    return rebase


def configure(**options):
    return sg.configure_plan_capable_run(
        dict,
        model=ScriptedModel([Insert(offset=1)]),
        operations=[Insert],
        intent=sg.pass_through_intent_source(),
        targeting=sg.Targeting(exists=lambda scene, target: target in scene),
        view=lambda scene, context: scene[context.target],
        **options,
    )


def after_an_edit(edited, rebase, **options):
    document = sg.SharedSceneAuthority({"p": "ab"}, policy="rebase")
    base = document.read()
    with document.edit() as draft:
        draft.scene = edited
    return sg.run_blocking(configure(rebase=rebase), document, "", target="p", base=base, **options)


def test_a_rebase_function_may_yield():
    assert after_an_edit({"p": "..ab"}, shifting(2)).unwrap() == {"p": "..a!b"}


def test_its_operands_are_validated():
    error = after_an_edit({"p": "b"}, shifting(-3)).error
    assert error.kind == "merge_conflict"
    assert "insert.offset" in error.message


def test_a_misspelt_operand_is_not_passed_over():
    def rebase(patch, base, current):
        return [step.model_copy(update={"ofset": 3}) for step in patch.operations]

    assert "'ofset'" in after_an_edit({"p": "..ab"}, rebase).error.message


def test_it_is_not_asked_about_a_target_that_has_gone():
    error = after_an_edit({}, shifting(0)).error
    assert error.metadata["validation_error"]["kind"] == "patch_validation"


def test_one_that_returns_nothing_is_named():
    assert "rebase function" in after_an_edit({"p": "b"}, lambda *_: None).error.message


def test_an_approved_plan_says_why_it_was_not_shifted():
    error = after_an_edit({"p": "..ab"}, shifting(2), approve=lambda preview: True).error
    assert "not given to the rebase function" in error.message


@pytest.mark.parametrize(("target", "kind"), [(None, "no_target"), ("q", "patch_validation")])
def test_a_forgotten_or_wrong_target_costs_no_model_call(target, kind):
    result = sg.run_blocking(configure(), {"p": "ab"}, "", target=target)
    assert (result.error.kind, result.usage.calls) == (kind, 0)


def test_a_plan_where_an_intent_is_due_says_so():
    run = configure().evolve(intent=sg.model_intent_source())
    assert "pass_through" in sg.run_blocking(run, {"p": "ab"}, "", target="p").error.message
