"""Turns columns of numbers into dense inputs, whatever their size, skew or gaps.

The inputs are, in order: the ranks of the columns that have more than two values, most finely
resolved first; the standard scores of all that vary; and flags for those with missing values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats, Singles
from vmse._table._reader import Selection
from vmse._table._scaling import KNOTS, scale_columns
from vmse._wild import FEW, tame_range

ARRAYS = ("moments", "knots", "ranks", "has_missing", "levels")  # With a row for each column.
HAT_LEVELS = 10
SOFT_LIMIT = 8.0
WIDEST_SCORE = 20.0
MOST_ODD_ROWS = 3
ROUNDING = 2.0**-48
RANK_DEVIATION = 12**-0.5
BLOCK_CELLS = 10_000_000  # Scaled in one call, which Ctrl-C cannot interrupt.


def power_of_two_near(size: Floats) -> Floats:
    """A unit to divide by without rounding, so that squares neither overflow nor vanish."""
    return np.ldexp(1.0, np.frexp(size)[1] - 1)


@dataclass(frozen=True, eq=False)
class Scales:
    # (columns, 6): a unit; the mean and deviation in that unit; the median; and the least and
    # greatest standard score between which scores are linear.
    moments: Floats
    knots: Floats  # (columns, KNOTS): increasing values, padded with the last.
    ranks: Floats  # (columns, KNOTS): their ranks, within [-0.5, 0.5].
    has_missing: NDArray[np.bool_]
    soft_limit: float  # Beyond those, scores bend so as to go no further than this.
    levels: NDArray[np.int64]  # Of hats, that give each gap between values a cell of its own.

    def __post_init__(self) -> None:
        n = len(self)
        shapes = [getattr(self, name).shape for name in ARRAYS]
        if (
            shapes != [(n, 6), (n, KNOTS), (n, KNOTS), (n,), (n,)]
            or not all(np.isfinite(a).all() for a in (self.moments, self.knots))
            or not all(a.flags.c_contiguous for a in (self.moments, self.knots, self.ranks))
            or (self.knots[:, 1:] < self.knots[:, :-1]).any()
            or not (np.abs(self.ranks) <= 0.5).all()
            or not (self.moments[:, [0, 2]] > 0).all()
            or not (self.soft_limit > 0 and (self.levels >= 0).all() and (self.levels < 64).all())
        ):
            raise ValueError("The numeric columns' scales are inconsistent.")

    def __len__(self) -> int:
        return len(self.moments)

    @classmethod
    def fit(cls, values: Floats, rows: Selection) -> Self:
        """Learns from `rows` of `values`, which is (rows, columns) with NaN where missing."""
        n_columns = values.shape[1]
        moments = np.tile([1.0, 0, 1, 0, 0, 0], (n_columns, 1))
        knots, ranks = np.zeros((2, n_columns, KNOTS))
        has_missing, levels = np.zeros(n_columns, bool), np.zeros(n_columns, np.int64)
        for j in range(n_columns):
            column = values[rows, j]
            present = np.sort(column[np.isfinite(column)])
            if _is_nearly_constant(present, len(column)):
                continue
            has_missing[j] = 0 < len(present) < len(column)
            if not _is_nearly_constant(present, len(present)):
                moments[j] = _moments(present)
                knots[j], ranks[j] = _knots(present)
                n_gaps = int(np.count_nonzero(present[1:] > present[:-1]))
                levels[j] = min((n_gaps - 1).bit_length(), HAT_LEVELS)
        return cls(moments, knots, ranks, has_missing, SOFT_LIMIT, levels)

    def take(self, columns: Sequence[int] | NDArray[np.intp]) -> Self:
        """The scales of these columns alone."""
        columns = np.asarray(columns, np.intp)
        return replace(self, **{name: getattr(self, name)[columns] for name in ARRAYS})

    def put(self, columns: NDArray[np.intp], others: Self) -> Self:
        """With the scales of `others` for these columns."""
        arrays = {name: getattr(self, name).copy() for name in ARRAYS}
        for name, array in arrays.items():
            array[columns] = getattr(others, name)
        return replace(self, **arrays)

    def equals(self, other: Self) -> bool:
        return all(np.array_equal(getattr(self, name), getattr(other, name)) for name in ARRAYS)

    @cached_property
    def parts(self) -> tuple[NDArray[np.intp], ...]:
        """The columns that give a rank, a score and a flag."""
        ranked = np.argsort(-self.levels, kind="stable")[: np.count_nonzero(self.levels)]
        varies = self.knots[:, -1] > self.knots[:, 0]
        return ranked, np.flatnonzero(varies), np.flatnonzero(self.has_missing)

    @property
    def sources(self) -> NDArray[np.intp]:
        """The column behind each dense input. One that taught nothing is not among them."""
        return np.concatenate(self.parts)

    @property
    def noise_scales(self) -> Floats:
        return np.repeat([RANK_DEVIATION, 1, 0], [len(part) for part in self.parts])

    @property
    def hat_levels(self) -> NDArray[np.intp]:
        """For each rank, decreasing."""
        return self.levels[self.parts[0]].astype(np.intp)

    @cached_property
    def _slots(self) -> NDArray[np.int32]:
        slots = np.full((len(self), 3), -1, np.int32)
        start = 0
        for kind, columns in enumerate(self.parts):
            slots[columns, kind] = start + np.arange(len(columns))
            start += len(columns)
        return slots

    def write(self, values: Floats, out: Singles) -> int:
        """Fills the first places of `out`'s rows. Returns a column with infinity, or else -1."""
        size = 1 + BLOCK_CELLS // max(len(self), 1)
        for start in range(0, len(values), size):
            infinite = scale_columns(
                values[start : start + size], self.moments, self.knots, self.ranks, self._slots,
                self.soft_limit**-2, out[start:],
            )  # fmt: skip
            if infinite >= 0:
                return infinite
        return -1


