"""What all hooks share: checking their signatures, reading their problems, and barring commits."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

from sergent.errors import Reject

H = TypeVar("H")
R = TypeVar("R", bound=Reject)
Problems = str | Iterable[str] | None
"""What a check returns or yields. `None`, or no strings, means that all is well."""


class _HookScope(threading.local):
    """Marks a thread as running hooks. They never await, so no other task can see the mark."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


in_hook = _HookScope()


def refuse_inside_hook() -> None:
    if in_hook.depth:
        raise RuntimeError(
            "A hook cannot commit: it may be replayed, and it may hold the commit lock. "
            "Emit an effect, or commit from an observer or after the Run."
        )


def check_hook(name: str, hook: object, *parameters: str, may_await: bool = False) -> None:
    """Raise `TypeError` at configuration if `hook` cannot be called with these parameters."""
    expected = f"a function of ({', '.join(parameters)})"
    if not callable(hook):
        raise TypeError(f"{name} must be {expected}, not {hook!r}.")
    if (inspect.iscoroutinefunction(hook) and not may_await) or inspect.isasyncgenfunction(hook):
        raise TypeError(f"{name} must be {expected}, and not async.")
    try:
        inspect.signature(hook).bind(*parameters)
    except TypeError:
        raise TypeError(f"{name} must be {expected}.") from None
    except ValueError:  # some built-ins have no signature
        return


def problems_from(hook: Callable[..., Problems], *arguments: object) -> list[str]:
    """Call a check, and return its problems as a list."""
    returned = hook(*arguments)
    if returned is None:
        return []
    found = [returned] if isinstance(returned, str) else returned
    problems = list(found) if isinstance(found, Iterable) else [found]
    if not all(isinstance(problem, str) for problem in problems):
        raise TypeError(
            f"{getattr(hook, '__name__', hook)} returned {returned!r}. "
            "Return or yield each problem as a string, and None if there is none."
        )
    return problems


def refuse_if_any(problems: list[str], lead: str) -> None:
    if problems:
        raise refusal_over(problems, lead, Reject)


def refusal_over(problems: list[str], lead: str, cls: type[R]) -> R:
    return cls(f"{lead}: {'; '.join(problems)}", metadata={"verification_issues": problems})


def check_hooks(name: str, hooks: Iterable[H], *parameters: str) -> tuple[H, ...]:
    if not isinstance(hooks, Iterable):
        raise TypeError(f"{name} is a list of functions. Put {hooks!r} in one.")
    listed = tuple(hooks)
    for hook in listed:
        check_hook(f"Each of {name}", hook, *parameters)
    return listed
