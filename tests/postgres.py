"""A throwaway PostgreSQL server, started from the binaries on this machine."""

import itertools
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

_USUAL_PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")


def find_binaries():
    """The folder that holds `initdb` and `pg_ctl`, or `None`."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = (path for place in _USUAL_PLACES for path in Path("/").glob(f"{place}/initdb"))
    return max((path.parent for path in found), default=None)


def _memory():
    """A folder in memory, if there is a roomy one: thousands of files come and go faster there."""
    is_roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 2**31
    return "/dev/shm" if is_roomy else None


class Postgres:
    """It listens only on a socket in its own folder, so servers never compete for a port."""

    def __init__(self, binaries, *, durable=False):
        self._binaries = binaries
        self._numbers = itertools.count()
        self._unused_schemas = []
        self.folder = Path(
            tempfile.mkdtemp(prefix="sergent-pg-", dir=None if durable else _memory())
        )
        self._data = self.folder / "data"
        self._as_user = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self._run(
            "initdb", "--no-sync", "--auth=trust", "-U", "sergent", "-E", "UTF8", "--locale=C"
        )
        with (self._data / "postgresql.conf").open("a") as settings:
            settings.write(f"listen_addresses = ''\nunix_socket_directories = '{self.folder}'\n")
            settings.write(f"port = 5432\nmax_connections = 200\nfsync = {durable}\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", str(self.folder / "log"))

    def crash(self):
        """Stop with no checkpoint, so that the next start has to recover from the log."""
        self._run("pg_ctl", "stop", "--wait", "--mode=immediate")

    def new_database(self):
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def new_schema(self):
        """As empty as a new database, to a store, and a hundredth of the cost."""
        if not self._unused_schemas:  # connecting costs far more than making a schema
            self._unused_schemas = [f"test_{next(self._numbers)}" for _ in range(50)]
            self.execute(";".join(f"CREATE SCHEMA {name}" for name in self._unused_schemas))
        return f"{self._url('postgres')}&options=-csearch_path%3D{self._unused_schemas.pop(0)}"

    def _url(self, database):
        return f"postgresql://sergent@/{database}?host={self.folder}&port=5432"

    def execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(statement)

    def client(self, program, url, *arguments):
        """Run `pg_dump` or the like."""
        command = [self._binaries / program, "--dbname", url, *arguments]
        subprocess.run(command, check=True, capture_output=True)

    def _run(self, program, *arguments):
        command = [self._binaries / program, *arguments, "-D", self._data]
        done = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, **self._as_user
        )
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stdout}{done.stderr}")
