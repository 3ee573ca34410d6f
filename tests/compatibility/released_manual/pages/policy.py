import asyncio
from pydantic import BaseModel
import sergent as sg
from sergent.flows import invoke
from sergent.policy import Grant, Policy, Principal
from sergent.testing import ScriptedModel

class Archive(BaseModel):
    files: dict[str, str]

class Shred(sg.Operation[Archive], risk="destructive"):
    """Delete a file for good."""
    name: str

    def apply(self, scene: Archive, context: sg.Context) -> None:
        del scene.files[self.name]

model = ScriptedModel([Shred(name="2019")], [Shred(name="2019")])
run = sg.configure_plan_capable_run(
    Archive, model=model, operations=[Shred], intent=sg.pass_through_intent_source()
)
policy = Policy(ceiling=Grant(operations="*"))
archive = policy.authority(Archive(files={"2019": "old accounts"}))

async def main() -> None:
    await policy.set_grant(Principal("ann"), Grant(operations=[Shred]), version=0)
    ann = policy.acting_as(Principal("ann"))
    unasked = await invoke(run, archive, "Shred 2019", actor=ann)
    assert unasked.result.error.kind == "approval_required"
    asked = await invoke(run, archive, "Shred 2019", actor=ann, approve=lambda preview: True)
    assert asked.result.committed
    assert [entry.decision for entry in await policy.audit()][-2:] == ["approved", "allowed"]

asyncio.run(main())
