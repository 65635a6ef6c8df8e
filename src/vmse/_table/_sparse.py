"""The seldom filled columns of a wide sparse table, read together and by their non-zeros alone."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, hstack

from vmse._networks import Floats
from vmse._table._cells import MISSING_WORDS
from vmse._table._columns import NumberColumn
from vmse._table._reader import Selection, Table

NARROW = 128  # So few sparse columns are read as dense ones,
FILLED = 0.5  # and so is one with non-zeros in this share of the rows.
LEAST_ROWS = 2  # What one row teaches, no other could confirm.
LINEAR_UP_TO = 4.0  # Times a column's usual size. Larger values grow as their logarithm.
BLOCK_CELLS = 1_000_000  # Of a dense table, converted at a time.


def choose_sparse_columns(table: Table, rows: Selection, kept: Collection[int]) -> NDArray[np.intp]:
    """Those to read as sparse, which the `kept` ones are not."""
    columns = table.container.sparse_columns
    if len(columns) <= NARROW:
        return columns[:0]
    cells = _nonzeros(table, columns)[rows]
    counts = np.bincount(cells.indices[cells.data != 0], minlength=table.n_columns)
    columns = columns[counts[columns] < FILLED * cells.shape[0]]
    is_kept = np.isin(columns, list(kept))
    if is_kept.sum() > NARROW:
        raise ValueError(
            f"categorical_features and monotonic_cst may name at most {NARROW} seldom filled "
            f"columns of a wide sparse X; got {is_kept.sum()}. Name fewer, or pass a dense X."
        )
    return columns[~is_kept]


@dataclass(frozen=True, eq=False)
class SparseInputs:
    """An input is a column's value or a flag for its gaps. The most often filled come first."""

    sources: NDArray[np.int64]  # The column of X behind each.
    units: Floats  # The geometric mean of its non-zeros' sizes, or 0 for a flag.

    def __post_init__(self) -> None:
        if not (
            self.sources.shape == self.units.shape == (self.units.size,)
            and self.sources.min(initial=0) >= 0
            and (np.isfinite(self.units) & (self.units >= 0)).all()
        ):
            raise ValueError("The sparse columns' scales are inconsistent.")

    def __len__(self) -> int:
        return len(self.sources)

    @classmethod
    def fit(cls, table: Table, columns: NDArray[np.intp], rows: Selection) -> Self:
        cells, is_wanted = _nonzeros(table, columns)[rows], np.zeros(table.n_columns, bool)
        is_wanted[columns] = True
        is_kept = is_wanted[cells.indices] & (cells.data != 0)
        sources, values = cells.indices[is_kept], cells.data[is_kept].astype(np.float64)
        _refuse_infinity(table, sources, values)
        is_gap = np.isnan(values)
        keys = 2 * sources.astype(np.int64) + is_gap
        counts = np.bincount(keys)
        logs = np.bincount(keys, np.log2(np.abs(np.where(is_gap, 1, values))))
        found = np.flatnonzero(counts >= LEAST_ROWS)
        found = found[np.argsort(-counts[found], kind="stable")].astype(np.int64)
        units = np.exp2(np.clip(logs[found] / counts[found], -1000, 1000))
        return cls(found // 2, np.where(found % 2, 0.0, units))

    @cached_property
    def columns(self) -> NDArray[np.intp]:
        return np.unique(self.sources).astype(np.intp)

    @cached_property
    def _inputs(self) -> NDArray[np.int32]:
        """For each column, the inputs of its value and its gap, or -1. The last row has none."""
        inputs = np.full((self.sources.max() + 2, 2), -1, np.int32)
        inputs[self.sources, (self.units == 0).astype(np.intp)] = np.arange(len(self))
        return inputs

    def encode(self, table: Table) -> csr_array:
        """(rows, inputs). A gap in a column that had none in training counts as 0."""
        cells = _nonzeros(table, self.columns)
        values = cells.data.astype(np.float64, copy=False)
        is_gap = np.isnan(values)
        places = 2 * np.minimum(cells.indices, len(self._inputs) - 1, dtype=np.intp) + is_gap
        inputs = self._inputs.take(places)
        kept = np.flatnonzero((inputs >= 0) & (values != 0))
        inputs, values, is_gap = inputs[kept], values[kept], is_gap[kept]
        _refuse_infinity(table, self.sources[inputs], values)
        units = self.units[inputs]
        values[is_gap] = units[is_gap] = 1
        index_type = np.int32 if len(kept) < 2**31 else np.int64
        starts = np.searchsorted(kept, cells.indptr).astype(index_type)
        encoded = csr_array((_bend(values, units), inputs, starts), (table.n_rows, len(self)))
        encoded.sort_indices()
        return encoded


def _bend(values: Floats, units: Floats) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        scores = (values / units).clip(-1e9, 1e9)
    large = np.flatnonzero(np.abs(scores) > LINEAR_UP_TO)
    sizes = LINEAR_UP_TO * (1 + np.log(np.abs(scores[large]) / LINEAR_UP_TO))
    scores[large] = np.copysign(sizes, scores[large])
    return scores.astype(np.float32)


def _refuse_infinity(table: Table, sources: NDArray[np.integer], values: Floats) -> None:
    if (is_infinite := np.isinf(values)).any():
        raise table.infinity_in(sources[is_infinite.argmax()])


def _nonzeros(table: Table, columns: NDArray[np.intp]) -> csr_array:
    """A matrix of the table's shape, in which at least these columns are right."""
    cells = table.container.nonzeros(columns)
    if cells is not None:
        return cells
    parts = np.array_split(
        columns, min(1 + len(columns) * table.n_rows // BLOCK_CELLS, len(columns))
    )
    cells = hstack([csr_array(_dense_cells(table, part)) for part in parts], "csr")
    shape = table.n_rows, table.n_columns
    return csr_array((cells.data, columns[cells.indices], cells.indptr), shape)


def _dense_cells(table: Table, columns: NDArray[np.intp]) -> Floats:
    block = table.container.block(columns)
    if block is not None:
        return block
    kind = NumberColumn()
    numbers = [kind.numbers(table, j, MISSING_WORDS) for j in columns.tolist()]
    return np.array(numbers, np.float64).T
