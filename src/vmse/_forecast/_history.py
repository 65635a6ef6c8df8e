"""The training rows up to some time, and the parts of a forecast that can be learned from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._forecast._clock import Clock, dated_rows, timekeepers
from vmse._forecast._forecast import Anchors, Timeless
from vmse._networks import Examples, Floats
from vmse._table._columns._calendar import LEAST_YEARS
from vmse._table._encoder import Encoder
from vmse._training._ensemble import Ensemble
from vmse._training._problem import Problem
from vmse._training._search import Settings

ANCHORS = np.array([0, 0.004, 0.012, 0.03])  # Shares of the rows, from an end of the period.
SEASON_YEARS = 1.5  # With less, a model takes part of a trend for the season.
MOST_GAP = 1.5  # From a day to a year before, in standard deviations over the period.
N_BLOCKS = 24
PROBE_ROWS, PROBE_TIMES = 48, 12
TREND_SHARE = 0.5  # Of the rows, the latest that a trend is measured over.


@dataclass(frozen=True, eq=False)
class History:
    problem: Problem  # With all training rows.
    clock: Clock  # With their period.
    rows: NDArray[np.intp]  # This history's, in order of time.
    is_time: NDArray[np.bool_]  # For each input.
    is_season: NDArray[np.bool_]
    all_years: float
    least_years: float = LEAST_YEARS  # In a shorter history, the season only tells the time.

    @classmethod
    def of(cls, encoder: Encoder, problem: Problem, clock: Clock) -> Self:
        inputs, rows = problem.training.inputs, dated_rows(encoder, problem, clock.place)
        rows = rows[np.argsort(inputs[rows, clock.place], kind="stable")]
        rows = rows[~clock.is_outside(inputs, rows)]  # Mistyped dates.
        marks = timekeepers(encoder, clock, inputs[rows[:: 1 + len(rows) // 5000]])
        return cls(problem, clock, rows, *marks, clock.years(encoder))

    @cached_property
    def times(self) -> Floats:
        """From 0 to 1, over the whole training period."""
        scores = self.problem.training.inputs[self.rows, self.clock.place].astype(np.float64)
        return (scores - self.clock.start) / (self.clock.end - self.clock.start)

    def take(self, places: NDArray[np.intp] | slice) -> Self:
        return replace(self, rows=self.rows[places])

    def _is_hidden(self, least_years: float) -> NDArray[np.bool_]:
        """The inputs that tell the time, as a season does in a history of fewer years."""
        is_short = self.times[-1] * self.all_years < least_years
        return self.is_time | self.is_season & is_short

    def _at(self, shares: Floats, least_years: float) -> Anchors:
        """For later rows, the times so far back from the end. For earlier ones, from the start."""
        places = np.flatnonzero(self._is_hidden(least_years)).astype(np.int64)
        steps = (shares * len(self.rows)).astype(np.intp)
        rows = self.rows[np.array([steps, -1 - steps])]
        return Anchors(places, self.problem.training.inputs[rows[..., None], places].astype(float))

    def anchors(self, is_trending: bool = False) -> Anchors:
        return self._at(ANCHORS, SEASON_YEARS if is_trending else self.least_years)

    def probe(self, ensemble: Ensemble, share: float) -> tuple[Floats, Floats]:
        """Times within the latest `share` of the rows, and (times, some rows, outputs) at those."""
        shares = share * (np.arange(PROBE_TIMES) + 0.5) / PROBE_TIMES
        inputs = self.problem.training.inputs[
            np.random.default_rng(0).choice(self.rows, PROBE_ROWS)
        ]
        moved = [
            own.inputs for own in self._at(shares, SEASON_YEARS).move(inputs, np.ones(PROBE_ROWS))
        ]
        examples = Examples.of(np.concatenate(moved))
        outputs = ensemble.predict(examples, np.arange(examples.n_rows, dtype=np.int32))
        times = self.times[-1 - (shares * len(self.rows)).astype(np.intp)]
        return times, outputs.reshape(PROBE_TIMES, PROBE_ROWS, -1)

    def with_season_checked(self, ensemble: Ensemble) -> Self:
        """A lone year that ends far from where it began is a drift, which will not start over."""
        if not (self.is_season.any() and self.all_years < SEASON_YEARS):
            return self
        times, outputs = self.probe(ensemble, 1.0)
        levels = outputs.mean(axis=1)
        year_before = np.abs(times - (times[0] - 1 / self.all_years)).argmin()
        gap = np.linalg.norm(levels[0] - levels[year_before])
        is_drift = gap > MOST_GAP * np.linalg.norm(levels.std(axis=0))
        return replace(self, least_years=SEASON_YEARS) if is_drift else self

    def trends(self, ensemble: Ensemble) -> Floats:
        """How fast each output has lately risen with time alone."""
        times, outputs = self.probe(ensemble, TREND_SHARE)
        times = times - times.mean()
        return times @ outputs.mean(axis=1) / (times @ times + 1e-6)

    def fit_timed(self, settings: Settings) -> Ensemble:
        """With every input, and judged on rows at random, as the model itself is."""
        groups = self.problem.groups_of(self.rows)
        problem = replace(
            self.problem,
            training=self.problem.training.take(self.rows),
            groups=groups if groups is not None and groups.any() else None,
            validation=None,
        )
        return Ensemble.fit(problem, settings, may_prune=False).ensemble

    def fit_timeless(self, settings: Settings, later: Examples | None = None) -> Timeless | None:
        """None if nothing but the time is known of a row. Any `later` rows judge it."""
        is_read, problem = ~self._is_hidden(self.least_years), self.problem
        layout = problem.layout.take(is_read)
        if not len(layout.sources):
            return None

        def narrow(examples: Examples) -> Examples:
            return Examples.of(examples.inputs[:, is_read], examples.targets, examples.weights)

        problem = replace(
            problem,
            layout=layout,
            training=narrow(problem.training.take(self.rows)),
            groups=self._blocks(),
            validation=later and narrow(later),
            directions={j: sign for j, sign in problem.directions.items() if j in layout.sources},
        )
        return Timeless(Ensemble.fit(problem, settings, may_prune=False).ensemble, is_read)

    def _blocks(self) -> NDArray[Any] | None:
        """Consecutive periods. A group whose rows lie close in time stays in one."""
        times, groups = self.times, self.problem.groups_of(self.rows)
        if groups is not None:
            means = (np.bincount(groups, times) / np.bincount(groups))[groups]
            times = means if np.var(times - means) < 0.1 * np.var(times) else times
        blocks = np.searchsorted(np.sort(times), times) * N_BLOCKS // len(times)
        return np.unique(blocks, return_inverse=True)[1] if blocks.any() else None
