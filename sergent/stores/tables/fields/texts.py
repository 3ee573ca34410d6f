"""Text, UUIDs and bytes."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any
from uuid import UUID

from sergent.scene import hints
from sergent.stores.tables.fields.base import BoundField, ColumnError, unwrapped
from sergent.stores.tables.sql import NOTHING, Sql, all_of

_LAST_WITH_CASE = 0x1FFFF


class TextField(BoundField):
    """Text, or what pydantic writes as text, such as a URL."""

    raw_types = (str,)

    def learn_format(self, examples: Callable[[], list[Any]]) -> None:
        members = getattr(self.declared.type, "__members__", {})
        names = members.keys() - {member.value for member in members.values()}
        if names and self.dialect.is_sqlite and names.intersection(examples()):
            raise ColumnError(
                f"is kept by its values, and {self.column.name} holds names. Use a Literal"
            )

    @property
    def selected(self) -> str:
        if self.column.family == "other":  # a cast may add to it, as it adds /32 to an address
            return f"CASE WHEN {self.sql} IS NOT NULL THEN concat({self.sql}) END"
        return super().selected

    def _write(self, value: Any) -> Any:
        text, column = checked_text(self, self._as_text(unwrapped(value))), self.column
        if column.family == "enum" and text not in column.labels:
            raise ColumnError(f"is one of {', '.join(column.labels)}")
        if column.family == "uuid" and not _is_uuid(text):
            raise ColumnError("is a UUID, in lower case and with its dashes")
        return text

    def _as_text(self, value: Any) -> str:
        return (
            value if isinstance(value, str) else str(self._adapter.dump_python(value, mode="json"))
        )

    @cached_property
    def compared(self) -> str:
        return self.selected if self.column.family in ("enum", "other") else self.sql

    def parameter(self, value: Any) -> Any:
        if isinstance(value, (str, hints.instance_class(self.declared.type) or str)):
            text = self._as_text(value)
            if _is_storable(self, text) and (self.column.family != "uuid" or _is_uuid(text)):
                return text
        raise self._incomparable(value)

    def _equals(self, value: Any) -> Sql:
        text, column = self.parameter(value), self.column
        if column.family == "enum":
            return self._compare("=", text, self.sql) if text in column.labels else NOTHING
        # The first comparison can use an index. It may ignore case or padding, unlike the second.
        sides = [self.compared]
        if self.dialect.is_sqlite:
            sides.append(f"{self.sql} COLLATE BINARY")
        elif column.family == "text" and not column.is_native:
            sides.append(self.selected)
        return all_of(self._compare("=", text, side) for side in sides)

    def _contains(self, folded: str) -> Sql:
        if not _is_storable(self, folded):
            return NOTHING
        if self.dialect.is_sqlite:  # whose LIKE folds only ASCII
            return Sql(f"sg_contains({self.sql}, ?)", [folded])
        # lower() and ILIKE go by the server's locale. This folds the characters that could match.
        others = sorted({other for letter in set(folded) for other in _folding_to()[letter]})
        single = "".join(other for other in others if len(other.casefold()) == 1)
        text = f'translate(({self.selected}) COLLATE "C", %s, %s)'
        values = [single, single.casefold()]
        for other in others:
            if other not in single:  # such as the German sharp s, which folds to two letters
                text, values = f"replace({text}, %s, %s)", [*values, other, other.casefold()]
        return Sql(f"strpos({text}, %s) > 0", [*values, folded])


class UuidField(BoundField):
    """As text it has four spellings: with or without dashes, in either case."""

    raw_types = (str, bytes)

    @cached_property
    def _example(self) -> str | bytes:
        """A value in the spelling that the column uses, guessed from its type until a row shows it.

        SQLAlchemy and Django leave the dashes out where the database has no UUID type.
        """
        if self.column.family == "bytes":
            return b""
        is_bare = self.dialect.is_sqlite and self.column.declared.upper() == "UUID"
        return "" if is_bare or self.column.length == 32 else "-"

    def learn_format(self, examples: Callable[[], list[Any]]) -> None:
        found = [] if self.column.family == "uuid" else examples()
        spelt = [raw for raw in found if isinstance(raw, str | bytes)]
        if spelt:  # one with no letters does not show its case
            self._example = next((raw for raw in spelt if raw.upper() != raw.lower()), spelt[0])

    def read_key(self, raw: Any) -> Any:
        """A key must have the column's spelling, or one UUID could be the key of two rows."""
        if self.write(value := self.read(raw)) != raw:
            raise ColumnError("holds UUIDs that are spelt in several ways. Declare the key as str")
        return value

    def _write(self, value: Any) -> Any:
        if isinstance(self._example, bytes):
            return value.bytes
        text = str(value) if "-" in self._example else value.hex
        return text.upper() if self._example.isupper() else text

    def parameter(self, value: Any) -> Any:
        if not isinstance(value, UUID):
            raise self._incomparable(value)
        return self._write(value)

    def _equals(self, value: Any) -> Sql:
        if type(self.parameter(value)) is bytes or self.column.family == "uuid":
            return super()._equals(value)
        spellings = [str(value), value.hex, str(value).upper(), value.hex.upper()]
        return Sql(f"{self.sql} IN ({', '.join([self.dialect.placeholder] * 4)})", spellings)


class BytesField(BoundField):
    raw_types = (bytes,)

    def _write(self, value: Any) -> Any:
        return unwrapped(value)

    def parameter(self, value: Any) -> Any:
        if not isinstance(value, bytes):
            raise self._incomparable(value)
        return value


def checked_text(field: BoundField, text: str) -> str:
    length = field.column.length
    if not _is_storable(field, text):
        raise ColumnError("cannot hold a NUL character or half of a surrogate pair")
    if length is not None and len(text) > length:
        raise ColumnError(f"is at most {length:,} characters long, and this has {len(text):,}")
    return str.__str__(text)


def _is_storable(field: BoundField, text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return field.dialect.is_sqlite or "\0" not in text


def _is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False


@cache
def _folding_to() -> defaultdict[str, list[str]]:
    """For each character, the others that have it in their case folding."""
    found = defaultdict(list)
    for character in map(chr, range(_LAST_WITH_CASE)):
        if (folded := character.casefold()) != character:
            for letter in folded:
                found[letter].append(character)
    return found
