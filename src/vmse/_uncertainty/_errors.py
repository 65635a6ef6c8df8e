"""One output's distribution about its prediction."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._uncertainty._evidence import ENOUGH_ROWS, Unseen
from vmse._uncertainty._line import Line
from vmse._uncertainty._quantiles import Inverse, fill_ranks
from vmse._uncertainty._shape import EDGES, N_BINS, examples_of
from vmse._uncertainty._support import Support
from vmse._uncertainty._trend import Trend

UNIFORM = Line(np.array([0.0, 1]), np.array([0.0, 1]))
RANKS = np.array([0, 0.01, 0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99, 1])


@dataclass(frozen=True, eq=False)
class Errors:
    """y is the support's mass, or else lies off the trend by an error from `line`.

    A row has its own probabilities for that mass and for each bin of the line's levels. Unseen rows
    then show which of its levels has a given share of targets below it: that is `correction`.
    """

    unit: float  # Of y, in the trend.
    support: Support
    trend: Trend
    line: Line
    edges: Floats  # Of the bins.
    prior: Floats  # The probabilities over all rows.
    ranking: Floats  # Increasing predictions, whose ranks are evenly spaced.
    correction: Line

    def __post_init__(self) -> None:
        n_outcomes = self.edges.size - 1 + np.isfinite(self.support.mass)
        if not (
            0 < self.unit < np.inf
            and self.prior.shape == (n_outcomes,)
            and self.edges.ndim == self.ranking.ndim == 1
            and min(self.edges.size, self.line.levels.size) > 1
            and self.ranking.shape == RANKS.shape
            and (np.diff(self.edges) > 0).all()
            and (self.prior > 0).all()
            and np.isfinite([*self.edges, *self.prior, *self.ranking]).all()
        ):
            raise ValueError("The distribution of errors is inconsistent.")

    @classmethod
    def fit(
        cls, unseen: Unseen, unit: float, may_have_mass: bool, rng: np.random.Generator
    ) -> tuple[Self, Floats]:
        """Without a correction yet. Also each row's level on the line, or NaN at the mass."""
        support = Support.of(unseen.y, may_have_mass)
        others = unseen.take(unseen.y != support.mass)
        y, predictions = _in_unit(support.spread(others.y, rng), unit), others.predictions / unit
        has_one_sign = others.y.min() >= 0 or others.y.max() <= 0
        trend = Trend.fit(predictions, y, others.weights, has_one_sign)
        errors = trend.errors(predictions, y)
        line, prior = Line.of_errors(errors, others.weights), np.diff(EDGES)
        if len(y) < len(unseen.y):
            share = np.clip(others.weights.sum() / unseen.weights.sum(), 1e-9, 1 - 1e-9)
            prior = np.append(share * prior, 1 - share)
        # Rounded, so that none is a row's own.
        ranking = np.sort(unseen.predictions)[(RANKS * (len(unseen.y) - 1)).astype(int)] / unit
        grain = np.ptp(ranking) / 4096 + 1e-300
        ranking = np.round(ranking / grain) * grain if grain > 1e-15 else ranking
        levels = np.full(len(unseen.y), np.nan)
        levels[unseen.y != support.mass] = line.levels_of(errors)
        return cls(unit, support, trend, line, EDGES, prior, ranking, UNIFORM), levels

    def with_ranks(self, inputs: Singles, predictions: Floats, n_targets: int = 0) -> Examples:
        """The rows as this output's own networks read them."""
        examples = examples_of(inputs, n_targets)
        fill_ranks(predictions, self.unit, self.ranking, examples.values[:, 0])
        return examples

    def outcomes(self, levels: Floats) -> NDArray[np.intp]:
        """The bin of each level, or for NaN the mass."""
        return np.where(np.isnan(levels), N_BINS, np.searchsorted(self.edges[1:-1], levels))

    def errors_of(self, unseen: Unseen, rng: np.random.Generator) -> Floats:
        y = _in_unit(self.support.spread(unseen.y, rng), self.unit)
        return self.trend.errors(unseen.predictions / self.unit, y)

    def with_line_of(self, unseen: Unseen, errors: Floats) -> Self:
        """With the line of other rows' errors, if there are enough."""
        others = unseen.y != self.support.mass
        if others.sum() < ENOUGH_ROWS:
            return self
        return replace(self, line=Line.of_errors(errors[others], unseen.weights[others]))

    def corrected(
        self, unseen: Unseen, levels: Floats, probabilities: Floats, rng: np.random.Generator
    ) -> Self:
        shares = self.shares_below(unseen, levels, probabilities, rng)
        return replace(self, correction=Line.of_shares(shares, unseen.weights))

    def shares_below(
        self, unseen: Unseen, levels: Floats, probabilities: Floats, rng: np.random.Generator
    ) -> Floats:
        """Of each row's uncorrected distribution, how much lies below its target.

        `levels` are the rows' own on the line, where NaN may stand for the mass.
        """
        is_mass, mass = unseen.y == self.support.mass, self.support.mass
        if is_mass.any():
            levels = levels.copy()
            levels[is_mass] = self.line.levels_of(self.errors_of(unseen.take(is_mass), rng))
        place = np.interp(levels, self.edges, np.arange(len(self.edges)))
        by_bin, bins = probabilities.T, np.minimum(place.astype(np.intp), N_BINS - 1)
        shares = np.einsum("br,br->r", by_bin[:N_BINS], np.arange(N_BINS)[:, None] < bins)
        shares = shares + (place - bins) * by_bin[bins, np.arange(len(bins))]
        if len(by_bin) > N_BINS:
            shares += by_bin[-1] * np.where(is_mass, rng.uniform(size=len(shares)), unseen.y > mass)
        return shares.clip(0, 1)

    @cached_property
    def inverse(self) -> Inverse:
        return Inverse(self.edges, self.line, self.trend.placer, self.support, self.unit)


def _in_unit(y: Floats, unit: float) -> Floats:
    with np.errstate(over="ignore"):
        return (y / unit).clip(-1e100, 1e100)
