"""A date's instant, and its hour, weekday and season by the clocks of its zone."""

import datetime as dt
from collections.abc import Callable
from functools import cache

import numpy as np

from vmse._export import _text
from vmse._export._graph import Value, concatenate
from vmse._export._idioms import count_below, refusing
from vmse._networks import Floats
from vmse._table._columns import CalendarColumn
from vmse._table._columns._calendar import CYCLES, DAY, ZONED_DAYS, zone_offsets

MINUTE = 60e6
ERA_DAYS = 146_097  # The calendar repeats every 400 years, and so do the zones' final rules.
YEAR_1800, YEAR_2000, YEAR_2100 = -62_091, 10_957, 47_482  # In days since 1970.
STEP_DAYS = 4  # No zone has kept an offset for less.


def takes_text(column: CalendarColumn) -> bool:
    """Whether it needs each cell's own offset, which a number cannot carry."""
    return column.has_many_zones and bool(column.cycles)


def calendar_numbers(cells: Value, column: CalendarColumn, subject: str) -> Value:
    """(rows, numbers), from microseconds or, if it `takes_text`, from ISO 8601."""
    if takes_text(column):
        is_moment = _text.matches(cells, _text.MOMENT)
        local, lead = _text.read_moment(cells.where(is_moment, "1970-01-01"))
        is_bad = ~(is_moment | _text.matches(cells, r"(?i)|nat|nan|none|null"))
        message = f"{subject} needs dates such as 2024-01-31T09:30:00+01:00"
        instants = refusing((local - lead).where(is_moment, np.nan), is_bad, message)
    else:
        instants = cells
        known = instants.where(instants.op("Abs") < np.inf, 0)
        local = known + _leads(known, column.tzinfo)
    parts = [_CYCLES[name](local / DAY) for name in column.cycles]
    instants = instants.expand_dims(1)
    return concatenate([instants, *parts], 1).where(~instants.op("IsNaN"), np.nan)


def _hour(days: Value) -> Value:
    hours = ((days - days.op("Floor")) * 86_400).op("Round") / 3600
    return hours.where(hours < 24, 0).expand_dims(1)


def _weekday(days: Value) -> Value:
    return ((_dates(days) + 3) % 7).astype(np.float64).expand_dims(1)


def _season(days: Value) -> Value:
    """Years that start in March end with their leap day."""
    day = (_dates(days) - _text.MARCH_OF_YEAR_0) % ERA_DAYS
    year = (day - day / 1460 + day / 36_524 - day / (ERA_DAYS - 1)) / 365
    since_march = day - (year * 365 + year / 4 - year / 100)
    leap_year = np.transpose(CYCLES["season"][1](YEAR_2000 + np.arange(366.0)))
    return days.like(leap_year)[(since_march + 60) % 366]


def _dates(days: Value) -> Value:
    return days.op("Floor").clip(-1e9, 1e9).astype(np.int64)


_CYCLES: dict[str, Callable[[Value], Value]] = {
    "hour": _hour,
    "weekday": _weekday,
    "season": _season,
}


def _leads(instants: Value, zone: dt.tzinfo | None) -> Value:
    """How far the zone's clocks are ahead of UTC."""
    changes, leads = _changes(zone)
    if not len(changes):
        return instants.like(leads[0])
    held = instants.clip(*np.multiply(ZONED_DAYS, DAY))
    eras = ((held - YEAR_2100 * DAY) / (ERA_DAYS * DAY)).op("Floor").at_least(0)
    within = (held - eras * (ERA_DAYS * DAY)).expand_dims(1)
    n_changes = count_below(np.nextafter(changes, -np.inf)[:, None], within)
    return instants.like(leads)[n_changes.reshape(-1)]


@cache
def _changes(zone: dt.tzinfo | None) -> tuple[Floats, Floats]:
    """The first minute of each new offset, and the offsets before, between and after those."""
    days = np.arange(YEAR_1800, YEAR_2100 + ERA_DAYS + STEP_DAYS, STEP_DAYS)
    times = (days * DAY).astype(np.float64)
    leads = zone_offsets(zone, times)
    (steps,) = np.nonzero(np.diff(leads))
    before, after = times[steps], times[steps + 1]
    while (after - before > MINUTE).any():
        middle = before + (after - before) // (2 * MINUTE) * MINUTE
        is_old = zone_offsets(zone, middle) == leads[steps]
        before, after = np.where(is_old, middle, before), np.where(is_old, after, middle)
    return after, leads[np.append(0, steps + 1)]
