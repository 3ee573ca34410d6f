"""Principals, grants, and the rules for reading and combining grants."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, get_args

import attrs
from attrs.validators import in_, instance_of

from sergent.errors import Reject
from sergent.proposals.operation import Operation, Risk

# `intersection` relies on both being listed from the strictest to the loosest.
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
    """The policy does not let this principal do that.

    Args:
        message: What was refused, and why.
        kind: A more exact kind than `"forbidden"`.
        metadata: JSON details.

    Attributes:
        kind: `"forbidden"`, `"approval_required"` or `"declined"`.
        message: What was refused, and why.
        metadata: JSON details, such as the `operations` concerned.
    """

    kind = "forbidden"


def check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and name and name.isprintable()):
        raise ValueError(f"{what} is some printable text, not {name!r}.")


@attrs.frozen
class Principal:
    """A user or service that acts on a Scene. Your application must have authenticated it.

    Args:
        id: Some printable text, unique within the tenant.
        tenant: The tenant that it belongs to, under a multi-tenant policy.

    Attributes:
        id: The principal's ID.
        tenant: Its tenant, or `None`.

    Raises:
        ValueError: The ID or the tenant is empty or not printable.
    """

    id: str
    tenant: str | None = attrs.field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        check_name("A principal's ID", self.id)
        if self.tenant is not None:
            check_name("A tenant", self.tenant)


def author_metadata(principal: Principal) -> dict[str, str | None]:
    """Return the metadata that names `principal` as a commit's author."""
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
    """What a principal may do. `Grant()` allows nothing.

    Args:
        operations: The Operations that they may use, as classes or wire names, or `"*"` for all.
        edit: Whether they may edit the Scene directly. An edit can change anything, and needs no
            approval.
        undo: Whose commits they may undo: `"none"`, `"own"` or `"any"`.
        erase: Whether they may erase rows, which cannot be undone.
        consent: Which Operations need approval, by their `risk`. Under `"ask-everything"` all but
            `safe` ones do, under `"edit-enabled"` only `communications` and `destructive` ones, and
            under `"autonomous"` none.

    Attributes:
        operations: The wire names of the allowed Operations, or just `"*"`.
        edit: Whether direct edits are allowed.
        undo: Whose commits may be undone.
        erase: Whether erasing is allowed.
        consent: The consent mode.

    Raises:
        TypeError: `operations` is not a list of Operation classes and names, or `edit` or `erase`
            is not a bool.
        ValueError: `undo` or `consent` is not one of its words.
    """

    operations: frozenset[str] = attrs.field(default=frozenset(), converter=wire_names)
    edit: bool = attrs.field(default=False, validator=instance_of(bool))
    undo: Undo = attrs.field(default="none", validator=in_(get_args(Undo)))
    erase: bool = attrs.field(default=False, validator=instance_of(bool))
    consent: Consent = attrs.field(default="edit-enabled", validator=in_(get_args(Consent)))


def intersection(ceiling: Grant, grant: Grant) -> Grant:
    """Return the grant that allows only what both allow."""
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
    """Return the wire names of those `operations` that `grant` does not allow."""
    return sorted(wire_names(each for each in operations if not allows(grant, each)))


def needing_approval(grant: Grant, operations: Iterable[OperationClass]) -> list[str]:
    """Return the wire names of those `operations` that need approval under `grant`."""
    unasked = _RISKS_WITHOUT_APPROVAL[grant.consent]
    return sorted(wire_names(each for each in operations if each.__traits__.risk not in unasked))


def grant_as_json(grant: Grant) -> dict[str, Any]:
    """Return the stored form. It has `erase` only if granted, since 0.1.0 cannot read that key."""
    data = attrs.asdict(grant, filter=lambda field, value: value or field.name != "erase")
    return data | {"operations": sorted(grant.operations)}
