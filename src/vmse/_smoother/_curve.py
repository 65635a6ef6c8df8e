"""The fitted function: its values, their variances and its slopes at any points."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils import gen_batches

from vmse._smoother._features import Features, SigmaTooSmallError
from vmse._smoother._sample import Sample
from vmse._smoother._system import System
from vmse._smoother._windows import Shifted, span, whiten
from vmse._widths import kernel_of_squares

# Features lose their relative precision where the density is this far below its local peak.
_LEAST_DENSITY = 1e-5
_NEGLIGIBLE_SQUARED_DISTANCE = 100.0
_MOST_KERNEL_VALUES = 2**18
_MOST_SOLVED_VALUES = 2**22
# Dividing residuals by a smaller lam magnifies the solve's rounding past 1e-7.
_REFINE_BELOW = 1e-6


class Solved:
    """A system solved at one lam, with the workspace that variances need."""

    def __init__(self, system: System, lam: float) -> None:
        sample = system.sample
        too_coarse = SigmaTooSmallError(
            f"at lam={lam:g}, a rank of {system.width} does not bring the curve within "
            "0.001 standard deviations of y of the exact one"
        )
        try:
            self.shifted = Shifted(system.gram, lam)
        except np.linalg.LinAlgError:
            raise too_coarse from None
        self.lam, self.density = lam, system.density
        self.solution = solution = self.shifted.solve(system.right_side)
        noise, total = system.variance_grams
        self.roots, self.spreads = self.shifted.local_inverses(noise)
        # The influence is the leverage for each unit of weight.
        self.fitted, self.influence = system.evaluate_with_influence(solution, self.roots)
        self.df = float(self.influence @ sample.weights)
        self.df_variance = float(np.vdot(self.spreads, whiten(self.roots, total)))
        if system.audit and not system.audit.passes(solution, lam, self.df):
            raise too_coarse

        self.coefficients = self.fitted + (sample.means - self.fitted) / lam
        if lam < _REFINE_BELOW:
            gap = system.project(sample.weights * self.coefficients) - solution
            self.coefficients -= (1 - lam) * system.evaluate(self.shifted.solve(gap))


@dataclass(frozen=True)
class Curve:
    """A smoother with unit sigma and standardised targets.

    It is a ratio of two kernel sums. Near the data the features give them; elsewhere they are
    summed directly over the points.
    """

    lam: float
    points: np.ndarray  # (n, n_columns), sorted by the first column
    weights: np.ndarray  # (n,)
    means: np.ndarray  # (n,)
    coefficients: np.ndarray | None  # (n,) their average is the curve; None if not yet known
    features: Features
    mass: np.ndarray  # (n_features,) gives the denominator
    solution: np.ndarray  # (n_features,) gives the numerator

    @classmethod
    def of(cls, system: System, solved: Solved) -> Self:
        rows = system.sample.points, system.sample.weights, system.sample.means
        curve = cls(
            solved.lam, *rows, solved.coefficients, system.features, system.mass, solved.solution
        )
        vars(curve)["_solved"] = solved
        return curve

    @cached_property
    def _solved(self) -> Solved:
        """Far larger than the curve, so it is not stored: a loaded curve remakes it on demand."""
        sample = Sample(self.points, self.weights, self.means, 0 * self.means, self.weights)
        return Solved(System(sample, self.features), self.lam)

    @cached_property
    def _pulls(self) -> tuple[np.ndarray, np.ndarray]:
        return self.features.pulls(self.solution), self.features.pulls(self.mass)

    def evaluate(
        self, queries: np.ndarray, with_variance: bool = False, with_slopes: bool = False
    ) -> np.ndarray:
        """Return rows of values, of any variances under unit noise, and of any slopes."""
        order = np.argsort(queries[:, 0])
        queries = queries[order]
        results = np.empty((1 + with_variance + with_slopes * queries.shape[1], len(queries)))
        slopes = results[1 + with_variance :]
        far = np.ones(len(queries), dtype=bool)
        for rows, window, values in self.features.chunks(queries):
            local = span(window, self.features.width)
            density = values @ self.mass[local]
            near = density > _LEAST_DENSITY * np.abs(self.mass[local]).max()
            near &= self.features.represents(values)
            far[rows] = ~near
            density[~near] = 1
            results[0, rows] = values @ self.solution[local] / density
            if with_variance:
                whitened = values @ self._solved.roots[window].T
                variance = np.einsum("ij,ij->i", whitened @ self._solved.spreads[window], whitened)
                results[1, rows] = np.maximum(variance, 0) / density / density
            if with_slopes:
                above, below = ((values @ pulls[local]).T for pulls in self._pulls)
                slopes[:, rows] = (above - results[0, rows] * below) / density
        if far.any():
            averages = self._average_directly(queries[far], len(slopes))
            results[0, far], nearest, totals = averages[:3]
            slopes[:, far] = averages[3:]
            if with_variance:
                results[1, far] = self._variance_directly(queries[far], nearest, totals)
        unsorted = np.empty_like(results)
        unsorted[:, order] = results
        return unsorted

    def evaluate_with_influence(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return values at sorted points, and the leverage per unit of weight of a light row there.

        That is infinite far from the data.
        """
        influence = np.full(len(queries), np.inf)
        for rows, window, values in self.features.chunks(queries):
            density = values @ self.mass[span(window, self.features.width)]
            whitened = values @ self._solved.roots[window].T
            squares = np.einsum("ij,ij->i", whitened, whitened)
            np.divide(squares, density, out=influence[rows], where=density > _LEAST_DENSITY)
        return self.evaluate(queries)[0], influence

    def _average_directly(self, queries: np.ndarray, n_slopes: int) -> np.ndarray:
        """Return rows of values, least squared distances, total shifted weights, and slopes."""
        results = np.empty((3 + n_slopes, len(queries)))
        coefficients = self._solved.coefficients if self.coefficients is None else self.coefficients
        charges = self.weights, self.weights * coefficients
        for batch, rows in self._neighbourhoods(queries):
            squares = cdist(queries[batch], self.points[rows], "sqeuclidean")
            nearest = squares.min(axis=1)
            kernel = _relative_kernel(squares, nearest)
            totals, sums = (np.einsum("ij,j->i", kernel, part[rows]) for part in charges)
            results[:3, batch] = sums / totals, nearest, totals
            if n_slopes:
                kernel *= coefficients[rows] - results[0, batch, None]
                moments = self.weights[rows, None] * self.points[rows]
                results[3:, batch] = (kernel @ moments).T / totals
        return results

    def _neighbourhoods(self, queries: np.ndarray) -> Iterator[tuple[slice, slice]]:
        """Pair batches of sorted queries with the run of points that can matter to them."""
        axis, positions = self.points[:, 0], queries[:, 0]
        after = np.searchsorted(axis, positions).clip(max=len(axis) - 1)
        before = (after - 1).clip(min=0)
        squares = [((queries - self.points[side]) ** 2).sum(axis=1) for side in (before, after)]
        reach = np.sqrt(np.minimum(*squares) + _NEGLIGIBLE_SQUARED_DISTANCE) * (1 + 1e-15)
        firsts = np.minimum(np.searchsorted(axis, positions - reach), before)
        lasts = np.maximum(np.searchsorted(axis, positions + reach, side="right"), after + 1)
        pending = [(0, len(queries))]
        while pending:
            start, stop = pending.pop()
            first, last = firsts[start:stop].min(), lasts[start:stop].max()
            if stop - start == 1 or (stop - start) * (last - first) <= _MOST_KERNEL_VALUES:
                yield slice(start, stop), slice(first, last)
            else:
                pending += [(start, (start + stop) // 2), ((start + stop) // 2, stop)]

    def _variance_directly(
        self, queries: np.ndarray, nearest: np.ndarray, totals: np.ndarray
    ) -> np.ndarray:
        """Sum the squares of each query's weights on the targets, in two passes over the points."""
        shifted, density = self._solved.shifted, self._solved.density
        width, size = self.features.width, len(self.mass)
        variances = np.zeros(len(queries))

        def shares(batch: slice, rows: slice) -> np.ndarray:
            squares = cdist(queries[batch], self.points[rows], "sqeuclidean")
            kernel = _relative_kernel(squares, nearest[batch])
            return kernel * self.weights[rows] / totals[batch, None]

        for batch in gen_batches(len(queries), max(_MOST_SOLVED_VALUES // max(size, 2048), 1)):
            right_sides = np.zeros((batch.stop - batch.start, size))
            for rows, window, values in self.features.chunks(self.points):
                per_density = shares(batch, rows) / density[rows]
                right_sides[:, span(window, width)] += per_density @ values
            solutions = (1 - self.lam) * shifted.solve(right_sides.T).T
            for rows, window, values in self.features.chunks(self.points):
                feedback = solutions[:, span(window, width)] @ values.T * self.weights[rows]
                on_targets = (shares(batch, rows) - feedback) / self.lam
                variances[batch] += (on_targets * on_targets) @ (1 / self.weights[rows])
        return variances


def _relative_kernel(squares: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """Kernel values over the nearest point's, which cannot all underflow. Overwrites `squares`."""
    squares -= nearest[:, None]
    return kernel_of_squares(np.maximum(squares, 0, out=squares))
