"""How a table's columns become the networks' inputs.

An encoded row holds the dense inputs of `Scales`, and then one weight-row number for each
categorical column.
"""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples
from vmse._table._cells import level_key
from vmse._table._layout import RowLayout
from vmse._table._reader import Selection, Table
from vmse._table._scales import Scales

MAX_LEVELS = 10_000  # A column's rarer levels share one weight row.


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
    names: tuple[Any, ...] | None  # Of any type, unlike `feature_names_in_`.
    numeric: tuple[int, ...]
    scales: Scales  # Of the numeric columns.
    categorical: tuple[CategoricalColumn, ...]

    def __post_init__(self) -> None:
        columns = [*self.numeric, *(c.column for c in self.categorical)]
        if (
            sorted(columns) != list(range(len(columns)))
            or list(self.numeric) != sorted(self.numeric)
            or len(self.numeric) != len(self.scales)
            or (self.names is not None and len(self.names) != len(columns))
        ):
            raise ValueError("The encoder does not cover each column once.")

    @classmethod
    def fit(cls, table: Table, marked: Collection[int], rows: Selection) -> Self:
        """Learns from `rows` alone. The `marked` columns are categories whatever their type."""
        columns = range(table.n_columns)
        categorical = [j for j in columns if j in marked or table.is_categorical(j, rows)]
        numeric = tuple(sorted(set(columns) - set(categorical)))
        return cls(
            None if table.names is None else tuple(table.names),
            numeric,
            Scales.fit(table.numbers(numeric), rows),
            tuple(CategoricalColumn.fit(table, j, rows) for j in categorical),
        )

    @property
    def n_columns(self) -> int:
        return len(self.numeric) + len(self.categorical)

    @property
    def categories(self) -> dict[Any, tuple[Any, ...]]:
        names = self.names or range(self.n_columns)
        return {names[column.column]: column.levels for column in self.categorical}

    @cached_property
    def informative(self) -> list[CategoricalColumn]:
        return [column for column in self.categorical if column.levels]

    @cached_property
    def layout(self) -> RowLayout:
        dense = np.array(self.numeric, np.intp)[self.scales.sources]
        layout = RowLayout(
            np.append(dense, [column.column for column in self.informative]).astype(np.intp),
            self.scales.noise_scales,
            self.scales.hat_levels,
            np.array([len(column.levels) + 1 for column in self.informative], np.intp),
        )
        # A table with nothing to learn from still gets one input, which is always 0.
        return layout if len(layout.sources) else layout.with_dense(1)

    def encode(self, table: Table, n_targets: int = 0) -> Examples:
        """All of the table's rows, with `n_targets` columns left free at the end."""
        examples = Examples.zeros(table.n_rows, len(self.layout.sources), n_targets)
        infinite = self.scales.write(table.numbers(self.numeric), examples.values)
        if infinite >= 0:
            raise ValueError(f"{table.name(self.numeric[infinite])} contains infinity.")
        first_row = 0
        for slot, column in enumerate(self.informative, start=self.layout.n_dense):
            examples.values[: table.n_rows, slot] = column.rows_of(table, first_row)
            first_row += len(column.levels) + 1
        return examples
