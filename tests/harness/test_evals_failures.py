"""Cases that are drawn from Runs that failed."""

import asyncio

import anyio
import pytest

import sergent as sg
from sergent.authority.committer import Committer
from sergent.flows import invoke
from sergent.models import ModelError
from sergent.policy import Grant, Policy, Principal
from sergent.testing import ScriptedModel, finish, give_up
from sergent_harness import Case, InputError, add_case, evaluate, replay
from tests.harness import app, shop
from tests.harness.shop import Order, Price, Restock, ask, recorded

ANSWERS = ["refusal", "content_filter", "truncated"]
OUTAGES = [
    *("provider_unavailable", "rate_limited", "timeout", "incomplete_stream", "out_of_credit"),
    *("missing_credentials", "invalid_credentials", "model_not_found", "a_clients_own", "crash"),
]
GO, TEA = sg.Decision(proceed=True), Order(item="tea")
PLACES = {
    "intent": (shop.one_plan, [], [GO, [TEA]]),
    "plan": (shop.one_plan, [GO], [[TEA]]),
    "later round": (shop.run, [[TEA]], [finish("Done.")]),
}
"""A Run, the replies before the failure, and those that would have followed."""


class Failing(ScriptedModel):
    """Past its last reply it fails, on the second attempt."""

    def __init__(self, kind, *replies):
        super().__init__(*replies)
        self.kind = kind

    async def complete(self, request, listener):
        try:
            return await super().complete(request, listener)
        except ModelError:
            listener.attempt_failed(ModelError("rate_limited", "Slow down.", retryable=True))
        if callable(self.kind):
            self.kind()
            await anyio.sleep_forever()
        raise ConnectionError() if self.kind == "crash" else ModelError(self.kind, "No reply.")


def problems(run, case, *replies):
    run = run.evolve(model=ScriptedModel(*replies)) if replies else run
    return " ".join(evaluate(run, [case]).verdicts[0].problems)


def record_of(folder, run, scene=None, **options):
    def make(records):
        sg.run_blocking(run, scene or shop.shop(), "Order", observers=[records], **options)

    return recorded(folder, make)[-1]


def draw(folder, record, with_replies):
    return add_case(folder / f"{with_replies}.json", record, with_replies=with_replies)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", ANSWERS + OUTAGES)
def test_a_failed_model_call_is_kept_with_the_replies_and_else_only_if_it_was_an_answer(
    tmp_path, kind, place
):
    run, before, after = PLACES[place]
    record = record_of(tmp_path, run.evolve(model=Failing(kind, *before)))
    assert problems(run, draw(tmp_path, record, True)) == ""
    live = draw(tmp_path, record, False)
    again, working = run.evolve(model=Failing(kind, *before)), (*before, *after)
    if kind in ANSWERS:
        assert problems(again, live) == ""
        assert problems(run, live, *working) == f"expected {kind}, found success"
    else:
        assert problems(run, live, *working) == ""
        assert problems(again, live).startswith("expected success, found ")


def test_what_was_done_before_a_failed_call_is_expected_too(tmp_path):
    record = record_of(tmp_path, shop.run.evolve(model=Failing("refusal", [TEA])))
    closed = shop.run.evolve(operations=[shop.NoOrder, Restock])
    assert problems(closed, draw(tmp_path, record, True)) == (
        'operations at 0: expected {"call": "order", "item": "tea"}, found nothing'
    )


def test_a_refusal_for_another_reason_fails(tmp_path):
    case = draw(tmp_path, app.recorded(tmp_path, "c1 to full"), True)
    assert problems(app.run, case) == ""
    frozen = app.run.evolve(checks=[lambda transition: "Frozen."])
    assert problems(frozen, case) == (
        'text: expected "A check failed: full is full" in "A check failed: Frozen."'
    )


@pytest.mark.parametrize("kind", ANSWERS + OUTAGES)
@pytest.mark.parametrize("run", [shop.one_plan, shop.researching], ids=["plain", "lookups"])
def test_a_case_that_expects_any_failure_needs_an_answer(kind, run):
    case = Case(name="a", request="b", scene={"stock": {}}, expect={"status": "failure"})
    found = problems(run.evolve(model=Failing(kind)), case)
    assert found == "" if kind in ANSWERS else "the model gave no answer" in found


