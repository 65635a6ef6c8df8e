"""The smoother's linear equations at one sigma, in feature space.

With features F (so the kernel matrix is F Fᵀ), weights W and densities D = diag(F Fᵀ w), the
fitted values are D⁻¹ F a, where (lam I + (1 - lam) M) a = Fᵀ W y and M = Fᵀ W D⁻¹ F.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from vmse._smoother._features import Chunk, Features, GridFeatures, PivotFeatures, shortfalls
from vmse._smoother._sample import Sample, spread_rows
from vmse._smoother._windows import full_size, span
from vmse._widths import gaussian_kernel

LAM_RANGE = (1e-10, 1e6)  # Float64 keeps five digits or more.
_MOST_KEPT_VALUES = (2**24, 2**27)  # For one column, whose features are cheap, and for several.
_PROBES_OF_EACH_KIND = 64
_POOL = 20_000
# In standard deviations of y. The largest true error has measured up to 1.1 times the estimate.
_MOST_ERROR = 7e-4
_MOST_MISSED_DF = 0.02  # As a share of df.


def rank_limit(n_points: int) -> int:
    """Up to 3,000 points may all be pivots; beyond, the limit holds the work near 1e11 flops."""
    return int(np.clip(np.sqrt(1e11 / n_points), 1300, 3000))


class System:
    """What every lam shares, for points in units of sigma."""

    @classmethod
    def cover(
        cls, sample: Sample, lam: float, max_rank: int | None = None, roughly: bool = False
    ) -> Self:
        """The further `lam` is from 1, the more closely the features must match the kernel.

        One column's match it to rounding, unless they need only rank settings `roughly`.
        """
        points, margin = sample.points, min(lam, 1 / lam)
        if points.shape[1] == 1:
            return cls(sample, GridFeatures.cover(points, 1e-4 * margin if roughly else 0))
        limit = max_rank or rank_limit(len(points))
        return cls(sample, PivotFeatures.cover(points, 1e-6 * margin, limit))

    def __init__(self, sample: Sample, features: Features) -> None:
        self.sample, self.features = sample, features
        points, weights = sample.points, sample.weights
        self.width = self.features.width
        self.size = full_size(self.features.n_windows, self.width)
        small = len(points) * self.width <= _MOST_KEPT_VALUES[points.shape[1] > 1]
        self._kept: list[Chunk] = list(self.features.chunks(points)) if small else []

        self.mass, self.right_side = self.project(np.stack([weights, weights * sample.means]))
        self.density = np.empty(len(points))
        self.gram = self._new_stack()
        for rows, window, values in self:
            # A point's own weight is a floor that only rounding could cross.
            density = np.maximum(values @ self.mass[span(window, self.width)], weights[rows])
            self.density[rows] = density
            self.gram[window] += _weighted_gram(values, weights[rows] / density)

    def __iter__(self) -> Iterator[Chunk]:
        return iter(self._kept or self.features.chunks(self.sample.points))

    def project(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply by F along the last axis, from points to features."""
        total = np.zeros((*vectors.shape[:-1], self.size))
        for rows, window, values in self:
            total[..., span(window, self.width)] += vectors[..., rows] @ values
        return total

    def evaluate(self, solution: np.ndarray) -> np.ndarray:
        """Return D⁻¹ F a."""
        parts = [values @ solution[span(window, self.width)] for _, window, values in self]
        return np.concatenate(parts) / self.density

    def evaluate_with_influence(
        self, solution: np.ndarray, roots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the fitted values, and the leverages per unit of weight."""
        fitted, influence = np.empty((2, len(self.density)))
        for rows, window, values in self:
            fitted[rows] = values @ solution[span(window, self.width)]
            whitened = values @ roots[window].T
            influence[rows] = np.einsum("ij,ij->i", whitened, whitened)
        return fitted / self.density, influence / self.density

    @cached_property
    def variance_grams(self) -> tuple[np.ndarray, np.ndarray]:
        """Fᵀ W F, which carries noise into the solution, and Fᵀ W D⁻² F, which sums it."""
        noise, total = self._new_stack(), self._new_stack()
        for rows, window, values in self:
            weights, density = self.sample.weights[rows], self.density[rows]
            noise[window] += _weighted_gram(values, weights)
            total[window] += _weighted_gram(values, weights / density / density)
        return noise, total

    @cached_property
    def audit(self) -> "Audit | None":
        """None where the features match the kernel to rounding."""
        if isinstance(self.features, GridFeatures) or self.features.is_exact:
            return None
        return Audit(self, self.features)

    def _new_stack(self) -> np.ndarray:
        return np.zeros((self.features.n_windows, self.width, self.width))


class Audit:
    """Measures how far a solution is from satisfying the exact equations at some probe points.

    The probes are the points that the features serve worst, and as many ordinary ones. All that
    needs the data is summed once, so checking a lam costs no pass over the points.
    """

    def __init__(self, system: System, features: PivotFeatures) -> None:
        sample, density = system.sample, system.density
        shares = sample.weights / density
        pool = np.union1d(spread_rows(len(shares), _POOL), np.argsort(density)[: _POOL // 10])
        missed = np.concatenate([shortfalls(v) for *_, v in features.chunks(sample.points[pool])])
        worst = pool[np.argsort(missed / density[pool] ** 2)[-_PROBES_OF_EACH_KIND:]]
        probes = np.union1d(worst, spread_rows(len(shares), _PROBES_OF_EACH_KIND))
        at_probes = features.transform(sample.points[probes])

        self._to_fitted = at_probes / density[probes, None]
        self._on_ones, self._on_targets = np.zeros((2, len(probes)))
        self._on_solution = np.zeros_like(at_probes)
        self._missed_trace = 0.0
        for rows, _, values in system:
            gap = gaussian_kernel(sample.points[probes], sample.points[rows]) - at_probes @ values.T
            gap /= density[probes, None]
            self._on_ones += gap @ sample.weights[rows]
            self._on_targets += gap @ (sample.weights[rows] * sample.means[rows])
            self._on_solution += (gap * shares[rows]) @ values
            self._missed_trace += shortfalls(values) @ shares[rows]

    def passes(self, solution: np.ndarray, lam: float, df: float) -> bool:
        on_coefficients = (self._on_targets - (1 - lam) * self._on_solution @ solution) / lam
        imbalance = on_coefficients - self._on_ones * (self._to_fitted @ solution)
        # Solving magnifies an imbalance by at most max(1, lam).
        error = np.abs(imbalance).max() * max(1, lam)
        return bool(error <= _MOST_ERROR and self._missed_trace / lam <= _MOST_MISSED_DF * df)


def _weighted_gram(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scaled = values * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
