"""Moves a blend's factors and offsets, by rows that it has not learned."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._losses import Loss
from vmse._networks import Floats, Singles
from vmse._training._judge import newton_step

PRIOR_ROWS = 20
NEWTON_STEPS, OFFSET_STEPS = 3, 8


class Verdict:
    """What a batch's unseen rows say of factors and offsets, against a memory of earlier rows.

    That memory is a quadratic about the present values, whose curvature needs no target.
    """

    def __init__(self, loss: Loss, targets: Singles, weights: Floats, memory: float) -> None:
        self._loss, self._targets, self._weights = loss, targets, weights
        self._memory = memory + PRIOR_ROWS

    def gain(self, before: Floats, after: Floats, factors: Floats, offsets: Floats) -> float:
        """How many times larger the loss was `before` the members learned the batch."""
        return self._total(before, factors, offsets) / (self._total(after, factors, offsets) + 1e-9)

    def _total(self, changes: Floats, factors: Floats, offsets: Floats) -> float:
        outputs = self._loss.baseline + offsets + _mix(factors, changes)
        return float(self._weights @ self._loss.row_losses(outputs, self._targets))

    def factors(self, changes: Floats, usual: Floats, start: Floats, offsets: Floats) -> Floats:
        """`changes` are each member's from the baseline, for the batch; `usual`, for other rows."""
        loss, weights, factors = self._loss, self._weights, start
        past = self._curvature(usual, start, offsets) * self._memory / usual.shape[1]
        # Members are so alike that a few rows could swap them freely.
        past += np.eye(len(start)) * (PRIOR_ROWS * past.diagonal().mean() / self._memory + 1e-9) / 4
        offsets = self.offsets(_mix(factors, changes), _mix(factors, usual), offsets)

        def cost(factors: Floats) -> float:
            own, moves = self._total(changes, factors, offsets), factors - start
            return own / loss.cost_of_variance + moves @ past @ moves

        for _ in range(NEWTON_STEPS if len(weights) > PRIOR_ROWS else 1):
            errors = loss.residuals(loss.baseline + offsets + _mix(factors, changes), self._targets)
            slopes = np.einsum("mrk,rk->m", changes, errors * weights[:, None])
            curvature = self._curvature(changes, factors, offsets, weights) + past
            step = newton_step(curvature, slopes + past @ (factors - start), factors, (0, np.inf))
            factors = min((factors + length * step for length in (0, 0.1, 0.3, 1)), key=cost)
        return factors

    def _curvature(
        self, changes: Floats, factors: Floats, offsets: Floats, weights: Any = 1.0
    ) -> Floats:
        whitened = self._loss.whiten(
            self._loss.baseline + offsets + _mix(factors, changes), changes
        )
        whitened = (whitened * np.sqrt(weights)[..., None]).reshape(len(changes), -1)
        return whitened @ whitened.T

    def offsets(self, changes: Floats, usual: Floats, start: Floats) -> Floats:
        """`changes` and `usual` are the blend's. A step is halved once it has overshot."""
        loss, weights, offsets = self._loss, self._weights, start
        past = loss.curvatures(loss.baseline + start + usual).mean(axis=0) * self._memory + 1
        lengths, before = np.ones_like(start), np.zeros_like(start)
        for _ in range(OFFSET_STEPS if len(weights) > PRIOR_ROWS else 1):
            outputs = loss.baseline + offsets + changes
            slopes = weights @ _errors(loss, outputs, self._targets) + past * (offsets - start)
            lengths[slopes * before < 0] /= 2
            step = (slopes / (weights @ loss.curvatures(outputs) + past)).clip(-1, 1)
            offsets, before = offsets - lengths * step, slopes
        return offsets


def _mix(factors: Floats, changes: Floats) -> Floats:
    return np.einsum("m,mrk->rk", factors, changes)


def _errors(loss: Loss, outputs: Floats, targets: NDArray[Any]) -> Floats:
    """With what clipping hides, which belongs in the mean."""
    excess = loss.excess(outputs, targets)
    return loss.residuals(outputs, targets) - (excess[0] if excess else 0)
