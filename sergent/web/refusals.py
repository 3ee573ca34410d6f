"""Error responses, and the quotas that limit live Runs and open streams."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from starlette.responses import Response

from sergent.web.responses import json_response


class Refusal(Exception):
    """An error response. All that is in it is safe to send to the client."""

    def __init__(
        self,
        status: int,
        kind: str,
        message: str,
        *,
        headers: Mapping[str, str] | None = None,
        **details: Any,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers
        self.error = {"kind": kind, "message": message, **details}

    def response(self) -> Response:
        return json_response({"error": self.error}, self.status, self.headers)


def bad_request(message: str) -> Refusal:
    return Refusal(400, "bad_request", message)


def closing() -> Refusal:
    return Refusal(503, "closing", "The server is shutting down. Try again shortly.")


class Quota:
    """Limits how many of something are in use, in all and by each principal."""

    def __init__(self, what: str, limit_name: str, in_all: int, each: int | None) -> None:
        self._what, self._limit_name, self._in_all, self._each = what, limit_name, in_all, each
        self._held: Counter[Hashable] = Counter()
        self._total = 0
        self._closed = False

    def close(self) -> None:
        """Refuse from now on, even a request that was let in earlier."""
        self._closed = True

    def take(self, owner: Hashable) -> Callable[[], None]:
        """Take one place, or refuse. Call the returned function, once, to release it."""
        if self._closed:
            raise closing()
        if self._each is not None and self._held[owner] >= self._each:
            raise self._full(429, f"You have {self._each:,}", f"{self._limit_name}_per_principal")
        if self._total >= self._in_all:
            raise self._full(503, f"The server has {self._in_all:,}", self._limit_name)
        return self.count(owner)

    def count(self, owner: Hashable) -> Callable[[], None]:
        """Take one place even past the limit, for a Run that another process has accepted."""
        self._held[owner] += 1
        self._total += 1
        return partial(self._release, owner)

    def _release(self, owner: Hashable) -> None:
        self._total -= 1
        self._held[owner] -= 1
        if not self._held[owner]:
            del self._held[owner]

    def _full(self, status: int, who_has: str, limit: str) -> Refusal:
        message = f"{who_has} {self._what}, which is the limit ({limit}). Try again when one ends."
        return Refusal(status, "limit_exceeded", message, headers={"retry-after": "1"})
