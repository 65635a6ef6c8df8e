"""Numbers: the squared error of standardised targets."""

from copy import copy
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vmse._losses._base import MAX_CELLS, Loss, sample_known
from vmse._networks import Examples, Floats, Singles
from vmse._table._scales import power_of_two_near
from vmse._wild import FEW, tame_range

TAIL_SHARE = 0.025
FENCE = 3.0  # The body ends this many times its central range beyond that range.
WIDEST = 12.0  # A smoother learns no target beyond so many standard deviations.
EASY = 1 / 3  # An output with less than this share of the mean loss is drowned by the others.


@dataclass(frozen=True, eq=False)
class TargetScale:
    """y = unit * (offset + slope * output), kept within `bounds`, for each output."""

    applied_link: ClassVar[str] = "identity"

    unit: Floats
    offset: Floats
    slope: Floats
    bounds: Floats  # (2, outputs)

    def __post_init__(self) -> None:
        parts = (self.unit, self.offset, self.slope)
        if (
            any(part.shape != (self.unit.size,) or not np.isfinite(part).all() for part in parts)
            or self.bounds.shape != (2, self.unit.size)
            or not (self.bounds[0] <= self.bounds[1]).all()
        ):
            raise ValueError("The targets' scales are inconsistent.")

    @property
    def n_outputs(self) -> int:
        return len(self.unit)

    def apply(self, outputs: NDArray[Any]) -> Floats:
        return self.bound(self.unit * (self.offset + self.slope * outputs))

    def differentiate(self, outputs: Floats, slopes: Floats) -> Floats:
        y = self.unit * (self.offset + self.slope * outputs)
        return slopes * (self.unit * self.slope * (y == self.bound(y)))[..., None]

    def rise(self, predictions: Floats) -> Floats:
        """How fast predictions rise with the outputs, in `unit`."""
        return self.slope

    def bound(self, y: Floats) -> Floats:
        return np.minimum(np.maximum(y, self.bounds[0]), self.bounds[1])


