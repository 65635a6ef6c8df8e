"""Numbers: the absolute error of standardised targets, which learns the median."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._losses._base import MAX_CELLS, sample_known
from vmse._losses._squared_error import SquaredError, TargetScale
from vmse._networks import Examples, Floats, Singles
from vmse._wild import FEW

SOFTNESS = 0.02  # In standard deviations. A smaller error is squared, so that steps can settle.
CURVATURE = 2.0  # Twice the density of errors at 0, as it is for a fair fit.
WIDEST = 3.0  # A smoother learns means, so it sees no target beyond this.


class AbsoluteError(SquaredError):
    """The targets are scaled as for the squared error, about their median."""

    cost_of_variance = 0.5

    def __init__(self, y: Floats, weights: Floats) -> None:
        super().__init__(y, weights)
        middle = _medians(self.targets(y), weights)
        self.scale = replace(self.scale, offset=self.scale.offset + self.scale.slope * middle)
        self._tame = self._tame - middle
        losses = self.row_losses(np.zeros_like(y), self.targets(y))
        self.baseline_loss = max(float(np.average(losses, weights=weights)), 1e-12)

    def _set_size(self, n_outputs: int) -> None:
        super()._set_size(n_outputs)
        # A step follows the error's sign, whatever the outputs' size.
        self.rate_factor = 0.15 * self.output_size

    @property
    def rule_settings(self) -> dict[str, Any]:
        return {**super().rule_settings, "clip": 0.0, "softness": SOFTNESS * self.output_size}

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        size = self.output_size
        return (self._errors(outputs, targets) / SOFTNESS).clip(-size, size)

    def _losses(self, outputs: NDArray[Any], targets: Singles) -> Floats:
        errors, softness = abs(self._errors(outputs, targets)), SOFTNESS * self.output_size
        within = np.minimum(errors, softness).astype(np.float64)
        return self.output_size * (errors - within + within**2 / (2 * softness))

    def whiten(self, outputs: Floats, changes: Floats) -> Floats:
        return CURVATURE**0.5 * changes

    def departures(self, targets: Singles) -> Floats:
        return targets.clip(-WIDEST * self.output_size, WIDEST * self.output_size).astype(float)

    def excess(self, outputs: NDArray[Any], targets: Singles) -> None:
        """A tail does not move a median."""

    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> TargetScale:
        """Removes the judged rows' median error."""
        targets, outputs, weights = sample_known(judged, outputs, MAX_CELLS)
        if len(weights) < FEW:
            return self.scale
        shift = _medians(targets - outputs, weights)
        return replace(self.scale, offset=self.scale.offset + self.scale.slope * shift)


def _medians(values: Floats, weights: Floats) -> Floats:
    """Of each column. Between two middle rows it takes their mean."""
    order = np.argsort(values, axis=0)
    totals, columns = np.cumsum(weights[order], axis=0), np.arange(values.shape[1])
    halves = totals[-1] / 2
    places = (
        (totals < halves * (1 - 1e-12)).sum(axis=0),
        (totals <= halves * (1 + 1e-12)).sum(axis=0),
    )
    return np.mean([values[order[place, columns], columns] for place in places], axis=0)
