"""A relay in front of the tests' PostgreSQL, which can drop a connection at its COMMIT."""

import contextlib
import select
import socket
import socketserver
import tempfile
import threading

_SOCKET = ".s.PGSQL.5432"


class Relay(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    drop = None
    """Once: "request" loses the next COMMIT, and "reply" loses its acknowledgement."""
    stay_down = False
    down = False

    def __init__(self, postgres, url):
        self._folder = tempfile.TemporaryDirectory(prefix="sergent-relay-")
        self._upstream = str(postgres.folder / _SOCKET)
        self.url = url.replace(str(postgres.folder), self._folder.name)
        super().__init__(f"{self._folder.name}/{_SOCKET}", None)
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._folder.cleanup()

    def finish_request(self, client, _):
        with socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(self._upstream)
            while not self.down and self._pass_on(client, server):
                pass

    def _pass_on(self, client, server):
        source = select.select([client, server], [], [])[0][0]
        data = source.recv(1 << 16)
        if source is client and self.drop and b"COMMIT\0" in data:
            if self.drop == "reply":
                server.sendall(data)
                server.recv(1 << 16)
            self.drop, self.down = None, self.stay_down
            return False
        (server if source is client else client).sendall(data)
        return bool(data)
