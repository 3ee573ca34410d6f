"""A value of every kind that can be stored, and a comparison that misses no difference.

The released files hold these values. Add new ones under a new key, and change none.
"""

import dataclasses
import enum
import ipaddress
import re
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from types import MappingProxyType
from typing import Annotated, Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
import pyrsistent
from pydantic import AfterValidator, BaseModel, Field, PrivateAttr, SecretBytes, SecretStr

import sergent as sg
from sergent.scene.shapes import shape_of

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Account(BaseModel):
    name: Annotated[str, AfterValidator(lambda name: f"{name}!")]
    password: SecretStr
    notes: str = Field("", exclude=True)
    level: int = Field(0, alias="Level")
    _token: str = PrivateAttr("none")


class Manager(Account):
    reports: int = 0


class Open(BaseModel, extra="allow"):
    known: int = 0


class Box(BaseModel, Generic[T]):
    content: T


class Tags(pydantic.RootModel[list[str]]):
    pass


@dataclasses.dataclass
class Doubled:
    size: int

    def __post_init__(self):
        self.size *= 2
        self._first = self.size


@dataclasses.dataclass(frozen=True, slots=True)
class Key:
    parts: tuple[int, ...]


@pydantic.dataclasses.dataclass
class Checked:
    count: Annotated[int, AfterValidator(lambda count: count + 1)] = 0


@attrs.frozen(cache_hash=True)
class Converted:
    text: str = attrs.field(converter=lambda text: f"<{text}>")


class Point(NamedTuple):
    x: int
    y: Colour = Colour.RED


class Persistent(pyrsistent.PRecord):
    count = pyrsistent.field(factory=lambda count: count + 1)
    optional = pyrsistent.field()


class Fixed(pyrsistent.PClass):
    value = pyrsistent.field()


class Numbers(pyrsistent.CheckedPVector):
    __type__ = int


class Zoo(BaseModel):
    animals: dict[str, Any]


TYPES = [
    *(Colour, Access, Account, Open, Box, Tags, Doubled, Key, Checked, Converted),
    *(Point, Persistent, Fixed, Numbers),
]


def _account():
    account = Account(name="ann", password="hunter2", notes="excluded")
    account._token = "private"
    return account


def animals():
    paris = ZoneInfo("Europe/Paris")
    return {
        "text": ["", "a\0b", "\ud83d", "\ud83d" + "\ude00", "\U0001f600", "é\u2028"],
        "numbers": [True, 1, 1.0, -0.0, 1e308, 2**64, -(10**5000), 1j, Fraction(1, 3)],
        "not finite": [float("nan"), float("inf"), float("-inf"), Decimal("NaN")],
        "decimals": [Decimal("19.90"), Decimal("1E+3"), Decimal("-0")],
        "bytes": [b"\xff\0", bytearray(b"a"), SecretBytes(b"\xff")],
        "moments": [
            datetime(2026, 3, 28, 8, tzinfo=paris),
            datetime(2026, 10, 25, 2, 30, tzinfo=paris, fold=1),
            datetime(2026, 1, 1, 0, 0, 0, 1),
            datetime(2026, 1, 1, tzinfo=UTC),
            datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=-5), "EST")),
            pydantic.TypeAdapter(datetime).validate_python("2026-01-01T00:00:00+05:30"),
            *(date(1, 1, 1), time(1, 2, 3, tzinfo=paris), timedelta(-1, 2, 3), paris),
        ],
        "library": [
            *(UUID(int=7), PurePosixPath("/a/b"), range(1, 9, 2), re.compile("a+", re.I)),
            *(ipaddress.ip_network("10.0.0.0/8"), pydantic.HttpUrl("https://example.com/a")),
            *(pydantic.Secret(date(2000, 1, 1)), pydantic.ByteSize(5)),
        ],
        "collections": [
            *((), (1, [2]), {1, "a"}, frozenset({Key((1,))}), deque([1], 3), Counter("aab")),
            *(OrderedDict(b=1, a=2), defaultdict(list, a=[1]), defaultdict(Open)),
            *(MappingProxyType({"a": 1}), sg.Table({2: Key(()), 1: None})),
        ],
        "keys": [
            {"z": 1, "a": 2},
            {1: "a", "1": "b", None: "c", (1, 2): "d", Colour.RED: "e", Key((2,)): "f"},
            {"$class": "Account", "$$": 1, "$tuple": [1]},
            {"a": 1, "$b": 2, "\ud83d" + "\ude00": 3},
            {"": 0, "$": 1},
        ],
        "enums": [Colour.RED, "red", Access.READ | Access.WRITE, Access(0)],
        "models": [
            *(_account(), Manager(name="bo", password="x", Level=2), Tags(["a"])),
            *(Open(other=(1,), **{"$class": 2}), Open(), Box[int](content=1), Box(content=b"")),
        ],
        "records": [Doubled(2), Checked(1), Converted("a"), Point(1)],
        "persistent": [
            *(pyrsistent.freeze({"a": [1, {2}]}), pyrsistent.pdeque([1], 2)),
            *(Persistent(count=1), Fixed(value=(1,)), Numbers([1])),
        ],
    }


def anatomy(value):
    """All that can be observed of a value, in a form that `==` compares exactly."""
    cls, shape = type(value), shape_of(type(value))
    hidden = ("__pydantic_fields_set__", "maxlen", "default_factory")
    settings = [getattr(value, name, None) for name in hidden]
    if shape.kind in ("mapping", "record"):
        parts = [(anatomy(key), anatomy(part)) for key, part in shape.parts(value).items()]
        return cls, settings, sorted(parts, key=repr) if hasattr(value, "evolver") else parts
    if shape.kind != "leaf":
        items = list(map(anatomy, value))
        return cls, settings, sorted(items, key=repr) if shape.kind == "set" else items
    if hasattr(value, "get_secret_value"):
        return cls, value.get_secret_value()
    return cls, value if cls in (int, str) else repr(value)
