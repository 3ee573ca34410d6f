"""Sessions, grants and audit trails as released versions wrote them. Never rewrite one.

`python -m tests.session.test_released_formats FOLDER` writes such a set, for a new format.
"""

import shutil
import sys
from pathlib import Path

import anyio
import pytest

from sergent.flows import lookup_reply
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.session import FolderSessionStore, Session, SqlSessionStore
from sergent.stores import SqlStore
from tests.flows.test_lookups import READY, B, researcher
from tests.policy.bank import NOTE, PAY, Email, new_bank

RELEASES = Path(__file__).with_name("released")
ANN, BOB = Principal("ann", tenant="acme"), Principal("bob", tenant="acme")
GRANT = Grant(operations=["email", "note", "pay"], undo="own")


def open_all(folder, store):
    policy = Policy(ceiling=Grant(operations="*"), store=SqlPolicyStore(store), multi_tenant=True)
    bank = policy.authority(new_bank(), name="bank", tenant="acme", policy="rebase")
    return policy, bank, (SqlSessionStore(store), FolderSessionStore(folder / "sessions"))


async def write(folder):
    """A turn whose Patch is approved, in the database, and one whose is declined, in a file."""
    folder.mkdir(parents=True)
    with SqlStore(f"sqlite:///{folder / 'store.sqlite'}") as store:
        policy, bank, places = open_all(folder, store)
        for principal in (ANN, BOB):
            await policy.set_grant(principal, GRANT, version=0, by="root")
        ann, bob = policy.acting_as(ANN), policy.acting_as(BOB)
        for place, step, review in zip(
            places, (PAY, Email(to="a")), (bob.approve, bob.decline), strict=True
        ):
            run = researcher(lookup_reply(B), READY, [step], rebase="view")
            session = Session(run, bank, session_id="s", store=place, actor=ann)
            await session.configure(instructions="Be brief.")
            patch = (await session.chat("Do it", commit=False)).result.patch
            await review(bank, patch)
            (folder / f"{review.__name__}d.json").write_text(patch.to_json() + "\n")
    for lock in folder.glob("sessions/*/.lock"):
        lock.unlink()


@pytest.mark.parametrize("release", ["0.1.0"])
def test_a_released_set_opens_and_carries_on(release, open_store, tmp_path):
    folder = shutil.copytree(RELEASES / release, tmp_path / release)
    policy, bank, places = open_all(folder, open_store(f"sqlite:///{folder / 'store.sqlite'}"))
    ann, run = policy.acting_as(ANN), researcher(*[READY, [NOTE]] * 2, rebase="view")

    async def carry_on():
        assert await policy.grant_of(ANN) == (GRANT, 1)
        decisions = [entry.decision for entry in await policy.audit(tenant="acme")]
        assert decisions == ["granted", "granted", "offered", "approved", "offered", "declined"]
        approved, declined = (
            run.load_patch((folder / f"{name}.json").read_text())
            for name in ("approved", "declined")
        )
        assert (await ann.commit_patch(run, bank, declined)).error.kind == "declined"
        assert (await ann.commit_patch(run, bank, approved)).revision == 1
        for place, outcome in zip(places, ("committed", "declined"), strict=True):
            assert await place.list(owner=ANN) == ["s"]
            session = Session(run, bank, session_id="s", store=place, actor=ann)
            await session.chat("Again")
            assert [turn.outcome for turn in await session.history()] == [outcome, "committed"]
            assert (await session.usage()).calls == 5
            assert "Be brief." in run.model.requests[-1].messages[0].content

    anyio.run(carry_on)


if __name__ == "__main__":
    anyio.run(write, Path(sys.argv[1]))
