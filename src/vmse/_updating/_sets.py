"""Keeps a classifier's sets honest, by rows that were scored before they were learned."""

import numpy as np

from vmse._networks import Floats
from vmse._uncertainty import Sets, Unseen
from vmse._uncertainty._sets import MISSES, OWN_ROWS, cautious_misses, of_truth
from vmse._updating._tally import EDGES, bins_of, levels_of


def count_scores(sets: Sets, shares: Floats, memory: float) -> Floats:
    """(classes, bins), as so many rows would give these sets, if classes have these shares."""
    lines = np.tile(sets.overall, (len(shares), 1)) if sets.by_class is None else sets.by_class.T
    below = np.array([np.interp(EDGES, np.maximum.accumulate(own), sets.misses) for own in lines])
    below[:, 0], below[:, -1] = 0, 1
    return np.diff(below).clip(0) * (shares * min(memory, sets.n_rows))[:, None]


def update_sets(
    old: Sets, scores: Floats, unseen: Unseen, shares: Floats, memory: float
) -> tuple[Sets, Floats]:
    """`scores` are as from `count_scores`. Also returns the next."""
    probabilities, weights, labels = of_truth(unseen)
    scores = scores * min(1, memory * shares.sum() / (scores.sum() + 1e-300))
    np.add.at(scores, (labels, bins_of(probabilities)), weights)
    overall = _thresholds(scores.sum(axis=0))
    # A rare class goes by the others, in proportion to its share.
    by_class = np.maximum(np.outer(overall, shares / (shares.max() + 1e-300)), 1e-300)
    for k in np.flatnonzero(scores.sum(axis=1) >= OWN_ROWS):
        by_class[:, k] = _thresholds(scores[k])
    return Sets(MISSES, overall, by_class, old.n_rows + len(labels)), scores


def _thresholds(counts: Floats) -> Floats:
    """One more row counts as the worst, which makes the levels conformal."""
    misses = cautious_misses(counts.sum() + 1)
    return np.interp(misses, levels_of(np.append(counts[0] + 1, counts[1:]) + 1e-12), EDGES)
