"""Counts and costs: Tweedie's deviance, through a log link."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from vmse._losses._base import MAX_CELLS, Loss, Predict, sample_known
from vmse._networks import Examples, Floats, Singles
from vmse._out_of_bag import known_rows
from vmse._table._scales import power_of_two_near
from vmse._wild import FEW, tame_range

LARGEST_LOG = 20.0  # As in the kernel.
FLOOR = 1e-3  # Of the least positive target, or of the mean if that is less.
MISTAKE_GAP = 30.0  # Real amounts have gaps too wide to learn from, but still count in the total.
BALANCED_ROWS = 20_000
SLOPE_PRIOR = 0.3  # The standard deviation of the calibration's slope about 1.
CLIP = 20.0  # In standard deviations. Large claims are what there is to learn from.


@dataclass(frozen=True, eq=False)
class LogScale:
    """y = unit * exp(offset + slope * output), for each output."""

    applied_link: ClassVar[str] = "identity"

    unit: Floats
    offset: Floats
    slope: Floats

    def __post_init__(self) -> None:
        parts = (self.unit, self.offset, self.slope)
        if any(part.shape != (self.unit.size,) or not np.isfinite(part).all() for part in parts):
            raise ValueError("The targets' scales are inconsistent.")

    @property
    def n_outputs(self) -> int:
        return len(self.unit)

    @cached_property
    def bounds(self) -> Floats:
        return np.repeat([[0], [np.inf]], self.n_outputs, axis=1)

    def apply(self, outputs: NDArray[Any]) -> Floats:
        return self.unit * np.exp(self.offset + self.slope * _held(outputs))

    def differentiate(self, outputs: Floats, slopes: Floats) -> Floats:
        return slopes * (self.slope * self.apply(outputs) * (abs(outputs) < LARGEST_LOG))[..., None]

    def rise(self, predictions: Floats) -> Floats:
        return self.slope * (predictions / self.unit)


class Tweedie(Loss):
    """The variance goes as the mean to `power`: 1 is Poisson's law, and 2 is Gamma's.

    Each output's targets have a weighted mean of 1.
    """

    link, cost_of_variance, least_scale = "exp", 1.0, 0.4

    def __init__(self, y: Floats, weights: Floats, power: float) -> None:
        if not y.any(axis=0).all():
            raise ValueError(
                "y is 0 in every row with any weight, and a log link cannot predict that. "
                'Use loss="squared_error".'
            )
        self.power, self.n_targets, self.n_outputs = power, y.shape[1], y.shape[1]
        positive = [np.sort(column[column > 0]) for column in y.T]
        self._most = np.array([tame_range(own)[1] for own in positive])
        real = np.array([tame_range(own, MISTAKE_GAP)[1] for own in positive])
        self._unit = power_of_two_near(self._most)
        self._mean, total = (
            np.average(np.minimum(y, most) / self._unit, axis=0, weights=weights)
            for most in (self._most, real)
        )
        self._log_total = np.log(total)
        # Larger targets, as in a validation set, are cut only if some in training were wild.
        self._most[self._most == y.max(axis=0)] = np.inf

        targets = self.targets(y)
        self.baseline = np.zeros(self.n_outputs)
        losses = self.row_losses(np.zeros_like(targets), targets)
        self.baseline_loss = max(float(np.average(losses, weights=weights)), 1e-12)
        self.floor = FLOOR * float(np.clip(targets[targets > 0].min(), 1e-6, 1))
        variance = float(np.average(np.square(targets - 1).sum(axis=1), weights=weights))
        self._deviation = max(variance / self.n_outputs, 1e-12) ** 0.5
        # A rare amount takes a long step, so the noisier the targets, the lower the rate.
        self.rate_factor = 0.5 / max(variance, 0.5) ** 0.75
        self.output_size = min(self._deviation, 1) * self.n_outputs**-0.5
        # Added before a smoother takes logs: the more zeros, the further up the amounts.
        zeros = np.average(targets == 0, axis=0, weights=weights)
        self._cushion = (zeros + 0.02) / np.maximum(1 - zeros, 1e-9)
        self._mean_log = np.average(np.log(targets + self._cushion), axis=0, weights=weights)

    @property
    def clip(self) -> float:
        return CLIP * max(self._deviation, 0.25)

    @property
    def rule_settings(self) -> dict[str, Any]:
        return {**super().rule_settings, "power": self.power}

    def targets(self, y: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            targets = np.minimum(y, self._most) / self._unit / self._mean
        return np.where(y > 0, targets.clip(1e-30, 1e9), 0)

    def row_losses(self, outputs: NDArray[Any], targets: NDArray[Any]) -> Floats:
        """The deviance."""
        logs, y, p = _held(outputs).astype(np.float64), targets.astype(np.float64), self.power
        if p == 1:
            halves = xlogy(y, y) - y * (logs + 1) + np.exp(logs)
        elif p == 2:
            halves = logs - np.log(y) + y * np.exp(-logs) - 1
        else:
            halves = y ** (2 - p) / ((1 - p) * (2 - p)) - y * np.exp((1 - p) * logs) / (1 - p)
            halves += np.exp((2 - p) * logs) / (2 - p)
        return 2 * np.maximum(halves, 0).sum(axis=1)

    def residuals(self, outputs: NDArray[Any], targets: Singles) -> NDArray[Any]:
        logs = _held(outputs)
        errors = np.exp(logs) - targets
        return errors if self.power == 1 else errors * np.exp((1 - self.power) * logs)

    def whiten(self, outputs: Floats, changes: Floats) -> Floats:
        return changes * np.exp((1 - self.power / 2) * _held(outputs))

    def departures(self, targets: Singles) -> Floats:
        return np.log(targets + self._cushion) - self._mean_log

    def intercepts(self, changes: Floats, examples: Examples) -> Floats:
        """The mean of logs lies below the log of the mean."""
        weights = examples.row_weights[:, None]
        return np.log(self._best_factor(examples.targets, np.exp(_held(changes)), weights))

    def _best_factor(self, targets: Singles, means: Floats, weights: Floats) -> Floats:
        pulls = weights * means ** (1 - self.power)
        return ((pulls * targets).sum(axis=0) + 1e-30) / (pulls * means).sum(axis=0)

    def strata(self, targets: Singles) -> NDArray[np.int16]:
        return (4 * np.log(targets[:, 0] + 1e-30)).astype(np.int16)

    def calibrate(self, judged: Examples, outputs: NDArray[Any]) -> LogScale:
        """Fits a slope, and then makes the predictions' weighted total that of the targets."""
        targets, outputs, weights = sample_known(judged, outputs, len(outputs))
        outputs, slope = _held(outputs), np.ones(self.n_outputs)
        if len(weights) < FEW:
            return LogScale(self._unit, self._log_total, slope)
        rows = slice(None, None, 1 + outputs.size // MAX_CELLS)
        slope = self._best_slope(targets[rows], outputs[rows], weights[rows, None])
        ratio = (weights @ targets) / (weights @ np.exp(slope * outputs))
        # A validation set may have no amount at all.
        return LogScale(self._unit, self._log_total + np.log(np.where(ratio, ratio, 1)), slope)

    def calibration(self, powers: Floats, offsets: Floats, n_rows: float) -> LogScale:
        return LogScale(self._unit, self._log_total + offsets, powers)

    def balance(
        self, calibration: LogScale, training: Examples, outputs: NDArray[Any], predict: Predict
    ) -> LogScale:
        """A few members' logs are noisier than the bag's, and so give another total."""
        rows = np.random.default_rng(0).permutation(known_rows(outputs))[:BALANCED_ROWS]
        unscaled, weights = replace(calibration, unit=np.ones(self.n_outputs)), training.row_weights
        of_few, of_bag = (
            weights[rows] @ unscaled.apply(own)
            for own in (outputs[rows], predict(training, rows.astype(np.int32)))
        )
        return replace(calibration, offset=calibration.offset + np.log(of_few / of_bag))

    def _best_slope(self, targets: Singles, outputs: Floats, weights: Floats) -> Floats:
        """By Fisher's scoring, with the best offset for each slope."""
        slope, p = np.ones(self.n_outputs), self.power
        for _ in range(4):
            means = np.exp(slope * outputs)
            means *= self._best_factor(targets, means, weights)
            pulls = weights * means ** (1 - p)
            spread = outputs - np.average(outputs, axis=0, weights=pulls * means)
            slopes = pulls * (targets - means) * spread
            curvature = (pulls * means * spread**2).sum(axis=0) + 1e-300
            prior = np.square(slopes).sum(axis=0) / curvature / SLOPE_PRIOR**2
            step = (slopes.sum(axis=0) + prior * (1 - slope)) / (curvature + prior)
            slope = (slope + step.clip(-0.3, 0.3)).clip(0, 2)
        return slope


def _held(logs: NDArray[Any]) -> NDArray[Any]:
    return np.minimum(np.maximum(logs, -LARGEST_LOG), LARGEST_LOG)
