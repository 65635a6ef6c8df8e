"""The targets so far, as a few running figures, and the loss that is set up for them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._losses import CrossEntropy, Labels, Loss, RegressionLoss
from vmse._losses._squared_error import TAIL_SHARE
from vmse._networks import Floats
from vmse._table._scales import power_of_two_near
from vmse._wild import FEW

SETTLED_ROWS = 3 * FEW
BODY = 8.0  # In standard deviations.
STEADY_ROWS = 100
LARGEST_LOG_SHIFT = 1.0
LEAST_MEAN = 1e-30  # Stands for a mean of 0, which has no logarithm.


@dataclass(frozen=True, eq=False)
class Targets:
    kind: str  # "classes", "labels", "numbers" or "amounts", which are learned by their log.
    means: Floats  # For each output. Those of classes and labels are their shares.
    deviations: Floats
    signs: NDArray[np.bool_]  # (2, outputs): whether any was negative, and whether any positive.

    def __post_init__(self) -> None:
        if not (
            self.kind in ("classes", "labels", "numbers", "amounts")
            and self.means.shape == self.deviations.shape == (self.means.size,)
            and self.signs.shape == (2, self.means.size)
            and np.isfinite([self.means, self.deviations]).all()
        ):
            raise ValueError("The running figures of the targets are inconsistent.")

    @classmethod
    def of(cls, kind: str, means: Floats, deviations: Floats | None = None) -> Self:
        deviations = 0 * means if deviations is None else deviations
        return cls(kind, means, deviations, np.zeros((2, len(means)), bool))

    @property
    def are_flags(self) -> bool:
        return self.kind in ("classes", "labels")

    def _body(self, y: Floats, n_rows: int) -> Floats:
        """Without a tail, unless so many rows lie in it that it is none."""
        with np.errstate(over="ignore"):
            is_known = (self.deviations > 0) & (n_rows >= SETTLED_ROWS)
            reaches = np.where(is_known, BODY * self.deviations, np.inf)
            low, high = self.means - reaches, self.means + reaches
        if len(y) > 2 * (trim := max(FEW, int(TAIL_SHARE * len(y)))):
            least, most = np.sort(y, axis=0)[[trim, -1 - trim]]
            low, high = np.minimum(low, least), np.maximum(high, most)
        return y.clip(low, high)

    def after(self, y: NDArray[Any], weights: Floats, share: float, n_rows: int) -> Self:
        """With a batch that has this `share` of all weight, after so many rows."""
        weights = share * weights / weights.sum()
        if self.are_flags:
            is_class = self.kind == "classes"
            added = np.bincount(y[:, 0], weights, len(self.means)) if is_class else weights @ y
            return replace(self, means=(1 - share) * self.means + added)
        signs = self.signs | [(y < 0).any(axis=0), (y > 0).any(axis=0)]
        if self.kind == "numbers":
            y = self._body(y, n_rows)
        unit = power_of_two_near(np.abs([self.means, self.deviations, abs(y).max(0)]).max(0))
        # Measured from one of its values, a constant y has exactly its own mean and no spread.
        origin = (self.means if share < 1 else y[0]) / unit
        y = y / unit - origin
        shift = weights @ y
        variances = weights @ (y - shift) ** 2
        variances += (1 - share) * ((self.deviations / unit) ** 2 + shift**2)
        if self.kind == "amounts" and len(y) >= STEADY_ROWS:  # It sets the learning rate.
            variances = np.maximum(variances, weights @ (y - shift) ** 2 / share)
        return type(self)(self.kind, unit * (origin + shift), unit * variances**0.5, signs)

    def loss(self, chosen: RegressionLoss | None, n_rows: int) -> Loss:
        """Set up on a few made-up targets that have these figures."""
        if self.kind == "labels":
            return Labels(self.means[None], np.ones(1), max(n_rows, 1))
        if chosen is None:  # A class that is yet to come has an output too.
            return CrossEntropy(np.arange(len(self.means))[:, None], n_rows * self.means + 0.5)
        if self.kind == "amounts":
            means = np.maximum(self.means, LEAST_MEAN)
            variance = float(np.mean(np.clip(self.deviations / means, 0.1, 1e3) ** 2))
            sizes = np.array([[0.25], [1 + variance / 0.75]])
            return chosen.set_up(sizes * means, np.array([variance / 0.75, 0.75]))
        loss: Any = chosen.set_up(self.means + np.outer([-1, 1], self.deviations), np.ones(2))
        bounds = np.where(self.signs, [[-np.inf], [np.inf]], 0)
        loss.scale = replace(loss.scale, bounds=bounds)
        return loss

    def change_to(self, new: Self) -> tuple[Floats, Floats]:
        """The gains and shifts of outputs that leave their predictions as they are."""
        ones = np.ones_like(self.means)
        if self.are_flags:
            return ones, 0 * ones
        if self.kind == "amounts":
            logs = np.log(np.maximum([self.means, new.means], LEAST_MEAN))
            return ones, (logs[0] - logs[1]).clip(-LARGEST_LOG_SHIFT, LARGEST_LOG_SHIFT)
        sizes = np.where(new.deviations > 0, new.deviations, np.inf)
        shifts = (self.means / 2 - new.means / 2) / sizes * 2 / len(ones) ** 0.5
        return np.where(self.deviations > 0, self.deviations / sizes, 1), shifts

    def score(self, loss: Loss, predictions: Floats, y: NDArray[Any], weights: Floats) -> float:
        """The estimator's own. R² is against the spread of all targets, which one row lacks."""
        if self.are_flags:
            return loss.score(predictions, y, weights)
        sizes = np.where(self.deviations > 0, self.deviations, np.inf)
        return float(1 - np.average((y / sizes - predictions / sizes) ** 2, 0, weights).mean())
