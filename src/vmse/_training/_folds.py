"""Decides which rows each member trains on."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._sgd import Counts, Seeds, draw_bootstraps

N_TWINS = 2
LEAST_FOLDS = 4


def draw_counts(
    seeds: Seeds, strata: NDArray[Any], groups: NDArray[np.intp] | None, bootstrap: bool
) -> Counts:
    """How often each member sees each row. A group's rows come and go together.

    Among enough members, the last two see the same rows as the first two. How far such twins
    disagree on unseen rows tells how much a bag gains by averaging.
    """
    if len(seeds) >= N_TWINS + LEAST_FOLDS and not bootstrap:
        counts = _draw_counts(seeds[:-N_TWINS], strata, groups, bootstrap)
        return np.concatenate([counts, counts[:N_TWINS]])
    return _draw_counts(seeds, strata, groups, bootstrap)


def draw_folds(seeds: Seeds, strata: NDArray[Any], groups: NDArray[np.intp] | None) -> Counts:
    """With a fold for each member, however few they are, so that every row is left out."""
    counts = _leave_out_folds(seeds, strata if groups is None else np.bincount(groups), 2)
    return counts if groups is None else np.ascontiguousarray(counts[:, groups])


def _draw_counts(
    seeds: Seeds, strata: NDArray[Any], groups: NDArray[np.intp] | None, bootstrap: bool
) -> Counts:
    n_units = len(strata) if groups is None else int(groups.max()) + 1
    if bootstrap:
        counts = draw_bootstraps(seeds, n_units)
        # Among very few rows a bootstrap can draw them all, and leave none to judge by.
        counts[counts.all(axis=1), 0] = 0
    else:
        counts = _leave_out_folds(seeds, strata if groups is None else np.bincount(groups))
    return counts if groups is None else np.ascontiguousarray(counts[:, groups])


def _leave_out_folds(seeds: Seeds, keys: NDArray[Any], least: int = LEAST_FOLDS) -> Counts:
    """Each member leaves out one fold. Units with like keys are dealt to different folds."""
    n_units = len(keys)
    n_folds = min(max(len(seeds), least) if len(seeds) <= 16 else 8, n_units)
    counts = np.empty((len(seeds), n_units), np.uint8)
    folds = np.empty(n_units, np.uint8)
    hands = np.tile(np.arange(n_folds, dtype=np.uint8), (-(-n_units // n_folds), 1))
    for first in range(0, len(seeds), n_folds):
        rng = np.random.default_rng(seeds[first])
        shuffled = rng.permutation(n_units)
        order = shuffled[np.argsort(keys[shuffled], kind="stable")]
        folds[order] = rng.permuted(hands, axis=1).ravel()[:n_units]
        members = counts[first : first + n_folds]
        members[:] = folds != np.arange(len(members))[:, None]
    return counts
