"""Turns the labels that a model writes for `KeyOf` operands into keys."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sergent.errors import Reject
from sergent.proposals.choices import NO_CHOICES, Choices
from sergent.proposals.dialect import Key, Schema
from sergent.proposals.key_of import NOTHING, KeyOf
from sergent.proposals.labels import LabelledRows, are_among, folded, quoted, words_of
from sergent.proposals.rewriting import as_written


class LabelResolver:
    """Resolves the labels in one Run or Transaction, call by call. It never guesses between rows.

    A name that matches no row is passed on as a key, since an earlier call in the same reply may
    have added that row. With `current`, the choices are refreshed before each call, so such a name
    is refused, with a list of the choices.
    """

    def __init__(self, choices: Choices = NO_CHOICES, *, current: bool = False) -> None:
        self._current = current
        self._meant: dict[tuple[KeyOf, str], Any] = {}
        """The key to which each name has been resolved so far."""
        self.offer(choices)

    def offer(self, choices: Choices) -> None:
        self.choices = choices
        self._written: list[set[str]] = []
        """The words of each string in the calls since then. Any may be a new row's label."""

    def with_keys(self, schema: Schema, operands: Mapping[str, Any]) -> Any:
        """`operands` with keys for labels. Raises `Reject` if nothing fits, or several rows do."""
        replaced = as_written(schema, operands, self._key)
        others = as_written(schema, {**operands, "call": None}, lambda node, name: None)
        self._written += map(words_of, texts_in(others))
        return replaced

    def _key(self, node: Key, given: Any) -> Any:
        key_of, key = node["keyOf"], given
        rows = self.choices.rows[key_of]
        if isinstance(given, str):
            if folded(given).rstrip(".") == NOTHING and not (rows and given in rows.keys):
                message = f"Nothing in {key_of.path or 'the rows'} fits what was asked."
                raise Reject(message, kind="no_target")
            if rows:
                key = self._row_called(given, key_of, rows)
        if self._current and rows and key not in rows.labels:
            listed = ", ".join([*rows.lines(), quoted(NOTHING)])
            raise Reject(f"There is no {given!r:.100}. The choices are: {listed}.")
        if isinstance(key, str) and node["type"] != "string":
            raise Reject(f"There is no {given!r:.100}.")
        return key

    def _row_called(self, name: str, key_of: KeyOf, rows: LabelledRows) -> Any:
        if name in rows.labels or name in rows.keys:
            found = [rows.keys.get(name, name)]
        elif any(are_among(words_of(name), text) for text in self._written):
            return name
        elif not (found := rows.called(name)):
            # it means the same row, even if that has gone
            if (key_of, folded(name)) in self._meant:
                return self._meant[key_of, folded(name)]
            found = [] if key_of.exact else rows.having_words(name)
        if len(found) > 1:
            listed = " or ".join(quoted(rows.labels[key]) for key in found)
            raise Reject(f"{name!r:.100} fits several rows. Say which: {listed}.")
        if not found:
            return name
        self._meant[key_of, folded(name)] = found[0]
        return found[0]


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from texts_in(member)
