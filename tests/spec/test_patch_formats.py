"""Who writes which version of a Patch, and that the kept texts of both still serve."""

import json
import shutil
from decimal import Decimal
from pathlib import Path

import pytest

import sergent as sg
from sergent.scene.fingerprint import fingerprint
from sergent.testing import ScriptedModel, finish
from tests.authority import test_patch_text as payment
from tests.compatibility.agenda import Agenda, Postpone, agenda, open_agenda, run
from tests.needs import ROOT
from tests.spec.meeting import KIT, Holiday, Owners, Raise, write
from tests.spec.schemas import validator

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
RELEASED = ROOT / "tests" / "compatibility" / "released"
KEPT = Path(__file__).with_name("patch.v2.json").read_text()


@pytest.fixture
def stored(open_store, tmp_path):
    copy = shutil.copy(RELEASED / "agenda.sqlite", tmp_path)
    return open_agenda(open_store(f"sqlite:///{copy}"))


def versions(text):
    return [name for name in ("patch", "patch.v2") if validator(name).is_valid(json.loads(text))]


async def test_only_a_run_of_one_plan_writes_the_first_version():
    model = ScriptedModel([Owners(), Holiday()], finish("Done.", Postpone()))
    rounds = sg.configure_plan_capable_run(
        Agenda, model=model, operations=[Postpone], lookups=KIT.lookups, view=KIT.view
    )
    async with sg.begin(KIT, agenda()) as tx:
        empty = tx.patch
    applied = sg.apply_blocking(KIT, agenda(), [Postpone()]).patch
    in_rounds, one_plan = [(await sg.invoke_run(r, agenda(), "Go")).patch for r in (rounds, run)]

    assert versions(one_plan.to_json()) == ["patch"]
    for text in (empty.to_json(), applied.to_json(), in_rounds.to_json(), KEPT):
        assert versions(text) == ["patch.v2"]
        assert rounds.toolkit.evolve(operations=KIT.operations).load_patch(text).to_json() == text
    told = [(c["kind"], bool(c.get("answer"))) for c in json.loads(in_rounds.to_json())["calls"]]
    assert told == [
        ("view", True),
        ("scene_lookup", True),
        ("outside_lookup", False),
        ("operation", False),
    ]


async def test_the_kept_second_version_resumes_and_commits(stored, monkeypatch):
    monkeypatch.setattr(Holiday, "fetch", None)
    patch = KIT.load_patch(KEPT)

    async with sg.begin(KIT, stored, patch=patch) as tx:
        assert [step.name for step in tx.refused] == ["book", "adjourn"]
        assert tx.steps[1].value == {"closed": False}
        assert tx.preview.effects[0].id == patch.preview.effects[0].id
        await tx.call(Raise(text="more"))
        result = await tx.commit()

    assert [item.text for item in result.unwrap().items[-3:]] == ["Zoë", "w", "more"]
    assert (result.revision, result.scene.rooms) == (3, {"attic": 2})
    assert [each.source for each in result.citations] == ["owners", "calendar"]


async def test_the_kept_second_version_commits_as_it_is(stored):
    patch = KIT.load_patch(KEPT)

    result = await sg.commit_patch(KIT, stored, patch)

    assert (result.error, result.changes.as_json()) == (None, patch.preview.changes.as_json())


async def test_this_release_computes_what_the_kept_second_version_holds(stored):
    """Otherwise a Patch kept over an upgrade would load, and then conflict with itself."""
    fresh, kept = json.loads(await write(stored)), json.loads(KEPT)

    for document in (fresh, kept):
        del document["digest"]
        document["calls"] = [call for call in document["calls"] if "error" not in call]
    assert fresh == kept


async def test_a_released_first_version_resumes_on_its_store(stored):
    kit = run.toolkit.evolve(lookups=[Owners], rebase="view")
    patch = kit.load_patch((RELEASED / "patch.json").read_text())

    async with sg.begin(kit, stored, patch=patch) as tx:
        assert (await tx.call(Owners())).value == {"c": 0, "b": 1}
        assert versions(tx.patch.to_json()) == ["patch.v2"]
        assert (await tx.commit()).unwrap().items[-1].text == "w"


async def test_a_released_first_version_resumes_with_its_target_intent_ids_and_view():
    kit = payment.paying().toolkit
    patch, bank = kit.load_patch(payment.KEPT.read_bytes()), payment.bank()

    async with sg.begin(kit, bank, patch=patch) as tx:
        again = kit.load_patch(tx.patch.to_json())
    async with sg.begin(kit, bank, patch=again) as tx:
        result = await tx.commit()

    assert result.unwrap().accounts[payment.ANN].balance == Decimal("30.40")
    assert result.changes.as_json() == patch.preview.changes.as_json()
    bank.accounts[payment.BO].tags.add("vip")
    for each in (patch, again):
        with pytest.raises(sg.Conflict, match="The view"):
            async with sg.begin(kit, bank, patch=each):
                pass


def with_call(index, **changed):
    return lambda document: document["calls"][index].update(changed)


MALFORMED = {
    "no next_place": lambda document: document.pop("next_place"),
    "calls that are no list": lambda document: document.update(calls=7),
    "an unknown kind": with_call(0, kind="guess"),
    "a lookup without a name": with_call(0, call={}),
    "an outside lookup as one of the Scene": with_call(1, kind="scene_lookup"),
    "a citation without a source": with_call(1, citations=[{}]),
    "a place below zero": with_call(2, place=-1),
    "a refusal without a reason": with_call(5, error={}),
}
AT_ODDS = {
    "an Operation without its call": lambda document: document["calls"].pop(2),
    "a call without its Operation": lambda document: document["operations"].pop(),
    "a lookup that is not offered": with_call(0, call={"call": "postpone"}),
}


@pytest.mark.parametrize("how", MALFORMED | AT_ODDS)
async def test_a_second_version_that_does_not_hold_together_is_refused(how):
    document = json.loads(KEPT)
    del document["digest"]
    (MALFORMED | AT_ODDS)[how](document)
    text = json.dumps(document | {"digest": fingerprint(document)})

    with pytest.raises(sg.InvalidPatch, match="does not fit"):
        KIT.load_patch(text)
    assert versions(text) == ([] if how in MALFORMED else ["patch.v2"])
