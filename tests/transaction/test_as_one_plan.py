"""A Transaction ends as its accepted Operations would if they were given as one plan."""

import random
from collections import Counter
from datetime import UTC, datetime
from typing import Literal

import pytest
from pydantic import BaseModel, Field, model_validator

import sergent as sg

pytestmark = pytest.mark.anyio
NOW = datetime(2030, 1, 2, tzinfo=UTC)
CASES = 150
Shelf = Literal["table", "mapping"]


class Item(BaseModel):
    count: int = Field(0, ge=0)
    tags: list[str] = []


class Shop(BaseModel):
    table: sg.Table[str, Item]
    mapping: dict[str, Item]
    queue: list[Item]
    marks: set[int] = set()
    total: int = 0

    @model_validator(mode="after")
    def short_queue(self):
        assert len(self.queue) < 6
        return self


def new_shop():
    table, mapping = ({key: Item(count=2) for key in keys} for keys in ("abc", "bcd"))
    return Shop(table=table, mapping=mapping, queue=[Item(count=n) for n in (0, 1, 1, 3)])


class OnRow(sg.Operation[Shop]):
    shelf: Shelf
    key: str
    n: int

    def apply(self, scene, context):
        self.change(getattr(scene, self.shelf), scene, context)


class Put(OnRow):
    def change(self, rows, scene, context):
        rows[self.key] = Item(count=self.n)


class Create(OnRow):
    def change(self, rows, scene, context):
        rows[key := context.new_id()] = Item(tags=[context.new_id(), str(context.now)])
        context.emit(key)
        context.report(key)


class Remove(OnRow):
    def change(self, rows, scene, context):
        context.emit(rows.pop(self.key))


class ToTheEnd(OnRow):
    def change(self, rows, scene, context):
        rows[self.key] = rows.pop(self.key)


class Take(OnRow):
    """It has changed and emitted something by the time that it is refused."""

    def change(self, rows, scene, context):
        scene.total += self.n
        context.emit(scene.total)
        rows[self.key].count -= self.n


class Tag(OnRow):
    def admit(self, scene, context):
        if self.key not in getattr(scene, self.shelf):
            raise sg.Reject("It is not in the base.")

    def change(self, rows, scene, context):
        rows[self.key].tags.insert(self.n, str(len(rows)))


class Enqueue(OnRow):
    def change(self, rows, scene, context):
        scene.queue.insert(self.n, rows.pop(self.key))


class Dequeue(OnRow):
    def change(self, rows, scene, context):
        if self.n >= len(scene.queue):
            raise sg.Reject("The queue is shorter.")
        rows[self.key] = scene.queue.pop(self.n)


class Rotate(OnRow):
    def change(self, rows, scene, context):
        scene.queue = scene.queue[self.n :] + scene.queue[: self.n]
        for item in scene.queue[:1]:
            item.count += self.n % 2


class Restock(OnRow, commutes=True):
    def change(self, rows, scene, context):
        rows[self.key].count += self.n
        context.emit([context.new_id(), rows[self.key].count])


class Mark(OnRow, commutes=True):
    def change(self, rows, scene, context):
        scene.marks ^= {self.n}
        scene.total += self.n


class Read(sg.SceneLookup[Shop]):
    shelf: Shelf
    key: str
    n: int

    def read(self, scene, context):
        return getattr(scene, self.shelf).pop(self.key), context.new_id()


OPERATIONS = OnRow.__subclasses__()
KIT = sg.configure_toolkit(
    Shop,
    operations=OPERATIONS,
    lookups=[Read],
    checks=[lambda change: "Too much." if change.after.total > 3 else None],
    rebase="rows",
)
COMPARING = KIT.evolve(rebase="view")


def any_call(chance, classes, keys="abcd"):
    shelf = chance.choice(["table", "mapping"])
    return chance.choice(classes)(shelf=shelf, key=chance.choice(keys), n=chance.randrange(4))


def ending(result):
    return {
        "kind": result.error.kind if result.error else result.status,
        "revision": result.revision,
        "scene": result.scene.model_dump_json(exclude={"marks"}),  # with the order of its keys
        "marks": result.scene.marks,
        # One plan lists a Table's rows in the order in which it fetched them.
        "changes": sorted(map(repr, result.changes.as_json())),
        "effects": result.effects,
    }


async def resumed(patch, authority):
    """Each answer is compared, and must be found the same."""
    async with sg.begin(COMPARING, authority, patch=KIT.load_patch(patch.to_json())) as tx:
        return await tx.commit()


async def both_ways(seed, route):
    chance, given = random.Random(seed), {"run_id": sg.run_id_from(str(seed)), "now": NOW}
    ours, theirs = (sg.SharedSceneAuthority(new_shop(), policy="rebase") for _ in range(2))
    base, keys, accepted = theirs.read(), [*"abcd"], []
    async with sg.begin(KIT, ours, **given) as tx:
        for _ in range(chance.randrange(1, 10)):
            call = any_call(chance, [*OPERATIONS, Read, Read], keys)
            named = call.__traits__.call, call.model_dump_json()
            step = await tx.call(*chance.choice([[call], named]))
            accepted += [call] if step.ok and not isinstance(call, Read) else []
            keys += [step.value] * 2 if isinstance(call, Create) else []
        for number in range(chance.randrange(1, 3) if route == "overtaken" else 0):
            # None of these lowers a count, which one plan would judge only at its end.
            other = any_call(chance, [Create, Remove, ToTheEnd, Tag, Rotate, Restock, Mark])
            for authority in (ours, theirs):
                run_id = sg.run_id_from(f"other {number}")
                sg.apply_blocking(KIT, authority, [other], run_id=run_id, now=NOW)
        stepwise = ending(await (resumed(tx.patch, ours) if route == "resumed" else tx.commit()))

    assert stepwise == ending(sg.apply_blocking(KIT, theirs, accepted, base=base, **given)), seed
    assert ours.read().scene == theirs.read().scene, seed
    return [stepwise["kind"], *(["refused"] if tx.refused else [])]


@pytest.mark.parametrize("route", ["alone", "overtaken", "resumed"])
async def test_a_transaction_ends_as_its_accepted_operations_would_as_one_plan(route):
    seen = Counter()
    for seed in range(CASES):
        seen.update(await both_ways(seed, route))

    assert set(seen) - {"merge_conflict"} == {"success", "refused", "validation_error"}
    assert ("merge_conflict" in seen) == (route == "overtaken")
    assert min(seen.values()) >= 5, seen
