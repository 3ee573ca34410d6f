"""Choosing the Target: what a Run or a Transaction is about, if not the whole Scene."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic

import attrs
from typing_extensions import TypeVar

from sergent.errors import Failure
from sergent.proposals.hooks import check_hook
from sergent.scene.sealing import seal
from sergent.scene.shapes import fork

S = TypeVar("S")
T = TypeVar("T", default=Any)


@attrs.frozen
class Targeting(Generic[S, T]):
    """How a Run or a Transaction finds its Target, and tests that the Target still exists.

    The Target is what the work is about, such as the ID of the selected card.

    Attributes:
        select: A function `(scene, request)` that returns the Target. It is called only if no
            `target=` was given. If it returns `None` or is left out, such a Run fails with
            `no_target`.
        exists: A function `(scene, target)` that says whether the Target is in the Scene. It is
            asked before any Operation is applied, and again at a rebase.
    """

    select: Callable[[S, str], T | None] | None = None
    exists: Callable[[S, T], bool] | None = None

    def __attrs_post_init__(self) -> None:
        if self.select is not None:
            check_hook("Targeting's select", self.select, "scene", "request")
        if self.exists is not None:
            check_hook("Targeting's exists", self.exists, "scene", "target")


def selected(targeting: Targeting[Any], scene: object, request: str) -> Any:
    """The sealed Target for a request that came without one."""
    target = targeting.select(fork(scene), request) if targeting.select else None
    if target is None:
        message = "Nothing was selected for this request. Select something, or give target=."
        raise Failure(message, kind="no_target")
    return seal(target)
