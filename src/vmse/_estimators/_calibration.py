"""Maps the blend's outputs to probabilities, or to y's units, as the judged rows advise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from vmse._estimators._encoding import power_of_two_near
from vmse._networks import Examples, Floats, Singles

MAX_CELLS = 400_000  # Rows times classes: ample for so few parameters.
FLOOR = 1e-6
PRIOR = 2.0  # The pull towards leaving the probabilities alone, in rows' worth of Brier score.


def _known_rows(examples: Examples, outputs: Floats, limit: int) -> tuple[Singles, Floats, Floats]:
    """Targets, outputs and weights (of mean 1) of at most `limit` rows that have outputs."""
    rows = np.flatnonzero(~np.isnan(outputs[:, 0]))
    if len(rows) > limit:
        rows = np.random.default_rng(0).choice(rows, limit, replace=False)
    weights = np.ones(len(rows)) if examples.weights is None else examples.weights[rows]
    return examples.table[rows, -outputs.shape[1] :], outputs[rows], weights / weights.mean()


def _softmax(logits: Floats) -> Floats:
    """Along the first axis."""
    exponentials = np.exp(logits - logits.max(axis=0))
    # NumPy's sum would change its order, and so its rounding, with the number of rows.
    return exponentials / np.add.accumulate(exponentials)[-1]


@dataclass(frozen=True, eq=False)
class ClassCalibration:
    """softmax(power * log p + offsets). Classes without any training weight get 0."""

    power: float
    offsets: Floats
    is_trained: NDArray[np.bool_]  # For each of `classes_`.

    def __post_init__(self) -> None:
        if self.offsets.shape != (self.is_trained.sum(),) or not (
            0 <= self.power < 1e6 and np.abs(self.offsets).max() < 1e9
        ):
            raise ValueError("The calibration does not fit the classes.")

    @classmethod
    def fit(cls, examples: Examples, outputs: Floats, is_trained: NDArray[np.bool_]) -> Self:
        n_classes = outputs.shape[1]
        targets, outputs, weights = _known_rows(examples, outputs, max(MAX_CELLS // n_classes, 99))
        truth = targets[:, -1] == np.arange(n_classes)[:, None]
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
        return cls(power, (1 - power) * centre[:, 0] + found[1:], is_trained)

    def apply(self, outputs: Floats) -> Floats:
        logs = np.log(outputs.T + FLOOR)
        probabilities = np.zeros((len(outputs), len(self.is_trained)))
        probabilities[:, self.is_trained] = _softmax(self.power * logs + self.offsets[:, None]).T
        return probabilities


@dataclass(frozen=True, eq=False)
class TargetScale:
    """y = unit * (offset + slope * output), for each output."""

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

    def standardise(self, y: Floats) -> Floats:
        return (y / self.unit - self.offset) / np.where(self.slope, self.slope, 1)

    def apply(self, outputs: Floats) -> Floats:
        return self.unit * (self.offset + self.slope * outputs)

    def corrected(self, examples: Examples, outputs: Floats) -> Self:
        """Removes the judged rows' mean error, which clipping can cause, and any clear tilt."""
        targets, outputs, weights = _known_rows(examples, outputs, MAX_CELLS)
        weights = weights[:, None] / len(weights)
        middle = (weights * outputs).sum(axis=0)
        spread, errors = outputs - middle, targets - outputs
        shift = (weights * errors).sum(axis=0)
        tilt = _beyond_doubt(weights, errors * spread) / ((weights * spread**2).sum(axis=0) + 1e-12)
        tilt = np.maximum(tilt, -1)
        offset = self.offset + self.slope * (shift - tilt * middle)
        return type(self)(self.unit, offset, self.slope * (1 + tilt))


def _beyond_doubt(weights: Floats, values: Floats) -> Floats:
    """The weighted mean, shrunk to 0 as it comes within two standard errors of it."""
    mean = (weights * values).sum(axis=0)
    variance = ((weights * (values - mean)) ** 2).sum(axis=0)
    return mean * np.maximum(1 - 4 * variance / (mean**2 + 1e-300), 0)
