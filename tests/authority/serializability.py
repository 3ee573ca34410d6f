"""Judges a list-append history from the outside: it knows no revision and no commit order.

Each value is appended once, so the final lists tell in which order the appends took effect, and a
read tells which of them it came after and which before. A history is serializable if those
orderings have no cycle.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import NamedTuple


class Transaction(NamedTuple):
    reads: Mapping[str, list[int]]
    """What it saw, before its own appends."""
    appends: Sequence[tuple[str, int]]
    committed: bool = True
    consistent: bool = True
    """Whether each read showed one and the same past, and then its own appends so far."""


def observed(events, *, committed=True):
    """A Transaction from its calls in order: a key with the list read or the value appended."""
    reads, appends, consistent = {}, [], True
    for key, value in events:
        if isinstance(value, list):
            own = [appended for to, appended in appends if to == key]
            past = reads.setdefault(key, [each for each in value if each not in own])
            consistent &= value == past + own
        else:
            appends.append((key, value))
    return Transaction(reads, appends, committed, consistent)


def faults(transactions, final):
    """The names of all that is wrong with a history. A serializable one has none."""
    committed = [each for each in transactions if each.committed]
    writer = {append: index for index, each in enumerate(committed) for append in each.appends}
    present = Counter((key, value) for key, values in final.items() for value in values)
    found = {
        "lost append": writer.keys() - present.keys(),
        "uncommitted append": present.keys() - writer.keys(),
        "repeated append": any(count > 1 for count in present.values()),
        "inconsistent read": not all(each.consistent for each in transactions),
        "impossible read": any(
            seen != final[key][: len(seen)]
            for each in transactions
            for key, seen in each.reads.items()
        ),
    }
    if not any(found.values()):
        found["cycle"] = _has_cycle(_orderings(committed, final, writer))
    return [name for name, evidence in found.items() if evidence]


def _orderings(committed, final, writer):
    """Pairs of transactions, the first of which must come first in any serial order."""
    for key, values in final.items():
        yield from pairwise(writer[key, value] for value in values)
    for reader, transaction in enumerate(committed):
        for key, seen in transaction.reads.items():
            if seen:
                yield writer[key, seen[-1]], reader
            if len(seen) < len(final[key]):
                yield reader, writer[key, final[key][len(seen)]]


def _has_cycle(orderings):
    sorter = TopologicalSorter()
    for earlier, later in orderings:
        if earlier != later:
            sorter.add(later, earlier)
    try:
        sorter.prepare()
    except CycleError:
        return True
    return False
