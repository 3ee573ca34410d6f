"""An HTTP server on 127.0.0.1 that answers as a provider would, from a script."""

import contextlib
import json
import queue
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.models.schema_rules import Unacceptable

PATIENCE = 30  # seconds before a gate that never opens fails the test

CUT = object()
"""In a stream: drop the connection in the middle of the body."""
HANG = object()
"""In a stream: send no more, and wait for the client to close the connection."""


@dataclass
class Body:
    """An answer that is not a stream. Any other answer is a list of events and gates."""

    content: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Received:
    path: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Loopback(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, wire):
        super().__init__(("127.0.0.1", 0), Handler)
        self.wire = wire
        self.url = f"http://127.0.0.1:{self.server_port}{wire.prefix}"
        self.requests = []
        self.connections = 0
        self.client_left = threading.Event()
        self.answers = queue.SimpleQueue()

    def script(self, *answers):
        for answer in answers:
            self.answers.put(answer)

    def model(self, name=None, **options):
        options = {"api_key": self.wire.key, "base_url": self.url, **options}
        return self.wire.adapter(name or self.wire.model, **options)

    def handle_error(self, request, client_address):
        """A client that hangs up is no news."""


@contextlib.contextmanager
def serving(wire):
    with Loopback(wire) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = PATIENCE

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections += 1
        try:
            super().handle()
        finally:
            self.server.client_left.set()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        received = Received(self.path, {k.lower(): v for k, v in self.headers.items()}, raw)
        self.server.requests.append(received)
        answer = self.answer_to(received)
        if isinstance(answer, Body):
            self.send_body(answer)
        else:
            self.send_stream(answer)

    def answer_to(self, received):
        wire = self.server.wire
        try:
            if received.path != wire.prefix + wire.path:
                raise Unacceptable(f"no such path: {received.path}")
            wire.check(received.body)
            return self.server.answers.get_nowait()
        except (Unacceptable, queue.Empty) as problem:
            return wire.error(400, "invalid_request_error", str(problem) or "the script is over")

    def start(self, status, headers):
        self.send_response(status)
        request_id = f"req_{len(self.server.requests)}"
        for name, value in {self.server.wire.id_header: request_id, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_body(self, answer):
        is_text = isinstance(answer.content, str)
        data = (answer.content if is_text else json.dumps(answer.content)).encode()
        media_type = "text/html" if is_text else "application/json"
        headers = {"content-type": media_type, "content-length": len(data)}
        self.start(answer.status, headers | answer.headers)
        self.wfile.write(data)

    def send_stream(self, steps):
        self.start(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for step in steps:
            if step is HANG:
                self.rfile.read(1)
            if step is HANG or step is CUT:
                self.close_connection = True
                return
            if callable(step):
                step()
                continue
            named = f"event: {step['type']}\n" if isinstance(step, dict) and "type" in step else ""
            data = step if isinstance(step, str) else json.dumps(step)
            self.send_chunk(f"{named}data: {data}\n\n".encode())
        self.send_chunk(b"")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
