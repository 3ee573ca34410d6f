"""Names and arguments reach Sergent as the model wrote them."""

import re

import pytest
from pydantic import create_model

import sergent as sg
from tests.integrations.frameworks import OpenAIAgents, PydanticAI
from tests.integrations.shelf import KIT, Shelf, kit_with

pytestmark = pytest.mark.anyio
AWKWARD = "config self callbacks run_manager runtime type args kwargs ctx state id name title"


class Note(sg.Operation[Shelf]):
    def apply(self, scene, context):
        scene.books.append(self.__traits__.call)


def note_called(name):
    class Named(Note, call=name):
        pass

    return Named


async def test_operands_may_have_the_names_that_frameworks_use(framework):
    given = {name: f"my {name}" for name in AWKWARD.split()} | {"type": "tool_call"}
    awkward = create_model("Awkward", __base__=Note, **dict.fromkeys(given, str))
    async with sg.begin(kit_with(awkward), Shelf()) as tx:
        await framework(tx, [("awkward", given)]).run()

        assert [(step.ok, step.arguments) for step in tx.steps] == [(True, given)]


async def test_an_operand_with_a_default_may_be_left_out(framework):
    class Copies(Note):
        count: int = 2

    async with sg.begin(kit_with(Copies), Shelf()) as tx:
        await framework(tx, [("copies", {})]).run()

        assert [step.ok for step in tx.steps] == [True]


async def test_sergent_judges_bad_arguments(framework):
    class Copies(Note):
        count: int

    bad = [("copies", {"count": "2"}), ("copies", {"count": 2, "x": 1}), ("copies", {})]
    bad += [("books", {"config": 1})]
    async with sg.begin(kit_with(Copies), Shelf()) as tx:
        agent = framework(tx, bad)
        await agent.run()

        assert [(step.name, step.arguments) for step in tx.refused] == bad
        assert agent.told == [step.text for step in tx.refused]


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
async def test_sergent_judges_text_that_is_no_json_object(framework):
    texts = ['{"book": ', '["Kim"]', "null", '{"book": "A", "book": "B"}', '{"book": NaN}']
    async with sg.begin(KIT, Shelf()) as tx:
        agent = framework(tx, *[[("put", text)] for text in texts], [("books", "")])
        await agent.run()

        assert [step.ok for step in tx.steps] == [False] * len(texts) + [True]
        assert all("exactly one JSON object" in text for text in agent.told[:-1])


async def test_names_that_a_provider_would_refuse_are_changed_and_kept_apart(framework):
    long = "x" * 63
    names = {"a.b": "a_b_2", "a_b": "a_b", "aéb": "a_b_3", "2-up": "_2-up"}
    names |= {f"{long}.": f"{long}_", f"{long}é": f"{long[:-1]}_2"}
    kit = sg.configure_toolkit(Shelf, operations=map(note_called, names))
    async with sg.begin(kit, Shelf()) as tx:
        agent = framework(tx, [(offered, {}) for offered in names.values()])
        await agent.run()

        assert agent.offered == list(names.values())
        assert all(re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{,63}", name) for name in agent.offered)
        assert tx.scene.books == list(names)
