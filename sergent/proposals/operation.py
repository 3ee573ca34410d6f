"""`Operation`: one typed change that a model may propose."""

from __future__ import annotations

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, get_args

from pydantic import BaseModel, ConfigDict

from sergent.proposals.context import Context
from sergent.proposals.unset import UNSET
from sergent.scene.json_form import json_form, json_key, tidy
from sergent.scene.paths import ABSENT

if TYPE_CHECKING:
    from sergent.proposals.lookup import Lookup

S = TypeVar("S")
Risk = Literal["safe", "edit", "communications", "destructive"]


class Traits(NamedTuple):
    """An Operation's class keywords. They are kept apart, so a field may have any name."""

    call: str
    commutes: bool
    risk: Risk


class Operation(BaseModel, Generic[S]):
    """One kind of change that a model may propose.

    Subclass `Operation[YourScene]`, declare the operands as pydantic fields, and write `apply`. The
    model reads your subclass's docstring and its field descriptions. Instances are frozen.

    A subclass takes three optional class keywords:

    - `call=` is the name by which a model calls it. By default that is the class name in snake
      case.
    - `commutes=True` says that its order among other commits does not matter, as when it adds to a
      counter. It then does not conflict with another change to the same row.
    - `risk=` is `"safe"`, `"edit"` (the default), `"communications"` or `"destructive"`. A policy
      uses it to decide what needs approval.

    Example:
        ```python
        class MoveCard(sg.Operation[Board]):
            "Move a card to another column."

            card: str
            to: str

            def apply(self, scene: Board, context: sg.Context) -> None:
                if self.card not in scene.cards:
                    raise sg.Reject(f"There is no card {self.card}.")
                scene.cards[self.card] = self.to
        ```
    """

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)
    __traits__: ClassVar[Traits] = Traits("operation", False, "edit")

    def __init_subclass__(
        cls,
        *,
        call: str | None = None,
        commutes: bool | None = None,
        risk: Risk | None = None,
    ) -> None:
        super().__init_subclass__()
        inherited = cls.__traits__
        traits = cls.__traits__ = Traits(
            snake_case(cls.__name__) if call is None else call,
            inherited.commutes if commutes is None else commutes,
            inherited.risk if risk is None else risk,
        )
        if call is not None and not re.fullmatch(r"[\w.-]{1,64}", call):
            raise TypeError(f"{cls.__name__}: call= is 1 to 64 letters, digits, '_', '.' or '-'.")
        if not isinstance(traits.commutes, bool):
            raise TypeError(f"{cls.__name__}: commutes= is True or False, not {commutes!r}.")
        if traits.risk not in get_args(Risk):
            raise TypeError(f"{cls.__name__}: risk= is one of {get_args(Risk)}, not {risk!r}.")
        if not cls.model_config.get("frozen"):
            raise TypeError(f"{cls.__name__}: an Operation is frozen. Remove frozen=False.")

    @abstractmethod
    def apply(self, scene: S, context: Context[Any]) -> S | None:
        """Make the change, on a private copy of the Scene.

        It may be called more than once, as in a rebase, and its work may be thrown away. So do no
        I/O here: take times and IDs from `context`, and `emit` anything else.

        Args:
            scene: The copy, with the plan's earlier Operations applied. Change it in place.
            context: The request, the Target, the time and new IDs.

        Returns:
            `None`, or a new Scene to use in place of `scene`.

        Raises:
            Reject: Raise it to refuse the Operation. A `KeyError` for one of the operands counts as
                a refusal too.
        """

    def admit(self, scene: S, context: Context[Any]) -> None:
        """Judge this Operation against the Scene as it was before the plan. By default it passes.

        Override it for a rule about what the model could see. To test that a row exists, use
        `apply`, since an earlier Operation may add or remove that row.

        Args:
            scene: A private copy of the Scene, with none of the plan applied.
            context: The request, the Target and the metadata.

        Raises:
            Reject: Raise it to refuse the Operation.
        """


def snake_case(name: str) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name)
    return re.sub(r"\W+", "_", words).strip("_").lower()


def wire_form(call: Operation[Any] | Lookup) -> dict[str, Any]:
    """An Operation or a lookup as JSON: its wire name under `"call"`, and its operands."""
    return {"call": call.__traits__.call, **reply_form(call)}


def reply_form(model: BaseModel) -> dict[str, Any]:
    """The JSON that decodes to `model`. A plain dump may rename, mask or leave out fields."""
    dumped = model.model_dump(mode="json", by_alias=False, round_trip=True, warnings=False)
    return {
        alias if isinstance(alias := field.validation_alias, str) else name: _operand(
            getattr(model, name), dumped.get(name, ABSENT)
        )
        for name, field in type(model).model_fields.items()
        if getattr(model, name) is not UNSET
    }


def _operand(value: Any, dumped: Any) -> Any:
    if isinstance(value, BaseModel) and not value.__pydantic_root_model__:
        return reply_form(value)
    if hasattr(value, "get_secret_value"):
        return json_form(value.get_secret_value())
    if isinstance(value, list | tuple) and isinstance(dumped, list) and len(value) == len(dumped):
        return list(map(_operand, value, dumped))
    if isinstance(value, dict) and isinstance(dumped, dict) and _are_same_keys(value, dumped):
        return dict(zip(dumped, map(_operand, value.values(), dumped.values()), strict=True))
    return json_form(value) if dumped is ABSENT else tidy(dumped, value)


def _are_same_keys(value: dict[Any, Any], dumped: dict[str, Any]) -> bool:
    return [*map(json_key, value)] == [*dumped]
