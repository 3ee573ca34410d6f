"""The bounds on what clients may ask of one app."""

from typing import Any

import attrs

_POSITIVE: list[Any] = [attrs.validators.instance_of((int, float)), attrs.validators.gt(0)]


@attrs.frozen(kw_only=True)
class WebLimits:
    """Past a limit a request is refused at once. Open access has no limits per principal."""

    max_body_bytes: int = attrs.field(default=1024 * 1024, validator=_POSITIVE)
    max_request_chars: int = attrs.field(default=20_000, validator=_POSITIVE)
    max_runs: int = attrs.field(default=100, validator=_POSITIVE)
    """Live Runs, including those that wait for approval."""
    max_runs_per_principal: int = attrs.field(default=8, validator=_POSITIVE)
    max_subscribers: int = attrs.field(default=1000, validator=_POSITIVE)
    """Open event streams of every kind."""
    max_subscribers_per_principal: int = attrs.field(default=32, validator=_POSITIVE)
    max_finished_runs: int = attrs.field(default=1000, validator=_POSITIVE)
    """How many settled Runs can still be read. The oldest is forgotten first."""
    body_seconds: float = attrs.field(default=30, validator=_POSITIVE)
    run_seconds: float = attrs.field(default=900, validator=_POSITIVE)
    """A Run's timeout. The wait for approval counts."""
    stream_seconds: float = attrs.field(default=300, validator=_POSITIVE)
    """A stream then ends, so that its client is authenticated again as it resumes."""
    max_state_bytes: int = attrs.field(default=64 * 1024 * 1024, validator=_POSITIVE)
    """What an AG-UI body may hold past `max_body_bytes`: the Scene that its client posts back."""
