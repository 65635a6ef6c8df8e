"""A few nodes that stand for many points on a line, in kernel sums at any distance."""

import numpy as np
from numpy.polynomial import chebyshev

from vmse._smoother._sample import label_runs, run_starts

# With cells of these sizes, a polynomial through the nodes matches the kernel to rounding.
_N_NODES = 12
_WIDEST_CELL = 0.25
_GROWTH = 1.25
_LEAST_GAP = 1.0

_NODES = chebyshev.chebpts2(_N_NODES)
_MOMENTS_TO_NODES = np.linalg.inv(chebyshev.chebvander(_NODES, _N_NODES - 1))


def condense(positions: np.ndarray, charges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Replace each crowded cell of sorted positions, and their rows of charges, by its nodes."""
    starts = _cell_starts(positions)
    sizes = np.diff(starts, append=len(positions))
    low, high = positions[starts], positions[starts + sizes - 1]
    crowded = (sizes > _N_NODES) & (high > low)
    if not crowded.any():
        return positions, charges
    half = np.where(crowded, high - low, 1) / 2
    local = (positions - np.repeat(low, sizes)) / np.repeat(half, sizes) - 1
    moments = np.empty((len(charges), crowded.sum(), _N_NODES))
    previous, current = local, np.ones_like(local)
    for degree in range(_N_NODES):
        moments[..., degree] = np.add.reduceat(charges * current, starts, axis=1)[:, crowded]
        previous, current = current, 2 * local * current - previous

    kept = np.repeat(~crowded, sizes)
    nodes = low[crowded, None] + half[crowded, None] * (_NODES + 1)
    on_nodes = (moments @ _MOMENTS_TO_NODES).reshape(len(charges), -1)
    positions = np.concatenate([positions[kept], nodes.ravel()])
    order = np.argsort(positions)
    return positions[order], np.concatenate([charges[:, kept], on_nodes], axis=1)[:, order]


def _cell_starts(positions: np.ndarray) -> np.ndarray:
    """Cells shrink towards each gap, since a distant query sees only the points at its edge."""
    firsts = np.flatnonzero(np.diff(positions, prepend=-np.inf) > _LEAST_GAP)
    lasts = np.append(firsts[1:], len(positions)) - 1
    cluster = label_runs(firsts, len(positions))
    depth = np.minimum(
        positions - positions[firsts][cluster], positions[lasts][cluster] - positions
    )
    shell = np.log(depth.clip(1e-300, _LEAST_GAP)) / np.log(_GROWTH)
    return np.union1d(
        *(run_starts(np.floor(key)[:, None]) for key in (shell, positions / _WIDEST_CELL))
    )
