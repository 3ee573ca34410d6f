"""Takes turns in a process of its own: `python -m tests.session.worker PLACE NAME TURNS`."""

import os
import sys

import anyio

from sergent.session import FolderSessionStore, Session, SqlSessionStore, turn_lock
from sergent.testing import FunctionModel
from tests.policy.bank import NOTE, new_authority, prompt_of, run_on


def store_at(place):
    if "://" not in place:
        return FolderSessionStore(place)
    from sergent.stores import SqlStore

    return SqlSessionStore(SqlStore(place))


async def main(place, name, turns):
    def reply(request):
        if name == "dies":
            os._exit(1)
        assert not any('"unfinished' in each.content for each in request.messages), "an overlap"
        prompts.append(prompt_of(request))
        return [NOTE]

    prompts = []
    if name == "dies":
        turn_lock.LEASE_SECONDS = 0.5
    run = run_on(FunctionModel(reply))
    session = Session(run, new_authority(), session_id="shared", store=store_at(place))
    print("ready", flush=True)
    sys.stdin.readline()
    for index in range(int(turns)):
        assert (await session.chat(f"{name} {index}")).saved
    print(prompts[0])


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:])
