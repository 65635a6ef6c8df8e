"""A Gaussian kernel's width for each column, and its ridge, by marginal likelihood.

The model is kernel ridge regression of the centred targets. Its kernel is
exp(-Σ (difference / width)² / 2), and a row adds ridge / weight to the diagonal, where the
weights are scaled to a mean of 1.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import lsq_linear
from scipy.spatial.distance import cdist

_LOG_WIDTH_RANGE = np.log([1e-3, 1e6])  # In standard deviations of the column.
_WIDEST_START = 1e3
_MOST_RIDGE = 100.0
_LEAST_RIDGE_PER_ROW = 1e-16  # Below this, rounding can defeat a Cholesky factorisation.
_PRIOR_PRECISION = 0.002  # Of each log width; it keeps Newton's steps defined.
_LONGEST_STEPS = 1.0, 4.0  # In a log width and in the log ridge.
_LEAST_GAIN = 2e-4  # In log likelihood for each row.
# Where to start: a width, as a multiple of the root of the number of columns, and a ridge.
_SMOOTH, _NOISELESS, _ROUGH = (1.5, 1e-3), (1.0, 1e-12), (0.4, 1e-2)
# Each stage goes on from the last one's best: its most rows, most steps, and fresh starts.
_STAGES = ((128, 30, (_SMOOTH, _NOISELESS, _ROUGH)), (350, 12, (_ROUGH,)), (1000, 7, ()))


class Widths(NamedTuple):
    widths: np.ndarray  # (n_columns,) in the units of the points
    ridge: float


def gaussian_kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The kernel of unit width between two sets of points."""
    return kernel_of_squares(cdist(left, right, "sqeuclidean"))


def kernel_of_squares(squares: np.ndarray) -> np.ndarray:
    """Turn squared distances into kernel values, in place."""
    squares *= -0.5
    # The floor keeps later products clear of subnormal numbers, which are slow.
    return np.exp(np.maximum(squares, -150, out=squares), out=squares)


def tune_widths(
    points: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    start: np.ndarray | None = None,
    least_ridge: float = 1e-14,
) -> Widths:
    """Find the likeliest widths and ridge for points (n, columns) and targets (n, outputs).

    At most 1,000 rows are used. `start` holds widths to try beside the usual starts. A column
    that does not matter gets a huge width. Merge copies of a row beforehand: they would pass for
    proof that the targets have no noise.
    """
    weights = np.ones(len(points)) if weights is None else weights / weights[weights > 0].mean()
    least_for_all_rows = _LEAST_RIDGE_PER_ROW * len(points)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights > 0))[: _STAGES[-1][0]]
    points, targets, weights = points[rows], targets.reshape(len(points), -1)[rows], weights[rows]
    varies = np.ptp(points, axis=0) > 0
    spread = np.where(varies, points.std(axis=0), 1)
    widths = spread * np.exp(_LOG_WIDTH_RANGE[1])
    targets = targets[:, np.ptp(targets, axis=0) > 0]
    if not (varies.any() and targets.size):
        return Widths(widths, 1.0)
    points = ((points - points.mean(axis=0)) / spread)[:, varies]
    targets = targets - np.average(targets, axis=0, weights=weights)
    targets /= np.abs(targets).max(axis=0)

    n_rows, n_columns = points.shape
    best = [] if start is None else [np.append(start[varies] / spread[varies], _SMOOTH[1])]
    for size, steps, fresh in _STAGES:
        likelihood = _Likelihood(points[:size], targets[:size], weights[:size])
        starts = [np.append([width * n_columns**0.5] * n_columns, ridge) for width, ridge in fresh]
        # More rows may need a column that fewer did not, and at a huge width it has no slope.
        best = [np.minimum(values, _WIDEST_START) for values in best]
        found = [
            _descend(likelihood, np.log(values), steps, least_ridge) for values in best + starts
        ]
        best = [np.exp(min(found, key=lambda pair: pair[0])[1])]
        if size >= n_rows:
            break
    widths[varies] = spread[varies] * best[0][:-1]
    return Widths(widths, max(float(best[0][-1]), least_for_all_rows))


