"""The smoother's linear equations at one sigma, in feature space.

With features F (so the kernel matrix is F Fᵀ), weights W and densities D = diag(F Fᵀ w), the
fitted values are D⁻¹ F a, where (lam I + (1 - lam) M) a = Fᵀ W y and M = Fᵀ W D⁻¹ F.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from vmse._smoother._audit import Audit
from vmse._smoother._features import Chunk, Features, GridFeatures, PivotFeatures
from vmse._smoother._sample import Sample
from vmse._smoother._windows import full_size, span

LAM_RANGE = (1e-10, 1e6)  # Float64 keeps five digits or more.
_MOST_KEPT_VALUES = (2**24, 2**27)  # For one column, whose features are cheap, and for several.


def rank_limit(n_points: int) -> int:
    """Up to 3,000 points may all be pivots; beyond, the limit holds the work near 1e11 flops."""
    return int(np.clip(np.sqrt(1e11 / n_points), 1300, 3000))


class System:
    """What every lam shares at one sigma.

    The further `lam` is from 1, the more closely the features must match the kernel. A `draft`
    serves only to compare settings near that lam, so one column's features can be coarse too.
    """

    def __init__(
        self,
        sample: Sample,
        sigma: float,
        lam: float,
        max_rank: int | None = None,
        draft: bool = False,
    ) -> None:
        self.sigma = sigma
        self.sample = sample._replace(points=sample.points / sigma)
        points, weights = self.sample.points, sample.weights
        self.features: Features
        self.lam_range = LAM_RANGE
        margin = min(lam, 1 / lam)
        if points.shape[1] == 1:
            self.features = GridFeatures.cover(points, 1e-4 * margin if draft else 0)
            if draft:
                self.lam_range = max(margin / 100, LAM_RANGE[0]), min(100 / margin, LAM_RANGE[1])
        else:
            limit = max_rank or rank_limit(len(points))
            self.features = PivotFeatures.cover(points, 1e-6 * margin, limit)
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
    def audit(self) -> Audit | None:
        """None where the features match the kernel to rounding."""
        if isinstance(self.features, GridFeatures) or self.features.is_exact:
            return None
        return Audit(self.sample, self.density, self.features, self)

    def _new_stack(self) -> np.ndarray:
        return np.zeros((self.features.n_windows, self.width, self.width))


def _weighted_gram(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    scaled = values * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
