"""What holds in every framework's agent loop, and where they differ."""

import asyncio

import agents
import pytest
from langchain_core.tools import ToolException
from pydantic import ValidationError
from pydantic_ai import ModelRetry, ToolFailed

import sergent as sg
from sergent.policy import Grant, MemoryPolicyStore, Policy, Principal
from tests.integrations.frameworks import LangChain, OpenAIAgents, PydanticAI
from tests.integrations.shelf import KIT, Put, Shelf, kit_with, new_shelf, put, take

pytestmark = pytest.mark.anyio


def causes(error):
    return [error, *causes(error.__cause__)] if error else []


async def test_an_agent_makes_a_mistake_recovers_and_commits_once(framework):
    shelf = new_shelf()
    async with sg.begin(KIT, shelf) as tx:
        agent = framework(tx, [take("Ema")], [("books", {})], [take("Emma")], [put("Kim")])

        assert await agent.run() == "Finished."
        assert agent.told == [step.text for step in tx.steps]
        assert agent.told[:2] == ["Refused: There is no Ema.", '["Emma"]']
        assert await shelf.ahistory() == []
        result = await tx.commit()

    assert (result.unwrap().books, len(await shelf.ahistory())) == (["Kim"], 1)


async def test_when_the_model_fails_halfway_nothing_changes(framework):
    shelf = new_shelf()
    with pytest.raises(ConnectionError):
        async with sg.begin(KIT, shelf) as tx:
            await framework(tx, [take("Emma")], ConnectionError()).run()
            await tx.commit()

    assert [step.ok for step in tx.steps] == [True]
    assert ((await shelf.aread()).scene.books, await shelf.ahistory()) == (["Emma"], [])


async def test_refusals_in_a_row_do_not_end_the_agent(framework):
    async with sg.begin(KIT, new_shelf()) as tx:
        agent = framework(tx, *[[take("Kim")]] * 4, *[[put(7)]] * 4, [put("Kim")])

        assert await agent.run() == "Finished."
        assert agent.told[:8] == [step.text for step in tx.refused]
        assert tx.scene.books == ["Emma", "Kim"]


@pytest.mark.parametrize("framework", [PydanticAI, LangChain])
async def test_a_refusal_is_marked_as_one(framework):
    async with sg.begin(KIT, new_shelf()) as tx:
        agent = framework(tx, [take("Kim"), put("Kim")])
        await agent.run()

    assert agent.failed == [True, False]


def invalid():
    try:
        Shelf(books=1)
    except ValidationError as error:
        return error


@pytest.mark.parametrize(
    "fault",
    [ZeroDivisionError(), invalid(), ToolException("x"), ModelRetry("x"), ToolFailed("x")],
    ids=lambda fault: type(fault).__name__,
)
async def test_a_fault_ends_the_run_and_the_model_hears_nothing(framework, fault):
    class Break(sg.OutsideLookup):
        async def fetch(self, context):
            raise fault

    shelf = new_shelf()
    async with sg.begin(kit_with(lookups=[Break]), shelf) as tx:
        agent = framework(tx, [put("Kim"), ("break", {}), put("Ulysses")])
        with pytest.raises(Exception) as raised:
            await agent.run()

    assert fault in causes(raised.value)
    assert (agent.told, tx.result.error.kind) == ([], "internal_error")
    assert await shelf.ahistory() == []


async def test_a_policy_offers_only_what_is_granted(framework):
    policy = Policy(
        ceiling=Grant(operations="*", consent="autonomous"),
        default=Grant(operations=[Put]),
        store=MemoryPolicyStore(),
    )
    shelf = policy.authority(Shelf(), name="shelf")
    async with policy.acting_as(Principal("ann")).begin(KIT, shelf) as tx:
        agent = framework(tx, [put("Kim")])
        await agent.run()
        await tx.commit()

    assert agent.offered == ["put", "books"]
    assert [commit.metadata["principal"] for commit in await shelf.ahistory()] == ["ann"]


async def test_a_tool_that_is_not_offered_is_the_frameworks_to_refuse(framework):
    forgiving = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
    options = {"run_config": forgiving} if framework is OpenAIAgents else {}
    async with sg.begin(KIT, new_shelf()) as tx:
        await framework(tx, [("burn", {}), put("Kim")]).run(**options)

        assert [(step.name, step.ok) for step in tx.steps] == [("put", True)]


@pytest.mark.parametrize("framework", [PydanticAI, OpenAIAgents])
async def test_run_sync_works_from_a_thread(framework):
    class Review(sg.OutsideLookup):
        async def fetch(self, context):
            return "Good."

    async with sg.begin(kit_with(lookups=[Review]), new_shelf()) as tx:
        agent = framework(tx, [take("Kim"), ("review", {}), put("Kim")])

        assert await asyncio.to_thread(agent.run_sync) == "Finished."
        assert (await tx.commit()).unwrap().books == ["Emma", "Kim"]


async def test_langchains_invoke_names_ainvoke():
    async with sg.begin(KIT, new_shelf()) as tx:
        with pytest.raises(RuntimeError, match="ainvoke"):
            await asyncio.to_thread(LangChain(tx, [put("Kim")]).run_sync)

        assert tx.steps == ()
