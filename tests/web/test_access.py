import pytest
from starlette.exceptions import HTTPException

import sergent as sg
from sergent.policy import Grant, MemoryPolicyStore, Policy, Principal
from sergent.web import SceneApp, WebLimits, open_access
from tests.web.desk import Shred, Write, new_desk, plan, write
from tests.web.serving import refusal

pytestmark = pytest.mark.anyio

FRIEND = "https://app.example.com"
ROUTES = [
    *(("GET", path) for path in ("/scene", "/commits", "/history", "/runs", "/runs/x")),
    ("GET", "/runs/x/events"),
    *(("POST", path) for path in ("/runs", "/edits", "/undo", "/ag-ui")),
    *(("POST", f"/runs/x/{action}") for action in ("approve", "decline", "cancel")),
]


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"x-user": ""}, (401, "unauthenticated")),
        ({"origin": "https://other.example"}, (403, "cross_origin")),
        ({"origin": "null"}, (403, "cross_origin")),
        ({"origin": "http://127.0.0.1:1", "sec-fetch-site": "same-site"}, (403, "cross_origin")),
        ({"sec-fetch-site": "cross-site"}, (403, "cross_origin")),
    ],
)
async def test_every_route_refuses_strangers_and_other_sites(serve, headers, expected):
    ann, _ = await serve(origins=[FRIEND])
    for method, path in ROUTES:
        response = await ann.request(method, path, json={}, headers=headers)
        assert refusal(response) == expected
        assert "access-control-allow-origin" not in response.headers


async def test_the_apps_own_origin_and_a_listed_one_are_let_in(serve):
    ann, _ = await serve(origins=[FRIEND])
    own = f"http://{ann.base_url.netloc.decode()}"
    assert (await ann.edit(write("x"), headers={"origin": own})).status_code == 200
    friend = {"origin": FRIEND, "sec-fetch-site": "cross-site"}
    preflight = await ann.options(
        "/edits", headers=friend | {"access-control-request-method": "POST"}
    )
    for response in (preflight, await ann.edit(write("y"), headers=friend)):
        assert response.raise_for_status().headers["access-control-allow-origin"] == FRIEND


async def test_open_access_answers_only_to_localhost_and_listed_sites(serve):
    ann, _ = await serve(authenticate=open_access, origins=[FRIEND])
    hosts = {"localhost:80": 200, "app.example.com": 200, "localhost.other.example": 403}
    for host, status in hosts.items():
        headers = {"host": host, "sec-fetch-site": "same-origin"}
        assert (await ann.get("/scene", headers=headers)).status_code == status


async def test_authenticate_may_be_async_and_raise_its_own_challenge(serve):
    async def challenge(request):
        raise HTTPException(401, "The token has expired.", {"www-authenticate": "Bearer"})

    ann, _ = await serve(authenticate=challenge)
    response = await ann.get("/scene")
    assert response.json()["error"]["message"] == "The token has expired."
    assert response.headers["www-authenticate"] == "Bearer"


async def test_a_policy_decides_consent_and_grants(serve):
    everything = Grant(operations="*", edit=True, undo="any")
    policy = Policy(ceiling=everything)
    desk = policy.authority(new_desk(), name="desk", policy="rebase")
    await policy.set_grant(Principal("ann"), Grant(operations=[Write, Shred]), version=0)
    ann, bob = await serve(desk, policy=policy)

    assert (await ann.outcome(write("eggs")))["committed"]  # an edit needs no consent
    assert (await ann.approve(await ann.start({"call": "shred", "note": "a"})))["committed"]
    assert not (await ann.outcome({"call": "count"}))["committed"]
    for response in (
        await ann.edit({"call": "count"}),
        await ann.post("/undo", json={"revision": 2}),
        await bob.post("/runs", json={"request": plan(write("x"))}),
    ):
        assert refusal(response) == (403, "forbidden")

    pending = await ann.start({"call": "shred", "note": "b"})
    await ann.until(pending, "preview")
    await policy.set_grant(Principal("ann"), Grant(operations=[Write]), version=1)
    assert (await ann.approve(pending))["error"]["kind"] == "forbidden"
    await policy.set_grant(Principal("bob"), everything, version=0)
    assert (await bob.post("/undo", json={"revision": 2})).json() == {"revision": 3}
    assert (await bob.edit({"call": "count"})).json() == {"revision": 4}


async def test_another_tenant_reaches_nothing(serve, parrot):
    policy = Policy(ceiling=Grant(), store=MemoryPolicyStore(), multi_tenant=True)
    desk = policy.authority(new_desk(), name="desk", tenant="north")
    ann, _ = await serve(desk, policy=policy)
    assert (await ann.get("/scene", headers={"x-tenant": "north"})).status_code == 200
    for method, path in ROUTES:
        response = await ann.request(method, path, json={}, headers={"x-tenant": "south"})
        assert refusal(response) == (403, "forbidden")
    with pytest.raises(ValueError, match="Give policy="):
        SceneApp(parrot.run(), desk, authenticate=open_access)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"authenticate": None}, "open_access"),
        ({"origins": ["*"]}, "no wildcard"),
        ({"origins": FRIEND}, "is a list"),
        ({"visible": lambda scene: scene}, "scene, principal"),
        ({"edits": [dict]}, "sg.Operation"),
        ({"limits": sg.Limits()}, "WebLimits"),
        ({"policy": "rebase"}, "Policy"),
        ({"policy": Policy(ceiling=Grant())}, "made this authority"),
    ],
)
def test_a_wiring_mistake_raises_at_once(parrot, desk, options, remedy):
    with pytest.raises((TypeError, ValueError), match=remedy):
        SceneApp(parrot.run(), desk, **{"authenticate": open_access} | options)


def test_the_scene_and_the_limits_are_checked_at_once(parrot):
    with pytest.raises(TypeError, match="for a Desk"):
        SceneApp(parrot.run(), sg.SharedSceneAuthority({}), authenticate=open_access)
    with pytest.raises(ValueError, match="max_runs"):
        WebLimits(max_runs=0)