def _is_nearly_constant(ordered: Floats, n_rows: int) -> bool:
    """Whether all rows are missing, or agree to rounding, but for too few to learn from."""
    n_present = len(ordered)
    few = 0 if n_rows < 2 * FEW else min(max(n_rows // 200, 1), MOST_ODD_ROWS)
    if n_present <= few:
        return True
    middle = ordered[n_present // 2]
    slack = abs(middle) * ROUNDING
    with np.errstate(over="ignore"):
        n_alike = np.searchsorted(ordered, middle + slack, "right")
        n_alike -= np.searchsorted(ordered, middle - slack)
    return bool(n_rows - n_alike <= few)


def _moments(ordered: Floats) -> tuple[float, ...]:
    """Wild values cannot flatten the rest, and no score in a long tail is too large to learn."""
    least, most = tame_range(ordered)
    trim = max(1, len(ordered) // 100) if len(ordered) > 4 else 0
    low, high = ordered[[trim, -1 - trim]].clip(least, most)
    if low == high:
        low, high = least, most
    unit = float(power_of_two_near(np.maximum(-least, most)))
    low, high = low / unit, high / unit
    tamed = np.clip(ordered.clip(least, most) / unit, 2 * low - high, 2 * high - low)
    mean = tamed.mean()
    ends = np.array([least, most]) / unit - mean
    deviation = max(tamed.std(), np.abs(ends).max() / WIDEST_SCORE)
    return unit, mean, deviation, ordered[len(ordered) // 2], *(ends / deviation)


def _knots(ordered: Floats) -> tuple[Floats, Floats]:
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    if len(distinct) > KNOTS:
        distinct = np.unique(ordered[np.arange(KNOTS) * (len(ordered) - 1) // (KNOTS - 1)])
    # Halfway between true ranks and even spacing, so that a common value cannot crowd the others.
    below = np.searchsorted(ordered, distinct) + np.searchsorted(ordered, distinct, "right")
    even = np.arange(len(distinct)) / (len(distinct) - 1)
    ranks = ((below - below[0]) / (below[-1] - below[0]) + even - 1) / 2
    padded = np.minimum(np.arange(KNOTS), len(distinct) - 1)
    return distinct[padded], ranks[padded]
