"""Intents: the decision that comes before any plan, and where it comes from."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic

import attrs
from pydantic import BaseModel, ConfigDict
from typing_extensions import TypeVar

from sergent.models.client import ModelClient
from sergent.models.names import as_client
from sergent.models.request import DEFAULT_SETTINGS, ModelSettings
from sergent.proposals.context import Context
from sergent.proposals.decoding import ModelDecoder, decoder_for
from sergent.proposals.hooks import Problems, check_hook, in_hook
from sergent.scene.sealing import seal
from sergent.scene.shapes import fork


class Decision(BaseModel):
    """Proceed if the request asks for a change that you can make. If not, say why in message."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    proceed: bool
    """Whether the Run goes on to plan. If not, it succeeds with no commit."""
    message: str = ""
    """What to tell the person. If the Run stops here, this is `result.terminal_message`."""


I = TypeVar("I", bound=BaseModel, default=Decision)


@attrs.frozen(kw_only=True)
class IntentSource(Generic[I]):
    """Where a Run gets its Intent, which is its first answer, given before any plan.

    Make one with `model_intent_source` or `pass_through_intent_source`, and pass it as `intent=`.
    """

    proposal_type: type[I]
    proceed: Callable[[I], bool]
    check: Callable[[Any, I, Context[Any]], Problems] | None
    _proposal: I | None = None
    decoder: ModelDecoder[I] | None = None
    instructions: str = ""
    settings: ModelSettings = attrs.field(
        default=DEFAULT_SETTINGS, validator=attrs.validators.instance_of(ModelSettings)
    )
    model: ModelClient | None = None
    """The model to ask, or `None` for the Run's own."""

    @property
    def proposal(self) -> I | None:
        """The fixed Intent of a pass-through source, or `None` if a model is asked."""
        return fork(self._proposal)

    def __attrs_post_init__(self) -> None:
        check_hook("proceed=", self.proceed, "intent")
        if self.check is not None:
            check_hook("check=", self.check, "scene", "intent", "context")


def _proceeds(intent: BaseModel) -> bool:
    return intent.proceed if isinstance(intent, Decision) else True


def says_proceed(source: IntentSource[Any], intent: Any) -> bool:
    if source.proceed is _proceeds:  # the default is not user code, so it needs no copy
        return _proceeds(intent)
    with in_hook:
        return source.proceed(fork(intent))


def model_intent_source(
    proposal_type: type[I] = Decision,  # type: ignore[assignment]
    *,
    proceed: Callable[[I], bool] = _proceeds,
    check: Callable[[Any, I, Context[Any]], Problems] | None = None,
    instructions: str = "",
    settings: ModelSettings = DEFAULT_SETTINGS,
    model: str | ModelClient | None = None,
) -> IntentSource[I]:
    """Have a model write the Run's Intent, in a call of its own before any plan.

    Args:
        proposal_type: The pydantic model that the reply must fit. The model reads its docstring and
            its field descriptions.
        proceed: A function of the Intent that says whether to go on to a plan. By default a
            `Decision` goes on if its `proceed` is true, and any other Intent always does.
        check: A function `(scene, intent, context)` that returns or yields each problem as a
            string. Any problem fails the Run.
        instructions: Text to add to the system prompt of this call alone.
        settings: The settings of this call.
        model: Another model to ask, such as a cheaper one. By default it is the Run's own.

    Returns:
        The source, to pass as `intent=`.

    Raises:
        TypeError: `proposal_type` is not a pydantic model that a schema can describe, or a hook has
            the wrong parameters.
    """
    if not (isinstance(proposal_type, type) and issubclass(proposal_type, BaseModel)):
        raise TypeError(f"An Intent's type is a pydantic model class, not {proposal_type!r}.")
    return IntentSource(
        proposal_type=proposal_type,
        decoder=decoder_for(proposal_type),
        proceed=proceed,
        check=check,
        instructions=instructions,
        settings=settings,
        model=None if model is None else as_client(model),
    )


def pass_through_intent_source(
    proposal: I | None = None,
    *,
    proceed: Callable[[I], bool] = _proceeds,
    check: Callable[[Any, I, Context[Any]], Problems] | None = None,
) -> IntentSource[I]:
    """Give the Run a fixed Intent, which saves a model call.

    Args:
        proposal: The Intent, an instance of a pydantic model. By default it is
            `Decision(proceed=True)`.
        proceed: A function of the Intent that says whether to go on to a plan. By default a
            `Decision` goes on if its `proceed` is true, and any other Intent always does.
        check: A function `(scene, intent, context)` that returns or yields each problem as a
            string. Any problem fails the Run.

    Returns:
        The source, to pass as `intent=`.

    Raises:
        TypeError: `proposal` is not an instance of a pydantic model, or a hook has the wrong
            parameters.
    """
    intent: Any = Decision(proceed=True) if proposal is None else proposal
    if not isinstance(intent, BaseModel):
        raise TypeError(f"An Intent is an instance of a pydantic model, not {proposal!r}.")
    fixed: Any = seal(intent)
    return IntentSource(proposal_type=type(fixed), proposal=fixed, proceed=proceed, check=check)


def fixed_intent_of(source: IntentSource[I]) -> I | None:
    """The sealed Intent of a pass-through source."""
    return source._proposal
