"""The bounds on what clients may ask of one app."""

from typing import Any

import attrs

_POSITIVE: list[Any] = [attrs.validators.instance_of((int, float)), attrs.validators.gt(0)]


@attrs.frozen(kw_only=True)
class WebLimits:
    """The bounds on what clients may ask of a `SceneApp`.

    A request that would pass a limit is refused at once. With `open_access`, the limits for each
    principal do not apply.

    Attributes:
        max_body_bytes: The largest body of a request.
        max_request_chars: The longest text of a Run's request, and of its target as JSON.
        max_runs: The most live Runs in this process, including those that wait for approval.
        max_runs_per_principal: The most of those for one principal.
        max_subscribers: The most open event streams in this process, of every kind.
        max_subscribers_per_principal: The most of those for one principal.
        max_finished_runs: How many settled Runs can still be read. The oldest is forgotten first.
        body_seconds: How long a request's body may take to arrive.
        run_seconds: A Run's timeout, which includes the wait for approval.
        stream_seconds: How long a stream stays open. Its client then resumes it, and so is
            authenticated again.
        max_state_bytes: The extra room in an AG-UI body for the Scene that its client posts back.

    Raises:
        TypeError: A limit is not a number.
        ValueError: A limit is not above 0.
    """

    max_body_bytes: int = attrs.field(default=1024 * 1024, validator=_POSITIVE)
    max_request_chars: int = attrs.field(default=20_000, validator=_POSITIVE)
    max_runs: int = attrs.field(default=100, validator=_POSITIVE)
    max_runs_per_principal: int = attrs.field(default=8, validator=_POSITIVE)
    max_subscribers: int = attrs.field(default=1000, validator=_POSITIVE)
    max_subscribers_per_principal: int = attrs.field(default=32, validator=_POSITIVE)
    max_finished_runs: int = attrs.field(default=1000, validator=_POSITIVE)
    body_seconds: float = attrs.field(default=30, validator=_POSITIVE)
    run_seconds: float = attrs.field(default=900, validator=_POSITIVE)
    stream_seconds: float = attrs.field(default=300, validator=_POSITIVE)
    max_state_bytes: int = attrs.field(default=64 * 1024 * 1024, validator=_POSITIVE)
