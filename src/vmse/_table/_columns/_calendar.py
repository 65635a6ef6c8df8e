"""Dates that also yield their hour, weekday and season."""

import datetime as dt
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._table._cells import EPOCH, MICROSECOND, MISSING_WORDS, is_gap, tidy
from vmse._table._columns._times import DateColumn, zone_name
from vmse._table._reader import Selection, Table

DAY = 86_400e6
YEAR_DAYS = 365.2425
LEAST_DATES = 20
LEAST_YEARS = 0.9  # With less, most later dates would be in a season never seen.
ZONED_DAYS = (-700_000, 2_900_000)  # Python's dates lie within these.


def _season(days: Floats) -> list[Floats]:
    """The day of the year finds holidays. Its sine and cosine join December to January."""
    dates = np.floor(days).clip(-1e9, 1e9).astype(np.int64).view("M8[D]")
    months = dates.astype("M8[M]")
    # As in a leap year, so that a holiday keeps its number.
    firsts = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
    turns = (firsts[months.view(np.int64) % 12] + (dates - months).view(np.int64)) / 366
    return [turns, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns)]


# For each cycle, how many numbers it yields, and those for local days since 1970.
CYCLES: dict[str, tuple[int, Callable[[Floats], list[Floats]]]] = {
    "hour": (1, lambda days: [np.round(days % 1 * 86_400) / 3600 % 24]),
    "weekday": (1, lambda days: [(np.floor(days) + 3) % 7]),
    "season": (3, _season),
}


@dataclass(frozen=True)
class CalendarColumn(DateColumn):
    """The instant, and then the numbers of each cycle, by the clocks of the column's zone."""

    cycles: tuple[str, ...] = ()
    has_many_zones: bool = False  # If so, each cell goes by its own.

    def __post_init__(self) -> None:
        if not set(self.cycles) <= CYCLES.keys() or zone_name(self.zone) != self.zone:
            raise ValueError("A column of dates has an unknown cycle or time zone.")

    @classmethod
    def of(cls, dates: DateColumn, table: Table, column: int, rows: Selection) -> DateColumn:
        """With the cycles that recur in these rows. If none does, `dates` itself."""
        own = cls(dates.zone, dates.day_first)
        instants = dates.numbers(table, column, MISSING_WORDS)
        if dates.zone == "UTC":
            offsets = own._own_offsets(table, column, MISSING_WORDS, instants)
            own = replace(own, has_many_zones=bool(offsets[rows].any()))
        days = own._local_days(table, column, MISSING_WORDS, instants)[rows]
        cycles = supported_cycles(np.unique(days[np.isfinite(instants[rows])]))
        return replace(own, cycles=cycles) if cycles else dates

    @property
    def n_numbers(self) -> int:  # type: ignore[override]
        return 1 + len(self.cycle_names)

    @property
    def plain(self) -> DateColumn:
        return DateColumn(self.zone, self.day_first)

    @property
    def cycle_names(self) -> list[str]:
        """For each number after the instant."""
        return [name for name in self.cycles for _ in range(CYCLES[name][0])]

    def numbers(self, table: Table, column: int, missing_words: tuple[str, ...]) -> NDArray[Any]:
        instants = self.plain.numbers(table, column, missing_words)
        if not self.cycles:
            return instants
        days = self._local_days(table, column, missing_words, instants)
        parts = [part for name in self.cycles for part in CYCLES[name][1](days)]
        return (np.array([instants, *parts]) + 0 * instants).T

    def _local_days(
        self, table: Table, column: int, missing_words: tuple[str, ...], instants: Floats
    ) -> Floats:
        """0 where the date is missing."""
        if self.has_many_zones:
            offsets = self._own_offsets(table, column, missing_words, instants)
        else:
            offsets = zone_offsets(self.tzinfo, instants)
        return np.where(np.isnan(instants), 0, instants + offsets) / DAY

    def _own_offsets(
        self, table: Table, column: int, missing_words: tuple[str, ...], instants: Floats
    ) -> Floats:
        dtype = table.container.dtypes[column]
        if hasattr(dtype, "time_zone"):
            return zone_offsets(DateColumn(zone_name(dtype.time_zone)).tzinfo, instants)
        values, places = table.distinct(column)

        def offset(value: Any) -> float:
            moment = None if is_gap(value, missing_words) else self._moment(value)
            found = moment.utcoffset() if isinstance(moment, dt.datetime) else None
            return found / MICROSECOND if found else 0.0

        key = column, offset.__name__, missing_words
        return table.remember(key, lambda: np.array([offset(tidy(v)) for v in values]))[places]


def zone_offsets(zone: dt.tzinfo | None, instants: Floats) -> Floats:
    """How far the zone's clocks are ahead of UTC. It is asked about days, not about every row."""
    fixed = dt.timedelta() if zone is None else zone.utcoffset(None)
    if fixed is not None:
        return np.full(len(instants), fixed / MICROSECOND)

    def ask(moments: Floats) -> Floats:
        distinct, places = np.unique(moments, return_inverse=True)
        local = ((EPOCH + int(moment) * MICROSECOND).astimezone(zone) for moment in distinct)
        return np.array([(moment.utcoffset() or dt.timedelta()) / MICROSECOND for moment in local])[
            places
        ]

    instants = np.nan_to_num(instants).clip(*np.multiply(ZONED_DAYS, DAY))
    starts = instants // DAY * DAY
    offsets, at_end = ask(np.concatenate([starts, starts + DAY])).reshape(2, -1)
    changes = offsets != at_end
    offsets[changes] = ask(instants[changes] // 60e6 * 60e6)
    return offsets


def supported_cycles(days: Floats) -> tuple[str, ...]:
    """The cycles that these distinct, sorted days go round, in steps short enough to show them."""
    if len(days) < LEAST_DATES:
        return ()
    trim = max(len(days) // 500, 1)  # One stray date makes no history.
    span, dates = days[-1 - trim] - days[trim], np.unique(np.floor(days))
    is_regular = len(dates) > 1 and np.diff(dates).min() >= 28  # Monthly, on any weekday.
    is_supported = {
        "hour": span >= 1.5,
        "weekday": span >= 11 and not is_regular,
        "season": span >= LEAST_YEARS * YEAR_DAYS and np.median(np.diff(dates)) < 360,
    }
    return tuple(
        name for name in CYCLES if is_supported[name] and np.ptp(CYCLES[name][1](days)[0]) > 0
    )
