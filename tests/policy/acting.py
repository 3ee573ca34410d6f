"""Steps that the policy tests share."""

import json

from sergent.flows import invoke
from sergent.policy import Grant
from sergent.scene.fingerprint import fingerprint
from tests.policy.bank import scripted

RUN = scripted()


async def attempt(actor, authority, *plan, **options):
    return (await invoke(scripted(plan), authority, "Do it", actor=actor, **options)).result


async def proposal(actor, authority, *plan):
    """A Patch as it comes back from storage."""
    return RUN.load_patch((await attempt(actor, authority, *plan, commit=False)).patch.to_json())


def rewritten(patch, **fields):
    """The Patch with other content and a digest to match, as anyone who holds it can make."""
    document = json.loads(patch.to_json()) | fields
    del document["digest"]
    return RUN.load_patch(json.dumps(document | {"digest": fingerprint(document)}))


async def regrant(policy, actor, **grant):
    _, version = await policy.grant_of(actor.principal)
    await policy.set_grant(actor.principal, Grant(**grant), version=version)


async def revision(authority):
    return (await authority.aread()).revision


async def decisions(policy, **options):
    return [entry.decision for entry in await policy.audit(**options)]
