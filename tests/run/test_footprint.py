"""A Run holds no lock while others work, does no I/O, and pays only for what it changes."""

import collections
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, ConfigDict, field_serializer, model_validator

import sergent as sg
from sergent.testing import FunctionModel
from tests.needs import ROOT
from tests.run.run_parts import FINISH, Watcher, configure, new_authority, settled

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("place", ["model", "approval", "observer", "with block"])
async def test_another_thread_can_commit_from_inside(place):
    authority, revisions = new_authority(policy="rebase"), []

    def edit():
        with authority.edit() as draft:
            draft.scene.cards["c2"].notes.append("edited")
        return draft.revision

    def waiting_for_an_edit(answer=None):
        def wait(_):
            revisions.append(pool.submit(edit).result(timeout=10))
            return answer

        return wait

    pool = ThreadPoolExecutor(1)
    run, options = configure(), {}
    if place == "model":
        run = configure(model=FunctionModel(waiting_for_an_edit([FINISH])))
    elif place == "approval":
        options = {"approve": waiting_for_an_edit(True)}
    elif place == "observer":
        options = {"observers": [Watcher(waiting_for_an_edit())]}
    with authority.edit() as draft:
        if place == "with block":
            waiting_for_an_edit()(draft)
        result = await settled(run, authority, **options)
    pool.shutdown()
    assert (result.committed, result.observer_errors) == (True, ())
    assert len(authority.read().scene.cards["c2"].notes) == len(revisions) > 0


_AUDITED = """
import linecache, sys, anyio, sergent as sg
from sergent.testing import ScriptedModel
from tests.run.run_parts import *

async def runs():
    for options in [{}, {"model": ScriptedModel("prose")}, {"view": lambda scene, context: 1 / 0}]:
        broken = Watcher(lambda seen: 1 / 0)
        result = await settled(configure(**options), new_authority(), observers=[broken])
        result.run_record.to_json(), result.changes.json_patch()

async def main():
    await runs()  # the first time, imports read source files
    linecache.clearcache()
    events, watching = [], ("open", "socket.", "os.", "subprocess.")
    sys.addaudithook(lambda event, _: event.startswith(watching) and events.append(event))
    await runs()
    assert not events, events
    open(sys.executable, "rb").close()
    assert events == ["open"]

anyio.run(main, backend=sys.argv[1])
assert not {"anthropic", "openai", "opentelemetry"} & sys.modules.keys()
"""


def test_the_engine_prints_nothing_and_opens_nothing(anyio_backend):
    command = [sys.executable, "-W", "error", "-c", _AUDITED, anyio_backend]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.stdout, done.stderr, done.returncode) == ("", "", 0)


WORK = collections.Counter()


class Probe:
    """A leaf that counts what is done to the row that holds it."""

    def __deepcopy__(self, memo):
        WORK["copied"] += 1
        return Probe()

    def __eq__(self, other):
        WORK["compared"] += 1
        return True


class Row(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    count: int = 0
    probe: Probe

    @model_validator(mode="after")
    def validated(self):
        WORK["validated"] += 1
        return self

    @field_serializer("probe")
    def serialized(self, probe):
        WORK["serialized"] += 1
        return "probe"


class Store(BaseModel):
    shelves: dict[str, sg.Table[int, Row]]

    @model_validator(mode="after")
    def has_rows(self):
        assert len(self.shelves["a"])
        return self


class Restock(sg.Operation[Store]):
    def admit(self, scene, context):
        assert 1 in scene.shelves["a"]

    def apply(self, scene, context):
        rows = scene.shelves["a"]
        rows[1].count += 1
        rows[-1] = rows.pop(2)


async def work_of_a_run(size, *, view=lambda scene, context: scene.shelves["a"][1]):
    rows = {key: Row(probe=Probe()) for key in range(size)}
    authority = sg.SharedSceneAuthority(Store(shelves={"a": rows}))
    run = sg.configure_plan_capable_run(
        Store,
        model=FunctionModel(lambda request: [Restock()]),
        operations=[Restock],
        intent=sg.pass_through_intent_source(),
        view=view,
        checks=[lambda change: [] if change.after.shelves["a"][1].count else "Not restocked"],
    )
    WORK.clear()
    result = await settled(run, authority, approve=lambda preview: len(preview.changes) == 3)
    assert len(result.unwrap().shelves["a"]) == len(authority.read().scene.shelves["a"]) == size
    assert result.changes.json_patch() and result.patch.to_json() and result.run_record.to_json()
    authority.undo(1)
    return WORK.copy()


async def test_rows_that_nobody_reads_are_not_copied_compared_validated_or_serialized():
    small, large = await work_of_a_run(5), await work_of_a_run(3000)
    assert small.keys() == {"copied", "compared", "validated", "serialized"}
    assert large == small


async def test_the_default_view_reads_every_row():
    assert (await work_of_a_run(500, view=None))["serialized"] >= 500


def test_the_engine_makes_no_more_calls_for_a_large_table():
    def calls(size):
        authority, count = new_authority(), collections.Counter()
        with authority.edit() as draft:
            draft.scene.cards.update(dict.fromkeys(map(str, range(size)), draft.scene.cards["c2"]))
        run = configure(view=lambda scene, context: scene.cards["c1"])
        sys.setprofile(lambda frame, event, _: count.update([event]))
        try:
            sg.run_blocking(run, authority, "Finish").changes.json_patch()
        finally:
            sys.setprofile(None)
        return count.total()

    assert calls(10_000) < 1.5 * calls(10)