class _Likelihood:
    """The negative log posterior of the log widths and log ridge, at each output's best scale."""

    def __init__(self, points: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        self.points, self._targets, self._weights = points, targets, weights
        self._usual = np.log(2 * points.shape[1] ** 0.5)

    def loss(self, logs: np.ndarray) -> float:
        self._scaled = self.points / np.exp(logs[:-1])
        self._ridges = np.exp(logs[-1]) / self._weights
        self._kernel = gaussian_kernel(self._scaled, self._scaled).T
        matrix = self._kernel.copy(order="F")
        np.einsum("ii->i", matrix)[:] += self._ridges
        self._factor, failed = lapack.dpotrf(matrix, lower=True, overwrite_a=True)
        if failed:
            return np.inf
        self._solved = lapack.dpotrs(self._factor, self._targets, lower=True)[0]
        self._energies = np.einsum("ij,ij->j", self._solved, self._targets)
        if self._energies.min() <= 0:
            return np.inf
        self._pull = np.append(logs[:-1] - self._usual, 0)
        fit = len(self.points) / 2 * np.log(self._energies).mean()
        prior = _PRIOR_PRECISION / 2 * self._pull @ self._pull
        return float(fit + np.log(self._factor.diagonal()).sum() + prior)

    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The gradient and the average-information matrix at the last `loss`."""
        x, kernel = self._scaled, self._kernel
        n_rows, n_outputs = self._targets.shape
        gradient = _PRIOR_PRECISION * self._pull
        curvature = _PRIOR_PRECISION * np.eye(len(gradient))
        powers = np.column_stack([np.ones(n_rows), x, x * x])
        for solved, energy in zip(self._solved.T, self._energies, strict=True):
            # Each column is the matrix's derivative in one parameter, times the solution.
            moves = np.column_stack(
                [_times_squares(x, kernel @ (solved[:, None] * powers)), self._ridges * solved]
            )
            slopes = solved @ moves
            whitened = lapack.dtrtrs(self._factor, moves, lower=True)[0]
            share = n_rows / (2 * energy * n_outputs)
            gradient -= share * slopes
            curvature += share * (whitened.T @ whitened - np.outer(slopes, slopes) / energy)
        inverse = lapack.dpotri(self._factor, lower=True, overwrite_c=True)[0]
        gradient[-1] += inverse.diagonal() @ self._ridges / 2
        inverse *= kernel
        np.fill_diagonal(inverse, 0)
        # Only the lower triangle is filled, which halves the trace as the formula asks.
        gradient[:-1] += _times_squares(x, inverse @ powers).sum(axis=0)
        return gradient, curvature


def _times_squares(x: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Σⱼ Aᵢⱼ (xᵢ − xⱼ)² for each column of x, from the products of A with 1, x and x²."""
    ones, firsts, seconds = np.split(products, [1, 1 + x.shape[1]], axis=1)
    return x * x * ones - 2 * x * firsts + seconds


def _descend(
    likelihood: _Likelihood, logs: np.ndarray, steps: int, least_ridge: float
) -> tuple[float, np.ndarray]:
    """Take bounded Newton steps, and return the loss and place reached.

    Unlike a line search, these survive the rounding noise of a likelihood with a tiny ridge.
    """
    n_rows, n_columns = likelihood.points.shape
    low, high = np.array([*[_LOG_WIDTH_RANGE] * n_columns, np.log([least_ridge, _MOST_RIDGE])]).T
    longest = np.repeat(_LONGEST_STEPS, [n_columns, 1])
    logs = logs.clip(low, high)
    while (loss := likelihood.loss(logs)) == np.inf and logs[-1] < high[-1]:
        logs[-1] = min(logs[-1] + 2, high[-1])
    for _ in range(steps if loss < np.inf else 0):
        gradient, curvature = likelihood.derivatives()
        values, vectors = np.linalg.eigh(curvature)
        roots = np.sqrt(values.clip(_PRIOR_PRECISION))
        model, wanted = (vectors * roots).T, -gradient @ vectors / roots
        for damping, reach in (1, longest), (0.5, 0.3 * longest), (0.15, 0.1 * longest):
            bounds = np.maximum(low - logs, -reach), np.minimum(high - logs, reach)
            step = lsq_linear(model, damping * wanted, bounds, method="bvls").x
            if (trial := likelihood.loss(logs + step)) < loss:
                break
        else:
            break
        gain, loss, logs = loss - trial, trial, logs + step
        if gain < _LEAST_GAIN * n_rows:
            break
    return loss, logs
