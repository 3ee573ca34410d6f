"""A Run that has every kind of hook, each of which reports to one function."""

from pydantic import BaseModel

import sergent as sg
from sergent.testing import FunctionModel
from tests.run.run_parts import Board, configure

# In the order in which they are first called, with the stage that each belongs to.
STAGE_OF_HOOK = {
    "select": "started",
    "view": "started",
    "model": "intent_call",
    "intent check": "intent",
    "proceed": "intent",
    "admit": "execution_plan",
    "check_plan": "execution_plan",
    "exists": "patch",
    "apply": "dry_run",
    "check": "dry_run",
    "second check": "dry_run",
    "approve": "dry_run",
}


class Reasons(BaseModel):
    reasons: list[str]


def hooked_run(report):
    """The Run and its `approve`. Each hook calls `report(name, *all that it can reach)`."""

    def reach(context):
        return context.target, context.intent, context.metadata

    def hook(name, answer=lambda: None):
        def call(*given):
            returned = answer()
            reached = [reach(each) if isinstance(each, sg.Context) else each for each in given]
            report(name, *reached)
            return returned

        return call

    class Annotate(sg.Operation[Board]):
        notes: list[str]

        def admit(self, scene, context):
            report("admit", self, scene, *reach(context))

        def apply(self, scene, context):
            effect = {"notes": self.notes}
            context.emit(effect)
            scene.cards[context.target["cards"][0]].notes = list(self.notes)
            scene.log += context.intent.reasons + context.metadata["roles"]
            report("apply", self, effect, *reach(context))

    def reply(request):
        report("model", request.schema)
        return Reasons(reasons=["why"]) if request.schema_name == "Reasons" else plan

    def check(name):
        def judge(change):
            report(name, change.before, change.after, list(change.changes))

        return judge

    def approve(preview):
        report("approve", preview.operations, list(preview.changes), preview.effects)
        return True

    plan = [Annotate(notes=["a"])]
    run = configure(
        *plan,
        model=FunctionModel(reply),
        intent=sg.model_intent_source(
            Reasons, check=hook("intent check"), proceed=hook("proceed", lambda: True)
        ),
        view=hook("view", lambda: "The board"),
        targeting=sg.Targeting(
            hook("select", lambda: {"cards": ["c1"]}), hook("exists", lambda: True)
        ),
        check_plan=hook("check_plan"),
        checks=[check("check"), check("second check")],
    )
    return run, {"approve": approve, "metadata": {"roles": ["admin"]}}
