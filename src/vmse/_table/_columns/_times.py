"""Dates, times of day and durations. `datetime` reads ISO text, and dateutil the rest."""

import datetime as dt
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from zoneinfo import ZoneInfo

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from vmse._table._cells import microseconds, to_microseconds
from vmse._table._columns._base import MeasuredColumn, Unreadable

_YEAR = r"(?:1[6-9]|2[01])\d\d"
_DAY = r"\d\d?(?:st|nd|rd|th|er|\.)?"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_WORD, _GAP = r"[^\W\d_]{3,10}\.?", r"(?:[-/., ]{0,2}| of | de )"
_CLOCK = r"(?:\d+:\d\d(?::\d\d)?(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?|\d\d?(?:\.\d\d)? ?[ap]\.?m\.?)"
_DATE = re.compile(
    rf"(?:{_CLOCK},? )?(?:{_WORD},? )?(?:"
    rf"{_YEAR}[-/._: ] ?\d\d?[-/._: ] ?\d\d?\.?|\d{{4}}([-/])\d\d\1\d\d"
    rf"|\d\d?[-/. ] ?\d\d?[-/. ] ?{_YEAR}\.?|\d\d?([-/])\d\d?\2(?:\d\d){{1,2}}|\d\d\.\d\d\.\d\d"
    rf"|{_YEAR}[-/](?:0?[1-9]|1[0-2])|\d\d?/{_YEAR}|\d\d-{_YEAR}|\d{{8}}(?=[T ]\d\d:?\d\d)"
    rf"|{_YEAR}[- ]?[QWM]\d\d?(?:-\d)?|Q[1-4][-/ ]?{_YEAR}|{_YEAR}[年년].*"
    rf"|(?:{_DAY}|{_YEAR}){_GAP}{_MONTH}(?:{_GAP}\d{{1,4}})?"
    rf"|{_MONTH}{_GAP}(?:{_DAY}{_GAP})?(?:\d{{4}}|{_DAY})|{_DAY}{_GAP}{_WORD}{_GAP}{_YEAR}"
    r")(?:(?:[T_:/]|,? (?:at |- )?)\d.{0,40}| ?Z|,? \(?[a-z]{3,9}\)?)?",
    re.IGNORECASE,
)
_TIME = re.compile(rf"{_CLOCK}(?: ?(?:Z|UTC|h|[-+]\d\d:?\d\d))?|\d\d?h\d\d", re.IGNORECASE)
_DURATION = re.compile(
    rf"-?\d+ days?,? \+?{_CLOCK}|-{_CLOCK}|\d+[.:]\d\d:\d\d:\d\d|-?P(?=.*[DT])(?:T?[\d.]+[YMWDHS])+"
    r"|(?:\d+(?:\.\d+)? ?(?:[ywdhms]|(?:year|yr|month|week|day|hour|hr|min|minute|sec|second)s?)"
    r"(?:,? |:| and )?){2,6}",
    re.IGNORECASE,
)
_DAY_AND_MONTH = re.compile(r"(?<![\d:/.-])(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?\d{4}")
# dateutil would take two dates for one with an offset, 2024M05 for minutes, and so on.
_MISLEADING = re.compile(
    r"\d{4}(?:[- ]?[WM]\d|[_:]\d\d[_:]\d\d)|[-/.]\d{4}\b.*[-/.]\d{4}\b|/\d{4}-"
)
_QUARTER = re.compile(r"(?=.*(\d{4}))(?=.*Q([1-4])).{6,7}", re.IGNORECASE)
_DAYS_AND_CLOCK = re.compile(r"(-?\d+) days?(?:,? \+?(.+))?")
_NO_YEAR = dt.datetime(4, 1, 1)


def _offset(name: str | None, seconds: int | None) -> int | None:
    """Left to itself, dateutil reads a zone's abbreviation by the machine's own zone."""
    if name and seconds is None:
        raise LookupError(name)
    return seconds


def _parse(text: str, day_first: bool = False) -> dt.datetime:
    if re.search(r"(?:UTC|GMT) ?[-+]", text):  # dateutil takes UTC+2 to lie west of Greenwich.
        raise Unreadable(text, "has an offset that can be read in two ways")
    try:
        return parser.parse(text, default=_NO_YEAR, dayfirst=day_first, tzinfos=_offset)
    except LookupError:
        raise Unreadable(text, "names a zone without its offset") from None
    except (ValueError, OverflowError):
        raise Unreadable(text, "is in no known form") from None


def _is_day_first(text: str) -> bool | None:
    """None unless one of the two leading numbers is too large for a month."""
    match = _DAY_AND_MONTH.search(text)
    return int(match[1]) > 12 if match and max(map(int, match.groups())) > 12 else None


def zone_name(zone: Any) -> str | None:
    """An IANA name, or an offset such as +09:00. Any other zone counts as UTC."""
    if zone is None or (isinstance(zone, str) and re.fullmatch(r"[-+]\d\d:\d\d", zone)):
        return zone
    if isinstance(zone, dt.tzinfo) and (fixed := zone.utcoffset(None)) is not None:
        zone = dt.timezone(fixed)
    name = str(zone).removeprefix("dateutil/")
    if offset := re.fullmatch(r"UTC([-+]\d\d:\d\d)", name):
        return offset[1]
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        return "UTC"


