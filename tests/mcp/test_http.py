import contextlib

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client

from sergent.mcp import server
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.web import open_access
from tests.mcp.chat import both_eras, chatting
from tests.review.desk import KIT, desk_in, new_desk, owners
from tests.web.serving import refusal, served

pytestmark = pytest.mark.anyio

ASSIGN = "assign", {"ticket": "t1", "owner": "ann"}
INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "test", "version": "1"},
    },
}
ACCEPT = {"accept": "application/json, text/event-stream"}


def by_header(request):
    tenant, _, name = request.headers.get("x-user", "").rpartition("/")
    return Principal(name, tenant=tenant or None) if name else None


@contextlib.asynccontextmanager
async def signed_in(url, user, *answers, **options):
    async with (
        httpx2.AsyncClient(headers={"x-user": user}) as http,
        chatting(streamable_http_client(f"{url}/", http_client=http), *answers, **options) as chat,
    ):
        yield chat


async def post(url, headers, body=INITIALIZE):
    async with httpx2.AsyncClient(headers=ACCEPT | headers) as http:
        return await http.post(f"{url}/", json=body)


@both_eras
async def test_work_belongs_to_its_principal(era):
    desk = desk_in(None)
    async with (
        served(server(KIT, desk, max_transactions=1).http_app(authenticate=by_header)) as url,
        signed_in(url, "ann", "accept", era=era) as ann,
        signed_in(url, "bob", era=era, can_ask=False) as bob,
    ):
        hers, unknown = await ann.begin(ASSIGN), "run_" + "0" * 32
        his = await bob.begin(("close", {"ticket": "t2"}))  # her one does not use up his
        await bob.told("commit", transaction=his)

        async def is_as_if_unknown(chat, id):
            for name, given in (("preview", {}), ("commit", {}), ("discard", {}), ASSIGN):
                told = await chat.refused(name, transaction=id, **given)
                assert told == await chat.refused(name, transaction=unknown, **given)

        await is_as_if_unknown(bob, hers)
        await is_as_if_unknown(ann, his)
        await ann.told("commit", transaction=hers)
        await is_as_if_unknown(bob, hers)
        assert "Only your own" in await bob.refused("undo", revision=1)
    assert desk.history()[0].metadata["principal"] == "ann"
    assert [each.author for each in await Proposals(KIT, desk).waiting()] == [Principal("bob")]


async def test_it_lets_in_whom_a_scene_app_does():
    app = server(KIT, desk_in(None)).http_app(
        authenticate=by_header, origins=["https://chat.example"]
    )
    ann = {"x-user": "ann"}
    async with served(app) as url:
        assert refusal(await post(url, {})) == (401, "unauthenticated")
        assert refusal(await post(url, ann | {"origin": "https://else.example"}))[0] == 403
        opened = await post(url, ann | {"origin": "https://chat.example"})
        assert opened.headers["access-control-expose-headers"] == "mcp-session-id"

        session = {"mcp-session-id": opened.headers["mcp-session-id"]}
        ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
        assert (await post(url, ann | session, ping)).status_code == 200
        assert (await post(url, {"x-user": "bob"} | session, ping)).status_code == 404
        await app.aclose()
        assert refusal(await post(url, ann)) == (503, "closing")


async def test_open_access_serves_only_localhost():
    async with served(server(KIT, desk_in(None)).http_app(authenticate=open_access)) as url:
        assert (await post(url, {})).status_code == 200
        assert refusal(await post(url, {"host": "rebound.example"})) == (403, "cross_origin")


@both_eras
async def test_a_policy_keeps_tenants_and_grants(sqlite_store, era):
    policy = Policy(
        ceiling=Grant(operations="*"),
        default=Grant(operations=["assign"]),
        store=SqlPolicyStore(sqlite_store),
        multi_tenant=True,
    )
    desk = policy.authority(new_desk(), name="desk", tenant="a")
    with pytest.raises(ValueError, match="policy="):
        server(KIT, desk).http_app(authenticate=by_header)
    async with served(server(KIT, desk).http_app(authenticate=by_header, policy=policy)) as url:
        assert refusal(await post(url, {"x-user": "b/eve"})) == (403, "forbidden")
        async with signed_in(url, "a/ann", era=era) as ann:
            assert not {"close", "undo"} & (await ann.tools()).keys()
            await ann.told("commit", transaction=await ann.begin(ASSIGN))
    assert (await owners(desk))["t1"] == "ann"


async def test_a_remote_client_is_not_told_where_the_database_is(open_store, tmp_path, caplog):
    def lose_the_file(commit):
        path.unlink()

    path = tmp_path / "private-name.db"
    desk = desk_in(open_store(f"sqlite:///{path}"), guards=[lose_the_file])
    app = server(KIT, desk, consent="autonomous").http_app(authenticate=by_header)
    async with served(app) as url, signed_in(url, "ann") as ann:
        told = await ann.refused("commit", transaction=await ann.begin(ASSIGN))
    assert "private-name" not in told and "private-name" in caplog.text
