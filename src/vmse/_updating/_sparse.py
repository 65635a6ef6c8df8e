"""Sparse columns in a stream: how often each has been filled, and which have earned weights."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vmse._networks import Examples, Floats
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._table._sparse import FILLED, LEAST_ROWS, SparseInputs

Fills = NDArray[np.int64]  # For each column of X in turn, its rows with a value and with a gap.


def no_fills(encoder: Encoder) -> Fills:
    """Empty if no column is sparse."""
    return np.zeros(2 * encoder.n_columns * (len(encoder.reader.kinds) < encoder.n_columns), int)


def guess_fills(encoder: Encoder, table: Table, n_rows: int) -> Fills:
    """By Zipf's law, since a fit keeps only their order. Rows have as many entries as `table`'s."""
    fills = no_fills(encoder)
    if inputs := encoder.sparse:
        shares = 1 / (np.arange(len(inputs)) + 10)
        rates = shares / shares.sum() * inputs.encode(table).nnz / table.n_rows
        fills[_keys(inputs)] = np.maximum(np.minimum(rates, FILLED) * n_rows, LEAST_ROWS)
    return fills


def admit_sparse(
    encoder: Encoder, table: Table, rows: NDArray[np.intp], fills: Fills
) -> tuple[SparseInputs | None, Fills]:
    """Counts these rows' entries. Inputs that have now had enough follow the old ones."""
    old = encoder.sparse
    if not len(fills):
        return old, fills
    columns = np.delete(np.arange(encoder.n_columns), list(encoder.reader.kinds))
    seen = SparseInputs.fit(table, columns, np.tile(rows, LEAST_ROWS))  # Even those of one row.
    if not seen:
        return old, fills
    keys, fills = _keys(seen), fills.copy()
    fills[keys] += np.bincount(seen.encode(table)[rows].indices, minlength=len(seen))
    is_new = fills[keys] >= LEAST_ROWS
    if old:
        is_new &= ~np.isin(keys, _keys(old))
    if not is_new.any():
        return old, fills
    sources, units = seen.sources[is_new], seen.units[is_new]
    if old:
        sources, units = np.append(old.sources, sources), np.append(old.units, units)
    return SparseInputs(sources, units), fills


def draw_entries(
    inputs: SparseInputs, rates: Floats, like: Examples, n_rows: int, rng: np.random.Generator
) -> csr_array:
    """Each input is filled by itself, at its rate, with values such as `like` has."""
    counts = rng.poisson(n_rows * rates[_keys(inputs)])
    places = np.arange(len(inputs), dtype=np.int32).repeat(counts)
    pool = (
        np.ones(1, np.float32) if like.sparse is None or not like.sparse.nnz else like.sparse.data
    )
    rows = rng.integers(n_rows, size=len(places), dtype=np.int32)
    return csr_array((rng.choice(pool, len(places)), (rows, places)), (n_rows, len(inputs)))


def _keys(inputs: SparseInputs) -> NDArray[np.int64]:
    return 2 * inputs.sources + (inputs.units == 0)
