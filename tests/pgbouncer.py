"""A throwaway PgBouncer in transaction mode, on loopback, in front of the tests' PostgreSQL."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sa

from tests.needs import missing


def find_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer:
    """Its `url` reaches what `direct_url` does. `settings` are those of pgbouncer.ini."""

    def __init__(self, program, direct_url, **settings):
        self._folder = Path(tempfile.mkdtemp(prefix="sergent-pgbouncer-"))
        self._command = [program, self._folder / "pgbouncer.ini"]
        if os.geteuid() == 0:  # it refuses to run as root
            self._command.insert(1, "--user=nobody")
            self._folder.chmod(0o755)
        # Bound but not listening, this keeps the port from other programs, even over a restart.
        self._reserved = socket.socket()
        self._reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reserved.bind(("127.0.0.1", 0))
        port = self._reserved.getsockname()[1]
        direct = sa.make_url(direct_url)
        self._address = f"postgresql://{direct.username}@127.0.0.1:{port}"
        self.url = f"{self._address}/{direct.database}"
        settings = {
            "listen_addr": "127.0.0.1",
            "listen_port": port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "server_round_robin": 1,  # so that a client seldom gets the same server twice
            "auth_type": "trust",
            "auth_file": self._folder / "users",
            "admin_users": direct.username,
            **settings,
        }
        lines = ["[databases]", _database_line(direct), "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        (self._folder / "pgbouncer.ini").write_text("\n".join(lines) + "\n")
        (self._folder / "users").write_text(f'"{direct.username}" ""\n')

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._reserved.close()
        shutil.rmtree(self._folder)

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.PIPE, text=True)
        said = []
        with self._process.stderr as log:
            for line in log:
                if "process up" in line:
                    return
                said.append(line)
        raise RuntimeError(f"pgbouncer failed: {''.join(said)}")

    def stop(self):
        self._process.kill()
        self._process.wait()

    def admin(self, command):
        """The rows of a command to its console, such as `SHOW POOLS`."""
        options = {"autocommit": True, "cursor_factory": psycopg.ClientCursor}
        with psycopg.connect(f"{self._address}/pgbouncer", **options) as console:
            cursor = console.cursor(row_factory=psycopg.rows.dict_row).execute(command)
            return cursor.fetchall() if cursor.description else []


def _database_line(url):
    """PgBouncer takes no `options` from a client, so it sets the URL's on each server itself."""
    line = f"{url.database} = host={url.query['host']} port={url.query['port']}"
    options = [each.removeprefix("-c") for each in url.query.get("options", "").split()]
    if options:
        line += f" connect_query='{'; '.join(f'SET {each}' for each in options)}'"
    return line


@pytest.fixture
def start_pgbouncer():
    """Starts one for a direct URL, with any settings, until the test ends."""
    program = find_program()
    if program is None:
        missing("PgBouncer is not installed: no pgbouncer on PATH or in /usr/sbin")
    with ExitStack() as running:
        yield lambda url, **settings: running.enter_context(PgBouncer(program, url, **settings))


@pytest.fixture
def pgbouncer(start_pgbouncer, postgres_url):
    return start_pgbouncer(postgres_url)


@pytest.fixture
def pooled_url(pgbouncer):
    """The database of `postgres_url`, through the pooler."""
    return pgbouncer.url
