"""Counts of shares between fixed edges, since any others would blur them a little each time."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from vmse._networks import Floats

EDGES = np.concatenate([[0], expit(np.linspace(-12, 12, 241)), [1]])


def bins_of(shares: Floats) -> NDArray[np.intp]:
    return np.searchsorted(EDGES[1:-1], shares, "right")


def levels_of(counts: Floats) -> Floats:
    """The share of the counts below each edge."""
    totals = np.append(0, np.cumsum(counts))
    return totals / totals[-1]
