from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.routing import Mount

import sergent as sg
from sergent.policy import Principal
from sergent.testing import ScriptedModel
from sergent.web import SceneApp


class Board(BaseModel):
    cards: dict[str, str]


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: str

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card] = self.to


TOKENS = {"Bearer example-token": Principal("ann")}


async def authenticate(request: Request) -> Principal | None:
    return TOKENS.get(request.headers.get("authorization", ""))


model = ScriptedModel(sg.Decision(proceed=True), [MoveCard(card="c1", to="done")])
run = sg.configure_plan_capable_run(Board, model=model, operations=[MoveCard])
board = sg.SharedSceneAuthority(Board(cards={"c1": "todo"}), policy="rebase")
api = SceneApp(run, board, authenticate=authenticate, edits=[MoveCard])
site = Starlette(routes=[Mount("/board", api)])

import asyncio

import httpx2


async def main() -> None:
    async with httpx2.AsyncClient(
        transport=httpx2.ASGITransport(site),
        base_url="http://localhost/board",
        headers={"authorization": "Bearer example-token"},
    ) as client:
        started = await client.post("/runs", json={"request": "Finish c1"})
        path = f"/runs/{started.json()['run_id']}"
        preview = None
        while not preview:  # a front end follows {path}/events instead
            preview = (await client.get(path)).json()["preview"]
            await asyncio.sleep(0.01)
        assert preview["patch"] == [{"op": "replace", "path": "/cards/c1", "value": "done"}]
        await client.post(f"{path}/approve", json={"digest": preview["digest"]})
        assert (await client.get("/scene")).json()["scene"] == {"cards": {"c1": "done"}}


asyncio.run(main())

def without_drafts(scene: Board, principal: Principal) -> Board:
    if principal.id != "editor":
        scene.cards = {card: column for card, column in scene.cards.items() if column != "draft"}
    return scene


api = SceneApp(run, board, authenticate=authenticate, visible=without_drafts)
