"""Judges out-of-bag outputs as a whole bag would give them.

Only a member or two have not seen a row, and their outputs carry a jitter that a bag averages
away. Left in, it would stop training too early, and favour smoothers in the blend.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from vmse._losses import Loss
from vmse._networks import Examples, Floats

EVEN_ROWS = 20  # Without a prior, the pull towards equal factors.
MOST_STEPS, LEAST_STEP = 8, 0.02
SPIKES = 5
MOST_CELLS = 200_000
MOST_JITTER = 0.6  # Of a loss, or of a recipe's variance about the baseline.


class Jitter(NamedTuple):
    """A sample of the jitter in some outputs, from rows that several members left out."""

    rows: NDArray[np.intp]
    sample: NDArray[Any]  # (rows, outputs)


NO_JITTER = Jitter(np.empty(0, np.intp), np.empty((0, 1)))


class Prior(NamedTuple):
    """The proportions that factors are pulled towards, with so many rows' worth of evidence."""

    proportions: Floats
    n_rows: float

    @property
    def precision(self) -> Floats:
        departures = np.eye(len(self.proportions)) - self.proportions / self.proportions.sum()
        return self.n_rows * departures @ departures.T


class Judge:
    """The loss of baseline + the sum of factor * (outputs - baseline), over some recipes."""

    def __init__(
        self,
        loss: Loss,
        examples: Examples,
        outputs: Sequence[NDArray[Any]],
        jitters: Sequence[Jitter] = (),
    ) -> None:
        stride = 1 + outputs[0].size // MOST_CELLS
        changes = np.array([own[::stride] for own in outputs], np.float64) - loss.baseline
        weights = examples.row_weights[::stride]
        if np.isnan(changes[..., 0]).any():
            # Where a recipe has no output for a row, it is credited with the others' mean.
            n_known = (~np.isnan(changes)).sum(axis=0)
            typical = np.nansum(changes, axis=0) / np.maximum(n_known, 1)
            changes, weights = (
                np.where(np.isnan(changes), typical, changes),
                weights * (n_known[:, 0] > 0),
            )
        self._loss, self._changes, self._targets = loss, changes, examples.targets[::stride]
        self._weights = weights / weights.sum()
        self._jitters = [
            Jitter(rows[kept] // stride, sample[kept])
            for rows, sample in jitters or [NO_JITTER] * len(outputs)
            for kept in [rows % stride == 0]
        ]

    def best_factors(
        self,
        start: Floats | None = None,
        range_alone: tuple[float, float] = (0, np.inf),
        prior: Prior | None = None,
    ) -> tuple[Floats, float]:
        """The factors that lose least, and their loss. None is negative."""
        n, loss = len(self._changes), self._loss
        factors = min(np.eye(n), key=self.loss_at) if start is None else start
        precision = (prior or Prior(np.ones(n), EVEN_ROWS)).precision / len(self._weights)
        blended, value, jitters = self._at(factors)
        for _ in range(MOST_STEPS * (range_alone[0] < range_alone[1])):
            whitened = loss.whiten(blended, self._changes) * np.sqrt(self._weights)[:, None]
            whitened = whitened.reshape(n, -1)
            curvature = whitened @ whitened.T
            jitters = np.minimum(jitters, MOST_JITTER * curvature.diagonal())
            errors = loss.residuals(blended, self._targets) * self._weights[:, None]
            pull = value * precision
            slopes = (
                self._changes.reshape(n, -1) @ errors.ravel() + (pull - np.diag(jitters)) @ factors
            )
            step = newton_step(curvature + pull - np.diag(jitters), slopes, factors, range_alone)
            if not step.any():
                break
            before = value + factors @ pull @ factors
            for length in 1, 0.3, 0:
                trial = factors + length * step
                blended, reached, jitters = self._at(trial)
                if reached + trial @ pull @ trial <= before:
                    break
            factors, value = trial, reached
            if length * np.abs(step).max() < LEAST_STEP:
                break
        return factors, value

    def loss_at(self, factors: Floats) -> float:
        return self._at(factors)[1]

    def _at(self, factors: Floats) -> tuple[Floats, float, Floats]:
        """The blend, its loss without jitter, and each recipe's jitter as a whitened variance."""
        loss = self._loss
        blended = loss.baseline + np.einsum("l,lrk->rk", factors, self._changes)
        value = self._weights @ loss.row_losses(blended, self._targets)
        jitters = np.zeros(len(factors))
        for k, (rows, sample) in enumerate(self._jitters):
            if len(rows):
                squares = np.square(loss.whiten(blended[rows], sample)).sum(axis=1)
                # Or a member's spike near a wild target would pass for much jitter in all rows.
                place = -1 - min(SPIKES, len(rows) // 20)
                most = min(np.partition(squares, place)[place], loss.clip**2)
                jitters[k] = np.average(np.minimum(squares, most), 0, self._weights[rows])
        saved = min(loss.cost_of_variance * jitters @ factors**2, MOST_JITTER * value)
        return blended, float(value - saved), jitters


def newton_step(
    curvature: Floats, slopes: Floats, factors: Floats, range_alone: tuple[float, float]
) -> Floats:
    """Posed as least squares, which keeps its digits when the errors are tiny."""
    if len(factors) == 1:
        return np.clip(factors - slopes / (curvature[0] + 1e-300), *range_alone) - factors
    values, vectors = np.linalg.eigh(curvature)
    sizes = np.sqrt(np.maximum(np.abs(values), 1e-15 * values[-1]) + 1e-300)
    system = sizes[:, None] * vectors.T
    return nnls(system, system @ factors - slopes @ vectors / sizes, maxiter=100)[0] - factors
