"""What the servers, sessions and workers ask of an actor, beyond its public methods.

The checks here refuse early, so that no model call and no approver's time is spent on a write that
the policy's guard would refuse at the commit.
"""

from contextlib import AbstractAsyncContextManager
from typing import Any

from sergent.authority.edits import Edit
from sergent.authority.history import Commit
from sergent.authority.patch import Patch
from sergent.authority.snapshot import Snapshot
from sergent.policy.actor import Actor
from sergent.policy.caller import Caller
from sergent.policy.grants import Grant
from sergent.policy.unrestricted import Authority, Unrestricted


async def grant_of(actor: Actor) -> Grant:
    """The grant that is in force for the actor's principal."""
    return await actor._grant()


async def has_declined(caller: Caller, digest: str) -> bool:
    """Whether a reviewer has declined the Patch that has this digest."""
    return await caller._has_declined(digest)


async def check_may_undo(actor: Actor | Unrestricted, commit: Commit) -> None:
    await actor._check_undo(commit)


async def check_is_author(actor: Actor, authority: Authority, patch: Patch[Any]) -> None:
    await actor._check_author(authority, patch)


async def check_may_use_run_id(actor: Actor, authority: Authority, run_id: str) -> None:
    """Raise `Forbidden` if another principal has committed under the Run ID."""
    await actor._write_identity(await actor._enter(authority), run_id)


def open_edit_as(
    actor: Actor | Unrestricted, authority: Authority, base: Snapshot[Any], run_id: str | None
) -> AbstractAsyncContextManager[Edit[Any]]:
    """`open_edit`, in the actor's name."""
    return actor._edit(authority, base, None, run_id)
