"""Reading a request: where it comes from, its body and its numbers."""

import re
from collections.abc import Iterable
from typing import TypeVar
from urllib.parse import urlsplit

import anyio
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from sergent.web.echoed_state import StateDropper
from sergent.web.limits import WebLimits
from sergent.web.refusals import Refusal, bad_request

M = TypeVar("M", bound=BaseModel)

_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_ORIGIN = re.compile(r"https?://[a-z0-9.:\[\]_-]+")


def checked_origins(origins: Iterable[str]) -> tuple[str, ...]:
    listed = tuple(origins)
    if not all(isinstance(origin, str) and _ORIGIN.fullmatch(origin) for origin in listed):
        raise ValueError(
            'origins= is a list such as ["https://app.example.com"]: in lower case, with no path '
            f"and no wildcard. It is {origins!r}."
        )
    return listed


def refuse_other_sites(request: Request, origins: tuple[str, ...]) -> None:
    """Browsers say which page a request comes from, and no page can forge what they say."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin in origins or site in ("same-origin", "none"):
        return
    if site is None and (origin is None or origin.partition("://")[2] == _host(request)):
        return
    message = "A page on another site may not use this API. List its origin in origins=."
    raise Refusal(403, "cross_origin", message)


def refuse_other_hosts(request: Request, origins: tuple[str, ...]) -> None:
    """Any site can point its own name at this server, and is then of the same origin (DNS
    rebinding). It gets no credentials that way, so this matters only where none are asked for."""
    host = _host(request)
    if not _LOOPBACK.fullmatch(host) and all(urlsplit(each).netloc != host for each in origins):
        message = "With open access only localhost is served. List this site in origins=."
        raise Refusal(403, "cross_origin", message)


def _host(request: Request) -> str:
    return request.headers.get("host", "").lower()


async def read_body(
    request: Request, shape: type[M], limits: WebLimits, *, drops_state: bool = False
) -> M:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type != "application/json":
        raise Refusal(415, "bad_request", "Send JSON, with Content-Type: application/json.")
    room = limits.max_state_bytes if drops_state else 0
    _check_size(number("Content-Length", request.headers.get("content-length")) or 0, limits, room)
    body, received, dropper = bytearray(), 0, StateDropper()
    try:
        with anyio.fail_after(limits.body_seconds):
            async for chunk in request.stream():
                _check_size(received := received + len(chunk), limits, room)
                if drops_state:
                    dropper.copy(chunk, body)
                else:
                    body += chunk
                _check_size(len(body), limits)
    except (TimeoutError, ClientDisconnect):
        message = f"The body did not arrive within {limits.body_seconds} seconds. Send it again."
        raise Refusal(408, "timeout", message) from None
    try:
        return shape.model_validate(from_json(body, allow_inf_nan=False))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:200] or "The body"
        raise bad_request(f"{place}: {first['msg'][:200]}.") from None
    except ValueError as error:
        raise bad_request(f"The body is not JSON: {error}.") from None


def _check_size(size: int, limits: WebLimits, room_for_state: int = 0) -> None:
    if size > (most := limits.max_body_bytes + room_for_state):
        names = "max_body_bytes and max_state_bytes" if room_for_state else "max_body_bytes"
        message = f"The body is over {most:,} bytes ({names}). Send less."
        raise Refusal(413, "limit_exceeded", message)


def number(name: str, text: str | None) -> int | None:
    if text is not None and not re.fullmatch(r"[0-9]{1,18}", text):
        raise bad_request(f"{name} must be a whole number, not {text[:40]!r}.")
    return None if text is None else int(text)
