"""The demo's worked examples, which are model-labelled, and which of them suit a request."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable
from importlib.resources import files
from typing import Any

import sergent as sg

Example = tuple[str, list[sg.Operation[Any]]]

_ALWAYS_SHOWN = 23
"""The file's first lines. A small model leans to what they do most, so they are a careful mix."""
_NEAREST = 3


class Examples:
    def __init__(self, operations: Iterable[type[sg.Operation[Any]]]) -> None:
        by_call = {cls.__traits__.call: cls for cls in operations}
        lines = files(__package__).joinpath("examples.jsonl").read_text("utf-8").splitlines()
        listed: list[Example] = [
            (row["request"], [by_call[step.pop("call")](**step) for step in row["plan"]])
            for row in map(json.loads, lines)
        ]
        self.fixed, self._others = listed[:_ALWAYS_SHOWN], listed[_ALWAYS_SHOWN:]
        self._cards = {getattr(step, "card", "") for _, plan in self._others for step in plan}
        self._words = [self._words_in(request) for request, _ in self._others]
        uses = Counter(word for words in self._words for word in words)
        self._rarity = {word: math.log(len(self._others) / count) for word, count in uses.items()}

    def like(self, request: str) -> list[Example]:
        """Pick the examples that share the rarest words with the request, the closest last."""
        asked = self._words_in(request)
        scores = [
            math.fsum(self._rarity[word] for word in words & asked) / math.sqrt(len(words) + 2)
            for words in self._words
        ]
        nearest = sorted(range(len(scores)), key=scores.__getitem__)[-_NEAREST:]
        return [self._others[index] for index in nearest if scores[index]]

    def _words_in(self, request: str) -> set[str]:
        """Split a request into words. All card names become `*`, since they imply no action."""
        words = re.findall(r"[\w']+|[:>;]", request.casefold())
        return {"*" if word in self._cards else word for word in words}
