"""Finds the columns and the scales at which the target has sharp detail.

Most fine hats learn only noise, and end training before the interactions are learned.
"""

import numpy as np

from vmse._networks import Floats

LEVELS = 10
MOST_OUTPUTS = 8
LUCKY, SURE = 1.0, 4.0  # In standard errors.
NEIGHBOURS = (0.5, 1.0, 1.0, 0.5)  # A level of hats also fits the steps of the levels about it.


def detail_evidence(ranks: np.ndarray, residuals: Floats, weights: Floats) -> Floats:
    """From 0 to 1 for each rank and level of hats: how surely the residuals vary at that scale.

    It tests whether the two halves of each cell differ by more than their rows' noise would.
    """
    n_ranks, n_cells = ranks.shape[1], 2**LEVELS
    cells = ((ranks + 0.5) * n_cells).astype(np.intp).clip(0, n_cells - 1)
    cells += n_cells * np.arange(n_ranks)
    pulls = residuals[:, :MOST_OUTPUTS] * weights[:, None]
    squares = np.square(pulls).sum(axis=1)
    # A cell's few rows tell their own noise poorly.
    parts = weights, 0.7 * squares + 0.3 * squares.mean(), *pulls.T
    totals = np.array(
        [np.bincount(cells.ravel(), part.repeat(n_ranks), n_ranks * n_cells) for part in parts]
    ).reshape(len(parts), n_ranks, n_cells)
    sizes = np.linalg.svd(pulls.T @ pulls, compute_uv=False)
    freedom = max(int(np.count_nonzero(sizes > 1e-4 * sizes[0])), 1)
    scores = np.empty((n_ranks, LEVELS))
    for level in reversed(range(LEVELS)):
        left, right = totals[..., ::2], totals[..., 1::2]
        totals = left + right
        of_left, of_right = right[0] / (totals[0] + 1e-300), left[0] / (totals[0] + 1e-300)
        seen = np.square(of_left * left[2:] - of_right * right[2:]).sum(axis=0)
        expected = of_left**2 * left[1] + of_right**2 * right[1]
        error = np.sqrt(2 / freedom * np.square(expected).sum(axis=1))
        scores[:, level] = (seen - expected).sum(axis=1) / (error + 1e-300)
    padded = np.pad(scores, ((0, 0), (1, 2)), "edge")
    pooled = sum(share * padded[:, at : at + LEVELS] for at, share in enumerate(NEIGHBOURS))
    return np.clip((pooled / np.linalg.norm(NEIGHBOURS) - LUCKY) / (SURE - LUCKY), 0, 1)
