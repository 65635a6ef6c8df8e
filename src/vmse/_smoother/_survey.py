"""A cheap look at the data that tells the search for sigma how fine to go, and on what."""

from typing import NamedTuple

import numpy as np

from vmse._smoother._features import spread_rows
from vmse._smoother._sample import Sample, run_starts

_MOST_CELLS = {1: 2**16, 2: 2**13}
_MOST_SCATTERED_POINTS = 1500
_FINEST_SHARE_OF_SPREAD = 2**-8  # For several columns.


class Level(NamedTuple):
    width: float
    cells: Sample
    error: float  # The leave-one-out error of predicting by cell means, per unit of weight.


class Survey:
    """Cell means on grids of doubling width.

    The best grid shows the scale of the finest structure, even where every wider kernel sees
    only noise, and its error is a mark that a good smoother should beat.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._levels = []
        cells, width = sample, _finest_width(sample.points)
        while True:
            cells = _merge_cells(cells, width)
            error = cells.squared_error(cells.means, 1 / cells.weights) / cells.weights.sum()
            self._levels.append(Level(width, cells, float(error)))
            if width > np.abs(cells.points).max():
                break
            width *= 2
        self.width, _, self.error = min(self._levels[::-1], key=lambda level: level.error)

    def stand_in(self, widest: float, fewest: float) -> tuple[Sample, float]:
        """Return a smaller sample to search on, and the width of its cells (0 if unmerged)."""
        n_points, n_columns = self._sample.points.shape
        if n_columns not in _MOST_CELLS:
            rows = spread_rows(n_points, max(_MOST_SCATTERED_POINTS, int(fewest)))
            return self._sample.take(rows), 0.0
        most = max(_MOST_CELLS[n_columns], fewest)
        chosen = self._sample, 0.0
        for width, cells, _ in self._levels:
            too_coarse = width > widest or len(cells.weights) < fewest
            if too_coarse and len(chosen[0].weights) <= most:
                break
            chosen = cells, width
        return chosen


def _finest_width(points: np.ndarray) -> float:
    if points.shape[1] > 1 or len(points) == 1:
        return _FINEST_SHARE_OF_SPREAD
    stride = len(points) // _MOST_CELLS[1] + 1
    return max(float(np.median(np.diff(points[::stride, 0]))), 1e-15)


def _merge_cells(sample: Sample, width: float) -> Sample:
    corners = np.floor(sample.points / width)
    if sample.points.shape[1] == 1:
        return sample.merge(run_starts(corners))
    order = np.lexsort(corners.T[::-1])
    return sample.take(order).merge(run_starts(corners[order]))
