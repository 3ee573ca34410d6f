"""Holds a database to the model. Each check raises a `Violation`."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import anyio
import psycopg

import sergent as sg
from benchmarks.soak.model import Model, State, require
from benchmarks.soak.work import MARKER, NAME, Books, Client
from sergent.stores import Delivery, Dispatcher
from sergent.stores.log.checking import faults_in
from sergent.stores.store import database_of

Query = Callable[[str], list[tuple]]
_SQLITE = "sqlite:///"


def check(url: str, model: Model) -> None:
    """Everything, while no writer lives. It ends by delivering the effects."""
    check_erased(url, model)  # first, since opening and closing a SQLite file tidies it
    with closing(connect(url)) as connection:

        def query(statement: str) -> list[tuple]:
            return connection.execute(statement).fetchall()

        if not url.startswith(_SQLITE):  # the server may still be busy with a dead writer's COMMIT
            query("SELECT id FROM sergent_scenes FOR UPDATE")
        _check_commits(query, model)
        first = _check_pruned(query, model)
    client = Client(url)
    with client.store:
        _check_history(client.books, model, first)
        faults = faults_in(database_of(client.store), NAME)
        require(not faults, f"The store's own check found: {faults}")
        _check_effects(client, model)


def connect(url: str) -> sqlite3.Connection | psycopg.Connection:
    if url.startswith(_SQLITE):
        return sqlite3.connect(url.removeprefix(_SQLITE), isolation_level=None)
    return psycopg.connect(url, autocommit=True)


def check_erased(url: str, model: Model) -> None:
    """Writers may be at work. This process must not have the SQLite file open, as it reads it."""
    found = {marker.decode() for marker in MARKER.findall(_everything(url))}
    require(not found & model.gone, f"Erased, and still there: {sorted(found & model.gone)}")


def _everything(url: str) -> bytes:
    if url.startswith(_SQLITE):
        path = Path(url.removeprefix(_SQLITE))
        return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
    with connect(url) as connection:
        ours = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
        tables = [name for (name,) in connection.execute(ours)]
        each = (f"SELECT string_agg(t::text, '') FROM {name} t" for name in tables)
        return repr(connection.execute(" UNION ALL ".join(each)).fetchall()).encode()


def _check_commits(query: Query, model: Model) -> None:
    """A job in doubt counts as done if it has a row. The later checks then want all of it."""
    stored = dict(query("SELECT revision, run_id FROM sergent_commits"))
    in_doubt = {job.run_id: job for job in model.unanswered}
    for revision, run_id in stored.items():
        if run_id in in_doubt:
            model.stands(in_doubt[run_id], revision)
        require(revision in model.commits, f"Applied twice, or by nobody: revision {revision}.")
    for revision, job in model.commits.items():
        require(stored.get(revision) == job.run_id, f"Lost: {job}, at revision {revision}.")
    require(len(stored) == model.head, f"There are {len(stored)} of {model.head} commits.")


def _check_pruned(query: Query, model: Model) -> int:
    """Returns the oldest revision that is left."""
    [(first,)] = query("SELECT first_revision FROM sergent_scenes")
    least, most = model.pruned_to, model.asked_to_prune
    require(least <= first <= most, f"Pruned to {first}, and not to between {least} and {most}.")
    texts = query(
        f"SELECT revision FROM sergent_commits WHERE revision <= {least} AND changes > ''"
    )
    # A Run keeps its text if its effect was still queued.
    kept = [revision for (revision,) in texts if model.commits[revision].kind != "run"]
    kept += query(f"SELECT revision FROM sergent_snapshots WHERE revision < {least} AND value > ''")
    kept += query(f"SELECT revision FROM sergent_snapshot_pieces WHERE revision < {least}")
    require(not kept, f"Pruned to {least}, and these revisions still have text: {kept}")
    return first


def _check_history(books: sg.SharedSceneAuthority[Books], model: Model, first: int) -> None:
    expected, head = dict(model.states(first)), books.read()
    require(head.revision == model.head, f"The head is {head.revision}, and not {model.head}.")
    _compare("The head", _plain(head.scene), expected[model.head])
    state = _plain(books.read(revision=first).scene)
    _compare(f"The oldest revision, {first},", state, expected[first])
    history = books.history(after=first, limit=model.head)
    require([each.revision for each in history] == [*expected][1:], "The history has gaps.")
    for commit in history:
        for (table, key), before, after in commit.changes:
            require(state[table].get(key, sg.ABSENT) == before, f"{commit} does not follow on.")
            if after is sg.ABSENT:
                del state[table][key]
            else:
                state[table][key] = after
        _compare(f"The replay to revision {commit.revision}", state, expected[commit.revision])


def _plain(scene: Books) -> State:
    return {"accounts": dict(scene.accounts), "rows": dict(scene.rows)}


def _compare(what: str, found: State, expected: State) -> None:
    require(found == expected, f"{what} is\n{found}\nand the model has\n{expected}")


def _check_effects(client: Client, model: Model) -> None:
    delivered: list[Delivery] = []
    anyio.run(Dispatcher(client.store, delivered.append).drain)
    found, expected = sorted((each.revision, each.data) for each in delivered), model.queued()
    require(found == expected, f"The outbox had\n{found}\nand the model has\n{expected}")
    model.delivered_through = model.head
