import asyncio
from functools import partial
from pydantic import BaseModel
import sergent as sg
from sergent.flows import best_of, flow, invoke, parallel, retry
from sergent.testing import ScriptedModel

class Stock(BaseModel):
    counts: dict[str, int]

class Take(sg.Operation[Stock]):
    """Take items out of stock."""
    item: str
    count: int

    def apply(self, scene: Stock, context: sg.Context) -> None:
        if self.count > scene.counts[self.item]:
            raise sg.Reject(f"There are only {scene.counts[self.item]}.")
        scene.counts[self.item] -= self.count

def taking(item: str, *counts: int) -> sg.PlanCapableRun[Stock]:
    model = ScriptedModel(*([Take(item=item, count=count)] for count in counts))
    return sg.configure_plan_capable_run(
        Stock, model=model, operations=[Take], intent=sg.pass_through_intent_source()
    )

stock = sg.SharedSceneAuthority(Stock(counts={"nuts": 5, "bolts": 9}), policy="rebase")

async def pick() -> None:
    with flow("picking") as picking:
        await parallel([
            partial(retry, taking("nuts", 8, 5), stock, "Take all the nuts"),
            partial(best_of, taking("bolts", 2, 3, 2), stock, "Take a couple of bolts"),
        ])
    assert stock.read().scene.counts == {"nuts": 0, "bolts": 7}
    assert picking.usage.calls == 5

asyncio.run(pick())

from sergent.flows import Citation, Found, OutsideLookup, SceneLookup, lookup_reply, with_lookups

class CountOf(SceneLookup[Stock]):
    """How many of an item are in stock."""
    item: str

    def read(self, scene: Stock, context: sg.Context) -> int:
        return scene.counts[self.item]

class PartsList(OutsideLookup):
    """The parts that a product needs."""
    product: str

    async def fetch(self, context: sg.Context) -> Found:
        return Found({"bolts": 4}, citations=[Citation("manual, page 12", "four bolts")])

model = ScriptedModel(
    lookup_reply(PartsList(product="stool"), CountOf(item="bolts")),
    lookup_reply(),  # it needs no more
    [Take(item="bolts", count=4)],
)
run = taking("bolts").evolve(model=model, view=lambda scene, context: "A store.", rebase="view")
run = with_lookups(run, [CountOf, PartsList], rounds=3)

done = asyncio.run(invoke(run, stock, "Take the parts for a stool"))
assert done.result.committed and len(done.runs) == 3
assert done.citations == (Citation("manual, page 12", "four bolts"),)
