"""Parallel calls are applied in the order in which the model wrote them."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor

import anyio
import pytest
from langchain.agents.middleware import ToolCallLimitMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from typing_extensions import TypedDict

import sergent as sg
from sergent.integrations import _langgraph_order, langchain
from tests.integrations import frameworks
from tests.integrations.frameworks import LangChain
from tests.integrations.shelf import KIT, Shelf, kit_with, put, take

pytestmark = pytest.mark.anyio
BOOKS = [f"Volume {number}" for number in range(25)]


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """So a wait for a call that never comes is a failure, and not a slow pass."""
    monkeypatch.setattr(_langgraph_order, "PATIENCE", None)


async def test_many_calls_in_one_reply(framework):
    async with sg.begin(KIT, Shelf()) as tx:
        agent = framework(tx, [*map(put, BOOKS), take("Kim"), take(BOOKS[0])])
        await agent.run()

        assert tx.scene.books == BOOKS[1:]
        assert agent.told == [step.text for step in tx.steps]


class NoThreads(ThreadPoolExecutor):
    """A task that waits for a thread would look blocked, though it is about to go on."""

    def submit(self, work, *arguments):
        future = Future()
        future.set_result(work(*arguments))
        return future


async def test_no_call_overtakes_one_that_a_hook_holds_up(framework):
    asyncio.get_running_loop().set_default_executor(NoThreads())

    async def hold_the_first(call_id):
        if call_id == "call_0_0":
            await anyio.wait_all_tasks_blocked()

    async with sg.begin(KIT, Shelf()) as tx:
        await framework(tx, [put("Kim"), take("Kim"), put("Emma")], before=hold_the_first).run()

        assert (tx.scene.books, tx.refused) == (["Emma"], ())


async def test_no_call_overtakes_a_slow_lookup(framework):
    class Review(sg.OutsideLookup):
        async def fetch(self, context):
            await anyio.wait_all_tasks_blocked()
            return "Good."

    async with sg.begin(kit_with(lookups=[Review]), Shelf()) as tx:
        await framework(tx, [("review", {}), put("Kim"), ("books", {})]).run()

        assert [step.value for step in tx.steps] == ["Good.", None, ["Kim"]]


async def test_calls_that_wait_do_not_use_up_langchains_concurrency():
    async with sg.begin(KIT, Shelf()) as tx:
        await LangChain(tx, [*map(put, BOOKS)]).run(max_concurrency=2)

        assert tx.scene.books == BOOKS


async def test_a_call_that_is_answered_before_the_tools_run_is_not_waited_for():
    limit = ToolCallLimitMiddleware(tool_name="take", run_limit=1)
    async with sg.begin(KIT, Shelf(books=["A", "B"])) as tx:
        await LangChain(tx, [take("A"), take("B"), put("C")], middleware=[limit]).run()

        assert tx.scene.books == ["B", "C"]


async def test_a_call_that_middleware_keeps_back_is_given_up_on(monkeypatch):
    @wrap_tool_call
    async def no_taking(request, handler):
        if request.tool_call["name"] == "take":
            return ToolMessage("No.", tool_call_id=request.tool_call["id"])
        return await handler(request)

    monkeypatch.setattr(_langgraph_order, "PATIENCE", 0)
    async with sg.begin(KIT, Shelf(books=["A"])) as tx:
        await LangChain(tx, [take("A"), put("B")], middleware=[no_taking]).run()

        assert tx.scene.books == ["A", "B"]


class Chat(TypedDict):
    chat: list


@pytest.mark.parametrize(("state", "key"), [(MessagesState, "messages"), (Chat, "chat")])
async def test_a_graph_of_ones_own(state, key):
    calls = [{"id": book, "name": "put", "args": {"book": book}} for book in BOOKS]
    async with sg.begin(KIT, Shelf()) as tx:
        graph = StateGraph(state).add_node("tools", ToolNode(langchain.tools(tx), messages_key=key))
        graph.set_entry_point("tools")
        await graph.compile().ainvoke({key: [AIMessage("", tool_calls=calls)]})

        assert tx.scene.books == BOOKS


async def test_a_langchain_tool_needs_no_graph():
    async with sg.begin(KIT, Shelf()) as tx:
        putting, taking, _ = langchain.tools(tx)
        said = await putting.ainvoke({"book": "Kim"})
        call = {"type": "tool_call", "id": "1", "name": "take", "args": {"book": "Emma"}}

        assert (said, (await taking.ainvoke(call)).status) == (tx.steps[0].text, "error")


async def test_langchain_keeps_the_order_of_calls_that_share_an_id(monkeypatch):
    books, arrived = ["Kim", "Emma", "Kim", "Nana"], asyncio.Event()
    calls = [("", "put", {"book": book}) for book in books]
    monkeypatch.setattr(frameworks, "numbered", lambda script: [calls])

    @wrap_tool_call
    async def last_first(request, handler):
        if request.tool_call["args"]["book"] != books[-1]:
            await arrived.wait()
        arrived.set()
        return await handler(request)

    async with sg.begin(KIT, Shelf()) as tx:
        await LangChain(tx, middleware=[last_first]).run()

        assert [step.arguments["book"] for step in tx.steps] == books