def cancelled(folder, monkeypatch):
    async def main(records):
        run = shop.run.evolve(model=Failing(lambda: handle.cancel(), [TEA]))
        handle = sg.invoke_run(run, shop.shop(), "Order", observers=[records])
        await handle

    return recorded(folder, lambda records: asyncio.run(main(records)))[-1]


def past_its_deadline(folder, monkeypatch):
    return record_of(folder, shop.run, timeout=0)


def lookup_down(folder, monkeypatch):
    return record_of(folder, shop.run.evolve(model=ScriptedModel([Price(item="crash")])))


def store_down(folder, monkeypatch):
    async def fail(self, run_id):
        raise sg.Failure("The database is locked.", kind="store_unavailable")

    monkeypatch.setattr(Committer, "revision_of", fail)
    authority = sg.SharedSceneAuthority(shop.shop())
    return record_of(folder, shop.run, authority, run_id=sg.run_id_from("again"))


@pytest.mark.parametrize("make", [cancelled, past_its_deadline, lookup_down, store_down])
def test_a_run_that_was_cut_short_is_expected_to_succeed_and_has_too_few_replies(
    tmp_path, monkeypatch, make
):
    record = make(tmp_path, monkeypatch)
    with pytest.raises(InputError, match=f"{record.error.kind}.*Add it without its replies"):
        draw(tmp_path, record, True)
    assert not (tmp_path / "True.json").exists()
    case = draw(tmp_path, record, False)
    assert problems(shop.run, case, finish("", TEA)) == ""
    assert "expected success" in problems(shop.run, case, "Sorry")
    assert replay(shop.run, record).differences == ()


def test_a_run_that_failed_in_the_rounds_of_with_lookups_is_refused_with_a_remedy(tmp_path):
    record = record_of(tmp_path, shop.researching.evolve(model=Failing("refusal")))
    with pytest.raises(InputError, match=r"refusal during its lookups.*Record the request again"):
        draw(tmp_path, record, False)


def under_a_policy(folder, run, replies, **grant):
    async def main(records):
        policy = Policy(ceiling=Grant(operations="*"))
        await policy.set_grant(Principal("ann"), Grant(**grant), version=0)
        scripted = run.evolve(model=ScriptedModel(*replies), observers=[records])
        actor = policy.acting_as(Principal("ann"))
        await invoke(scripted, policy.authority(shop.shop()), "Order", actor=actor)

    return recorded(folder, lambda records: asyncio.run(main(records)))[-1]


@pytest.mark.parametrize("with_replies", [True, False])
def frozen(transition):
    return "Frozen." if transition.changes else None


def refused_by_authority(folder, run, *replies):
    authority = sg.SharedSceneAuthority(shop.shop(), checks=[frozen])
    [record] = recorded(folder, lambda records: ask(records, *replies, using=run, scene=authority))
    return record


@pytest.mark.parametrize(
    ("own", "expected"),
    [([], None), ([frozen], "validation_error"), ([lambda _: "Closed."], "validation_error")],
)
def test_a_case_expects_the_runs_own_checks_and_not_its_authoritys(tmp_path, own, expected):
    run = shop.one_plan.evolve(checks=own)
    case = draw(tmp_path, refused_by_authority(tmp_path / "log", run, GO, [TEA]), True)
    assert (problems(run, case), case.expect.error) == ("", expected)
    assert problems(run.evolve(checks=[] if own else [frozen]), case) != ""


def test_rounds_that_an_authority_sent_back_make_a_case_without_replies(sergent, tmp_path):
    record = refused_by_authority(tmp_path / "log", shop.run, finish("", TEA), give_up(""))
    with pytest.raises(InputError, match="Add it without its replies"):
        draw(tmp_path, record, True)
    case = draw(tmp_path, record, False)
    assert problems(shop.run.evolve(model=ScriptedModel(finish("", TEA))), case) == ""
    said = sergent("case", "log", "run_", "--to", "other.json").stdout
    assert "run.evolve(checks=...)" in said


@pytest.mark.parametrize("withheld", [["Stamp"], ["move", "stamp"]])
def test_a_case_withholds_only_some_of_the_runs_operations(withheld):
    case = Case(name="odd", request="c1 to x", scene=app.board().model_dump(), withheld=withheld)
    with pytest.raises(InputError, match=r"'odd' withholds .* move, stamp"):
        evaluate(app.run, [case])
