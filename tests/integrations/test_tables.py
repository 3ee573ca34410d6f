"""`for_tables` on SQLite, through each framework, and its maps as OpenAI would get them."""

import sqlite3
from contextlib import closing

import agents
import jsonschema
import openai
import pydantic_ai
import pytest
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

import sergent as sg
from sergent import integrations
from sergent.stores import SqlStore, SqlTables
from sergent.toolkits import for_tables
from tests.integrations.frameworks import PydanticAI
from tests.models.loopback import Body, serving
from tests.models.schema_rules import check_openai
from tests.models.wires import Chat, Responses

pytestmark = pytest.mark.anyio


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
        connection.executescript("""
            CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT NOT NULL, city TEXT);
            INSERT INTO customer VALUES (1, 'Ann', 'Rome');
        """)
        yield connection


@pytest.fixture
async def tx(database, tmp_path):
    with closing(SqlStore(f"sqlite:///{tmp_path}/shop.db")) as store:
        source = SqlTables.reflect(store)
        shop = sg.SharedSceneAuthority(source, name="shop", store=store, policy="rebase")
        async with sg.begin(for_tables(source.scene_type), shop) as tx:
            yield tx


def pairs(**columns):
    return [{"key": name, "value": value} for name, value in columns.items()]


def update(form, **columns):
    return {"table": "customer", "key": form(id=1), "set": form(**columns)}


async def test_an_agent_edits_a_database(framework, database, tx):
    form = dict if framework is PydanticAI else pairs
    agent = framework(
        tx,
        [("describe", {}), ("find", {"table": "customer", "where": form(name="Ann")})],
        [("update", update(form, town="Oslo"))],
        [
            ("update", update(form, city="Oslo")),
            ("insert", {"table": "customer", "row": form(name="Bo")}),
        ],
    )
    await agent.run()

    assert [step.ok for step in tx.steps] == [True, True, False, True, True]
    assert "Rome" in agent.told[1] and "city" in agent.told[2]
    assert database.execute("SELECT * FROM customer").fetchall() == [(1, "Ann", "Rome")]
    (await tx.commit()).unwrap()
    rows = database.execute("SELECT * FROM customer").fetchall()
    assert rows == [(1, "Ann", "Oslo"), (2, "Bo", None)]


@pytest.fixture(params=[Chat, Responses])
def server(request):
    wire = request.param()
    wire.check = lambda body: None  # its own check is for a Run's request
    with serving(wire) as server:
        server.script(Body(finished(wire)))
        yield server


def finished(wire):
    reply = wire.in_one_piece("Finished.")
    if isinstance(wire, Chat):
        reply["choices"][0]["message"]["role"] = "assistant"
        reply |= {"id": "c", "created": 1, "model": wire.model}
    return reply


@pytest.fixture
async def client(server):
    async with openai.AsyncOpenAI(api_key=server.wire.key, base_url=server.url) as client:
        yield client


def check_usable(sent, form, **columns):
    functions = {each["name"]: each for each in (tool.get("function", tool) for tool in sent)}
    find = {"table": "customer", "where": form(name="Ann"), "order_by": None, "limit": 1}
    insert = {"table": "customer", "row": form(**columns)}
    for name, given in {"update": update(form, **columns), "find": find, "insert": insert}.items():
        jsonschema.validate(given, functions[name]["parameters"])
    for function in functions.values():
        if function.get("strict"):
            check_openai(function["parameters"], "gpt")


async def test_pydantic_ai_sends_maps_as_open_objects(server, client, tx):
    cls = OpenAIChatModel if isinstance(server.wire, Chat) else OpenAIResponsesModel
    model = cls(server.wire.model, provider=OpenAIProvider(openai_client=client))
    await pydantic_ai.Agent(model).run("Do it", toolsets=[integrations.pydantic_ai.toolset(tx)])

    check_usable(server.requests[0].body["tools"], dict, city="Oslo", notes={"floor": 2})


async def test_the_agents_sdk_sends_maps_as_pairs(server, client, tx):
    is_chat = isinstance(server.wire, Chat)
    cls = agents.OpenAIChatCompletionsModel if is_chat else agents.OpenAIResponsesModel
    model, tools = cls(server.wire.model, client), integrations.openai_agents.tools(tx)
    await agents.Runner.run(agents.Agent("Clerk", model=model, tools=tools), "Do it")

    check_usable(server.requests[0].body["tools"], pairs, city="Oslo")


@pytest.mark.parametrize("strict", [None, True])
async def test_langchain_converts_maps_as_pairs(tx, strict):
    """This is the conversion that its OpenAI model, a package of its own, makes."""
    tools = integrations.langchain.tools(tx)

    check_usable([convert_to_openai_tool(each, strict=strict) for each in tools], pairs, city="A")
