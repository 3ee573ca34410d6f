"""Two days of a busy task board, fully captured, with a bad deployment on the second.

The Runs are real. Their model is scripted, and their clocks are then set to what a real one takes.
"""

import json
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import attrs
from pydantic import BaseModel

import sergent as sg
from sergent.lifecycle.blocking import block_on
from sergent.models import ModelError, Tokens
from sergent.session import MemorySessionStore, Session
from sergent.testing import ScriptedModel, finish
from sergent_harness import RecordFile
from sergent_observability.record import timestamp

START = datetime(2026, 3, 2, tzinfo=UTC)
DEPLOYED, ROLLED_BACK = START + timedelta(hours=34), START + timedelta(hours=39)
VERBS = "Fix|Review|Draft|Test|Translate|Redesign|Measure|Document|Migrate|Price|Announce|Audit"
KINDS = "mobile|annual|German|legacy|admin|public|weekly|partner|trial|offline|shared|new"
THINGS = "checkout|invoice|search|newsletter|sign-up form|dashboard|export|roadmap|API|contract"
PEOPLE = "Ana|Bo|Chidi|Dana|Emre|Farah|Goran|Hana|Ivo|Jun"
WHEN = "before Friday|for the launch|as we agreed|this sprint|now that legal has replied|today"
COLUMNS = "todo|doing|review|done"


class Card(BaseModel):
    title: str
    column: str
    owner: str
    points: int


class Board(BaseModel):
    cards: dict[str, Card]


class Put(sg.Operation[Board]):
    """Add a card, or replace one that is finished."""

    card: str
    title: str
    owner: str
    points: int

    def apply(self, scene, context):
        given = {"title": self.title, "owner": self.owner, "points": self.points}
        scene.cards[self.card] = Card(column="todo", **given)
        context.emit({"notify": self.owner, "message": context.new_id("message")})


class Move(sg.Operation[Board]):
    """Move a card to another column, and give it to someone."""

    card: str
    column: str
    owner: str

    def apply(self, scene, context):
        if self.card not in scene.cards:
            raise sg.Reject(f"There is no card {self.card}.")
        scene.cards[self.card].column, scene.cards[self.card].owner = self.column, self.owner


class CardsOf(sg.SceneLookup[Board]):
    """The cards that someone owns."""

    owner: str

    def read(self, scene, context):
        return {key: card for key, card in scene.cards.items() if card.owner == self.owner}


class Priced(ScriptedModel):
    name = "acme/planner-2"

    async def complete(self, request, listener):
        try:
            reply = await super().complete(request, listener)
        except ModelError:
            raise ModelError("provider_unavailable", "Overloaded.", retryable=True) from None
        sent, got = sum(len(turn.content) for turn in request.messages) // 4, len(reply.text) // 3
        cost = Decimal(3 * sent + 15 * got) / 1_000_000
        return attrs.evolve(reply, tokens=Tokens(input=sent, output=got), cost=cost)


class Team:
    """Of ten requests six take one plan and two model calls, and four take several rounds."""

    def __init__(self, cards):
        self.random = random.Random(0)
        self.keys = [f"c{number}" for number in range(cards)]
        rows = {key: Card(column=self.pick(COLUMNS), **self.card()) for key in self.keys}
        self.board = sg.SharedSceneAuthority(Board(cards=rows))
        configure = partial(sg.configure_plan_capable_run, Board, operations=[Put, Move])
        self.one_plan = configure(model=Priced())
        self.in_rounds = configure(model=Priced(), lookups=[CardsOf], max_rounds=6)
        self.session = None

    def pick(self, choices):
        return self.random.choice(choices.split("|"))

    def new_id(self, prefix):
        return f"{prefix}_{self.random.getrandbits(128):032x}"

    def card(self):
        title = f"{self.pick(VERBS)} the {self.pick(KINDS)} {self.pick(THINGS)}"
        return {"title": title, "owner": self.pick(PEOPLE), "points": self.random.randint(1, 13)}

    def wish(self):
        key, owner, column = self.random.choice(self.keys), self.pick(PEOPLE), self.pick(COLUMNS)
        if self.random.random() < 0.3:
            put = Put(card=key, **self.card())
            return f'add "{put.title}" for {put.owner}, {put.points} points', put
        title = self.board.read().scene.cards[key].title
        return f'move "{title}" to {column} for {owner}', Move(card=key, column=column, owner=owner)

    async def ask(self, records, is_broken):
        wishes = [self.wish() for _ in range(self.random.choice([1, 1, 2, 3]))]
        asked, plan = " and ".join(text for text, _ in wishes), [each for _, each in wishes]
        request, run = f"Please {asked} {self.pick(WHEN)}", self.one_plan
        replies = [sg.Decision(proceed=True, message=f"I will {asked}."), plan]
        if self.random.random() < (0.8 if is_broken else 0.4):
            looks = [[CardsOf(owner=each.owner)] for each in plan]
            run, replies = self.in_rounds, [*looks, plan, finish(f"Done. I had to {asked}.")]
        if self.random.random() < (0.45 if is_broken else 0.02):
            replies[-1:] = self.random.choice([[], [], [f"Sure! I will {asked}."]])
        run = run.evolve(model=Priced(*replies))
        options = {"observers": [records], "run_id": self.new_id("run")}
        if self.random.random() < 0.7:
            return await sg.invoke_run(run, self.board, request, **options)
        if self.session is None or self.random.random() < 0.3:
            self.session = {"session_id": self.new_id("session"), "store": MemorySessionStore()}
        return (await Session(run, self.board, **self.session).chat(request, **options)).result


def record(folder, runs, cards=40):
    """Writes `folder/board.jsonl`. All is seeded but the ID of the Scene."""
    team, starts = Team(cards), {}
    hours = [0.3 + (8 <= hour % 24 < 19) + 0.4 * (hour % 24 in (10, 14, 15)) for hour in range(48)]
    offsets = [
        hour + team.random.random() for hour in team.random.choices(range(48), hours, k=runs)
    ]

    async def work(records):
        for start in sorted(START + timedelta(hours=offset) for offset in offsets):
            result = await team.ask(records, DEPLOYED <= start < ROLLED_BACK)
            starts[result.run_id] = start
            if team.random.random() < 0.1:
                stars = {"stars": team.random.randint(1, 5)}
                records.user_event("rating", stars, run_id=result.run_id)
        records.app_event("deployed", {"version": "2.4.0"})
        records.app_event("rolled back", {"version": "2.3.1"})

    with RecordFile(folder, capture="full") as records:
        block_on(partial(work, records))
    starts |= {"deployed": DEPLOYED, "rolled back": ROLLED_BACK}
    path = folder / "board.jsonl"
    with records.path.open() as source, path.open("w") as file:
        for line in map(json.loads, source):
            start = starts[line.get("run_id") or line["event"]]
            line["timestamp_utc"] = timestamp(start)
            if line["event"] == "run.end":
                set_clocks(line["payload"]["run_record"], start, team.random)
            print(json.dumps(line), file=file)
    records.path.unlink()
    return path


def set_clocks(record, start, random):
    slowness, now = 2.5 if DEPLOYED <= start < ROLLED_BACK else 1, start
    for step in record["steps"]:
        taken = random.lognormvariate(0, 0.45) * (900 * slowness if step["model_call"] else 2)
        step["timing"] = {"started_at": timestamp(now), "duration_ms": round(taken)}
        now += timedelta(milliseconds=taken)
    whole = (now - start) // timedelta(milliseconds=1)
    record["timing"] = {"started_at": timestamp(start), "duration_ms": whole}
