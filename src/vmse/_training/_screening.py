"""A first guess at which columns of a wide table matter.

Given hundreds of idle columns, a network memorises the rows before it finds the few that count.
"""

import numpy as np

from vmse._networks import Floats
from vmse._sgd import Counts
from vmse._training._problem import Problem

WIDE = 80  # Narrower tables are not screened.
N_BINS = 6
MAX_ROWS = 4000
MAX_OUTPUTS = 16
CHANCE = 2.5  # Standard deviations of the score that luck can explain.
CERTAIN = 8.0  # More than that, and the column surely matters; all such columns are treated alike.


def screen(problem: Problem, counts: Counts, wanted: bool) -> Floats:
    """A factor of mean 1 on each column's learning rate: (members, columns).

    It grows with how far the target's mean differs between bins of the column. Each member goes
    by its own rows, so that nothing leaks from those that judge it.
    """
    layout, training = problem.layout, problem.training
    sources, columns = np.unique(layout.sources, return_inverse=True)
    if len(sources) < WIDE or not wanted:
        return np.ones((len(counts), len(sources)))
    rows = slice(None, None, 1 + training.n_rows // MAX_ROWS)
    table = training.table[rows, : len(columns)]
    is_rank = np.arange(len(columns)) < len(layout.hat_levels)
    is_code = np.arange(len(columns)) >= layout.n_dense
    bins = np.where(is_rank, ((table + 0.5) * N_BINS).clip(0, N_BINS - 1), table > 0)
    bins = np.where(is_code, table % N_BINS, bins).astype(np.int8)

    weights = counts[:, rows] * training.row_weights[rows]
    nothing = np.zeros((len(table), problem.loss.n_outputs))
    targets = problem.loss.residuals(nothing, training.targets[rows])[:, :MAX_OUTPUTS]
    totals = weights.sum(axis=1)[:, None, None] + 1e-300
    pulls = weights[:, None] * (targets.T - (weights @ targets)[:, :, None] / totals)
    variances = (pulls**2).sum(axis=2) / ((weights**2).sum(axis=1, keepdims=True) + 1e-300)

    chi_squared, n_bins = np.zeros((2, len(counts), len(columns)))
    for which in range(N_BINS):
        is_in = (bins == which).astype(np.float64)
        sizes = weights**2 @ is_in
        squares = (pulls @ is_in) ** 2 / (variances[:, :, None] + 1e-300)
        chi_squared += squares.mean(axis=1) / (sizes + 1e-300)
        n_bins += sizes > 0
    freedom = np.maximum(n_bins - 1, 1)
    evidence = np.zeros((len(sources), len(counts)))
    np.maximum.at(evidence, columns, ((chi_squared - freedom) / np.sqrt(2 * freedom) - CHANCE).T)
    factors = 1 + np.minimum(evidence.T / CERTAIN, 1) ** 2 * len(sources) / 20
    return factors / factors.mean(axis=1, keepdims=True)
