"""Reading a request's JSON body and its numbers, within the app's limits."""

import re
from typing import TypeVar

import anyio
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.requests import ClientDisconnect, Request

from sergent.web.echoed_state import StateDropper
from sergent.web.limits import WebLimits
from sergent.web.refusals import Refusal, bad_request

M = TypeVar("M", bound=BaseModel)


async def read_body(
    request: Request, shape: type[M], limits: WebLimits, *, drops_state: bool = False
) -> M:
    """Read the body as a `shape`. With `drops_state`, AG-UI's `state` is skipped, not stored."""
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
