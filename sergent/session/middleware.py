"""Async wrappers around a turn. One refuses a turn by raising, and the turn is then not stored."""

import inspect
import logging
import threading
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable, Mapping
from time import monotonic
from typing import Any

import attrs

from sergent.errors import Reject
from sergent.policy import Principal
from sergent.proposals.limits import check_count
from sergent.session.turn_lock import LOG
from sergent.session.turns import Reply


@attrs.frozen(kw_only=True)
class TurnRequest:
    """A turn that is about to be taken, as middleware sees it.

    To change its text or metadata, pass on a copy made with `attrs.evolve`.

    Attributes:
        session_id: The session's ID.
        text: What the person asks for.
        principal: The principal of the session's actor, or the one that `authenticate` found.
        metadata: The metadata for the turn's Runs.
        credentials: What `chat` was given. Only middleware sees it: it reaches no Run, record or
            store.
    """

    session_id: str
    text: str
    principal: Principal | None
    metadata: Mapping[str, Any]
    credentials: object = attrs.field(repr=False)


Next = Callable[[TurnRequest], Awaitable[Reply[Any, Any]]]
Middleware = Callable[[TurnRequest, Next], Awaitable[Reply[Any, Any]]]
"""An async function of a `TurnRequest` and `call_next`, which returns the turn's `Reply`."""


def authenticate(
    identify: Callable[[Any], Principal | Awaitable[Principal | None] | None],
) -> Middleware:
    """Make middleware that refuses a turn unless its credentials identify a principal.

    If the session has an actor, it must be that actor's principal. A refused turn raises `Reject`,
    of the kind `unauthenticated`.

    Args:
        identify: A sync or async function from the `credentials` that `chat` was given to a
            `Principal`, or to `None` if they are not valid.

    Returns:
        The middleware.
    """

    async def middleware(request: TurnRequest, call_next: Next) -> Reply[Any, Any]:
        found = None if request.credentials is None else identify(request.credentials)
        principal = await found if inspect.isawaitable(found) else found
        if not isinstance(principal, Principal) or request.principal not in (None, principal):
            raise Reject(
                "The credentials are missing, or are not valid for this session.",
                kind="unauthenticated",
            )
        return await call_next(attrs.evolve(request, principal=principal))

    return middleware


def _principal_or_session(request: TurnRequest) -> Hashable:
    return request.principal or request.session_id


def rate_limit(
    turns: int, *, seconds: float, key: Callable[[TurnRequest], Hashable] = _principal_or_session
) -> Middleware:
    """Make middleware that limits how often turns are taken, in a sliding window in this process.

    Sessions that share the middleware share the limit. A refused turn raises `Reject`, of the kind
    `rate_limited`, with `retry_after` in its metadata.

    Args:
        turns: The most turns in one window.
        seconds: The length of the window.
        key: A function from a request to whom it counts against. By default that is its principal,
            or else its session.

    Returns:
        The middleware.

    Raises:
        ValueError: `turns` or `seconds` is not above 0.
    """
    check_count("The number of turns", turns)
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ValueError(f"seconds= is a number above 0, not {seconds!r}.")
    recent: OrderedDict[Hashable, deque[float]] = OrderedDict()  # the longest idle key first
    lock = threading.Lock()

    def wait_for(who: Hashable) -> float:
        """How long `who` must wait. If that is no time at all, the turn is counted."""
        with lock:
            now = monotonic()
            while recent and next(iter(recent.values()))[-1] <= now - seconds:
                recent.popitem(last=False)
            times = recent.setdefault(who, deque(maxlen=turns))
            if len(times) == turns and times[0] + seconds > now:
                return times[0] + seconds - now
            times.append(now)
            recent.move_to_end(who)
            return 0

    async def middleware(request: TurnRequest, call_next: Next) -> Reply[Any, Any]:
        if wait := wait_for(key(request)):
            raise Reject(
                f"The limit is {turns} turns in {seconds:g} s. Try again in {wait:.1f} s.",
                kind="rate_limited",
                metadata={"retryable": True, "retry_after": wait},
            )
        return await call_next(request)

    return middleware


def log_turns(logger: logging.Logger | None = None, *, text: bool = False) -> Middleware:
    """Make middleware that logs one line for each turn, with its outcome, time and cost.

    Args:
        logger: Where to log. By default, to the logger `sergent.session`.
        text: Whether to log the text of the request too.

    Returns:
        The middleware.
    """
    log = logger or LOG

    async def middleware(request: TurnRequest, call_next: Next) -> Reply[Any, Any]:
        began = monotonic()

        def write(level: int, **facts: object) -> None:
            who = request.principal
            facts = {"session": request.session_id, "principal": who and who.id} | facts
            facts |= {"seconds": round(monotonic() - began, 3)}
            facts |= {"tenant": who.tenant} if who and who.tenant else {}
            facts |= {"text": request.text} if text else {}
            log.log(level, "turn %s", " ".join(f"{key}={fact!r}" for key, fact in facts.items()))

        try:
            reply = await call_next(request)
        except BaseException as error:
            write(logging.WARNING, raised=getattr(error, "kind", type(error).__name__))
            raise
        cost = None if reply.usage.cost is None else str(reply.usage.cost)
        write(logging.INFO, outcome=reply.turn.outcome, run=reply.turn.run_id, cost=cost)
        return reply

    return middleware
