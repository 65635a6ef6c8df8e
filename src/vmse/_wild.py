"""Tells a few wild values, such as typing mistakes, from a long tail."""

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats

FEW = 10  # So many values are evidence, however far out they lie.
GAP = 4.0  # A wild value is this many times as far from the median as the one before it.


def tame_range(ordered: Floats, gap: float = GAP) -> tuple[float, float]:
    """The least and the greatest of the sorted values that are not wild."""
    if len(ordered) < 2 * FEW:
        return ordered[0], ordered[-1]
    middle = ordered[len(ordered) // 2] / 2
    ends = ordered[:FEW][::-1], ordered[-FEW:]
    # Halved, so that no difference overflows.
    distances = np.abs(np.array(ends) / 2 - middle)
    counts = count_wild(distances, gap, distances[:, 0].max())
    low, high = (end[-1 - n_wild] for end, n_wild in zip(ends, counts, strict=True))
    return low, high


def count_wild(distances: Floats, gap: float = GAP, least: float = 0.0) -> NDArray[np.intp]:
    """In each increasing row, how many lie beyond a gap. None is measured from below `least`."""
    before = np.maximum(distances[:, :-1], least)
    is_gap = (distances[:, 1:] / gap > before) & (before > 0)
    return np.count_nonzero(is_gap.cumsum(axis=1), axis=1)
