"""Booking rooms side by side: one with a retry, one as the best of three. The model is scripted."""

import asyncio
from functools import partial

from pydantic import BaseModel

import sergent as sg
from sergent.flows import Candidate, best_of, flow, parallel, retry
from sergent.testing import ScriptedModel

SEATS = {"nook": 2, "den": 4, "study": 6, "hall": 40}


class Bookings(BaseModel):
    people: dict[str, int]  # room -> the size of the party that has it


class Book(sg.Operation[Bookings]):
    """Book a room for a party."""

    room: str
    people: int

    def apply(self, scene: Bookings, context: sg.Context) -> None:
        if self.people > SEATS[self.room]:
            raise sg.Reject(f"The {self.room} seats only {SEATS[self.room]}.")
        scene.people[self.room] = self.people


def trying(people: int, *rooms: str) -> sg.PlanCapableRun[Bookings]:
    model = ScriptedModel(*([Book(room=room, people=people)] for room in rooms))
    return sg.configure_plan_capable_run(
        Bookings, model=model, operations=[Book], intent=sg.pass_through_intent_source()
    )


def snugness(candidate: Candidate[Bookings]) -> float:
    return sum(people - SEATS[room] for room, people in candidate.scene.people.items())


async def main() -> None:
    bookings = sg.SharedSceneAuthority(Bookings(people={}), policy="rebase")
    for_three = partial(retry, trying(3, "nook", "den"), bookings, "A room for 3", max_cost=0.05)
    for_five = partial(
        best_of, trying(5, "hall", "study", "den"), bookings, "A room for 5", score=snugness
    )
    with flow("booking") as booking:
        for outcome in await parallel([for_three, for_five]):
            if isinstance(outcome, Exception):
                raise outcome
            print(f"{outcome.result.request}: the {outcome.result.proposed[0]['room']}")
    print(f"{booking.usage.calls} model calls, {bookings.read().revision} commits")


if __name__ == "__main__":
    asyncio.run(main())
