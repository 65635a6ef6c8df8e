"""How a table's columns become the networks' inputs.

An encoded row holds, in order: the ranks of the numeric columns that have more than two values,
most finely resolved first; the standard scores of all that vary; flags for those with missing
values; and one weight-row number for each categorical column.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._estimators._cells import level_key
from vmse._estimators._scaling import KNOTS, scale_columns
from vmse._estimators._table import Selection, Table
from vmse._networks import Architecture, Examples, Floats

HAT_LEVELS = 6
SOFT_LIMIT = 12.0  # Standard scores bend towards plus or minus this.
RANK_DEVIATION = 12**-0.5
BLOCK_CELLS = 10_000_000  # Scaled in one call, which Ctrl-C cannot interrupt.
MAX_LEVELS = 10_000  # A column's rarer levels share one weight row.


def power_of_two_near(size: Floats) -> Floats:
    """A unit to divide by without rounding, so that squares neither overflow nor vanish."""
    return np.ldexp(1.0, np.frexp(size)[1] - 1)


@dataclass(frozen=True, eq=False)
class Inputs:
    """What training needs to know of an encoded row."""

    sources: NDArray[np.intp]  # The table's column behind each dense input, then each category.
    noise_scales: Floats  # For each dense input, one standard deviation; 0 if it takes no noise.
    hat_levels: NDArray[np.intp]  # For each rank, decreasing.
    category_rows: NDArray[np.intp]  # For each categorical column, its number of weight rows.

    @property
    def n_dense(self) -> int:
        return len(self.noise_scales)

    def suits(self, shape: Architecture, n_outputs: int, output: str) -> bool:
        return (
            (shape.n_dense, shape.n_outputs, shape.output) == (self.n_dense, n_outputs, output)
            and shape.n_categorical == len(self.category_rows)
            and shape.n_category_rows == self.category_rows.sum()
            and shape.hat_columns == self.hat_columns(len(shape.hat_columns))
        )

    def hat_columns(self, n_levels: int) -> tuple[int, ...]:
        """How many ranks each of the first `n_levels` levels of hats covers."""
        counts = (int((self.hat_levels > level).sum()) for level in range(n_levels))
        return tuple(count for count in counts if count)

    def with_dense(self, n: int) -> Self:
        """With n more dense inputs, each from a column of its own."""
        new = self.sources.max(initial=-1) + 1 + np.arange(n)
        sources = np.insert(self.sources, self.n_dense, new)
        return replace(self, sources=sources, noise_scales=np.append(self.noise_scales, [0] * n))


@dataclass(frozen=True, eq=False)
class NumericColumns:
    columns: tuple[int, ...]
    moments: Floats  # (columns, 4): a unit, the mean and deviation in that unit, the median.
    knots: Floats  # (columns, KNOTS): increasing values, padded with the last.
    ranks: Floats  # (columns, KNOTS): their ranks, within [-0.5, 0.5].
    has_missing: NDArray[np.bool_]

    def __post_init__(self) -> None:
        n = len(self.columns)
        shapes = [a.shape for a in (self.moments, self.knots, self.ranks, self.has_missing)]
        if (
            shapes != [(n, 4), (n, KNOTS), (n, KNOTS), (n,)]
            or not all(np.isfinite(a).all() for a in (self.moments, self.knots))
            or not all(a.flags.c_contiguous for a in (self.moments, self.knots, self.ranks))
            or list(self.columns) != sorted(self.columns)
            or (self.knots[:, 1:] < self.knots[:, :-1]).any()
            or not (np.abs(self.ranks) <= 0.5).all()
            or not (self.moments[:, [0, 2]] > 0).all()
        ):
            raise ValueError("The numeric columns' scales are inconsistent.")

    @classmethod
    def fit(cls, columns: tuple[int, ...], values: Floats, rows: Selection) -> Self:
        moments = np.tile([1.0, 0.0, 1.0, 0.0], (len(columns), 1))
        knots, ranks = np.zeros((2, len(columns), KNOTS))
        has_missing = np.zeros(len(columns), bool)
        for j in range(len(columns)):
            column = values[rows, j]
            present = np.sort(column[np.isfinite(column)])
            has_missing[j] = 0 < len(present) < len(column)
            if len(present) and present[0] < present[-1]:
                moments[j] = _moments(present)
                knots[j], ranks[j] = _knots(present)
        return cls(columns, moments, knots, ranks, has_missing)

    @cached_property
    def hat_levels(self) -> NDArray[np.intp]:
        """For each column, the levels that give each gap between its knots a cell of its own."""
        n_gaps = (self.knots[:, 1:] > self.knots[:, :-1]).sum(axis=1)
        return np.minimum(np.ceil(np.log2(np.maximum(n_gaps, 1))), HAT_LEVELS).astype(np.intp)

    @cached_property
    def inputs(self) -> tuple[NDArray[np.intp], ...]:
        """The columns, by position here, that give a rank, a score and a flag."""
        ranked = np.argsort(-self.hat_levels, kind="stable")[: np.count_nonzero(self.hat_levels)]
        varies = self.knots[:, -1] > self.knots[:, 0]
        return ranked, np.flatnonzero(varies), np.flatnonzero(self.has_missing)

    @cached_property
    def slots(self) -> NDArray[np.int32]:
        slots = np.full((len(self.columns), 3), -1, np.int32)
        start = 0
        for kind, members in enumerate(self.inputs):
            slots[members, kind] = start + np.arange(len(members))
            start += len(members)
        return slots


def _moments(ordered: Floats) -> tuple[float, float, float, float]:
    """The mean and deviation with wild values pulled in, so that they cannot flatten the rest."""
    trim = max(1, len(ordered) // 100) if len(ordered) > 4 else 0
    low, high = ordered[trim], ordered[-1 - trim]
    if low == high:
        low, high = ordered[0], ordered[-1]
    unit = float(power_of_two_near(max(-low, high)))
    low, high = low / unit, high / unit
    with np.errstate(over="ignore"):
        tamed = np.clip(ordered / unit, 2 * low - high, 2 * high - low)
    return unit, tamed.mean(), tamed.std(), ordered[len(ordered) // 2]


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


@dataclass(frozen=True, eq=False)
class CategoricalColumn:
    """Level i has weight row i + 1. Row 0 serves every rare or unseen level."""

    column: int
    levels: tuple[Any, ...]  # None stands for a missing value.

    @classmethod
    def fit(cls, table: Table, column: int, rows: Selection) -> Self:
        values, places = table.levels(column)
        counts: dict[str | None, int] = {}
        spellings: dict[str | None, Any] = {}
        for value, n in zip(values, np.bincount(places[rows]).tolist(), strict=False):
            key = level_key(value)
            counts[key] = counts.get(key, 0) + n
            spellings.setdefault(key, None if key is None else value)
        # Ordered by content alone, so that neither dtype nor row order can change the model.
        common = sorted(
            (key for key, n in counts.items() if n > 1),
            key=lambda key: (-counts[key], key is None, key or ""),
        )
        return cls(column, tuple(spellings[key] for key in common[:MAX_LEVELS]))

    @cached_property
    def _rows(self) -> dict[str | None, int]:
        return {level_key(level): row for row, level in enumerate(self.levels, start=1)}

    def rows_of(self, table: Table, first_row: int) -> NDArray[np.intp]:
        values, places = table.levels(self.column)
        return np.array([first_row + self._rows.get(level_key(v), 0) for v in values])[places]


@dataclass(frozen=True, eq=False)
class Encoder:
    numeric: NumericColumns
    categorical: tuple[CategoricalColumn, ...]

    def __post_init__(self) -> None:
        columns = [*self.numeric.columns, *(c.column for c in self.categorical)]
        if sorted(columns) != list(range(len(columns))):
            raise ValueError("The encoder does not cover each column once.")

    @classmethod
    def fit(cls, table: Table, marked: Collection[int], rows: Selection) -> Self:
        """Learns from `rows` alone. The `marked` columns are categories whatever their type."""
        columns = range(table.n_columns)
        categorical = [j for j in columns if j in marked or table.is_categorical(j, rows)]
        numeric = tuple(sorted(set(columns) - set(categorical)))
        return cls(
            NumericColumns.fit(numeric, table.numbers(numeric), rows),
            tuple(CategoricalColumn.fit(table, j, rows) for j in categorical),
        )

    @property
    def n_columns(self) -> int:
        return len(self.numeric.columns) + len(self.categorical)

    @cached_property
    def informative(self) -> list[CategoricalColumn]:
        return [column for column in self.categorical if column.levels]

    @cached_property
    def inputs(self) -> Inputs:
        ranked, scored, flagged = self.numeric.inputs
        dense = np.array(self.numeric.columns, np.intp)[np.concatenate(self.numeric.inputs)]
        noise_scales = np.repeat([RANK_DEVIATION, 1, 0], [len(ranked), len(scored), len(flagged)])
        inputs = Inputs(
            np.append(dense, [column.column for column in self.informative]).astype(np.intp),
            noise_scales,
            self.numeric.hat_levels[ranked],
            np.array([len(column.levels) + 1 for column in self.informative], np.intp),
        )
        # A table with nothing to learn from still gets one input, which is always 0.
        return inputs if len(inputs.sources) else inputs.with_dense(1)

    def encode(self, table: Table, n_targets: int = 0) -> Examples:
        """All of the table's rows, with `n_targets` columns left free at the end."""
        examples = Examples.zeros(table.n_rows, len(self.inputs.sources) + n_targets)
        numeric = self.numeric
        values, size = table.numbers(numeric.columns), 1 + BLOCK_CELLS // table.n_columns
        for start in range(0, table.n_rows, size):
            infinite = scale_columns(
                values[start : start + size], numeric.moments, numeric.knots, numeric.ranks,
                numeric.slots, SOFT_LIMIT**-2, examples.values[start:],
            )  # fmt: skip
            if infinite >= 0:
                raise ValueError(f"{table.name(numeric.columns[infinite])} contains infinity.")
        first_row = 0
        for slot, column in enumerate(self.informative, start=self.inputs.n_dense):
            examples.values[: table.n_rows, slot] = column.rows_of(table, first_row)
            first_row += len(column.levels) + 1
        return examples
