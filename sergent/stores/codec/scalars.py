"""The values without parts that can be stored, each as JSON that gives it back exactly."""

import base64
import importlib
import ipaddress
import pathlib
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from pydantic_core import TzInfo

from sergent.stores.codec.errors import CodecError

WRITERS: dict[type, tuple[str, Callable[[Any], Any]]] = {}
READERS: dict[str, Callable[[Any], Any]] = {}


def _register(
    cls: type, write: Callable[[Any], Any], read: Callable[[Any], Any] | None = None
) -> None:
    tag = f"${cls.__name__}"
    WRITERS[cls], READERS[tag] = (tag, write), read or cls


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _code_points(text: str) -> list[int]:
    return [ord(character) for character in text]


def _text(points: list[int]) -> str:
    return "".join(map(chr, points))


def joins_in_json(text: str) -> bool:
    """Whether it has two lone surrogates in a row, which JSON would read as one character."""
    return not text.isascii() and _SURROGATE_PAIR.search(text) is not None


_SURROGATE_PAIR = re.compile(r"[\ud800-\udbff][\udc00-\udfff]")


def _write_text(text: str) -> str | list[int]:
    return _code_points(text) if joins_in_json(text) else text


def _read_text(data: str | list[int]) -> str:
    return data if isinstance(data, str) else _text(data)


def _write_time(value: datetime | time) -> dict[str, Any]:
    data: dict[str, Any] = {"at": value.replace(tzinfo=None).isoformat()}
    zone = value.tzinfo
    if value.fold:
        data["fold"] = 1
    if isinstance(zone, ZoneInfo) and zone.key:
        data["zone"] = zone.key
    elif isinstance(zone, timezone | TzInfo):
        offset = zone.utcoffset(None) or timedelta()
        data["offset" if isinstance(zone, timezone) else "parsed_offset"] = offset.total_seconds()
        if isinstance(zone, timezone) and zone.tzname(None) != timezone(offset).tzname(None):
            data["name"] = zone.tzname(None)
    elif zone is not None:
        raise CodecError(f"its time zone is a {type(zone).__name__}. Use zoneinfo.ZoneInfo(name)")
    return data


def _read_time(cls: type[datetime] | type[time], data: dict[str, Any]) -> datetime | time:
    zone: tzinfo | None = None
    if "zone" in data:
        zone = ZoneInfo(data["zone"])
    elif "parsed_offset" in data:
        zone = TzInfo(data["parsed_offset"])
    elif "name" in data:
        zone = timezone(timedelta(seconds=data["offset"]), data["name"])
    elif "offset" in data:
        zone = timezone(timedelta(seconds=data["offset"])) if data["offset"] else UTC
    return cls.fromisoformat(data["at"]).replace(tzinfo=zone, fold=data.get("fold", 0))


def _write_pattern(pattern: re.Pattern[Any]) -> list[Any]:
    if not isinstance(pattern.pattern, str):
        raise CodecError("it is a pattern of bytes. Keep the bytes instead")
    return [_write_text(pattern.pattern), pattern.flags]


def write_numpy(scalar: Any) -> list[str]:
    data = [type(scalar).__name__, scalar.dtype.str, _base64(scalar.tobytes())]
    plain = type(scalar).__module__ == "numpy" and scalar.dtype.kind != "V"
    if not (plain and _read_numpy(data).tobytes() == scalar.tobytes()):
        raise CodecError(f"a {data[0]} has no exact JSON form. Convert it with .item()")
    return data


def _read_numpy(data: list[str]) -> Any:
    name, layout, content = data
    numpy = importlib.import_module("numpy")
    scalar = numpy.ndarray((), layout, base64.b64decode(content))[()]
    return scalar if type(scalar).__name__ == name else numpy.dtype(name).type(scalar)


READERS["$numpy"] = _read_numpy
# The first three are for the few values that plain JSON would change: NaN, say.
_register(str, _write_text, _read_text)
_register(int, hex, lambda data: int(data, 16))
_register(float, repr)
_register(complex, lambda z: [repr(z.real), repr(z.imag)], lambda data: complex(*map(float, data)))
_register(bytes, _base64, base64.b64decode)
_register(bytearray, _base64, lambda data: bytearray(base64.b64decode(data)))
_register(range, lambda span: [span.start, span.stop, span.step], lambda data: range(*data))
_register(datetime, _write_time, lambda data: _read_time(datetime, data))
_register(time, _write_time, lambda data: _read_time(time, data))
_register(date, date.isoformat, date.fromisoformat)
_register(timedelta, lambda d: [d.days, d.seconds, d.microseconds], lambda data: timedelta(*data))
_register(re.Pattern, _write_pattern, lambda data: re.compile(_read_text(data[0]), data[1]))
_register(pydantic.ByteSize, int)
_register(
    pydantic.SecretStr,
    lambda secret: _write_text(secret.get_secret_value()),
    lambda data: pydantic.SecretStr(_read_text(data)),
)
_register(
    pydantic.SecretBytes,
    lambda secret: _base64(secret.get_secret_value()),
    lambda data: pydantic.SecretBytes(base64.b64decode(data)),
)
for _cls in (
    *(Decimal, Fraction, UUID, ZoneInfo),
    *(pathlib.PurePosixPath, pathlib.PureWindowsPath, pathlib.PosixPath, pathlib.WindowsPath),
    *(ipaddress.IPv4Address, ipaddress.IPv4Network, ipaddress.IPv4Interface),
    *(ipaddress.IPv6Address, ipaddress.IPv6Network, ipaddress.IPv6Interface),
    *(pydantic.AnyUrl, pydantic.AnyHttpUrl, pydantic.HttpUrl, pydantic.FileUrl, pydantic.FtpUrl),
    *(pydantic.AnyWebsocketUrl, pydantic.WebsocketUrl),
):
    _register(_cls, str)
