"""Rows merged into weighted points, the leave-one-out loss on them, and fewer to search on."""

from typing import NamedTuple

import numpy as np

# Below this, 1 - leverage is mostly rounding error.
_LEAST_SLACK = 1e-6
_MOST_CELLS = {1: 2**16, 2: 2**13}  # By the number of columns.
_MOST_SCATTERED_POINTS = 1500
_FINEST_SHARE_OF_SPREAD = 2**-8  # For several columns.


class Sample(NamedTuple):
    """Weighted points with standardised targets, sorted by their first coordinate."""

    points: np.ndarray  # (n, n_columns)
    weights: np.ndarray  # (n,)
    means: np.ndarray  # (n,) the mean target of the rows at the point
    scatter: np.ndarray  # (n,) their variance about that mean
    left_out: np.ndarray  # (n,) the weight that leaving out one observation removes

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(*(field[rows] for field in self))

    def over(self, sigma: float | np.ndarray) -> "Sample":
        return self._replace(points=self.points / sigma)

    def merge(self, starts: np.ndarray) -> "Sample":
        """Replace each run of points, from one start to the next, by its centroid."""
        if len(starts) == len(self.weights):
            return self
        sizes = np.diff(starts, append=len(self.weights))
        weights = np.add.reduceat(self.weights, starts)
        shares = self.weights / np.repeat(weights, sizes)
        means = np.add.reduceat(shares * self.means, starts)
        squares = self.scatter + (self.means - np.repeat(means, sizes)) ** 2
        # Averaging offsets leaves tied points exactly where they were.
        firsts = self.points[starts]
        offsets = self.points - np.repeat(firsts, sizes, axis=0)
        return Sample(
            firsts + np.add.reduceat(shares[:, None] * offsets, starts),
            weights,
            means,
            np.add.reduceat(shares * squares, starts),
            np.add.reduceat(shares * self.left_out, starts),
        )

    def squared_error(self, fitted: np.ndarray, influence: np.ndarray | None = None) -> np.ndarray:
        """Sum weighted squared errors; with `influence`, those of leaving one out.

        `influence` is leverage per unit of weight. Both arrays have the points on their last axis.
        An observation that alone decides its fit is predicted by the overall mean, zero.
        """
        # In place, since this is most of the cost of trying many values of lam.
        squares = self.means - fitted
        squares *= squares
        squares += self.scatter
        if influence is not None:
            slack = influence * -self.left_out
            slack += 1
            alone = slack < _LEAST_SLACK
            np.copyto(squares, self.scatter + self.means**2, where=alone)
            slack[alone] = 1
            squares /= np.square(slack, out=slack)
        return squares @ self.weights

    def count_observations(self) -> float:
        return float(np.sum(self.weights / self.left_out))


class StandIn(NamedTuple):
    """A smaller sample to search on, and what plain cell means say about the data.

    The best cells show the scale of the finest structure, even where every wider kernel sees
    only noise, and their error is a mark that a good smoother should beat.
    """

    sample: Sample
    width: float  # Of the best cells.
    error: float  # Their leave-one-out error.
    finest: float  # The least sigma that they call for.
    narrowest: float  # The least sigma that `sample` can judge.


