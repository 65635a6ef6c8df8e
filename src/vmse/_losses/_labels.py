"""Labels, of which a row may have any number: cross-entropy through a logistic for each."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from vmse._losses._base import MAX_CELLS, Loss, sample_known
from vmse._losses._cross_entropy import DOUBT, FLOOR, PRIOR
from vmse._networks import Examples, Floats, Singles
from vmse._out_of_bag import mean_where_known

LEAST_FLOOR = 1e-6  # float32 resolves little more beside 1.
OWN_PRIOR = 30.0  # The pull of each label's power towards that of all.
NEWTON_STEPS = 8


@dataclass(frozen=True, eq=False)
class LabelCalibration:
    """logistic(powers * outputs + offsets), scaled to lie between `least` and `most`."""

    applied_link: ClassVar[str] = "identity"

    powers: Floats
    offsets: Floats
    least: Floats  # No sample justifies certainty.
    most: Floats

    def __post_init__(self) -> None:
        parts = self.powers, self.offsets, self.least, self.most
        if not (
            all(part.shape == (self.powers.size,) and np.isfinite(part).all() for part in parts)
            and (self.powers >= 0).all()
            and ((self.least >= 0) & (self.least <= self.most) & (self.most <= 1)).all()
        ):
            raise ValueError("The calibration does not fit the labels.")

    @property
    def n_outputs(self) -> int:
        return len(self.offsets)

    @property
    def is_trained(self) -> NDArray[np.bool_]:
        """Every label has an output."""
        return np.ones(self.n_outputs, bool)

    def apply(self, outputs: NDArray[Any]) -> Floats:
        return self.least + (self.most - self.least) * expit(self.powers * outputs + self.offsets)

    def differentiate(self, outputs: Floats, slopes: Floats) -> Floats:
        curvatures = _curvatures(self.powers * outputs + self.offsets)
        return slopes * ((self.most - self.least) * self.powers * curvatures)[..., None]


class Labels(Loss):
    """y has a column of flags for each label, and the outputs are their log odds."""

    link, cost_of_variance, least_scale = "logistic", 0.5, 0.4
    floor: float

    def __init__(self, y: NDArray[Any], weights: Floats, n_rows: float | None = None) -> None:
        """y may also be shares of so many rows."""
        self.n_targets = self.n_outputs = y.shape[1]
        self._varies = np.ptp(y[weights > 0].astype(np.float32), axis=0) > 0
        n_rows = n_rows or int(np.count_nonzero(weights))
        self._prior = (n_rows * (weights @ y) / weights.sum() + 0.5) / (n_rows + 1)
        self.baseline = logit(self._prior)
        rest = 1 - self._prior
        self.baseline_loss = float(-self._prior @ np.log(self._prior) - rest @ np.log(rest))
        self.floor = max(FLOOR * float(np.minimum(self._prior, rest).min()), LEAST_FLOOR)
        # The labels' errors add up in the hidden layers.
        self.rate_factor = 0.5 / max(4 * float(self._prior @ rest), 1) ** 0.5

    @property
    def rule_settings(self) -> dict[str, Any]:
        return {**super().rule_settings, "cross_entropy": True}

    def unlink(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.log((values + self.floor) / (np.maximum(1 - values, 0) + self.floor))

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return y

    def row_losses(self, outputs: NDArray[Any], targets: Singles) -> Floats:
        doubts = DOUBT * np.where(targets, self._prior, 1 - self._prior)
        return np.log((1 + doubts) / (expit((2 * targets - 1) * outputs) + doubts)).sum(axis=1)

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        return expit(outputs) - targets

    def whiten(self, outputs: Floats, changes: Floats) -> Floats:
        return changes * np.sqrt(_curvatures(outputs))

    def strata(self, targets: Singles) -> NDArray[np.int16]:
        """Each row's rarest label."""
        rarest = np.argsort(self._prior)[:999]
        flags = targets[:, rarest]
        return np.where(flags.any(axis=1), flags.argmax(axis=1), -1).astype(np.int16)

    def score(self, predictions: Floats, y: NDArray[Any], weights: Floats) -> float:
        """The share of rows with every label right."""
        is_right = ((predictions > 0.5) == y).all(axis=1)
        return mean_where_known(np.where(np.isnan(predictions[:, 0]), np.nan, is_right), weights)

    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> LabelCalibration:
        """By Newton's method, with a power for all labels and then one for each."""
        limit = max(MAX_CELLS // self.n_outputs, 5000)
        targets, logits, weights = sample_known(judged, outputs, limit)
        centre = weights @ logits / len(weights)
        logits = (logits - centre) * self._varies
        centre = np.where(self._varies, centre, self.baseline)
        shared, (own, shifts) = 1.0, np.zeros((2, self.n_outputs))
        for _ in range(NEWTON_STEPS):
            moved = (shared + own) * logits + centre + shifts
            errors, curvatures = expit(moved) - targets, _curvatures(moved)
            by_shift, stiffness = weights @ errors + PRIOR * shifts, weights @ curvatures + PRIOR
            # The shifts follow the powers at once, and each label's power follows that of all.
            lean = weights @ (curvatures * logits) / stiffness
            slope = weights @ (errors * logits) - lean * by_shift
            bend = weights @ (curvatures * logits**2) - lean**2 * stiffness
            free = OWN_PRIOR / (bend + OWN_PRIOR)
            step = -(free @ (slope - bend * own) + PRIOR * (shared - 1)) / (free @ bend + PRIOR)
            step = float(np.clip(step, -0.5 * shared, shared))
            steps = -(slope + bend * step + OWN_PRIOR * own) / (bend + OWN_PRIOR)
            shared += step
            steps = np.maximum(own + steps.clip(-0.5, 0.5), -shared) - own
            own, shifts = own + steps, shifts - (by_shift / stiffness + lean * (step + steps))
        powers = (shared + own) * self._varies
        offsets = (1 - powers) * (centre - self.baseline) + shifts
        return self.calibration(powers, offsets, judged.n_rows)

    def calibration(self, powers: Floats, offsets: Floats, n_rows: float) -> LabelCalibration:
        offsets, least = (1 - powers) * self.baseline + offsets, 1 / (n_rows + 2)
        return LabelCalibration(powers, offsets, least * self._prior, 1 - least * (1 - self._prior))


def _curvatures(logits: NDArray[Any]) -> Floats:
    odds = np.exp(-abs(logits))
    return odds / (1 + odds) ** 2
