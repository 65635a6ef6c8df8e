"""Labels, column names and categories that JSON has no type for."""

import datetime as dt
from collections.abc import Callable
from decimal import Decimal
from importlib import import_module
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo


def _pandas() -> Any:
    return import_module("pandas")


def _moment_parts(moment: dt.datetime) -> tuple[str, str | None]:
    return moment.isoformat(), getattr(moment.tzinfo, "key", getattr(moment.tzinfo, "zone", None))


def _in_zone(moment: dt.datetime, zone: str | None) -> dt.datetime:
    return moment if zone is None else moment.astimezone(ZoneInfo(zone))


# For each type, by package and name: how to take it apart, and how to put it together.
VALUE_TYPES: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "builtins.float": (lambda x: [repr(x)], float),
    "builtins.bytes": (lambda x: [x.hex()], bytes.fromhex),
    "builtins.tuple": (lambda x: x, lambda *items: items),
    "builtins.list": (lambda x: x, lambda *items: list(items)),
    "builtins.set": (lambda x: x, lambda *items: set(items)),
    "builtins.dict": (dict.items, lambda *items: dict(items)),
    "decimal.Decimal": (lambda x: [str(x)], Decimal),
    "uuid.UUID": (lambda x: [str(x)], UUID),
    "datetime.date": (lambda x: [x.isoformat()], dt.date.fromisoformat),
    "datetime.time": (lambda x: [x.isoformat()], dt.time.fromisoformat),
    "datetime.timedelta": (lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "datetime.datetime": (
        _moment_parts,
        lambda text, zone: _in_zone(dt.datetime.fromisoformat(text), zone),
    ),
    "pandas.Timestamp": (
        _moment_parts,
        lambda text, zone: _in_zone(_pandas().Timestamp(text), zone),
    ),
    "pandas.Timedelta": (lambda x: [x.to_timedelta64()], lambda span: _pandas().Timedelta(span)),
    "pandas.Period": (
        lambda x: [x.ordinal, x.freqstr],
        lambda ordinal, freq: _pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": (
        lambda x: [x.left, x.right, x.closed],
        lambda *parts: _pandas().Interval(*parts),
    ),
}


def type_name(value: Any) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"