def choose_stand_in(sample: Sample, lam: float, fewest: float) -> StandIn:
    """Cell means for one or two columns, and a share of the points for more."""
    n_points, n_columns = sample.points.shape
    grids = {0.0: sample}
    errors: dict[float, float] = {}
    cells, width = sample, _FINEST_SHARE_OF_SPREAD
    if n_columns == 1 and n_points > 1:
        gaps = np.diff(sample.points[:: n_points // _MOST_CELLS[1] + 1, 0])
        width = max(float(np.median(gaps)), 1e-15)
    while not errors or width <= 2 * np.abs(cells.points).max():
        cells = grids[width] = _merge_cells(cells, width)
        errors[width] = cells.squared_error(cells.means, 1 / cells.weights) / cells.weights.sum()
        width *= 2
    best = min(reversed(errors), key=errors.__getitem__)
    finest = best / (4 * np.sqrt(lam))  # A large lam spreads each fit over sigma * sqrt(lam).
    if n_columns not in _MOST_CELLS:
        rows = spread_rows(n_points, max(_MOST_SCATTERED_POINTS, int(fewest)))
        return StandIn(sample.take(rows), best, float(errors[best]), finest, 0.0)
    sizes = {width: len(cells.weights) for width, cells in grids.items()}
    # Cells of a point or two save little, and blur a curve that has no noise.
    wanted = max(
        (w for w in grids if w <= finest / 2 and fewest <= sizes[w] <= n_points / 3), default=0.0
    )
    affordable = min(w for w in grids if sizes[w] <= max(_MOST_CELLS[n_columns], fewest))
    width = max(wanted, affordable)
    return StandIn(grids[width], best, float(errors[best]), finest, width)


def _merge_cells(sample: Sample, width: float) -> Sample:
    corners = np.floor(sample.points / width)
    if sample.points.shape[1] == 1:
        return sample.merge(run_starts(corners))
    order = np.lexsort(corners.T[::-1])
    return sample.take(order).merge(run_starts(corners[order]))


def spread_rows(n_rows: int, most: int) -> np.ndarray:
    """Pick rows in order, without the aliasing that a fixed stride meets on gridded data."""
    return np.sort(np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False))


class DistinctRows(NamedTuple):
    """The distinct (x, y) rows, in the user's units, sorted by x."""

    distinct: Sample
    point_starts: np.ndarray  # Where each run of equal x begins in `distinct`.
    place_of_row: np.ndarray  # Where each given row is in `distinct`.


def run_starts(rows: np.ndarray) -> np.ndarray:
    """Find where each run of equal rows begins."""
    return np.flatnonzero(np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)]))


def label_runs(starts: np.ndarray, length: int) -> np.ndarray:
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=length))


def collect_rows(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> DistinctRows:
    """Sort and merge rows, so that neither their order nor repeating for weighting matters."""
    order = np.argsort(X[:, 0])
    if (np.diff(X[order, 0]) == 0).any():
        order = np.lexsort((y, *X.T[::-1]))
    X, y, weights = X[order], y[order], weights[order]
    starts = run_starts(np.column_stack([X, y]))
    place_of_row = np.empty_like(order)
    place_of_row[order] = label_runs(starts, len(y))
    X, y, weights = X[starts], y[starts], np.add.reduceat(weights, starts)
    point_starts = run_starts(X)
    left_out = _weight_of_one_observation(weights, point_starts)
    distinct = Sample(X, weights, y, np.zeros_like(y), left_out)
    return DistinctRows(distinct, point_starts, place_of_row)


def merge_copies(collected: DistinctRows, labels: np.ndarray) -> DistinctRows:
    """Put the mean row in place of the distinct rows that share a label, counted from 0."""
    order = np.argsort(labels, kind="stable")
    means = collected.distinct.take(order).merge(run_starts(labels[order, None]))
    merged = collect_rows(means.points, means.means, means.weights)
    return merged._replace(place_of_row=merged.place_of_row[labels[collected.place_of_row]])


def _weight_of_one_observation(weights: np.ndarray, point_starts: np.ndarray) -> np.ndarray:
    """Decide whether copies of a row are separate observations or one heavier observation.

    Copies that vouch for each other would make leave-one-out interpolate. So they are separate
    only where the same x also has other targets and the weights can be counts, as with 0/1 data.
    """
    if weights.max() > 2**53 or (weights != weights.round()).any():
        return weights
    n_targets = np.diff(point_starts, append=len(weights))
    one_count = np.gcd.reduce(weights.astype(np.int64))
    return np.where(np.repeat(n_targets > 1, n_targets), one_count, weights)
