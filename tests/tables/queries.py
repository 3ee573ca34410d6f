"""A table with a column of every kind, and strategies for its rows and for questions about them.

The values are few, so that ties and matches are common.
"""

import enum
import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

from hypothesis import strategies as st
from pydantic import BaseModel

import sergent as sg


class Size(enum.Enum):
    """Not in the order of its values, which is the one that counts."""

    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


class Row(BaseModel):
    rank: int
    whole: int | None
    price: Decimal | None
    weight: float | None
    flag: bool | None
    name: str | None
    day: date | None
    local: datetime | None
    instant: datetime | None
    token: UUID | None
    size: Size | None


COLUMNS = """rank integer NOT NULL, whole bigint, price numeric(8, 2), weight double precision,
    flag boolean, name text, day date, local timestamp, instant timestamptz, token uuid"""

NEW_YEAR = datetime(2024, 1, 1)
EAST, WEST = timezone(timedelta(hours=14)), timezone(timedelta(hours=-9, minutes=-30))
LOCAL = [NEW_YEAR + timedelta(microseconds=n) for n in (-1, 0, 1, 500_000, 3_600_000_000, 10**14)]
INSTANTS = [t.replace(tzinfo=UTC).astimezone(zone) for t in LOCAL for zone in (UTC, EAST, WEST)]
WORDS = ["", "a", "A", "a ", "Åse", "åse", "Straße", "STRASSE", "ΟΔΟΣ", "οδος", "İz", "1", "small"]
LETTERS = "aAåÅßẞsSΣ\u03c3ςİiI\u0131\u0307\u212akЖж日😀%_\\' "

POOLS = {
    "rank": [0, 1, 2],
    "whole": [0, 1, -1, 2, 10, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)],
    "price": [*map(Decimal, ["0", "1", "1.1", "1.10", "-0.01", "9.5", "10", "999999.99"])],
    "weight": [0.0, 1.0, 1.1, -1.5, 0.3, 0.1 + 0.2, 2.0**53, 1e300, math.inf],
    "flag": [False, True],
    "name": [*WORDS, *LETTERS],
    "day": [date.min, date(2023, 12, 31), NEW_YEAR.date(), date.max],
    "local": LOCAL,
    "instant": INSTANTS,
    "token": [UUID(int=n) for n in (0, 9, 10, 2**127, 2**128 - 1)],
    "size": [*Size],
}
_NUMERIC = ("rank", "whole", "price", "weight", "flag")
_NUMBERS = [*(value for field in _NUMERIC for value in POOLS[field]), 2**70, -math.inf, 0.5]
_NUMBERS.append(Decimal(10) / 3 * 3)  # just under 10, in more digits than a float has
_BOUNDS = {
    **POOLS,
    **dict.fromkeys(_NUMERIC, _NUMBERS),
    **dict.fromkeys(("local", "instant"), LOCAL + INSTANTS),
    "size": [*Size, *WORDS],
}
_ODD = [None, "2024-01-01", str(UUID(int=0)), "true", "a\0", b"a", math.nan, (1,), [1]]
_STRANGERS = [*_ODD, "1", "small", *(pool[1] for pool in POOLS.values())]
_PARTS = [*POOLS["name"], "ss", "SS", "i\u0307", "\0"]


def conditions_on(field):
    """Each value and one-sided Range that fits the field, and values of every other type."""
    bounds, parts = _BOUNDS[field], _PARTS if field in ("name", "size") else []
    ranges = [sg.Range(**{side: bound}) for bound in bounds for side in ("min", "max")]
    return [*bounds, *_STRANGERS, *ranges, *map(sg.Contains, parts)]


_TEXTS = st.sampled_from(WORDS) | st.text(LETTERS, max_size=3)
_VALUES = {field: st.sampled_from(pool) for field, pool in POOLS.items()} | {"name": _TEXTS}
STORED = {field: each if field == "rank" else each | st.none() for field, each in _VALUES.items()}
FIELDS = st.sampled_from(list(POOLS))
ROWS = st.fixed_dictionaries(STORED)


def _conditions(field):
    bound = st.none() | st.sampled_from(_BOUNDS[field])
    ranges = st.builds(sg.Range, min=bound, max=bound)
    return st.tuples(st.just(field), STORED[field] | ranges | st.sampled_from(conditions_on(field)))


_CONTAINS = st.tuples(st.just("name"), (st.sampled_from(_PARTS) | _TEXTS).map(sg.Contains))
_CONDITIONS = st.one_of(*map(_conditions, POOLS))
QUERIES = st.fixed_dictionaries(
    {
        "where": st.one_of(
            st.lists(_CONDITIONS, max_size=1),
            st.lists(_CONTAINS, min_size=1, max_size=1),
            st.lists(_CONDITIONS | _CONTAINS, min_size=1, max_size=2),
        ).map(dict),
        "order_by": st.lists(
            st.tuples(st.sampled_from(["", "-"]), FIELDS).map("".join), max_size=3
        ),
        "limit": st.none() | st.integers(0, 4),
    }
)
