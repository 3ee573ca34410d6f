"""PostgreSQL's settings, which must hold both on a direct connection and behind a pooler.

A direct connection that Sergent opened gets its settings once, for the session. A pooler may run
each transaction in another session, and a borrowed connection must be left as it was. So those get
the settings with each BEGIN, for that transaction alone.
"""

import math
import selectors
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from sergent.stores.database.prepared import execute, wrapped

_POOLED = "sergent_pooled"
"""In a connection's `info`: whether it leads to a pooler."""
_DURABLE = (
    "SELECT set_config('synchronous_commit', 'on', {local})"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
_ACCESS = {None: "", True: " READ ONLY", False: " READ WRITE"}
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def set_up(driver: Any, info: dict[Any, Any], timeout: float) -> None:
    """Ready a new connection of Sergent's own."""
    info[_POOLED] = _leads_to_pooler(driver, timeout)
    if info[_POOLED]:
        driver.prepare_threshold = None
        return
    # Without keepalives, a machine that dies in a commit would keep its Scene locked for hours.
    keepalives = f"SET tcp_keepalives_idle = {math.ceil(timeout)}; SET tcp_keepalives_interval = 2"
    durable = _DURABLE.format(local="false")
    _ask(driver, f"SET {_lock_timeout(timeout)}; {keepalives}; {durable}", timeout)


def is_pooled(connection: sa.Connection, timeout: float) -> bool:
    """Whether the connection may lead to a pooler.

    psycopg2 is taken to, unasked. It prepares no statements, so it would gain little by knowing.
    """
    if connection.dialect.driver == "psycopg2":
        return True
    info = connection.info
    if _POOLED not in info:
        info[_POOLED] = _on_driver(connection, lambda driver: _leads_to_pooler(driver, timeout))
    return bool(info[_POOLED])


def stop_preparing(connection: sa.Connection) -> Callable[[], None] | None:
    """Stop psycopg from preparing statements, and return a function that undoes this.

    A prepared statement belongs to one session, and a pooler may use another the next time.
    """
    driver: Any = connection.connection.driver_connection
    threshold = getattr(driver, "prepare_threshold", None)  # psycopg2 prepares nothing
    if threshold is None:
        return None
    driver.prepare_threshold = None
    return lambda: setattr(driver, "prepare_threshold", threshold)


def begin(connection: sa.Connection, timeout: float, *, durable: bool = False) -> None:
    """Start a transaction whose waits for locks end, in one round trip."""
    driver: Any = connection.connection.driver_connection
    text = f"SET LOCAL {_lock_timeout(timeout)}"
    if durable:
        text += f"; {_DURABLE.format(local='true')}"
    # psycopg2 begins by itself, and an application's hook may have begun already.
    if connection.dialect.driver == "psycopg2" or driver.pgconn.transaction_status:
        execute(connection, text)
        return
    access = "" if driver.autocommit else _ACCESS[driver.read_only]
    text = f"BEGIN ISOLATION LEVEL READ COMMITTED{access}; {text}"
    _on_driver(connection, lambda driver: _ask(driver, text, timeout))


def end_read(connection: sa.Connection) -> None:
    """End a read with COMMIT, since a ROLLBACK drops psycopg's prepared statements."""
    if not connection.invalidated:
        with suppress(sa.exc.DBAPIError):  # what was read stands
            _on_driver(connection, lambda driver: driver.commit())


def _lock_timeout(timeout: float) -> str:
    return f"lock_timeout = {math.ceil(timeout * 1000)}"


def _leads_to_pooler(driver: Any, timeout: float) -> bool:
    """A pooler gives its client a made-up process ID, which differs from the server's."""
    return bool(int(_ask(driver, "SELECT pg_backend_pid()", timeout)) != driver.info.backend_pid)


def _on_driver(connection: sa.Connection, call: Callable[[Any], Any]) -> Any:
    try:
        return call(connection.connection.driver_connection)
    except BaseException as error:
        if isinstance(error, connection.dialect.loaded_dbapi.Error):
            raise wrapped(connection, None, error) from error
        connection.invalidate()
        raise


def _ask(driver: Any, text: str, timeout: float) -> Any:
    """Run `text` through libpq, and return the first value of its last statement, if any.

    psycopg itself would send a BEGIN first, and would wait without limit while a full pooler queues
    it. Any failure closes the connection.
    """
    link, value = driver.pgconn, None
    try:
        link.send_query(text.encode())
        with _Selector() as selector:
            selector.register(link.socket, selectors.EVENT_READ)
            while True:
                while link.is_busy():
                    if not selector.select(max(2, timeout)):
                        late = "no answer came in time; a pooler may have no connection free"
                        raise driver.OperationalError(late) from TimeoutError()
                    link.consume_input()
                if (result := link.get_result()) is None:
                    return value
                if result.error_message:
                    raise driver.OperationalError(result.error_message.decode(errors="replace"))
                value = result.get_value(0, 0) if result.ntuples else None
    except BaseException:
        driver.close()
        raise


def went_unanswered(error: sa.exc.DBAPIError) -> bool:
    """Whether the error is that `_ask` has waited out the whole timeout, so no retry is due."""
    return isinstance(getattr(error.orig, "__cause__", None), TimeoutError)
