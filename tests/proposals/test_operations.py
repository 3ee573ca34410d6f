"""Defining an Operation, and what its hooks may do."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

import pytest
from pydantic import BaseModel, ValidationError

import sergent as sg
from sergent.testing import ScriptedModel
from tests.proposals.proposing import Keep, answer, configure, request_for

T = TypeVar("T")


class Add(sg.Operation[dict]):
    """Add an empty list."""

    name: str

    def apply(self, scene, context):
        scene[self.name] = []


class Append(sg.Operation[dict]):
    names: list[str]

    def apply(self, scene, context):
        for name in self.names:
            scene[name].append("x")


def calls(*operations):
    variants = request_for(*operations).schema["properties"]["operations"]["items"]["anyOf"]
    return {each["properties"]["call"]["enum"][0]: each.get("description") for each in variants}


def test_the_wire_name_is_the_class_name_and_the_description_its_docstring():
    class ParseHTTPLinkV2(Keep):
        """Read a link."""

    class Renamed(Keep, call="cards.rename"):
        pass

    class Set(Keep, Generic[T]):
        """Set a value."""

        value: T

    assert calls(ParseHTTPLinkV2, Renamed, Set[int], Set[str]) == {
        "parse_http_link_v2": "Read a link.",
        "cards.rename": None,
        "set_int": "Set a value.",
        "set_str": "Set a value.",
    }
    assert "Read a link." in request_for(ParseHTTPLinkV2).messages[0].content


def test_an_operation_is_frozen():
    with pytest.raises(ValidationError, match="frozen"):
        Add(name="a").name = "b"


@pytest.mark.parametrize(
    "keywords",
    [{"comutes": True}, {"commutes": "yes"}, {"risk": "high"}, {"call": "a b"}, {"frozen": False}],
    ids=str,
)
def test_a_wrong_class_keyword_raises_where_the_class_is_defined(keywords):
    with pytest.raises(TypeError, match=next(iter(keywords))):

        class Wrong(Keep, **keywords):
            pass


def test_operations_apply_in_order_to_one_fork():
    assert answer([Add(name="a"), Append(names=["a"])], Add, Append).unwrap() == {"a": ["x"]}


def test_a_missing_operand_refuses_the_whole_plan_and_names_the_operation():
    result = answer([Add(name="a"), Append(names=["a", "b"])], Add, Append)
    assert (result.error.kind, result.stage, result.scene) == ("validation_error", "dry_run", {})
    assert result.error.message == "Operation 2 (append) was refused: There is no 'b'."
    patch = result.run_record.to_dict()["steps"][-1]["output"]["value"]["compiled_patch"]
    expected = {"index": 1, "call": "append", "operation_id": patch["operation_ids"][1]}
    assert result.error.metadata == expected


@pytest.mark.parametrize("hook", ["apply", "admit"])
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (sg.Reject("No."), "validation_error"),
        (KeyError("a"), "validation_error"),
        (KeyError("a typo in the code"), "internal_error"),
        (KeyError(), "internal_error"),
        (ValueError("a"), "internal_error"),
        (sg.Conflict("No."), "internal_error"),
    ],
    ids=repr,
)
def test_only_a_refusal_is_a_validation_error(hook, error, kind):
    def refuse(self, scene, context):
        raise error

    cls = type("Refusing", (Add,), {hook: refuse, "__module__": __name__})
    result = answer([cls(name="a")], cls)
    assert result.error.kind == kind
    assert result.stage == {"apply": "dry_run", "admit": "execution_plan"}[hook]


def test_admit_sees_the_base_before_anything_is_applied():
    class Needs(Append):
        def admit(self, scene, context):
            scene[self.names[0]]

    result = answer([Add(name="a"), Needs(names=["a"])], Add, Needs)
    assert (result.stage, result.error.metadata["index"]) == ("execution_plan", 1)


def test_a_returned_scene_is_what_the_next_operation_gets():
    class Restart(Keep):
        def apply(self, scene, context):
            return {"fresh": []}

    plan = [Add(name="a"), Restart(), Append(names=["fresh"])]
    assert answer(plan, Add, Restart, Append).unwrap() == {"fresh": ["x"]}


def test_returning_anything_else_is_a_fault_that_says_so():
    class Count(Keep):
        def apply(self, scene, context):
            return len(scene)

    assert "Count.apply returned" in answer([Count()], Count).error.message


def test_an_expected_value_catches_indices_that_have_drifted():
    class Remove(sg.Operation[dict]):
        index: int
        expected: str

        def apply(self, scene, context):
            if scene["items"].pop(self.index) != self.expected:
                raise sg.Reject(f"{self.expected} is not at {self.index}.")

    run = configure(Remove, reply=[Remove(index=0, expected="p"), Remove(index=2, expected="r")])
    result = sg.run_blocking(run, {"items": list("pqrs")}, "Remove p and r")
    assert (result.error.metadata["index"], result.scene) == (1, {"items": list("pqrs")})


class Stamp(sg.Operation[dict]):
    def apply(self, scene, context):
        scene[context.new_id()] = scene[context.new_id("card")] = context.now
        context.emit(context.request)
        context.emit(dict(context.metadata))


def stamped(**options):
    run = configure(Stamp, reply=[Stamp(), Stamp()])
    return sg.run_blocking(run, {}, "Stamp", metadata={"user": "u1"}, **options)


def test_ids_and_time_follow_from_the_run_id_and_now():
    now, run_id = datetime(2030, 1, 1, tzinfo=UTC), sg.run_id_from("key")
    first, again, other = (
        stamped(now=now, run_id=run_id),
        stamped(now=now, run_id=run_id),
        stamped(),
    )
    assert list(first.scene.values()) == [now] * 4
    assert (first.scene, first.effects) == (again.scene, again.effects)
    assert len({effect.id for effect in first.effects + other.effects}) == 8
    assert first.scene.keys().isdisjoint(other.scene)
    assert len(set(other.scene.values())) == 1


def test_effects_are_handed_over_only_with_a_commit():
    assert [effect.data for effect in stamped().effects] == ["Stamp", {"user": "u1"}] * 2
    assert stamped(commit=False).effects == stamped(approve=lambda preview: False).effects == ()


def test_only_apply_may_emit():
    run = configure(Add, view=lambda scene, context: context.emit("email"))
    assert "apply() may emit" in sg.run_blocking(run, {}, "Do it").error.message


class Triage(BaseModel):
    urgent: bool


@pytest.mark.parametrize(
    ("intent", "options", "stage"),
    [
        (sg.Decision(proceed=True), {}, "commit"),
        (sg.Decision(proceed=False, message="I only edit lists."), {}, "intent"),
        (Triage(urgent=False), {}, "commit"),
        (Triage(urgent=False), {"proceed": lambda triage: triage.urgent}, "intent"),
    ],
)
@pytest.mark.parametrize("asked", [True, False], ids=["model", "pass-through"])
def test_an_intent_decides_whether_there_is_a_plan(intent, options, stage, asked):
    source = (
        sg.model_intent_source(type(intent), **options)
        if asked
        else sg.pass_through_intent_source(intent, **options)
    )
    model = ScriptedModel(*[intent] * asked, [Add(name="a")])
    result = sg.run_blocking(configure(Add).evolve(model=model, intent=source), {}, "Do it")
    assert (result.status, result.stage, result.intent) == ("success", stage, intent)
    assert result.committed == (stage == "commit") == bool(result.scene)
    assert len(model.requests) == asked + result.committed == result.usage.calls
    assert result.terminal_message == (getattr(intent, "message", "") or None)


@pytest.mark.parametrize("reply", ['{"urgent": 1}', '{"urgent": true, "why": ""}', "{}"])
def test_an_intent_is_decoded_as_strictly_as_a_plan(reply):
    source = sg.model_intent_source(Triage)
    run = sg.configure_intent_only_run(dict, model=ScriptedModel(reply), intent=source)
    result = sg.run_blocking(run, {}, "Is it urgent?")
    assert (result.error.kind, result.stage) == ("schema_validation_failed", "intent_call")
    assert result.intent is None
