"""A sample's quantiles, kept without any one of its values."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vmse._networks import Floats
from vmse._wild import tame_range

LEAST_BLOCK = 4
MIDDLE_BLOCKS = 30
TAIL_STEPS = np.array([0.5, 1, 1.5, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20])  # Falls in a level's log.


@dataclass(frozen=True, eq=False)
class Line:
    """A broken line from levels to values.

    Of n rows, the k-th lies at k / (n + 1), the conformal level: so large a share of new rows fall
    below it. Beside `oob_prediction_` a row's own error would give away its target, so the knots
    are means of neighbouring rows.
    """

    levels: Floats
    values: Floats

    def __post_init__(self) -> None:
        if not (
            self.levels.shape == self.values.shape == (self.levels.size,)
            and self.levels.size
            and np.isfinite(self.values).all()
            and 0 <= self.levels[0] <= self.levels[-1] <= 1
            and (self.levels[1:] >= self.levels[:-1]).all()
        ):
            raise ValueError("A line of quantiles is inconsistent.")

    @classmethod
    def of_shares(cls, shares: Floats, weights: Floats) -> Self:
        """For values between 0 and 1, which are then the ends of the line."""
        shares, levels = _ordered(shares, weights)
        levels, values = _knots(levels), _knots(shares)
        return cls(np.concatenate([[0], levels, [1]]), np.concatenate([[0], values, [1]]))

    @classmethod
    def of_errors(cls, errors: Floats, weights: Floats) -> Self:
        """It goes on beyond the extreme rows with exponential tails."""
        errors, levels = _ordered(errors, weights)
        inner = cls(_knots(levels), _knots(errors.clip(*tame_range(errors))))
        ends = errors[[0, -1]]
        grain = np.ldexp(1 / 16, np.frexp(ends)[1])
        ends = np.array([np.floor(ends[0] / grain[0]), np.ceil(ends[1] / grain[1])]) * grain
        outer = np.minimum([levels[0], 1 - levels[-1]], 0.45)
        near = np.minimum(10 * outer, 0.5)
        slopes = (ends - inner.at([near[0], 1 - near[1]])) / np.log(near / outer)
        steps = np.append(0, TAIL_STEPS)[:, None]
        beyond, far = outer * np.exp(-steps), ends + slopes * steps
        levels = np.concatenate([beyond[::-1, 0], inner.levels, 1 - beyond[:, 1]])
        values = np.concatenate([far[::-1, 0], inner.values, far[:, 1]])
        return cls(np.maximum.accumulate(levels), np.maximum.accumulate(values))

    def at(self, levels: ArrayLike) -> Any:
        return np.interp(np.asarray(levels), self.levels, self.values)

    def levels_of(self, values: Floats) -> Floats:
        return np.interp(values, self.values, self.levels)


def effective_rows(weights: Floats) -> float:
    """As many equal rows would tell as much."""
    weights = weights / weights.max()
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _ordered(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The values in order, and their levels."""
    if weights.min() == weights.max():
        return np.sort(values), np.arange(1, len(values) + 1) / (len(values) + 1)
    order, n_rows = np.argsort(values), effective_rows(weights)
    shares = weights[order] / weights.sum()
    return values[order], (n_rows * (np.cumsum(shares) - shares / 2) + 0.5) / (n_rows + 1)


def _knots(ordered: Floats) -> Floats:
    starts, sizes = _blocks(len(ordered))
    return np.maximum.accumulate(np.add.reduceat(ordered, starts) / sizes)


@lru_cache(8)
def _blocks(n_rows: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Starts and sizes. Blocks shrink towards the ends, where intervals lie."""
    cuts = [0]
    while True:
        size = max(min(cuts[-1] // 3, n_rows // MIDDLE_BLOCKS), LEAST_BLOCK)
        if 2 * (cuts[-1] + size) + LEAST_BLOCK > n_rows:
            break
        cuts.append(cuts[-1] + size)
    edges = np.array(cuts + [n_rows - cut for cut in reversed(cuts)])
    return edges[:-1], np.diff(edges)
