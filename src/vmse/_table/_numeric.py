"""Turns a table into a float64 matrix, each column as its kind says."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._table._cells import MISSING_WORDS
from vmse._table._columns import SPARSE, Column
from vmse._table._columns._choice import LONG, choose_measured_column, with_origin
from vmse._table._containers import SparseMatrix
from vmse._table._reader import Selection, Table


@dataclass(frozen=True, eq=False)
class NumberReader:
    """Dates, times and durations count microseconds, whatever their unit or container."""

    columns: tuple[Column, ...]  # One for each column of X.
    missing_words: tuple[str, ...] = MISSING_WORDS

    @classmethod
    def fit(cls, table: Table) -> Self:
        """Gives every column a `MeasuredColumn`, and refuses categories."""
        if isinstance(table.container, SparseMatrix):
            raise TypeError("X is sparse, but dense data is required here. Pass X.toarray().")
        kinds = tuple(choose_measured_column(table, j) for j in range(table.n_columns))
        return cls(kinds).with_origins(table, slice(None))[0]

    def with_origins(self, table: Table, rows: Selection) -> tuple[Self, Floats]:
        """A reader that keeps long integers apart, and its reading of the table."""
        numbers = self.read(table)
        if _largest(numbers, None) < LONG:
            return self, numbers
        kinds = list(self.columns)
        for place in np.flatnonzero(_largest(numbers, 0) >= LONG):
            j = int(self.sources[place])
            kinds[j] = with_origin(kinds[j], table, j, rows, numbers[rows, place])
        if tuple(kinds) == self.columns:
            return self, numbers
        reader = type(self)(tuple(kinds), self.missing_words)
        return reader, reader.read(table)

    @cached_property
    def kinds(self) -> dict[int, Column]:
        """By column of X, without the sparse ones."""
        return {j: kind for j, kind in enumerate(self.columns) if kind is not SPARSE}

    @cached_property
    def sources(self) -> NDArray[np.intp]:
        """The column of X behind each column of the matrix."""
        columns = np.array(list(self.kinds), np.intp)
        return columns.repeat([kind.n_numbers for kind in self.kinds.values()])

    @cached_property
    def _plain(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The columns that may be taken in one block, and their places in the matrix."""
        places = np.flatnonzero([self.columns[j].is_plain for j in self.sources])
        return self.sources[places], places

    @cached_property
    def _starts(self) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """Each column that yields numbers, with its first place; then those that are not plain."""
        columns, starts = np.unique(self.sources, return_index=True)
        every = list(zip(columns.tolist(), starts.tolist(), strict=True))
        return every, [(j, start) for j, start in every if not self.columns[j].is_plain]

    def read(self, table: Table) -> Floats:
        """(rows, numbers), with NaN where missing. It may be X itself: do not write to it."""
        (plain, places), (every, others) = self._plain, self._starts
        block = table.container.block(plain) if len(plain) else None
        if block is not None and not others:
            return block
        numbers = np.empty((table.n_rows, len(self.sources)), order="F")
        if block is not None:
            numbers[:, places] = block
        for j, start in every if block is None else others:
            kind = self.columns[j]
            read = kind.numbers(table, j, self.missing_words)
            numbers[:, start : start + kind.n_numbers] = read.reshape(-1, kind.n_numbers)
        return numbers


def _largest(numbers: Floats, axis: int | None) -> Floats:
    """In magnitude, ignoring NaN and making no copy."""
    highest, lowest = (end.reduce(numbers, axis, initial=0) for end in (np.fmax, np.fmin))
    return np.maximum(highest, -lowest)
