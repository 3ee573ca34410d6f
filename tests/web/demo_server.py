"""The demo's server with a model that knows a few requests.

Arguments: the database, the port and, if wanted, the name of another model.
"""

import sys
from pathlib import Path

import anyio

from sergent.models import ModelError
from sergent.testing import FunctionModel
from sergent_harness.demo.board import AddCard, DeleteCard, MoveCard, RenameCard
from sergent_harness.demo.web import serve

MARKUP = '<img src=x onerror="document.title=1"> & </script>'
START_LOGIN = "Move the login bug to doing."
TIDY = "Start on the login bug, drop the pizza, call the guide a tutorial, and add release notes."
ADD_AND_MOVE = "Add a review, and finish it."
NO_CHANGE = "Keep the pizza where it is."
WRONG_MODEL = "Use a model that is not there."
HELD = "Drop the pizza, when I say so."  # it is answered only after Demo.release()
PLANS = {
    ADD_AND_MOVE: [AddCard(title="Review", column="todo"), MoveCard(card="Review", to="done")],
    NO_CHANGE: [MoveCard(card="c3", to="todo")],
    HELD: [DeleteCard(card="c3")],
    START_LOGIN: [MoveCard(card="c1", to="doing")],
    TIDY: [
        MoveCard(card="c1", to="doing"),
        DeleteCard(card="c3"),
        RenameCard(card="c2", title="Write the tutorial"),
        AddCard(title="Draft the release notes", column="todo"),
    ],
    "Start everything.": [MoveCard(card=card, to="doing") for card in ("c1", "c2", "c3")],
    "Add markup.": [AddCard(title=MARKUP, column="done")],
}


async def reply(request):
    asked = request.messages[-1].content.rpartition("Request: ")[2]
    if asked == WRONG_MODEL:
        raise ModelError("model_not_found", "The provider has no model 'gpt-0'.")
    while asked == HELD and not await anyio.Path(f"{sys.argv[1]}.released").exists():  # noqa: ASYNC110
        await anyio.sleep(0.02)
    return PLANS.get(asked) or await anyio.sleep_forever()


if __name__ == "__main__":
    database, port, *model = sys.argv[1:]
    serve(model[0] if model else FunctionModel(reply), database=Path(database), port=int(port))
