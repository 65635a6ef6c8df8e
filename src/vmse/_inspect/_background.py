"""The default background: each column's quantiles, matched at random with the others'."""

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Singles
from vmse._table._encoder import Encoder
from vmse._table._layout import RowLayout

N_ROWS = 48
SAMPLED_ROWS = 16 * N_ROWS


def summarise(training: Examples, layout: RowLayout) -> Singles:
    """(N_ROWS, inputs). A column's inputs stay together, and nothing ties it to another column."""
    ends, rng = np.cumsum(training.row_weights), np.random.default_rng(0)
    marks = (np.arange(SAMPLED_ROWS) + rng.uniform(size=SAMPLED_ROWS)) / SAMPLED_ROWS
    inputs = training.inputs[np.searchsorted(ends, marks * ends[-1])]
    used, columns = np.unique(layout.sources, return_inverse=True)
    # A column's inputs rise together, so their sum sorts it. Its missing values come last.
    gains = np.ones(len(columns))
    gains[: layout.n_dense][layout.noise_scales == 0] = 100
    order = np.argsort(columns, kind="stable")
    firsts = np.searchsorted(columns[order], np.arange(len(used)))
    keys = np.add.reduceat((inputs * gains).T[order], firsts)
    places = (_shuffled_shares(len(used)) * SAMPLED_ROWS).astype(np.intp)
    rows = np.take_along_axis(np.argsort(keys, axis=1), places.T, axis=1)
    return np.take_along_axis(inputs, rows[columns].T, axis=0)


def guess_summary(encoder: Encoder) -> Singles:
    """For format 1, which kept only the knots, and the order of the levels by frequency."""
    layout, scales = encoder.layout, encoder.scales
    shares = _shuffled_shares(len(scales) + len(layout.category_rows))
    summary = np.zeros((N_ROWS, len(layout.sources)), np.float32)
    n_distinct = 1 + np.count_nonzero(np.diff(scales.knots), axis=1)
    places = (shares[:, : len(scales)] * n_distinct).astype(np.intp)
    scales.write(scales.knots[np.arange(len(scales)), places], summary)
    # Zipf's law: level i has about 1 / i of the commonest's share.
    levels = np.floor(layout.category_rows ** shares[:, len(scales) :])
    summary[:, layout.n_dense :] = np.cumsum(layout.category_rows) - layout.category_rows + levels
    return summary


def _shuffled_shares(n_columns: int) -> NDArray[np.float64]:
    """(N_ROWS, columns): the middles of equal parts of 0 to 1, in an order for each column."""
    middles = np.tile((np.arange(N_ROWS)[:, None] + 0.5) / N_ROWS, n_columns)
    return np.random.default_rng(0).permuted(middles, axis=0)
