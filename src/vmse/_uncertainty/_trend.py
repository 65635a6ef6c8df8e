"""Where a target lies about its prediction, and how widely, by the size of that prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import ndtr

from vmse._networks import Floats
from vmse._uncertainty._line import LEAST_BLOCK
from vmse._uncertainty._quantiles import Placer
from vmse._wild import tame_range

MOST_BINS = 14
MOST_ROOTS = 2
TRIAL_ROWS = 2000
ROOT_COST = 0.005  # A root must gain this much log likelihood for each row.
LEAST_SIZE = 0.02  # Of the mean one.


@dataclass(frozen=True, eq=False)
class Trend:
    """root(y) = root(prediction) + shift + size * error, where `root` is repeated square roots.

    Roots suit a skewed target of one sign, whose low quantiles then keep clear of 0.
    """

    n_roots: int
    knots: Floats  # Predictions, increasing.
    shifts: Floats
    sizes: Floats

    def __post_init__(self) -> None:
        parts = self.knots, self.shifts, self.sizes
        if not (
            0 <= self.n_roots <= MOST_ROOTS
            and all(part.shape == (self.knots.size,) for part in parts)
            and self.knots.size
            and np.isfinite(parts).all()
            and self.sizes.min() > 0
        ):
            raise ValueError("The errors' trend is inconsistent.")

    @classmethod
    def fit(cls, predictions: Floats, y: Floats, weights: Floats, has_one_sign: bool) -> Self:
        sample = [part[:: 1 + len(y) // TRIAL_ROWS] for part in (predictions, y, weights)]
        if not has_one_sign:
            return cls._fit(0, predictions, y, weights)
        best = cls._fit(0, *sample)
        while best.n_roots < MOST_ROOTS:
            trial = cls._fit(best.n_roots + 1, *sample)
            if trial._cost(*sample) >= best._cost(*sample):
                break
            best = trial
        return best if len(y) == len(sample[0]) else cls._fit(best.n_roots, predictions, y, weights)

    @classmethod
    def _fit(cls, n_roots: int, predictions: Floats, y: Floats, weights: Floats) -> Self:
        # The outer bins are the smallest, since errors change fastest there.
        n_bins = int(np.clip(len(y) ** 0.5 // 4, 1, MOST_BINS))
        places = ndtr(np.linspace(-2.3, 2.3, n_bins + 1)[1:-1]) * len(y)
        bins = np.searchsorted(np.sort(predictions)[places.astype(int)], predictions)
        counts, totals = np.bincount(bins), np.bincount(bins, weights) + 1e-300
        kept = counts >= min(LEAST_BLOCK, counts.max())
        n_rows = (totals**2 / (np.bincount(bins, weights**2) + 1e-300))[kept] + 1e-9

        def means(values: Floats) -> Floats:
            return np.bincount(bins, weights * values) / totals

        knots = means(predictions)[kept]
        errors = cls(n_roots, knots, 0 * knots, np.ones_like(knots)).errors(predictions, y)
        ordered = np.sort(errors)
        errors, middle = errors.clip(*tame_range(ordered)), ordered[len(y) // 2]
        reach = 2.5 * means(abs(errors - middle))[bins]
        shifts = means(errors.clip(middle - reach, middle + reach))
        sizes = means(abs(errors - shifts[bins]))[kept]
        sizes = np.maximum(sizes, LEAST_SIZE * np.average(sizes, weights=n_rows) + 1e-15)
        shifts = _shrunk(shifts[kept], 1.5 * sizes**2 / n_rows)
        return cls(n_roots, knots, shifts, np.exp(_shrunk(np.log(sizes), 1 / n_rows)))

    def _cost(self, predictions: Floats, y: Floats, weights: Floats) -> float:
        """Minus the log likelihood of y, were the errors Laplace's."""
        centres, sizes = self.at(predictions)
        errors = np.minimum(abs(_root(y, self.n_roots) - centres) / sizes, 10)
        power = 0.5**self.n_roots
        least = 1e-3 * abs(self.knots).min() + 1e-300
        costs = errors + np.log(sizes / power) + (1 - power) * np.log(abs(y) + least)
        return float(np.average(costs, weights=weights) + ROOT_COST * self.n_roots)

    def at(self, predictions: Floats) -> tuple[Floats, Floats]:
        """The centre and the size of root(y)."""
        centres, sizes = np.empty((2, len(predictions)))
        self.placer.fill(predictions, centres, sizes)
        return centres, sizes

    @property
    def placer(self) -> Placer:
        return Placer(self.knots, self.shifts, self.sizes, self.n_roots)

    def errors(self, predictions: Floats, y: Floats) -> Floats:
        centres, sizes = self.at(predictions)
        return ((_root(y, self.n_roots) - centres) / sizes).clip(-1e100, 1e100)


def _root(values: Floats, n_roots: int) -> Floats:
    if not n_roots:
        return values
    roots = np.sqrt(abs(values))
    return np.copysign(roots if n_roots == 1 else np.sqrt(roots), values)


def _shrunk(values: Floats, variances: Floats) -> Floats:
    """Drawn towards their mean as far as chance explains their differences."""
    mean = np.average(values, weights=1 / variances)
    surprise = np.sum((values - mean) ** 2 / variances) + 1e-300
    return mean + (values - mean) * max(1 - (len(values) + 1) / surprise, 0)
