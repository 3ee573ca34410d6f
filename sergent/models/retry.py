"""When to try a call again, and how long to wait first."""

import random

import attrs
from attrs import validators

from sergent.models.client import ModelError

_JITTER = random.SystemRandom()  # leaves the application's seeded generator alone


@attrs.frozen(kw_only=True)
class RetryPolicy:
    """How a client retries a transient failure, such as a rate limit. It sends the same request.

    Attributes:
        attempts: The most requests for one call, including the first.
        backoff_seconds: The first wait. Each later one doubles, and each is shortened at random by
            up to a quarter.
        max_wait_seconds: The longest wait. If the provider asks for a longer one, the call fails at
            once.

    Raises:
        ValueError: `attempts` is below 1, or a time is negative.
    """

    attempts: int = attrs.field(default=3, validator=validators.ge(1))
    backoff_seconds: float = attrs.field(default=0.5, validator=validators.ge(0))
    max_wait_seconds: float = attrs.field(default=60, validator=validators.ge(0))


DEFAULT_RETRY = RetryPolicy()


def checked_policy(retry: RetryPolicy) -> RetryPolicy:
    if not isinstance(retry, RetryPolicy):
        raise TypeError(f"Give retry= as RetryPolicy(attempts=...), not {retry!r}.")
    return retry


def wait_before_retry(policy: RetryPolicy, error: ModelError, attempts_made: int) -> float | None:
    """Seconds to wait, or `None` to give up."""
    asked = error.retry_after or 0
    if not error.retryable or attempts_made >= policy.attempts or asked > policy.max_wait_seconds:
        return None
    backoff = min(
        policy.backoff_seconds * 2.0 ** min(attempts_made - 1, 32), policy.max_wait_seconds
    )
    return max(asked, backoff * _JITTER.uniform(0.75, 1))