class SquaredError(Loss):
    """The targets' variances sum to 1, so that a step's size is free of their number.

    They are scaled by the body of y, and errors are clipped, so that a tail cannot blur the body.
    """

    # The kernel doubles the squared error's step, as the papers do.
    link, rate_factor, baseline_loss = "identity", 0.5, 1.0
    cost_of_variance, can_be_exact = 1.0, True

    def __init__(self, y: Floats, weights: Floats) -> None:
        self._set_size(y.shape[1])
        ordered = np.sort(y.T)
        tame = np.transpose([tame_range(column) for column in ordered])
        unit = power_of_two_near(np.abs(tame).max(axis=0))
        trim = int(TAIL_SHARE * len(y))
        low, high = ordered[:, [trim, -1 - trim]].T.clip(*tame) / unit
        reach = np.where(high > low, FENCE * (high - low), np.inf)
        # Measured from one of its values, a constant y has exactly its own mean and no spread.
        body = (y.clip(*tame) / unit).clip(low - reach, high + reach) - low
        mean = np.average(body, axis=0, weights=weights)
        deviation = np.sqrt(np.average((body - mean) ** 2, axis=0, weights=weights))
        unbounded = [[-np.inf], [np.inf]]
        bounds = np.where([ordered[:, 0] >= 0, ordered[:, -1] <= 0], 0.0, unbounded)
        self.scale = TargetScale(unit, low + mean, deviation / self.output_size, bounds)
        self._tame = np.where(tame == ordered[:, [0, -1]].T, unbounded, self.targets(tame))

    def _set_size(self, n_outputs: int) -> None:
        self.n_targets = self.n_outputs = n_outputs
        self.baseline = np.zeros(n_outputs)
        self.output_size = n_outputs**-0.5

    def for_outputs(self, outputs: NDArray[np.intp]) -> Self:
        own, scale = copy(self), self.scale
        own._set_size(len(outputs))
        gain = own.output_size / self.output_size
        own.scale = TargetScale(
            scale.unit[outputs], scale.offset[outputs], scale.slope[outputs] / gain,
            scale.bounds[:, outputs],
        )  # fmt: skip
        own._tame = gain * self._tame[:, outputs]
        return own

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        scale = self.scale
        with np.errstate(over="ignore"):
            scores = (y / scale.unit - scale.offset) / np.where(scale.slope, scale.slope, 1)
        return scores.clip(-1e9, 1e9)

    def _errors(self, outputs: NDArray[Any], targets: NDArray[Any]) -> NDArray[Any]:
        """A wild target is met by any output between it and the last tame one."""
        if np.isinf(self._tame).all():
            return outputs - targets
        tamed = targets.clip(*self._tame)
        return outputs - outputs.clip(np.minimum(tamed, targets), np.maximum(tamed, targets))

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        return self._errors(outputs, targets).clip(-self.clip, self.clip)

    def _losses(self, outputs: NDArray[Any], targets: Singles) -> Floats:
        """Huber's, whose gradient is the clipped error."""
        errors = self._errors(outputs, targets).astype(np.float64)
        clipped = errors.clip(-self.clip, self.clip)
        return clipped * (2 * errors - clipped)

    def row_losses(self, outputs: NDArray[Any], targets: Singles) -> Floats:
        return self._losses(outputs, targets).sum(axis=1)

    def whiten(self, outputs: Floats, changes: Floats) -> Floats:
        return changes

    def departures(self, targets: Singles) -> Floats:
        return targets.clip(*self._tame).clip(-WIDEST * self.output_size, WIDEST * self.output_size)

    def strata(self, targets: Singles) -> NDArray[np.int16]:
        return (8 / self.output_size * targets[:, 0]).clip(-999, 999).astype(np.int16)

    def drowned_outputs(self, judged: Examples, outputs: NDArray[Any]) -> NDArray[np.intp]:
        targets, outputs, weights = sample_known(judged, outputs, MAX_CELLS)
        losses = weights @ self._losses(outputs, targets)
        return np.flatnonzero((losses < EASY * losses.mean()) & (self.scale.slope > 0))

    def excess(self, outputs: NDArray[Any], targets: Singles) -> tuple[Floats, Floats] | None:
        outputs = np.where(np.isnan(outputs), targets, outputs).astype(np.float64)
        errors = self._errors(outputs, targets)
        excess = errors.clip(-self.clip, self.clip) - errors
        wild = np.where(targets == targets.clip(*self._tame), 0, targets - outputs + errors)
        return (excess, wild) if excess.any() or wild.any() else None

    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> TargetScale:
        """Removes the judged rows' mean error, and any clear tilt."""
        targets, outputs, weights = sample_known(judged, outputs, MAX_CELLS)
        if len(weights) < FEW:
            return self.scale
        weights = weights[:, None] / len(weights)
        middle = (weights * outputs).sum(axis=0)
        spread, errors = outputs - middle, -self._errors(outputs, targets)
        shift = (weights * errors).sum(axis=0)
        tilt = _beyond_doubt(weights, errors * spread) / ((weights * spread**2).sum(axis=0) + 1e-12)
        tilt = np.maximum(tilt, -1)
        return self.calibration(1 + tilt, shift - tilt * middle, judged.n_rows)

    def calibration(self, powers: Floats, offsets: Floats, n_rows: float) -> TargetScale:
        scale = self.scale
        return replace(
            scale, offset=scale.offset + scale.slope * offsets, slope=scale.slope * powers
        )


def _beyond_doubt(weights: Floats, values: Floats) -> Floats:
    """The weighted mean, shrunk to 0 as it comes within two standard errors of it."""
    mean = (weights * values).sum(axis=0)
    variance = ((weights * (values - mean)) ** 2).sum(axis=0)
    return mean * np.maximum(1 - 4 * variance / (mean**2 + 1e-300), 0)
