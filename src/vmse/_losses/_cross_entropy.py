"""Classes: cross-entropy through a softmax, judged by the Brier score."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from vmse._losses._base import MAX_CELLS, Loss, sample_known
from vmse._networks import Examples, Floats, Singles
from vmse._out_of_bag import mean_where_known

FLOOR = 1e-6
PRIOR = 2.0  # The pull towards leaving the probabilities alone, in rows' worth of Brier score.


@dataclass(frozen=True, eq=False)
class ClassCalibration:
    """softmax(power * log(p + floor) + offsets). Classes without any training weight get 0."""

    link: ClassVar[str] = "softmax"
    loss_name: ClassVar[str] = "Brier score"

    power: float
    floor: float
    offsets: Floats
    is_trained: NDArray[np.bool_]  # For each of `classes_`.

    def __post_init__(self) -> None:
        if self.offsets.shape != (self.is_trained.sum(),) or not (
            0 <= self.power < 1e6 and 0 < self.floor < 1 and np.abs(self.offsets).max() < 1e9
        ):
            raise ValueError("The calibration does not fit the classes.")

    @property
    def n_outputs(self) -> int:
        return len(self.offsets)

    def apply(self, outputs: NDArray[Any]) -> Floats:
        probabilities = np.zeros((len(outputs), len(self.is_trained)))
        size = 1 + MAX_CELLS // self.n_outputs
        for start in range(0, len(outputs), size):
            logs = np.log(outputs[start : start + size].T + self.floor, dtype=np.float64)
            calibrated = _softmax(self.power * logs + self.offsets[:, None])
            probabilities[start : start + size, self.is_trained] = calibrated.T
        probabilities[np.isnan(outputs[:, 0])] = np.nan
        return probabilities


class CrossEntropy(Loss):
    """y is one column of places in `classes_`. Each class with any weight has an output."""

    link, rate_factor, n_targets = ClassCalibration.link, 1.0, 1

    def __init__(self, y: NDArray[np.intp], weights: Floats) -> None:
        totals = np.bincount(y[:, 0], weights)
        self.is_trained = totals > 0
        self.n_outputs = int(self.is_trained.sum())
        if self.n_outputs < 2:
            raise ValueError("y holds only one class with any weight; at least 2 are needed.")
        prior = totals[self.is_trained] / totals[self.is_trained].sum()
        self.baseline, self.baseline_loss = np.log(prior + 1e-9), float(1 - prior @ prior)
        # Skipping rows that are already right saves time, but hides probabilities below the limit.
        rarest = prior.min() * self.n_outputs  # 1 if the classes are balanced.
        self.negligible_error = 0.02 * min(5 * rarest, 1.0) ** 2

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return (np.cumsum(self.is_trained) - 1)[y]

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        errors = outputs.copy()
        errors[np.arange(len(errors)), targets[:, 0].astype(np.intp)] -= 1
        return errors

    def strata(self, targets: Singles) -> NDArray[np.int16]:
        return targets[:, 0].astype(np.int16)

    def score(self, predictions: Floats, y: NDArray[Any], weights: Floats) -> float:
        is_right = predictions.argmax(axis=1) == y[:, 0]
        return mean_where_known(np.where(np.isnan(predictions[:, 0]), np.nan, is_right), weights)

    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> ClassCalibration:
        n_classes = self.n_outputs
        targets, outputs, weights = sample_known(judged, outputs, max(MAX_CELLS // n_classes, 99))
        truth = targets[:, 0] == np.arange(n_classes)[:, None]
        logs = np.ascontiguousarray(np.log(outputs + FLOOR).T)
        # Scaling about the mean keeps the two kinds of parameter apart, however large the power.
        centre = np.einsum("kr,r->k", outputs.T, weights) / len(weights)
        centre = np.log(centre + FLOOR)[:, None]
        logs -= centre

        def cost(parameters: Floats) -> tuple[float, Floats]:
            power = np.exp(parameters[0])
            p = _softmax(power * logs + centre + parameters[1:, None])
            errors = (p - truth) * weights
            slopes = 2 * p * (errors - (errors * p).sum(axis=0))
            gradient = np.append(power * (slopes * logs).sum(), slopes.sum(axis=1))
            penalty = PRIOR * parameters
            return (errors * (p - truth)).sum() + penalty @ parameters, gradient + 2 * penalty

        found = minimize(
            cost, np.zeros(n_classes + 1), jac=True, method="L-BFGS-B",
            bounds=[(-5, 8)] + [(None, None)] * n_classes, options={"ftol": 1e-5, "maxiter": 50},
        ).x  # fmt: skip
        power = float(np.exp(found[0]))
        offsets = (1 - power) * centre[:, 0] + found[1:]
        return ClassCalibration(power, FLOOR, offsets, self.is_trained)


def _softmax(logits: Floats) -> Floats:
    """Along the first axis."""
    exponentials = np.exp(logits - logits.max(axis=0))
    # NumPy's sum would change its order, and so its rounding, with the number of rows.
    return exponentials / np.add.accumulate(exponentials)[-1]
