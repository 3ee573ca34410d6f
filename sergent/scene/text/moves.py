"""Detects renamed texts, which a diff shows only as one deletion and one creation."""

from __future__ import annotations

from collections.abc import Mapping

from sergent.scene.text.ends import same_behind

_MOST_COMPARISONS = 10_000
"""Past this many pairs of a new and a deleted text, only an unchanged text counts as moved."""


def moves(created: Mapping[str, str], deleted: Mapping[str, str]) -> dict[str, str]:
    """The old name for each new one: that of an equal text, or else of one with half its words."""
    names: dict[str, list[str]] = {}
    for name, text in deleted.items():
        names.setdefault(text, []).append(name)
    is_few, found = 0 < len(created) * len(deleted) <= _MOST_COMPARISONS, {}

    def take(name: str, text: str) -> None:
        twins = names[text]
        near = twins if is_few else twins[:1]
        found[name] = max(near, key=lambda old: _same_ending(old, name))
        twins.remove(found[name])

    for name, text in created.items():
        if names.get(text):
            take(name, text)
    words = {text: set(text.split()) for text in names if is_few and names[text]}
    for name, text in created.items():
        if name not in found and words:
            own = set(text.split())
            shares = ((len(own & w) / (len(own | w) or 1), t) for t, w in words.items() if names[t])
            share, nearest = max(shares, default=(0, ""))
            if share >= 0.5:
                take(name, nearest)
    return found


def _same_ending(old: str, new: str) -> int:
    return same_behind(old, len(old), new, len(new), min(len(old), len(new)))
