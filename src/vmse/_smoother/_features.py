"""Feature maps whose inner products reproduce the Gaussian kernel of unit width.

A point's non-zero features lie in one *window* of the feature vector.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import lapack, solve_triangular

from vmse._smoother._sample import spread_rows
from vmse._widths import gaussian_kernel

# Some rows of the points, the number of their window, and their features in it.
Chunk = tuple[slice, int, np.ndarray]

EXACT_BLOCK = 30  # Matches the kernel to about 1e-14.
_MOST_WINDOWS = 6000
_ROUNDING_SHORTFALL = 1e-14
_HOPELESS_SHORTFALL = 1e-2
_CHUNK_ROWS = 1024


class SigmaTooSmallError(ValueError):
    """No method within the size limits is accurate at this sigma and lam."""

    def __init__(self, limit: str) -> None:
        super().__init__(
            f"sigma is too small for an accurate fit to this many distinct rows: {limit}. "
            "Use a larger sigma, a lam nearer 1, or fewer rows."
        )


@dataclass(frozen=True)
class GridFeatures:
    """Gaussian bumps on a regular grid, for one column. Empty stretches get no bumps.

    The kernel is the integral of a product of two bumps, and this is its trapezoid rule. The line
    is cut into segments of `block` bumps. Each occupied one has a window of two blocks, which
    overlaps the next segment's by one.
    """

    segments: np.ndarray  # (n_occupied,) whole numbers, increasing
    block: int
    length: float  # Of a segment.

    @classmethod
    def cover(cls, points: np.ndarray, tolerance: float) -> "GridFeatures":
        block = min(round(-0.9 * np.log(max(tolerance, 1e-16))), EXACT_BLOCK)
        length = _segment_length(block)
        features = cls(np.unique(_locate(points, length)[0]), block, length)
        most_length = _MOST_WINDOWS * _segment_length(EXACT_BLOCK)
        if features.n_windows * length > most_length:
            raise SigmaTooSmallError(f"they cover more than {most_length:,.0f} times sigma")
        return features

    @property
    def n_columns(self) -> int:
        return 1

    @property
    def width(self) -> int:
        return 2 * self.block

    @property
    def n_windows(self) -> int:
        return int(self._windows()[-1]) + 1

    def _windows(self) -> np.ndarray:
        steps = np.minimum(self.segments[1:] - self.segments[:-1], 2)
        return np.concatenate([[0], steps.cumsum()]).astype(np.intp)

    def chunks(self, points: np.ndarray) -> Iterator[Chunk]:
        """Yield the features of sorted points, skipping those in empty segments."""
        spacing = self.length / self.block
        positions = (np.arange(self.width) - (self.block - 1) / 2) * spacing
        log_height = np.log(spacing * np.sqrt(2 / np.pi)) / 2
        segments, offsets = _locate(points, self.length)
        starts = np.searchsorted(segments, self.segments, side="left")
        stops = np.searchsorted(segments, self.segments, side="right")
        spans = np.column_stack([self._windows(), starts, stops])[stops > starts]
        for window, start, stop in spans.tolist():
            for first, last in pairwise([*range(start, stop, _CHUNK_ROWS), stop]):
                values = offsets[first:last, None] - positions
                values *= values
                np.subtract(log_height, values, out=values)
                yield slice(first, last), window, np.exp(values, out=values)

    def represents(self, values: np.ndarray) -> np.ndarray:
        return np.ones(len(values), dtype=bool)

    def pulls(self, coefficients: np.ndarray) -> np.ndarray:
        """The coefficients of a sum's slopes, but for a multiple of the sum that ratios cancel."""
        positions = np.arange(len(coefficients)) * self.length / self.block
        return (2 * positions * coefficients)[:, None]


def _segment_length(block: int) -> float:
    """Balance the rule's error against that of cutting a bump off; each is exp(-1.1 block)."""
    return 2.06 * block**0.5


