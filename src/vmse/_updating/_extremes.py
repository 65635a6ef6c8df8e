"""Tells typing mistakes from rare large targets, of which one batch may have only one.

As in a fit, a few values are evidence. The stream keeps the orders of magnitude of those few.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from vmse._inspect._background import guess_summary
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._table._scales import power_of_two_near
from vmse._updating._targets import Targets
from vmse._wild import FEW, count_wild


def usual_rows(model: Model[Any, Any]) -> tuple[Examples, NDArray[np.int32]]:
    """Made up from each column's quantiles, and their places."""
    summary = guess_summary(model.encoder) if model.summary is None else model.summary
    n_sparse = model.encoder.layout.n_sparse
    blank = csr_array((len(summary), n_sparse), dtype=np.float32) if n_sparse else None
    return Examples.of(summary, sparse=blank), np.arange(len(summary), dtype=np.int32)


def guess_extremes(model: Model[Any, Any], targets: Targets) -> Floats:
    """From the model's quantiles for usual rows: (FEW, outputs)."""
    miss = min(2 / model.uncertainty.n_rows, 0.1)
    y = model.quantiles(*usual_rows(model), np.array([miss, 1 - miss]))
    farthest = abs(y / 2 - _centres(targets)[:, None] / 2).max(axis=(0, 2))
    return np.tile(_rounded_up(farthest), (FEW, 1))


def tame(
    y: Floats, extremes: Floats | None, targets: Targets, n_rows: int
) -> tuple[Floats, Floats]:
    """`y` without its wild values, and the next `extremes`, after so many rows."""
    centres = _centres(targets)
    if len(y) > n_rows and targets.kind == "numbers":
        centres = np.quantile(y, 0.5, axis=0, method="lower")
    earlier = np.zeros((FEW, y.shape[1])) if extremes is None else extremes
    halves = np.sort(np.vstack([earlier, abs(y / 2 - centres / 2)]), axis=0)[-FEW:]
    if n_rows + len(y) >= 2 * FEW:
        with np.errstate(over="ignore"):
            reaches = 2 * halves[-1 - count_wild(halves.T), np.arange(y.shape[1])]
            is_cut = reaches < 2 * halves[-1]
            y = np.where(is_cut, y.clip(centres - reaches, centres + reaches), y)
    return y, _rounded_up(halves)


def _centres(targets: Targets) -> Floats:
    """0 if that is within the spread, so that zeros cannot make the other values look far."""
    is_apart = (abs(targets.means) > targets.deviations) & (targets.kind == "numbers")
    return targets.means * is_apart


def _rounded_up(sizes: Floats) -> Floats:
    """To a power of two, which gives no target away."""
    below = power_of_two_near(np.minimum(sizes, 2.0**1022))
    return below * (sizes > 0) * (1 + (below < sizes))
