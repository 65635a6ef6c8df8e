"""Numbers: the squared error of standardised targets."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vmse._losses._base import MAX_CELLS, Loss, sample_known
from vmse._networks import Examples, Floats, Singles
from vmse._out_of_bag import known_rows
from vmse._table._scales import power_of_two_near


@dataclass(frozen=True, eq=False)
class TargetScale:
    """y = unit * (offset + slope * output), for each output."""

    link: ClassVar[str] = "identity"
    loss_name: ClassVar[str] = "MSE / variance of y"

    unit: Floats
    offset: Floats
    slope: Floats

    def __post_init__(self) -> None:
        parts = (self.unit, self.offset, self.slope)
        if any(part.shape != (self.unit.size,) or not np.isfinite(part).all() for part in parts):
            raise ValueError("The targets' scales are inconsistent.")

    @classmethod
    def fit(cls, y: Floats, weights: Floats | None) -> Self:
        unit = power_of_two_near(np.abs(y).max(axis=0))
        # Measured from the first row, a constant y has exactly its own mean and no spread.
        shifted = y / unit - y[0] / unit
        mean = np.average(shifted, axis=0, weights=weights)
        deviation = np.sqrt(np.average((shifted - mean) ** 2, axis=0, weights=weights))
        return cls(unit, y[0] / unit + mean, deviation)

    @classmethod
    def identity(cls, n_outputs: int) -> Self:
        return cls(np.ones(n_outputs), np.zeros(n_outputs), np.ones(n_outputs))

    @property
    def n_outputs(self) -> int:
        return len(self.unit)

    def apply(self, outputs: Floats) -> Floats:
        return self.unit * (self.offset + self.slope * outputs)


class SquaredError(Loss):
    # The kernel doubles the squared error's step, as the papers do.
    link, rate_factor = TargetScale.link, 0.5

    def __init__(self, scale: TargetScale) -> None:
        self.scale = scale
        self.n_targets = self.n_outputs = scale.n_outputs
        self.baseline, self.baseline_loss = np.zeros(self.n_outputs), self.n_outputs

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        scale = self.scale
        scores = (y / scale.unit - scale.offset) / np.where(scale.slope, scale.slope, 1)
        return scores.clip(-1e9, 1e9)

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        return outputs - targets

    def strata(self, targets: Singles) -> NDArray[np.int16]:
        return (8 * targets[:, 0].clip(-99, 99)).astype(np.int16)

    def score(self, predictions: Floats, y: NDArray[Any], weights: Floats) -> float:
        """scikit-learn's R² takes longer to check its input than a fast fit can spare."""
        known = known_rows(predictions)
        y, weights = y[known] / self.scale.unit, weights[known]
        unexplained = np.average((y - predictions[known] / self.scale.unit) ** 2, 0, weights)
        y = y - y[0]
        total = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
        return float(
            np.mean(np.where(total, 1 - unexplained / np.where(total, total, 1), unexplained == 0))
        )

    def calibrate(self, judged: Examples, outputs: Floats) -> TargetScale:
        """Removes the judged rows' mean error, which clipping can cause, and any clear tilt."""
        targets, outputs, weights = sample_known(judged, outputs, MAX_CELLS)
        weights = weights[:, None] / len(weights)
        middle = (weights * outputs).sum(axis=0)
        spread, errors = outputs - middle, targets - outputs
        shift = (weights * errors).sum(axis=0)
        tilt = _beyond_doubt(weights, errors * spread) / ((weights * spread**2).sum(axis=0) + 1e-12)
        tilt = np.maximum(tilt, -1)
        offset = self.scale.offset + self.scale.slope * (shift - tilt * middle)
        return TargetScale(self.scale.unit, offset, self.scale.slope * (1 + tilt))


def _beyond_doubt(weights: Floats, values: Floats) -> Floats:
    """The weighted mean, shrunk to 0 as it comes within two standard errors of it."""
    mean = (weights * values).sum(axis=0)
    variance = ((weights * (values - mean)) ** 2).sum(axis=0)
    return mean * np.maximum(1 - 4 * variance / (mean**2 + 1e-300), 0)
