"""How a table's columns become the networks' inputs.

An encoded row holds the dense inputs of `Scales`, and then one weight-row number for each
categorical column. The entries of `SparseInputs` are kept beside it.
"""

import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import isnan
from typing import Any, Self

import numpy as np

from vmse._networks import Examples
from vmse._table._cells import is_gap, tidy
from vmse._table._columns import (
    SPARSE,
    CalendarColumn,
    CategoricalColumn,
    Column,
    DateColumn,
    NumberedColumn,
    UnusedColumn,
)
from vmse._table._columns._choice import choose_column
from vmse._table._columns._numbers import misread_thousands
from vmse._table._layout import RowLayout
from vmse._table._names import Names, fitted_names
from vmse._table._numeric import NumberReader
from vmse._table._reader import Selection, Table
from vmse._table._scales import Scales
from vmse._table._sparse import SparseInputs, choose_sparse_columns

Cycle = tuple[int, str]  # A column of dates, and "hour", "weekday" or "season".


@dataclass(frozen=True, eq=False)
class Encoder:
    names: Names  # Of any type, unlike `feature_names_in_`.
    reader: NumberReader
    scales: Scales  # Of the reader's numbers.
    sparse: SparseInputs | None = None

    def __post_init__(self) -> None:
        if self.sparse and self.sparse.sources.max() >= self.n_columns:
            raise ValueError("The encoder reads sparse columns that the table lacks.")
        if len(self.reader.sources) != len(self.scales) or (
            self.names is not None and len(self.names) != self.n_columns
        ):
            raise ValueError("The encoder does not cover each column once.")

    @classmethod
    def fit(
        cls, table: Table, marked: Collection[int], rows: Selection, dense: Collection[int] = ()
    ) -> Self:
        """Learns from `rows` alone. The `marked` columns are categories whatever their type.

        Neither those nor the `dense` ones are read as sparse.
        """
        names, kinds = fitted_names(table), list[Column]([SPARSE]) * table.n_columns
        columns = choose_sparse_columns(table, rows, {*marked, *dense})
        for j in np.delete(np.arange(table.n_columns), columns).tolist():
            kinds[j] = kind = choose_column(table, j, rows, j in marked)
            if isinstance(kind, DateColumn):
                kinds[j] = CalendarColumn.of(kind, table, j, rows)
        reader, numbers = NumberReader(tuple(kinds)).with_origins(table, rows)
        sparse = SparseInputs.fit(table, columns, rows) if len(columns) else None
        encoder = cls(names, reader, Scales.fit(numbers, rows), sparse)
        # `encode` will not see a column that only its infinities kept from being constant.
        for place in np.flatnonzero(np.isin(reader.sources, encoder._idle)):
            if np.isinf(numbers[rows, place]).any():
                raise table.infinity_in(reader.sources[place])
        return encoder.without_idle()

    def without(self, columns: Iterable[int]) -> Self:
        """With these columns of X never read. The other inputs keep their order."""
        kinds = list(self.columns)
        dropped = [j for j in columns if not isinstance(kinds[j], UnusedColumn)]
        if not dropped:
            return self
        for j in dropped:
            kinds[j] = UnusedColumn(was_categorical=kinds[j].category is not None)
        kept = np.flatnonzero(~np.isin(self.reader.sources, dropped))
        reader = replace(self.reader, columns=tuple(kinds))
        return replace(self, reader=reader, scales=self.scales.take(kept))

    @cached_property
    def cycles(self) -> dict[Cycle, list[int]]:
        """The reader's numbers for each cycle of each date."""
        found: dict[Cycle, list[int]] = {}
        for j, kind in self.reader.kinds.items():
            if isinstance(kind, CalendarColumn):
                first = int(np.searchsorted(self.reader.sources, j))
                for number, name in enumerate(kind.cycle_names, start=first + 1):
                    found.setdefault((j, name), []).append(number)
        return found

    def without_cycles(self, cycles: Collection[Cycle]) -> Self:
        kinds = list(self.columns)
        for j, name in cycles:
            if isinstance(kind := kinds[j], CalendarColumn):
                kinds[j] = replace(kind, cycles=tuple(own for own in kind.cycles if own != name))
        dropped = [number for cycle in cycles for number in self.cycles[cycle]]
        scales = self.scales.take(np.delete(np.arange(len(self.scales)), dropped))
        return replace(self, reader=replace(self.reader, columns=tuple(kinds)), scales=scales)

    def without_idle(self) -> Self:
        """Without the numeric columns that give no input."""
        return self.without(self._idle)

    @cached_property
    def _idle(self) -> list[int]:
        sources = self.reader.sources
        idle = set(sources.tolist()) - set(sources[self.scales.sources].tolist())
        return sorted(idle - self.categorical.keys())

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.reader.columns

    @property
    def n_columns(self) -> int:
        return len(self.columns)

    @cached_property
    def categorical(self) -> dict[int, CategoricalColumn]:
        """By column of X, in the order of their places in the encoded row."""
        return {j: kind.category for j, kind in self.reader.kinds.items() if kind.category}

    @property
    def categories(self) -> dict[Any, tuple[Any, ...]]:
        return {
            self.names[j] if self.names else j: kind.category.levels if kind.category else ()
            for j, kind in self.reader.kinds.items()
            if kind.category or (isinstance(kind, UnusedColumn) and kind.was_categorical)
        }

    @cached_property
    def layout(self) -> RowLayout:
        dense = self.reader.sources[self.scales.sources]
        layout = RowLayout(
            np.append(dense, list(self.categorical)).astype(np.intp),
            self.scales.noise_scales,
            self.scales.hat_levels,
            np.array([len(column.levels) + 1 for column in self.categorical.values()], np.intp),
            self.scales.sources,
            len(self.sparse or ()),
        )
        # A table with nothing to learn from still gets one input, which is always 0.
        return layout if len(layout.sources) else layout.with_dense(1)

    def encode(self, table: Table, n_targets: int = 0, dtype: Any = np.float32) -> Examples:
        """All of the table's rows, with `n_targets` columns left free at the end."""
        examples = Examples.zeros(table.n_rows, len(self.layout.sources), n_targets, dtype=dtype)
        infinite = self.scales.write(self.reader.read(table), examples.values)
        if infinite >= 0:
            raise table.infinity_in(self.reader.sources[infinite])
        first_row = 0
        for slot, (j, column) in enumerate(self.categorical.items(), start=self.layout.n_dense):
            examples.values[: table.n_rows, slot] = column.rows(table, j, first_row)
            first_row += len(column.levels) + 1
        return examples.beside(self.sparse.encode(table)) if self.sparse else examples

    def refuse_sparse(self, call: str) -> None:
        """For calls that cost as much as all the rows times all the columns."""
        if self.sparse:
            raise ValueError(
                f"{call} is not available for a model that reads {len(self.sparse.columns):,} "
                "columns as sparse. Fit on a dense X, perhaps of the columns that "
                "feature_importances_ ranks highest."
            )

    def warn_of_lost_cells(self, table: Table) -> None:
        """Names the training table's identifiers, and its numbers that seem to be misread."""
        for column, number in self._misread_thousands(table):
            warnings.warn(
                f"{table.name(column)} holds {number} beside larger whole numbers, as if a point "
                "for thousands had been taken for a decimal point. If so, read the file with "
                'thousands="." and decimal=",".',
                stacklevel=4,
            )
        for j, kind in self.reader.kinds.items():
            if isinstance(kind, UnusedColumn | CategoricalColumn) and kind.is_identifier:
                warnings.warn(
                    f"{table.name(j)} is taken for an identifier, since its values hardly repeat, "
                    "and nothing is learned from those that do not. Drop the column or, if it "
                    "holds measurements, convert it to numbers or dates.",
                    stacklevel=4,
                )
            elif isinstance(kind, NumberedColumn) and (words := self._lone_words(kind, table, j)):
                warnings.warn(
                    f"{table.name(j)} holds {words[0]!r} among its numbers. That is read as a "
                    "missing number; correct the cell if it stands for a known one.",
                    stacklevel=4,
                )

    def _misread_thousands(self, table: Table) -> Iterator[tuple[int, float]]:
        largest = self.scales.knots[:, -1]
        for place in np.flatnonzero((largest >= 100) & (largest < 1000) & (largest % 1 == 0)):
            j = int(self.reader.sources[place])
            numbers = self.columns[j].numbers(table, j, self.reader.missing_words)
            if numbers.dtype.kind == "f" and (number := misread_thousands(numbers)):
                yield j, number

    def _lone_words(self, kind: NumberedColumn, table: Table, column: int) -> list[Any]:
        missing_words = self.reader.missing_words
        return [
            value
            for value in table.distinct(column)[0]
            if isnan(kind.read_cell(value, missing_words))
            and not (is_gap(tidy(value), missing_words) or kind.category.row_of(value))
        ]
