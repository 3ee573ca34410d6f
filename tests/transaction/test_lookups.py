"""Questions to the Scene and to other systems."""

from contextlib import suppress

import pytest

import sergent as sg
import sergent.flows
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    Board,
    Card,
    Show,
    Weather,
    calls,
    kit_with,
    new_board,
    outcome,
)

pytestmark = pytest.mark.anyio


async def test_a_lookup_sees_the_transactions_own_writes(scene):
    async with sg.begin(KIT, scene) as tx:
        before, _, after = await calls(tx, DONE, FINISH, DONE)
        shown = await tx.call("show", '{"card": "c1"}')

    assert (before.value, after.value, after.text, len(after.changes)) == ([], ["c1"], '["c1"]', 0)
    assert shown.value == Card(title="Venue", column="done", seat=1)


async def test_a_lookup_cannot_change_the_scene():
    class Meddle(sg.SceneLookup[Board]):
        def read(self, scene, context):
            return scene.cards.pop("c1").title

    class MeddleOutside(sg.OutsideLookup):
        async def fetch(self, context):
            return context.target.cards.pop("c2").title

    async with sg.begin(kit_with(lookups=[Meddle, MeddleOutside]), new_board()) as tx:
        steps = await calls(tx, Meddle(), MeddleOutside())

        assert [step.value for step in steps] == ["Venue", "Menu"]
        assert tx.scene == new_board()


@pytest.mark.parametrize("method", ["emit", "report"])
async def test_a_lookup_can_neither_emit_nor_report(method):
    class Loud(sg.SceneLookup[Board]):
        def read(self, scene, context):
            getattr(context, method)("something")

    async with sg.begin(kit_with(lookups=[Loud]), new_board()) as tx:
        with pytest.raises(RuntimeError, match="Only an Operation"):
            await tx.call(Loud())


async def test_a_view_of_a_table_is_never_told_as_its_repr():
    class Keys(sg.SceneLookup[Board]):
        def read(self, scene, context):
            return scene.cards.keys()

    async with sg.begin(kit_with(lookups=[Keys]), new_board()) as tx:
        with suppress(TypeError):
            assert (await tx.call(Keys())).text == '["c1","c2","c3"]'


async def test_a_lookup_may_refuse_and_the_work_goes_on(outside):
    async with sg.begin(KIT, new_board()) as tx:
        await calls(tx, Show(card="c9"), Weather(city="Atlantis"), FINISH)
        await tx.call("weather", {"city": 7})

        texts = [step.text for step in tx.refused]
        assert texts[:2] == ["Refused: There is no 'c9'.", "Refused: No such city."]
        assert (len(texts), outside.fetched) == (3, ["Atlantis"])
        assert outcome(await tx.commit()) == "success"


async def test_found_gives_citations_to_the_step_and_each_once_to_the_result(outside):
    class Cited(sg.SceneLookup[Board]):
        def read(self, scene, context):
            return sg.Found(scene.cards["c1"].title, citations=[sg.Citation("c1")])

    async with sg.begin(kit_with(lookups=[Cited]), new_board()) as tx:
        inner, outer, _ = await calls(tx, Cited(), Weather(city="Oslo"), Cited())
        result = await tx.commit()

    assert (inner.value, inner.citations) == ("Venue", (sg.Citation("c1"),))
    assert outer.value == {"degrees": 1}
    assert outer.text.startswith('{"degrees":1}')
    assert "forecast/Oslo" in outer.text
    assert result.citations == (sg.Citation("c1"), sg.Citation("forecast/Oslo", "Mild"))


@pytest.mark.parametrize("name", ["SceneLookup", "OutsideLookup", "Found", "Citation"])
def test_the_lookup_classes_stay_importable_from_flows(name):
    assert getattr(sergent.flows, name) is getattr(sg, name)
