"""Gives each row a unique label, and finds the rows that a model's words may mean."""

from __future__ import annotations

import json
import re
import unicodedata
from collections import Counter
from typing import Any

from sergent.proposals.key_of import NOTHING
from sergent.scene.json_form import json_text

_LONGEST_LABEL = 100
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class LabelledRows:
    """The labels of one mapping's rows.

    Ignoring case, each differs from the other labels, from other rows' keys, and from `NOTHING`.
    """

    def __init__(self, names: dict[Any, str]) -> None:
        self._names = names
        uses = Counter([NOTHING])
        for key, name in names.items():
            uses.update({_clipped(name).casefold(), folded(key)})
        self.labels: dict[Any, str] = {}
        taken = set(uses)
        for key, name in names.items():
            label = _clipped(name)
            if uses[label.casefold()] > 1 or not label:
                label = _with_key(name, key)
                while label.casefold() in taken:
                    label += "*"
                taken.add(label.casefold())
            self.labels[key] = label
        self.keys = {label: key for key, label in self.labels.items()}

    def lines(self) -> list[str]:
        return [
            quoted(label)
            if label in (key, _with_key(self._names[key], key))
            else f"{quoted(label)} ({one_line(key)})"
            for key, label in self.labels.items()
        ]

    def called(self, given: str) -> list[Any]:
        """The keys of the rows with this key, name or label, ignoring case.

        "Milk (c2)" still matches after the other "Milk" has gone.
        """
        wanted = folded(given)
        return [
            key
            for key, name in self._names.items()
            if wanted in map(folded, (key, name, self.labels[key], _with_key(name, key)))
        ]

    def having_words(self, given: str) -> list[Any]:
        """The keys of the rows whose names have all these words, whole if possible, or else cut."""
        if not any(map(str.isalpha, given)):  # a bare number is likelier a key than a word
            return []
        wanted = words_of(given)
        names = {key: words_of(name) for key, name in self._names.items()}
        whole = [key for key, words in names.items() if wanted <= words]
        return whole or [key for key, words in names.items() if are_among(wanted, words)]


def _clipped(name: str) -> str:
    return name if len(name) <= _LONGEST_LABEL else name[: _LONGEST_LABEL - 3] + "..."


def _with_key(name: str, key: Any) -> str:
    return f"{_clipped(name)} ({one_line(key)})".lstrip()


def one_line(value: Any) -> str:
    """One line with no double quote, since a provider's grammar may refuse either in an enum."""
    text = unicodedata.normalize("NFC", value if isinstance(value, str) else json_text(value))
    return " ".join(_UNPRINTABLE.sub(" ", text).replace('"', "'").split())


def folded(value: Any) -> str:
    return one_line(value).casefold()


def words_of(text: str) -> set[str]:
    """Only a sentence's punctuation is dropped: "C++" is not "C#", nor "1.2" "2.1"."""
    return {word.strip(".,:;!?'()") for word in folded(text).replace("_", " ").split()} - {""}


def are_among(wanted: set[str], words: set[str]) -> bool:
    """Whether each wanted word is in `words`, whole or cut to four letters or more."""
    return all(
        len(cut) >= 4 and any(word.isalpha() and word.startswith(cut) for word in words)
        for cut in wanted - words
    )


def quoted(label: str) -> str:
    return json.dumps(label, ensure_ascii=False)
