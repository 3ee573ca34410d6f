"""A principal, and what one may do."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import attrs
from attrs.validators import in_, instance_of

from sergent.errors import Reject
from sergent.proposals.operation import Operation, Risk

# Both run from the strictest to the loosest.
Consent = Literal["ask-everything", "edit-enabled", "autonomous"]
Undo = Literal["none", "own", "any"]
OperationClass = type[Operation[Any]]

_EVERY = "*"
_RISKS_WITHOUT_APPROVAL: Mapping[Consent, tuple[Risk, ...]] = {
    "ask-everything": ("safe",),
    "edit-enabled": ("safe", "edit"),
    "autonomous": get_args(Risk),
}


class Forbidden(Reject):
    """The policy does not let this principal do that."""

    kind = "forbidden"


def check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ValueError(f"{what} is some printable text, not {name!r}.")


@attrs.frozen
class Principal:
    """Who acts, as the application has authenticated them. An ID is unique within its tenant."""

    id: str
    tenant: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_name("A principal's ID", self.id)
        if self.tenant is not None:
            check_name("A tenant", self.tenant)


def author_metadata(principal: Principal) -> dict[str, str | None]:
    """The metadata that says who wrote a commit."""
    return {"principal": principal.id, "tenant": principal.tenant}


def wire_names(operations: Iterable[str | OperationClass]) -> frozenset[str]:
    if isinstance(operations, str | type) and operations != _EVERY:
        raise TypeError(f"operations= is a list. Put {operations!r} in one.")
    return frozenset(map(_wire_name, operations))


def _wire_name(operation: object) -> str:
    if isinstance(operation, str):
        return operation
    if isinstance(operation, type) and issubclass(operation, Operation):
        return operation.__traits__.call
    raise TypeError(f"operations= lists Operation classes or their wire names, not {operation!r}.")


@attrs.frozen(kw_only=True)
class Grant:
    """What a principal may do. `Grant()` allows nothing."""

    operations: frozenset[str] = attrs.field(default=frozenset(), converter=wire_names)
    """Given as classes or wire names, or `"*"` for all."""
    edit: bool = attrs.field(default=False, validator=instance_of(bool))
    """Whether they may change the Scene by hand, which can do all that any Operation can."""
    undo: Undo = attrs.field(default="none", validator=in_(get_args(Undo)))
    """Whose commits they may take back."""
    erase: bool = attrs.field(default=False, validator=instance_of(bool))
    """Whether they may erase rows, which cannot be undone."""
    consent: Consent = attrs.field(default="edit-enabled", validator=in_(get_args(Consent)))


def intersection(ceiling: Grant, grant: Grant) -> Grant:
    """What both allow."""
    ours, theirs = ceiling.operations, grant.operations
    return Grant(
        operations=theirs if _EVERY in ours else ours if _EVERY in theirs else ours & theirs,
        edit=ceiling.edit and grant.edit,
        undo=min(ceiling.undo, grant.undo, key=get_args(Undo).index),
        erase=ceiling.erase and grant.erase,
        consent=min(ceiling.consent, grant.consent, key=get_args(Consent).index),
    )


def allows(grant: Grant, operation: OperationClass) -> bool:
    return _EVERY in grant.operations or operation.__traits__.call in grant.operations


def may_undo(grant: Grant, *, own: bool) -> bool:
    return grant.undo == "any" or (grant.undo == "own" and own)


def withheld(grant: Grant, operations: Iterable[OperationClass]) -> list[str]:
    return sorted(wire_names(each for each in operations if not allows(grant, each)))


def needing_approval(grant: Grant, operations: Iterable[OperationClass]) -> list[str]:
    unasked = _RISKS_WITHOUT_APPROVAL[grant.consent]
    return sorted(wire_names(each for each in operations if each.__traits__.risk not in unasked))


def grant_as_json(grant: Grant) -> dict[str, Any]:
    """`erase` is left out unless it is granted, so that 0.1.0 can still read the rest."""
    data = attrs.asdict(grant, filter=lambda field, value: value or field.name != "erase")
    return data | {"operations": sorted(grant.operations)}
