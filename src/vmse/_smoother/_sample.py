"""Rows merged into weighted points, and the leave-one-out loss on them."""

from typing import NamedTuple

import numpy as np

# Below this, 1 - leverage is mostly rounding error.
_LEAST_SLACK = 1e-6


class Sample(NamedTuple):
    """Weighted points with standardised targets, sorted by their first coordinate."""

    points: np.ndarray  # (n, n_columns)
    weights: np.ndarray  # (n,)
    means: np.ndarray  # (n,) the mean target of the rows at the point
    scatter: np.ndarray  # (n,) their variance about that mean
    left_out: np.ndarray  # (n,) the weight that leaving out one observation removes

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(*(field[rows] for field in self))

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


class Observations(NamedTuple):
    """The distinct (x, y) rows, in the user's units, sorted by x."""

    distinct: Sample
    point_starts: np.ndarray  # Where each run of equal x begins in `distinct`.
    point_of_row: np.ndarray  # For each given row, the number of its run.


def run_starts(rows: np.ndarray) -> np.ndarray:
    """Find where each run of equal rows begins."""
    return np.flatnonzero(np.concatenate([[True], (rows[1:] != rows[:-1]).any(axis=1)]))


def label_runs(starts: np.ndarray, length: int) -> np.ndarray:
    return np.repeat(np.arange(len(starts)), np.diff(starts, append=length))


def collect_observations(X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Observations:
    """Sort and merge rows, so that neither their order nor repeating for weighting matters."""
    order = np.argsort(X[:, 0])
    if (np.diff(X[order, 0]) == 0).any():
        order = np.lexsort((y, *X.T[::-1]))
    X, y, weights = X[order], y[order], weights[order]
    point_of_row = np.empty_like(order)
    point_of_row[order] = label_runs(run_starts(X), len(y))

    starts = run_starts(np.column_stack([X, y]))
    X, y, weights = X[starts], y[starts], np.add.reduceat(weights, starts)
    point_starts = run_starts(X)
    left_out = _weight_of_one_observation(weights, point_starts)
    distinct = Sample(X, weights, y, np.zeros_like(y), left_out)
    return Observations(distinct, point_starts, point_of_row)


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
