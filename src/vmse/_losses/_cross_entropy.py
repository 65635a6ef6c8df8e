"""Classes: cross-entropy through a softmax."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from vmse._losses._base import MAX_CELLS, Loss, sample_known
from vmse._networks import Examples, Floats, Singles
from vmse._out_of_bag import mean_where_known

FLOOR = 3e-4  # Of the rarest class's share.
DOUBT = 0.01  # Of a class's share. Added to its probability, so no mislabelled row costs too much.
MANY_CLASSES, LEAST_STEP = 64, 0.03
# Adds at most a quarter to the steps' mean square. Among numbers, a tail would set that too high.
THINNING = 1.0
PRIOR = 3.0  # The pull towards leaving the probabilities alone, in units of log likelihood.


@dataclass(frozen=True, eq=False)
class ClassCalibration:
    """softmax(power * outputs + offsets), mixed with `least`. An untrained class gets 0."""

    power: float
    offsets: Floats
    least: Floats  # No sample justifies certainty.
    is_trained: NDArray[np.bool_]  # For each of `classes_`.
    floor: float | None = None  # If given, outputs are probabilities: take log(p + floor) first.

    def __post_init__(self) -> None:
        if not (
            self.offsets.shape == self.least.shape == (self.is_trained.sum(),)
            and 0 <= self.least.min() <= self.least.sum() < 1
            and 0 <= self.power < 1e6
            and (self.floor is None or 0 < self.floor < 1)
            and np.abs(self.offsets).max() < 1e9
        ):
            raise ValueError("The calibration does not fit the classes.")

    @property
    def applied_link(self) -> str:
        return "identity" if self.floor is None else "softmax"

    @property
    def n_outputs(self) -> int:
        return len(self.offsets)

    @cached_property
    def _rest(self) -> float:
        return float(1 - self.least.sum())

    def apply(self, outputs: NDArray[Any]) -> Floats:
        probabilities = np.zeros((len(outputs), len(self.is_trained)))
        size = 1 + MAX_CELLS // self.n_outputs
        for start in range(0, len(outputs), size):
            logits = outputs[start : start + size].astype(np.float64)
            if self.floor is not None:
                logits = np.log(logits + self.floor)
            calibrated = _softmax(self.power * logits + self.offsets)
            probabilities[start : start + size, self.is_trained] = (
                calibrated * self._rest + self.least
            )
        probabilities[np.isnan(outputs[:, 0])] = np.nan
        return probabilities

    def differentiate(self, outputs: Floats, slopes: Floats) -> Floats:
        if self.floor is not None:
            slopes = slopes / (outputs + self.floor)[..., None]
            outputs = np.log(outputs + self.floor)
        shares = _softmax(self.power * outputs + self.offsets)[..., None]
        rises = slopes - reduce(np.add, (shares * slopes).swapaxes(0, 1))[:, None]
        rises *= self.power * self._rest * shares
        if self.is_trained.all():
            return rises
        by_class = np.repeat(0 * rises[:, :1], len(self.is_trained), axis=1)
        by_class[:, self.is_trained] = rises
        return by_class


class CrossEntropy(Loss):
    """y is one column of places in `classes_`. Each class with any weight has an output."""

    link, rate_factor, cost_of_variance, n_targets = "softmax", 1.0, 0.5, 1
    least_scale, rising_outputs = 0.4, (-1, 1)

    def __init__(self, y: NDArray[np.intp], weights: Floats, n_classes: int = 0) -> None:
        totals = np.bincount(y[:, 0], weights, n_classes)
        self.is_trained = totals > 0
        self.n_outputs = int(self.is_trained.sum())
        if self.n_outputs < 2:
            raise ValueError("y holds only one class with any weight; at least 2 are needed.")
        self._prior = prior = totals[self.is_trained] / totals[self.is_trained].sum()
        self.baseline, self.baseline_loss = np.log(prior + 1e-9), float(-prior @ np.log(prior))
        self.floor = FLOOR * float(prior.min())
        self.least_step = LEAST_STEP if self.n_outputs > MANY_CLASSES else 0.0
        # Skipping rows that are already right saves time, but hides probabilities below the limit.
        rarest = prior.min() * self.n_outputs  # 1 if the classes are balanced.
        self.negligible_error = 0.02 * min(5 * rarest, 1.0) ** 2

    @property
    def rule_settings(self) -> dict[str, Any]:
        return {**super().rule_settings, "thinning": THINNING}

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        return (np.cumsum(self.is_trained) - 1)[y]

    def row_losses(self, outputs: NDArray[Any], targets: Singles) -> Floats:
        rows, labels = _truth(targets)
        doubts = DOUBT * self._prior[labels]
        return np.log((1 + doubts) / (_softmax(outputs)[rows, labels] + doubts))

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        errors = _softmax(outputs)
        errors[_truth(targets)] -= 1
        return errors

    def whiten(self, outputs: Floats, changes: Floats) -> Floats:
        p = _softmax(outputs)
        return np.sqrt(p) * (changes - np.einsum("...rk,rk->...r", changes, p)[..., None])

    def curvatures(self, outputs: Floats) -> Floats:
        return _softmax(outputs)

    def as_linked(self, targets: Singles) -> NDArray[Any]:
        return targets == np.arange(self.n_outputs)

    def strata(self, targets: Singles) -> NDArray[np.int16]:
        return targets[:, 0].astype(np.int16)

    def score(self, predictions: Floats, y: NDArray[Any], weights: Floats) -> float:
        is_right = predictions.argmax(axis=1) == y[:, 0]
        return mean_where_known(np.where(np.isnan(predictions[:, 0]), np.nan, is_right), weights)

    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> ClassCalibration:
        n_classes = self.n_outputs
        targets, logits, weights = sample_known(judged, outputs, max(MAX_CELLS // n_classes, 99))
        # Scaling about the mean keeps the two kinds of parameter apart, however large the power.
        centre = weights @ logits / len(weights)
        logits -= centre
        truth = _truth(targets)

        def cost(parameters: Floats) -> tuple[float, Floats]:
            power = np.exp(parameters[0])
            errors = _softmax(power * logits + (centre + parameters[1:]))
            loss = -weights @ np.log(errors[truth] + 1e-300)
            errors[truth] -= 1
            gradient = np.append(
                power * weights @ np.einsum("rk,rk->r", errors, logits), weights @ errors
            )
            return loss + PRIOR * parameters @ parameters, gradient + 2 * PRIOR * parameters

        found = minimize(
            cost, np.zeros(n_classes + 1), jac=True, method="L-BFGS-B",
            bounds=[(-5, 8)] + [(None, None)] * n_classes, options={"ftol": 1e-5, "maxiter": 50},
        ).x  # fmt: skip
        power = float(np.exp(found[0]))
        offsets = (1 - power) * (centre - self.baseline) + found[1:]
        return self.calibration(np.full(n_classes, power), offsets, judged.n_rows)

    def calibration(self, powers: Floats, offsets: Floats, n_rows: float) -> ClassCalibration:
        """The classes share one power."""
        offsets, least = (1 - powers) * self.baseline + offsets, self._prior / (n_rows + 2)
        return ClassCalibration(float(powers[0]), offsets, least, self.is_trained)


def _truth(targets: Singles) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    return np.arange(len(targets)), targets[:, 0].astype(np.intp)


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    # NumPy reduces short rows slowly, so few classes are laid out down the columns instead.
    is_narrow = logits.shape[1] < 16
    values = np.array(logits, order="F" if is_narrow else "C")
    values -= values.max(axis=1, keepdims=True)
    np.exp(values, out=values)
    # Its sum would change its order, and so its rounding, with the number of rows.
    values /= (reduce(np.add, values.T) if is_narrow else values.sum(axis=1))[:, None]
    return values
