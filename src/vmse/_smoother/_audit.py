"""A check of a low-rank fit against the true kernel."""

from collections.abc import Iterable

import numpy as np

from vmse._smoother._features import Chunk, PivotFeatures, gaussian_kernel, residuals, spread_rows
from vmse._smoother._sample import Sample

_PROBES_OF_EACH_KIND = 64
_POOL = 20_000
# In standard deviations of y. The largest true error has measured up to 1.1 times the estimate.
_MOST_ERROR = 7e-4
_MOST_MISSED_DF = 0.02  # As a share of df.


class Audit:
    """Measures how far a solution is from satisfying the exact equations at some probe points.

    The probes are the points that the features serve worst, and as many ordinary ones. All that
    needs the data is summed once, so checking a lam costs no pass over the points.
    """

    def __init__(
        self, sample: Sample, density: np.ndarray, features: PivotFeatures, chunks: Iterable[Chunk]
    ) -> None:
        shares = sample.weights / density
        pool = np.union1d(spread_rows(len(shares), _POOL), np.argsort(density)[: _POOL // 10])
        missed = np.concatenate([residuals(v) for *_, v in features.chunks(sample.points[pool])])
        worst = pool[np.argsort(missed / density[pool] ** 2)[-_PROBES_OF_EACH_KIND:]]
        probes = np.union1d(worst, spread_rows(len(shares), _PROBES_OF_EACH_KIND))
        at_probes = features.transform(sample.points[probes])

        self._to_fitted = at_probes / density[probes, None]
        self._on_ones, self._on_targets = np.zeros((2, len(probes)))
        self._on_solution = np.zeros_like(at_probes)
        self._missed_trace = 0.0
        for rows, _, values in chunks:
            gap = gaussian_kernel(sample.points[probes], sample.points[rows]) - at_probes @ values.T
            gap /= density[probes, None]
            self._on_ones += gap @ sample.weights[rows]
            self._on_targets += gap @ (sample.weights[rows] * sample.means[rows])
            self._on_solution += (gap * shares[rows]) @ values
            self._missed_trace += residuals(values) @ shares[rows]

    def passes(self, solution: np.ndarray, lam: float, df: float) -> bool:
        on_coefficients = (self._on_targets - (1 - lam) * self._on_solution @ solution) / lam
        imbalance = on_coefficients - self._on_ones * (self._to_fitted @ solution)
        # Solving magnifies an imbalance by at most max(1, lam).
        error = np.abs(imbalance).max() * max(1, lam)
        return bool(error <= _MOST_ERROR and self._missed_trace / lam <= _MOST_MISSED_DF * df)