@dataclass(frozen=True)
class DateColumn(MeasuredColumn):
    """Microseconds since 1970 in UTC. A cell without a zone counts as UTC."""

    zone: str | None = None
    day_first: bool | None = None  # None if training had no date such as 31/01/2024.

    measure = "date"
    advice = (
        "Correct or blank that cell, or convert the column, as pandas.to_datetime does with format="
    )

    @property
    def tzinfo(self) -> dt.tzinfo | None:
        if self.zone == "UTC":  # Which needs no time zone database.
            return dt.UTC
        if self.zone and self.zone[0] in "+-":
            return dt.datetime.strptime(self.zone, "%z").tzinfo
        return ZoneInfo(self.zone) if self.zone else None

    @classmethod
    def resembles(cls, value: Any) -> bool:
        if isinstance(value, str):
            return bool(_DATE.fullmatch(value))
        return isinstance(value, dt.date | np.datetime64) or hasattr(value, "start_time")

    @classmethod
    def fit(cls, values: list[Any]) -> Self:
        orders = (_is_day_first(v) for v in values if isinstance(v, str) and not v[:4].isdecimal())
        day_first = next((order for order in orders if order is not None), None)
        moments = map(cls(None, day_first)._moment, values[:: 1 + len(values) // 50])
        zones = {zone_name(getattr(moment, "tzinfo", None)) for moment in moments}
        return cls(zones.pop() if len(zones) == 1 else "UTC", day_first)

    def read_array(self, cells: NDArray[Any]) -> NDArray[Any] | None:
        return to_microseconds(cells) if cells.dtype.kind == "M" else None

    def read_cell(self, value: Any) -> float:
        return microseconds(self._moment(value))

    def _moment(self, value: Any) -> Any:
        if isinstance(value, str):
            with suppress(ValueError):
                return dt.datetime.fromisoformat(value)
        if not self.resembles(value):
            raise Unreadable(value, "is not a date")
        return self._parse(value) if isinstance(value, str) else value

    def _parse(self, text: str) -> dt.datetime:
        if quarter := _QUARTER.fullmatch(text):
            return dt.datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1)
        day_first = False
        if (match := _DAY_AND_MONTH.search(text)) and int(match[1]) != int(match[2]):
            orders = {self.day_first, _is_day_first(text)} - {None}
            if len(orders) != 1:
                doubt = "has day and month in another order than the other cells"
                raise Unreadable(text, doubt if orders else "may have the day or the month first")
            day_first = bool(orders.pop())
        if _MISLEADING.search(text):
            raise Unreadable(text, "is in no known form")
        moment = _parse(text, day_first)
        if f"{moment.year:04}" not in text:
            raise Unreadable(text, "has no year of four digits")
        return moment


class _Elapsed(MeasuredColumn):
    """Times and durations read each other's cells, since a CSV file spells them alike."""

    def read_array(self, cells: NDArray[Any]) -> NDArray[Any] | None:
        return to_microseconds(cells) if cells.dtype.kind == "m" else None

    def read_cell(self, value: Any) -> float:
        if isinstance(value, dt.time | dt.timedelta | np.timedelta64):
            return microseconds(value)
        if isinstance(value, str):
            days = _DAYS_AND_CLOCK.fullmatch(value)
            n_days, clock = (int(days[1]), days[2] or "00:00") if days else (0, value)
            if _TIME.fullmatch(clock) and not re.match(r"\d+(:\d\d)?[.,]", clock):
                return n_days * 86_400e6 + microseconds(self._clock(clock))
        raise Unreadable(value, f"is not a {self.measure} in a known form")

    @staticmethod
    def _clock(text: str) -> dt.time:
        try:
            return dt.time.fromisoformat(text)
        except ValueError:
            return _parse(text).time()


@dataclass(frozen=True)
class TimeColumn(_Elapsed):
    measure = "time"
    advice = "Correct or blank that cell, or convert the column, as pandas.to_timedelta does"

    @classmethod
    def resembles(cls, value: Any) -> bool:
        if isinstance(value, str):
            return bool(_TIME.fullmatch(re.sub(r" [A-Za-z]{3,4}$", "", value)))
        return isinstance(value, dt.time)

    @classmethod
    def fit(cls, values: list[Any]) -> Self:
        by_colons = {value.count(":"): value for value in values if isinstance(value, str)}
        if 1 in by_colons and 2 in by_colons:
            raise Unreadable(by_colons[1], f"may be hours or minutes beside {by_colons[2]!r}")
        return cls()


@dataclass(frozen=True)
class DurationColumn(_Elapsed):
    measure = "duration"
    advice = TimeColumn.advice

    @classmethod
    def resembles(cls, value: Any) -> bool:
        if isinstance(value, str):
            return bool(_DURATION.fullmatch(value) or _TIME.fullmatch(value))
        return isinstance(value, dt.timedelta | np.timedelta64)
