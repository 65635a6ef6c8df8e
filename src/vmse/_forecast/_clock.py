"""Finds the column that says when a row happened, and the inputs that only tell the time."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._table._columns import DateColumn
from vmse._table._columns._calendar import DAY, YEAR_DAYS
from vmse._table._encoder import Encoder
from vmse._table._scales import SOFT_LIMIT
from vmse._training._problem import Problem

LEAST_ROWS, LEAST_TIMES = 40, 6
SAMPLE_ROWS = 5000
IN_ORDER = 0.95  # The share of steps from row to row that go forwards, in a table sorted by time.
ALIKE = 0.9  # The correlation with the clock of a date that follows it, such as a delivery's.
COUNTER_VALUES = 20  # A number that rises with time through fewer may be a setting, like a price.


@dataclass(frozen=True)
class Clock:
    """The training period, in the standard score at `place` in an encoded row."""

    place: int
    start: float
    end: float

    def __post_init__(self) -> None:
        if not -np.inf < self.start < self.end < np.inf:
            raise ValueError("The training period is inconsistent.")

    @classmethod
    def find(cls, encoder: Encoder, problem: Problem) -> Self | None:
        """The date that the rows are sorted by or, failing that, the one that spreads least.

        A date of birth or of expiry is the time of the row give or take something, and so is wider.
        """
        layout, found = encoder.layout, []
        for place in _date_places(encoder):
            times = problem.training.inputs[dated_rows(encoder, problem, place), place]
            if len(times) < max(LEAST_ROWS, problem.training.n_rows / 2):
                continue
            sample = times[:: 1 + len(times) // SAMPLE_ROWS]
            if len(np.unique(sample)) >= LEAST_TIMES:
                unit, _, deviation, _, least, most = encoder.scales.moments[layout.numbers[place]]
                steps = np.diff(sample)
                is_sorted = max(np.mean(steps >= 0), np.mean(steps <= 0)) >= IN_ORDER
                clock = cls(int(place), float(np.float32(least)), float(np.float32(most)))
                found.append((not is_sorted, unit * deviation, clock))
        if not found or layout.n_sparse:
            return None
        clock = min(found, key=lambda entry: entry[:2])[2]
        return None if layout.sources[clock.place] in problem.directions else clock

    def is_outside(self, inputs: NDArray[Any], rows: Any = slice(None)) -> NDArray[np.bool_]:
        times = inputs[rows, self.place].astype(np.float32)
        return (times > self.end) | (times < self.start)

    def horizons(self, inputs: NDArray[Any]) -> Floats:
        """How far after the period rows lie, or if negative before it, in lengths of it."""
        times = inputs[:, self.place].astype(np.float64)
        bent = times - times.clip(self.start, self.end)
        beyond = bent / np.sqrt(np.maximum(1 - (bent / SOFT_LIMIT) ** 2, 1e-4))
        return beyond / (self.end - self.start)

    def years(self, encoder: Encoder) -> float:
        unit, _, deviation = encoder.scales.moments[encoder.layout.numbers[self.place], :3]
        return float((self.end - self.start) * unit * deviation / DAY / YEAR_DAYS)


def dated_rows(encoder: Encoder, problem: Problem, place: int) -> NDArray[np.intp]:
    """The training rows that have the number at this place."""
    layout = encoder.layout
    flags = np.flatnonzero((layout.numbers == layout.numbers[place]) & (layout.noise_scales == 0))
    return np.flatnonzero(~problem.training.inputs[:, flags].any(axis=1))


def _date_places(encoder: Encoder) -> list[int]:
    """Of the score of each date's instant."""
    layout, sources = encoder.layout, encoder.reader.sources
    return [
        place
        for place in layout.score_places.tolist()
        if isinstance(encoder.columns[column := layout.sources[place]], DateColumn)
        and layout.numbers[place] == np.searchsorted(sources, column)
    ]


def timekeepers(
    encoder: Encoder, clock: Clock, in_order: NDArray[Any]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Marks the inputs that tell the time, and then those that tell the season of such a date.

    `in_order` are the dated training rows, by the clock. Besides the clock itself there are other
    dates that follow it, and numbers that only count it, such as a row number.
    """
    layout, dates = encoder.layout, _date_places(encoder)
    sample = in_order[:: 1 + len(in_order) // SAMPLE_ROWS]
    times = sample[:, clock.place]
    starts = np.flatnonzero(np.diff(times, prepend=-np.inf))
    scores = sample[:, layout.score_places]
    least, most = (end.reduceat(scores, starts) for end in (np.minimum, np.maximum))
    rises, falls = least[1:] - most[:-1], least[:-1] - most[1:]
    enough = min(COUNTER_VALUES, len(starts) - 1)
    is_counter = np.any(
        [
            (steps >= 0).all(axis=0) & ((steps > 0).sum(axis=0) >= enough)
            for steps in (rises, falls)
        ],
        axis=0,
    )
    places = [clock.place, *layout.score_places[is_counter]]
    with np.errstate(invalid="ignore", divide="ignore"):
        places += [p for p in dates if np.corrcoef(times, sample[:, p])[0, 1] > ALIKE]

    columns = set(layout.sources[places].tolist())
    seasons = [encoder.cycles.get((column, "season"), []) for column in columns]
    is_season = np.isin(layout.numbers, list(chain(*seasons)))
    instants = set(layout.numbers[places].tolist()).difference(*encoder.cycles.values())
    is_time = np.isin(layout.numbers, list(instants))
    codes = (0, len(layout.category_rows))
    return np.pad(is_time & (layout.noise_scales > 0), codes), np.pad(is_season, codes)
