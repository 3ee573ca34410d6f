"""Which rule stops which anomaly. The manual's table is held to the one here."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pytest

import sergent as sg
from tests.authority.two_boards import Record, configure, outcome, plain, row_for
from tests.needs import ROOT


class Doctor(Record):
    on_call: bool = True


class Booking(Record):
    slot: str
    patient: str
    approved: bool = True


class Clinic(Record):
    doctors: dict[str, Doctor] = {"ann": Doctor(), "bo": Doctor()}
    bookings: dict[str, Booking] = {"b1": Booking(slot="mon", patient="pia")}
    queue: list[str] = ["p", "q", "r"]
    stock: int = 10


class Put(sg.Operation[Any]):
    """Set the value at a path."""

    path: str
    value: bool | int | str

    def apply(self, scene, context):
        *holders, key = self.path.split("/")
        for holder in holders:
            scene = scene[holder]
        scene[key] = self.value


class Book(sg.Operation[Any]):
    """Book a slot."""

    booking: str
    slot: str
    patient: str

    def apply(self, scene, context):
        made = Booking(slot=self.slot, patient=self.patient)
        scene["bookings"][self.booking] = row_for(scene, made)


class Dequeue(sg.Operation[Any]):
    """Take the patient at an index off the queue."""

    index: int

    def apply(self, scene, context):
        del scene["queue"][self.index]


class Restock(sg.Operation[Any], commutes=True):
    """Add to the stock."""

    amount: int

    def apply(self, scene, context):
        scene["stock"] += self.amount


def does(operation):
    return lambda scene: operation.apply(scene, None)


def puts(path, value):
    return does(Put(path=path, value=value))


def nobody_on_call(scene):
    return not any(doctor["on_call"] for doctor in scene["doctors"].values())


def double_booked(scene):
    return [booking["slot"] for booking in scene["bookings"].values()].count("tue") > 1


class Anomaly(NamedTuple):
    verdicts: str
    """Under each of `RULES`, in order."""
    shown: str
    """The part of the Scene that the model decides from."""
    plan: Sequence[sg.Operation]
    meanwhile: Sequence[Callable]
    """The edits that commit while the model thinks."""
    happened: Callable
    is_form: bool = False


RULES = ("strict", "rows", "view", "function")
MOVE_B1 = Put(path="bookings/b1/slot", value="fri")
ANOMALIES = {
    "Lost update": Anomaly(
        "stops stops stops allows",
        "stock",
        [Put(path="stock", value=10 - 1)],
        [puts("stock", 10 - 3)],
        lambda scene: scene["stock"] == 9,
    ),
    "Write skew": Anomaly(
        "stops allows stops allows",
        "doctors",
        [Put(path="doctors/ann/on_call", value=False)],
        [puts("doctors/bo/on_call", False)],
        nobody_on_call,
    ),
    "Stale decision": Anomaly(
        "stops allows stops allows",
        "bookings",
        [Put(path="stock", value=9)],
        [puts("bookings/b1/approved", False)],
        lambda scene: scene["stock"] == 9 and not scene["bookings"]["b1"]["approved"],
    ),
    "Phantom": Anomaly(
        "stops allows stops allows",
        "bookings",
        [Book(booking="b2", slot="tue", patient="quin")],
        [does(Book(booking="b3", slot="tue", patient="rae"))],
        double_booked,
    ),
    "List index drift": Anomaly(
        "stops stops stops allows",
        "queue",
        [Dequeue(index=1)],
        [lambda scene: scene["queue"].insert(0, "urgent")],
        lambda scene: scene["queue"] == ["urgent", "q", "r"],
    ),
    "Row deleted and made again, different": Anomaly(
        "stops stops stops allows",
        "bookings",
        [MOVE_B1],
        [
            lambda scene: scene["bookings"].pop("b1"),
            does(Book(booking="b1", slot="mon", patient="rae")),
        ],
        lambda scene: plain(scene["bookings"]["b1"]) == plain(Booking(slot="fri", patient="rae")),
    ),
    "Row deleted and made again, equal": Anomaly(
        "stops allows allows allows",
        "bookings",
        [MOVE_B1],
        [
            lambda scene: scene["bookings"].pop("b1"),
            does(Book(booking="b1", slot="mon", patient="pia")),
        ],
        lambda scene: scene["bookings"]["b1"]["slot"] == "fri",
    ),
    "Stale form": Anomaly(
        "stops stops stops stops",
        "bookings",
        [MOVE_B1],
        [puts("bookings/b1/patient", "rae")],
        lambda scene: scene["bookings"]["b1"]["slot"] == "fri",
        is_form=True,
    ),
    "Set mixed with a commuting add": Anomaly(
        "stops stops stops allows",
        "doctors",
        [Put(path="stock", value=0), Restock(amount=10)],  # together they change nothing
        [does(Restock(amount=5))],
        lambda scene: scene["stock"] == 10,
    ),
    "No-op that overwrites on replay": Anomaly(
        "stops stops stops allows",
        "doctors",
        [Put(path="bookings/b1/slot", value="mon")],
        [puts("bookings/b1/slot", "wed")],
        lambda scene: scene["bookings"]["b1"]["slot"] == "mon",
    ),
    "Unrelated change (harmless)": Anomaly(
        "stops allows allows allows",
        "bookings",
        [MOVE_B1],
        [puts("stock", 0)],
        lambda scene: (scene["bookings"]["b1"]["slot"], scene["stock"]) == ("fri", 0),
    ),
}


@pytest.fixture(params=[Clinic, lambda: plain(Clinic())], ids=["typed", "json"])
def clinic(request):
    return request.param()


def keep_operands(patch, base, current):
    return patch.operations


def race(authority, anomaly, rule, **options):
    """Commit `meanwhile` between the writer's read and its commit, and say how the writer ends."""

    async def think(request=None):
        for change in anomaly.meanwhile:
            async with authority.aedit() as draft:
                change(draft.scene)
        return anomaly.plan

    if anomaly.is_form:
        looked_at = authority.read().revision
        for change in anomaly.meanwhile:
            with authority.edit() as draft:
                change(draft.scene)
        try:
            with authority.edit(base=looked_at) as form:
                does(*anomaly.plan)(form.scene)
        except sg.Conflict as conflict:
            return conflict.kind
        return "success"
    run = configure(
        think,
        dict.fromkeys(map(type, anomaly.plan)),
        view=lambda scene, context: scene[anomaly.shown],
        rebase={"strict": "rows", "function": keep_operands}.get(rule, rule),
        **options,
    )
    return outcome(sg.run_blocking(run, authority, "Do it"))


