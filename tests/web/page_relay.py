"""A line to a server on which answers can be lost after the server has acted."""

import contextlib
import re
import select
import socket
import socketserver
import threading


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream = ("127.0.0.1", port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        self.loses_answers = False
        self.streams, self.stalled = [], []
        """The connections that follow the commits, and those of them that get nothing more."""
        self.keys = []
        """The Idempotency-Key of each POST."""


class _Connection(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client, is_post = self.server, self.request, False
        with contextlib.suppress(OSError), socket.create_connection(relay.upstream) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                data = source.recv(65536)
                if not data or (source is server and is_post and relay.loses_answers):
                    return
                if source is client and data.startswith((b"GET ", b"POST ")):
                    is_post = data.startswith(b"POST ")
                    relay.keys += re.findall(rb"(?i)idempotency-key: (\S+)", data)
                    relay.streams += [client] * data.startswith(b"GET /api/commits")
                if client not in relay.stalled:
                    (server if source is client else client).sendall(data)


@contextlib.contextmanager
def relayed(port):
    with Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.02]).start()
        try:
            yield relay
        finally:
            relay.shutdown()
