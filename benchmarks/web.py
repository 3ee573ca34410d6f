"""Fan-out: every subscriber must get every commit, in order. How late, and at what memory?

The server is a process of its own on loopback, and commits at a steady rate. Each commit holds
the time at which it was due, so a server that falls behind is charged for it. The same is done
with one subscriber, for the ratio. Memory is read from /proc, so this needs Linux.

Tasks and heap blocks must return to their level. The allocators keep freed pages for reuse, so
resident memory does not; it must stay where the first round left it.
"""

import argparse
import asyncio
import gc
import json
import multiprocessing
import os
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx2
import uvicorn
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

import sergent as sg
from sergent.stores import SqlStore
from sergent.testing import ScriptedModel
from sergent.web import SceneApp, open_access

ROUNDS = 4


class Clock(BaseModel):
    due: float = 0


class Reset(sg.Operation[Clock]):
    """Reset the clock."""

    def apply(self, scene, context):
        scene.due = 0


def run_server(listener, database):
    store = database and SqlStore(f"sqlite:///{database}")
    # A short history is full before the first reading, so it is not mistaken for a leak.
    clock = sg.SharedSceneAuthority(Clock(), name="clock", store=store, history_limit=200)
    run = sg.configure_plan_capable_run(Clock, model=ScriptedModel(), operations=[Reset])

    async def commit(request):
        asked, start, cpu = await request.json(), time.monotonic(), time.process_time()
        for index in range(asked["commits"]):
            due = start + index / asked["rate"]
            await asyncio.sleep(due - time.monotonic())
            async with clock.aedit() as draft:
                draft.scene.due = due
        return JSONResponse(time.process_time() - cpu)

    def read_memory():
        gc.collect()
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        resident = pages * os.sysconf("SC_PAGE_SIZE") / 2**20
        tasks, blocks = len(asyncio.all_tasks()), sys.getallocatedblocks()
        return {"tasks": tasks, "blocks": blocks, "resident": resident}

    async def memory(request):
        return JSONResponse(read_memory())

    routes = [Route("/commit", commit, methods=["POST"]), Route("/memory", memory)]
    site = Starlette(routes=[*routes, Mount("/", SceneApp(run, clock, authenticate=open_access))])
    uvicorn.Server(uvicorn.Config(site, log_level="warning")).run([listener])


class Subscriber(asyncio.Protocol):
    """Only notes what came and when. Parsing waits, so that 500 clients fit on one core."""

    def __init__(self, commits):
        self.arrivals = []
        self.ready, self.done = asyncio.Event(), asyncio.Event()
        self._events_due = commits + 1
        self._unfinished = b""

    def connection_made(self, transport):
        self.transport = transport
        transport.write(b"GET /commits HTTP/1.1\r\nhost: localhost\r\n\r\n")

    def data_received(self, data):
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        self.arrivals += [(time.monotonic(), line) for line in lines if line.startswith(b"data:")]
        if self.arrivals:
            self.ready.set()
        if len(self.arrivals) >= self._events_due:
            self.done.set()

    def delays(self, commits):
        (_, snapshot), *events = [(at, json.loads(line[5:])) for at, line in self.arrivals]
        first = snapshot["revision"] + 1
        if [event["revision"] for _, event in events] != list(range(first, first + commits)):
            sys.exit("A subscriber missed a commit, or got one twice or out of order.")
        return [1000 * (at - event["patch"][0]["value"]) for at, event in events]


async def one_round(control, count, options):
    """The median delay, and the server's memory with the subscribers still there."""
    loop, subscribers = asyncio.get_running_loop(), []
    for _ in range(count):
        subscriber = Subscriber(options.commits)
        await loop.create_connection(lambda s=subscriber: s, "127.0.0.1", control.base_url.port)
        await subscriber.ready.wait()
        subscribers.append(subscriber)
    made = await control.post("/commit", json={"commits": options.commits, "rate": options.rate})
    for subscriber in subscribers:
        await subscriber.done.wait()
    memory = (await control.get("/memory")).json()
    for subscriber in subscribers:
        subscriber.transport.abort()
    delays = [delay for each in subscribers for delay in each.delays(options.commits)]
    return report(count, delays, made.json()), memory


async def memory_at_rest(control):
    await asyncio.sleep(1)
    return (await control.get("/memory")).json()


def in_words(memory):
    return "{tasks:,} tasks, {blocks:,} heap blocks, {resident:.1f} MiB resident".format(**memory)


def report(count, delays, cpu_seconds):
    median, p99 = statistics.median(delays), sorted(delays)[len(delays) * 99 // 100]
    print(
        f"{count} subscribed, {len(delays):,} deliveries in order: "
        f"median {median:.1f} ms, p99 {p99:.1f} ms, worst {max(delays):.1f} ms; "
        f"{1e6 * cpu_seconds / len(delays):.0f} µs of the server's CPU each"
    )
    return median


async def measure(port, options):
    url = f"http://127.0.0.1:{port}"
    async with httpx2.AsyncClient(base_url=url, timeout=120, trust_env=False) as control:
        await control.get("/scene")
        alone, _ = await one_round(control, 1, options)
        before = await memory_at_rest(control)
        print(f"  before: {in_words(before)}")
        resident = []
        for _ in range(ROUNDS):
            async with asyncio.timeout(120):
                median, during = await one_round(control, options.subscribers, options)
            after = await memory_at_rest(control)
            resident.append(after["resident"])
            print(f"  {median / alone:.1f} times the median delay of one subscriber")
            print(f"  during: {in_words(during)}\n  after:  {in_words(after)}")
            print(f"  heap blocks after / before: {after['blocks'] / before['blocks']:.3f}")
    if after["tasks"] > before["tasks"] or after["blocks"] > 1.02 * before["blocks"]:
        sys.exit("Memory did not return to its level.")
    print(f"Resident after the last round / after the first: {resident[-1] / resident[0]:.3f}")
    if resident[-1] > 1.05 * resident[0]:
        sys.exit("Resident memory grows with each round.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subscribers", type=int, default=500)
    parser.add_argument("--commits", type=int, default=200)
    parser.add_argument("--rate", type=float, default=20, help="commits a second")
    parser.add_argument("--sqlite", action="store_true", help="keep the Scene in SQLite")
    options = parser.parse_args()
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        tempfile.TemporaryDirectory() as folder,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        database = Path(folder, "clock.db") if options.sqlite else None
        server = multiprocessing.Process(target=run_server, args=(listener, database))
        server.start()
        try:
            asyncio.run(measure(listener.getsockname()[1], options))
        finally:
            server.kill()
            server.join()


if __name__ == "__main__":
    main()