def _locate(points: np.ndarray, length: float) -> tuple[np.ndarray, np.ndarray]:
    shifted = points[:, 0] + length / 2  # Points are centred: a wide kernel needs one window.
    segments = np.floor(shifted / length)
    return segments, (shifted - segments * length).clip(0, length)


@dataclass(frozen=True)
class PivotFeatures:
    """The pivoted Cholesky factor of the kernel matrix, for several columns: a single window."""

    pivots: np.ndarray  # (rank, n_columns)
    factor: np.ndarray  # (rank, rank) lower Cholesky factor of the pivots' kernel matrix
    shortfall: float  # The most of its own kernel value that any training point's features miss.

    @classmethod
    def cover(cls, points: np.ndarray, tolerance: float, max_rank: int) -> "PivotFeatures":
        """Pivot among a pool of points, then add those that the pivots serve worst."""
        if len(points) <= max_rank:
            return cls._factorise(points, _ROUNDING_SHORTFALL, max_rank)[0]
        tolerance = max(tolerance, _ROUNDING_SHORTFALL)
        pool = spread_rows(len(points), 3 * max_rank // 2)
        for attempt in range(6):
            features, chosen = cls._factorise(points[pool], tolerance, max_rank)
            worst = features.shortfall
            if worst > _HOPELESS_SHORTFALL or len(pool) == len(points):
                break
            missed = np.concatenate([shortfalls(values) for *_, values in features.chunks(points)])
            worst = float(missed.max())
            if worst <= 10 * tolerance or (attempt and features.width == max_rank):
                break
            pool = np.union1d(pool[chosen], np.argsort(missed)[-max_rank:])
        if worst > _HOPELESS_SHORTFALL:
            raise SigmaTooSmallError(f"the kernel matrix needs a rank above {max_rank}")
        return cls(features.pivots, features.factor, max(worst, tolerance))

    @classmethod
    def _factorise(
        cls, points: np.ndarray, tolerance: float, max_rank: int
    ) -> tuple["PivotFeatures", np.ndarray]:
        kernel = gaussian_kernel(points, points).T
        factor, order, rank, _ = lapack.dpstrf(kernel, tol=tolerance, lower=True, overwrite_a=True)
        shortfall = float(factor[max_rank, max_rank] ** 2) if rank > max_rank else tolerance
        rank = min(rank, max_rank)
        chosen = order[:rank] - 1
        return cls(points[chosen], np.tril(factor[:rank, :rank]), shortfall), chosen

    @property
    def n_columns(self) -> int:
        return self.pivots.shape[1]

    @property
    def width(self) -> int:
        return len(self.pivots)

    @property
    def n_windows(self) -> int:
        return 1

    @property
    def is_exact(self) -> bool:
        return self.shortfall <= 10 * _ROUNDING_SHORTFALL

    def transform(self, points: np.ndarray) -> np.ndarray:
        kernel = gaussian_kernel(points, self.pivots).T
        return solve_triangular(
            self.factor, kernel, lower=True, overwrite_b=True, check_finite=False
        ).T

    def chunks(self, points: np.ndarray) -> Iterator[Chunk]:
        for start in range(0, len(points), _CHUNK_ROWS):
            rows = slice(start, min(start + _CHUNK_ROWS, len(points)))
            yield rows, 0, self.transform(points[rows])

    def represents(self, values: np.ndarray) -> np.ndarray:
        """Tell which points have features about as complete as the training points'."""
        return shortfalls(values) <= 2 * self.shortfall

    def pulls(self, coefficients: np.ndarray) -> np.ndarray:
        """As for a grid: (rank, n_columns)."""
        of_pivots = solve_triangular(self.factor, coefficients, lower=True, trans="T")
        return self.factor.T @ (of_pivots[:, None] * self.pivots)


Features = GridFeatures | PivotFeatures


def shortfalls(values: np.ndarray) -> np.ndarray:
    """How much of each point's kernel value with itself, 1, its features miss."""
    return 1 - np.einsum("ij,ij->i", values, values)
