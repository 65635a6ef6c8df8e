"""The change between the user's units and the ones that the smoother computes in."""

from dataclasses import dataclass

import numpy as np

from vmse._smoother._state import check_arrays, check_numbers

_FARTHEST = 1e100  # Squared distances stay finite.


@dataclass(frozen=True)
class Units:
    """An affine map of each input column and of the target."""

    x_center: np.ndarray  # (n_features,)
    x_scale: np.ndarray  # (n_features,)
    columns: np.ndarray  # (n_features,) bool; a constant column cancels out of every average
    y_center: float
    y_scale: float
    y_min: float
    y_max: float

    def __post_init__(self) -> None:
        check_arrays(self, x_center=(None,))
        check_arrays(self, x_scale=self.x_center.shape)
        check_numbers(self, "y_center", "y_scale", "y_min")
        check_numbers(self, "y_max", minimum=self.y_min)
        if min(self.x_scale.min(), self.y_scale) <= 0:
            raise ValueError("Units.x_scale and Units.y_scale must be positive.")
        columns = np.asarray(self.columns)
        if columns.dtype != bool or columns.shape != self.x_center.shape or not columns.any():
            raise ValueError("Units.columns must be a mask that keeps at least one column.")

    def to_points(self, X: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            points = (X[:, self.columns] - self.x_center[self.columns]) / self.x_scale[self.columns]
        return np.ascontiguousarray(points.clip(-_FARTHEST, _FARTHEST))

    def y_bounds(self, clip: bool) -> tuple[float, float]:
        """The least and greatest standardised prediction."""
        low, high = (np.array([self.y_min, self.y_max]) - self.y_center) / self.y_scale
        return (low, high) if clip else (-np.inf, np.inf)

    def to_y(self, values: np.ndarray, clip: bool) -> np.ndarray:
        with np.errstate(over="ignore"):
            y = self.y_center + self.y_scale * values
        return y.clip(self.y_min, self.y_max) if clip else y


def measure_units(distinct_X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Units:
    center = np.quantile(distinct_X, 0.5, axis=0, method="nearest")
    spread = measure_spread(distinct_X)
    columns = spread > 0
    x_scale = np.where(columns, spread, 1.0)
    columns[0] |= not columns.any()
    y_center, y_scale = _mean_and_deviation(y, weights)
    return Units(center, x_scale, columns, y_center, y_scale or 1.0, float(y.min()), float(y.max()))


def measure_spread(X: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, capped so that a wild value cannot inflate it."""
    low, high = np.quantile(X, [0.05, 0.95], axis=0, method="nearest")
    deviation = np.array([_mean_and_deviation(column)[1] for column in X.T])
    return np.where(high > low, np.minimum(deviation, high / 2 - low / 2), deviation)


def _mean_and_deviation(
    values: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """Safe from overflow near 1e300 and from underflow near 1e-300."""
    low, high = values.min(), values.max()
    if low == high:
        return float(low), 0.0
    middle, size = low / 2 + high / 2, high / 2 - low / 2
    scaled = (values - middle) / size
    mean = np.average(scaled, weights=weights)
    variance = np.average((scaled - mean) ** 2, weights=weights)
    return float(middle + size * mean), float(size * np.sqrt(variance))
