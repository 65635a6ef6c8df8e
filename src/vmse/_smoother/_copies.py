"""Finding rows that are copies but for a little jitter.

Copies vouch for each other, so leave-one-out would pass a curve through all of them. They show as
a plateau in the number of neighbours within a growing distance, which among ordinary rows at least
keeps pace with the distance. Everything here is in spreads of x and deviations of y.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from vmse._smoother._sample import spread_rows

_N_PROBES = 48
_FEWEST_GROUPS = 10
_MOST_COPIES = 200
_MOST_JITTER = 0.3
_PLATEAU = 3.0  # How much further away the next third of the neighbours must be.
_EVIDENCE = 18.0  # Chance gives n neighbours a plateau of ratio r about once in r**n times.
_N_LINKS = 8
_FEW_TARGETS = 10
_Y_STRETCH = 100.0
_Y_JITTER = 0.01


def label_near_copies(points: np.ndarray, y: np.ndarray) -> np.ndarray | None:
    """Give copies among distinct, sorted rows the same label. None means that there are none."""
    n_rows = len(y)
    seen = _slabs(n_rows, max(2500, int(25 * points.shape[1] * n_rows**0.5)))
    probes = seen[spread_rows(len(seen), _N_PROBES)]
    x_distances = cdist(points[probes], points[seen], "chebyshev")
    y_distances = np.abs(y[probes, None] - y[seen])
    for stretch in _stretches(y[seen]):
        if radius := _find_jitter(np.maximum(x_distances, stretch * y_distances)):
            labels = _link(np.column_stack([points, stretch * y]), radius)
            labels = _part_replicates(labels, points, y)
            if labels.max() + 1 < n_rows and not _are_held_values(labels, points[:, 0]):
                return labels
    return None


def _slabs(n_rows: int, most: int) -> np.ndarray:
    """About `most` rows in long runs, so that each keeps its neighbours."""
    return np.flatnonzero(np.arange(n_rows) // (most // 5) % -(-n_rows // most) == 0)


def _stretches(y: np.ndarray) -> tuple[float, ...]:
    """How much y should count in distances. Equal targets say more the finer they are recorded."""
    gaps = np.diff(np.unique(y))
    if len(gaps) < _FEW_TARGETS:
        return (0.0,)
    is_rounded = gaps.min() > 0.1 * np.median(gaps)
    return (1.0,) if is_rounded else (1.0, _Y_STRETCH)


def _find_jitter(distances: np.ndarray) -> float:
    """The distance at which the count of the probes' neighbours levels off, or 0."""
    n_probes, n_rows = distances.shape
    most = min(3 * min(n_rows // _FEWEST_GROUPS, _MOST_COPIES) // 2, n_rows - 1) * n_probes
    nearest = np.sort(np.partition(distances.ravel(), n_probes + most - 1)[: n_probes + most])
    nearest = nearest[n_probes:]  # Each probe is nearest to itself.
    counts = np.arange(2, 2 * most // 3)
    inner, outer = nearest[counts - 1], nearest[3 * counts // 2]
    ratios = outer / np.maximum(inner, 1e-100)
    found = (ratios > np.maximum(_PLATEAU, np.exp(_EVIDENCE / counts))) & (inner < _MOST_JITTER)
    if not found.any():
        return 0.0
    # The last plateau takes in every size of jitter. Its widest point is where the copies end.
    last = found & (counts > counts[found].max() / 1.5)
    best = np.where(last, ratios, 0).argmax()
    return float(min(np.sqrt(max(inner[best], 1e-12) * outer[best]), 3 * inner[best] + 1e-9))


def _link(rows: np.ndarray, radius: float) -> np.ndarray:
    tree = KDTree(rows, balanced_tree=False)
    distances, others = tree.query(rows, _N_LINKS, p=np.inf, distance_upper_bound=radius)
    starts, places = np.nonzero(np.isfinite(distances))
    links = coo_array((np.ones(len(starts)), (starts, others[starts, places])), (len(rows),) * 2)
    return connected_components(links, directed=False)[1]


def _part_replicates(labels: np.ndarray, points: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Where y differs far more than x does, the rows are separate measurements."""
    first = np.unique(labels, return_index=True)[1][labels]
    sizes = np.bincount(labels)
    x_moves = np.bincount(labels, np.abs(points - points[first]).max(axis=1))
    y_moves = np.bincount(labels, np.abs(y - y[first]))
    # A pair may lie close in x by chance, so each group is allowed the usual jitter.
    x_moves = np.maximum(x_moves, x_moves.sum() / max((sizes - 1).sum(), 1) * (sizes - 1))
    are_copies = y_moves <= _Y_JITTER * (sizes - 1) + 10 * x_moves
    return np.unique(np.where(are_copies[labels], first, np.arange(len(y))), return_inverse=True)[1]


def _are_held_values(labels: np.ndarray, positions: np.ndarray) -> bool:
    """Whether the groups follow each other without a gap, as the steps of a staircase do."""
    changes, gaps = np.diff(labels) != 0, np.diff(positions)
    ends = np.flatnonzero(changes[1:] & ~changes[:-1])
    in_turn = len(ends) and changes.sum() <= 1.05 * labels.max()
    return bool(in_turn and np.mean(gaps[ends + 1] < 3 * gaps[ends]) > 0.5)
