"""The fitted function: its values and their variances at any points."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.utils import gen_batches

from vmse._smoother._features import Features, GridFeatures, PivotFeatures, kernel_of_squares
from vmse._smoother._state import check_arrays, check_numbers
from vmse._smoother._windows import Shifted, full_size, span

# Features lose their relative precision where the density is this far below its local peak.
_LEAST_DENSITY = 1e-5
_NEGLIGIBLE_SQUARED_DISTANCE = 100.0
_MOST_KERNEL_VALUES = 2**18
_MOST_SOLVED_VALUES = 2**22


@dataclass(frozen=True)
class Curve:
    """A smoother with unit sigma and standardised targets.

    It is a ratio of two kernel sums. Near the data the features give them; elsewhere they are
    summed directly over `nodes`, which are the points or fewer that stand for them.
    """

    lam: float
    points: np.ndarray  # (n, n_columns), sorted by the first column
    weights: np.ndarray  # (n,)
    means: np.ndarray  # (n,)
    density: np.ndarray  # (n,)
    nodes: np.ndarray  # (n_nodes, n_columns), sorted likewise
    charges: np.ndarray  # (2, n_nodes) weights in the denominator and in the numerator
    features: Features
    mass: np.ndarray  # (n_features,) gives the denominator
    solution: np.ndarray  # (n_features,) gives the numerator
    gram: np.ndarray  # (n_windows, width, width), as are the next two
    roots: np.ndarray
    spreads: np.ndarray

    def __post_init__(self) -> None:
        if not isinstance(self.features, GridFeatures | PivotFeatures):
            raise ValueError("Curve.features must be GridFeatures or PivotFeatures.")
        check_numbers(self, "lam", minimum=np.finfo(float).tiny)
        table = (None, self.features.n_columns)
        check_arrays(self, points=table, nodes=table)
        n_windows, width = self.features.n_windows, self.features.width
        per_point, per_feature = (len(self.points),), (full_size(n_windows, width),)
        stack = (n_windows, width, width)
        check_arrays(self, weights=per_point, means=per_point, density=per_point)
        check_arrays(self, charges=(2, len(self.nodes)), mass=per_feature, solution=per_feature)
        check_arrays(self, gram=stack, roots=stack, spreads=stack)
        if min(self.weights.min(), self.density.min()) <= 0:
            raise ValueError("Curve.weights and Curve.density must be positive.")
        if any((np.diff(rows[:, 0]) < 0).any() for rows in (self.points, self.nodes)):
            raise ValueError("Curve.points and Curve.nodes must be sorted by their first column.")

    def evaluate(self, queries: np.ndarray, with_variance: bool = False) -> np.ndarray:
        """Return rows of values and, if asked, of their variances under unit noise."""
        order = np.argsort(queries[:, 0])
        queries = queries[order]
        results = np.empty((1 + with_variance, len(queries)))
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
                whitened = values @ self.roots[window].T
                variance = np.einsum("ij,ij->i", whitened @ self.spreads[window], whitened)
                results[1, rows] = np.maximum(variance, 0) / density / density
        if far.any():
            results[0, far], nearest, totals = self._average_directly(queries[far])
            if with_variance:
                results[1, far] = self._variance_directly(queries[far], nearest, totals)
        unsorted = np.empty_like(results)
        unsorted[:, order] = results
        return unsorted

    def _average_directly(self, queries: np.ndarray) -> np.ndarray:
        """Return rows of values, of least squared distances, and of total shifted weights."""
        results = np.empty((3, len(queries)))
        for batch, rows in self._neighbourhoods(queries):
            squares = cdist(queries[batch], self.nodes[rows], "sqeuclidean")
            nearest = squares.min(axis=1)
            kernel = _relative_kernel(squares, nearest)
            totals, sums = (np.einsum("ij,j->i", kernel, part[rows]) for part in self.charges)
            results[:, batch] = sums / totals, nearest, totals
        return results

    def _neighbourhoods(self, queries: np.ndarray) -> Iterator[tuple[slice, slice]]:
        """Pair batches of sorted queries with the run of nodes that can matter to them."""
        axis, positions = self.nodes[:, 0], queries[:, 0]
        after = np.searchsorted(axis, positions).clip(max=len(axis) - 1)
        before = (after - 1).clip(min=0)
        squares = [((queries - self.nodes[side]) ** 2).sum(axis=1) for side in (before, after)]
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
        shifted = Shifted(self.gram, self.lam)
        width, size = self.features.width, len(self.mass)
        variances = np.zeros(len(queries))

        def shares(batch: slice, rows: slice) -> np.ndarray:
            squares = cdist(queries[batch], self.points[rows], "sqeuclidean")
            kernel = _relative_kernel(squares, nearest[batch])
            return kernel * self.weights[rows] / totals[batch, None]

        for batch in gen_batches(len(queries), max(_MOST_SOLVED_VALUES // max(size, 2048), 1)):
            right_sides = np.zeros((batch.stop - batch.start, size))
            for rows, window, values in self.features.chunks(self.points):
                per_density = shares(batch, rows) / self.density[rows]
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