@pytest.mark.parametrize("name", ANOMALIES)
def test_each_rule_stops_or_allows_the_anomaly(share, clinic, name):
    anomaly, others_alone = ANOMALIES[name], Clinic()
    for change in anomaly.meanwhile:
        change(others_alone)
    verdicts = []
    for rule in RULES:
        authority = share(clinic, policy="strict" if rule == "strict" else "rebase")
        ended = race(authority, anomaly, rule)
        now = authority.read()
        verdicts.append("allows" if ended == "success" else "stops")
        assert anomaly.happened(now.scene) == (ended == "success"), rule
        if ended != "success":
            is_stale = rule == "strict" and not anomaly.is_form
            assert ended == ("stale_patch" if is_stale else "merge_conflict"), rule
            assert (plain(now.scene), now.revision) == (plain(others_alone), len(anomaly.meanwhile))
    assert verdicts == anomaly.verdicts.split()


def dispensed_unapproved(transition):
    dispensed = transition.after["stock"] < transition.before["stock"]
    return dispensed and not transition.after["bookings"]["b1"]["approved"]


@pytest.mark.parametrize("rule", ["rows", "function"])
@pytest.mark.parametrize(
    ("name", "is_broken"),
    [
        ("Write skew", lambda transition: nobody_on_call(transition.after)),
        ("Phantom", lambda transition: double_booked(transition.after)),
        ("Stale decision", dispensed_unapproved),
    ],
)
def test_a_check_stops_what_the_rule_allows(share, clinic, name, is_broken, rule):
    checks = [lambda transition: "Broken." if is_broken(transition) else None]
    of_the_run, of_the_authority = share(clinic), share(clinic, checks=checks)

    assert race(of_the_run, ANOMALIES[name], rule, checks=checks) == "merge_conflict"
    assert race(of_the_authority, ANOMALIES[name], rule) == "merge_conflict"
    assert of_the_run.read().revision == of_the_authority.read().revision == 1


def test_the_manual_has_the_same_table():
    page = (ROOT / "docs" / "concurrency.md").read_text(encoding="utf-8")
    section = page.partition("## Anomalies")[2].partition("\n## ")[0]
    header, _, *rows = (
        [cell.strip(' `"*') for cell in line.strip("|").split("|")]
        for line in section.splitlines()
        if line.startswith("|")
    )
    assert tuple(header[2:]) == RULES
    assert {name: " ".join(verdicts) for name, _, *verdicts in rows} == {
        name: anomaly.verdicts for name, anomaly in ANOMALIES.items()
    }
