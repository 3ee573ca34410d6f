"""A clerk's deletion waits for a manager, and all of it is audited. The model is scripted."""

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


model = ScriptedModel([Shred(name="2019")])  # or "anthropic/claude-sonnet-5-5"
run = sg.configure_plan_capable_run(
    Archive, model=model, operations=[Shred], intent=sg.pass_through_intent_source()
)
policy = Policy(ceiling=Grant(operations="*"))
archive = policy.authority(Archive(files={"2019": "old accounts", "2026": "new accounts"}))


async def main() -> None:
    clerk, manager = policy.acting_as(Principal("clerk")), policy.acting_as(Principal("manager"))
    for actor in (clerk, manager):
        await policy.set_grant(actor.principal, Grant(operations=[Shred]), version=0)

    proposed = await invoke(run, archive, "Shred the old accounts", actor=clerk, commit=False)
    assert proposed.result.patch, proposed.result.error
    patch = run.load_patch(proposed.result.patch.to_json())

    print("Unapproved:", (await clerk.commit_patch(run, archive, patch)).status)
    await manager.approve(archive, patch)
    print("Approved:", (await clerk.commit_patch(run, archive, patch)).status)
    for entry in await policy.audit():
        print(entry.decision, entry.principal, *entry.operations)


if __name__ == "__main__":
    asyncio.run(main())
