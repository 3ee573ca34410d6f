"""The demo's server with a model that knows a few requests. Arguments: the database, the port."""

import sys
from pathlib import Path

import anyio

from sergent.testing import FunctionModel
from sergent_harness.demo.board import AddCard, DeleteCard, MoveCard, RenameCard
from sergent_harness.demo.web import serve

MARKUP = '<img src=x onerror="document.title=1"> & </script>'
START_LOGIN = "Move the login bug to doing."
TIDY = "Start on the login bug, drop the pizza, call the guide a tutorial, and add release notes."
PLANS = {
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
    return PLANS.get(request.messages[-1].content.rpartition("Request: ")[2]) or (
        await anyio.sleep_forever()
    )


if __name__ == "__main__":
    serve(FunctionModel(reply), database=Path(sys.argv[1]), port=int(sys.argv[2]))
