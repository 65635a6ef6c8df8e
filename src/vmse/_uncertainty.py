"""Turns out-of-bag errors into intervals and sets."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._checks import check_coverage
from vmse._losses import Calibration, SquaredError, TargetScale
from vmse._networks import Examples, Floats, Networks
from vmse._out_of_bag import known_rows
from vmse._parallel import Workers
from vmse._sgd import Seeds
from vmse._table._layout import RowLayout
from vmse._training._efforts import QUICK
from vmse._training._problem import Problem

NOISE = replace(
    QUICK, name="noise", hidden_layer_sizes=(16,), max_epochs=12, learning_rate=0.01,
    hat_levels=2, rare_boost=0, shrinkage=0, focus=0,
)  # fmt: skip
LEAST_NOISE_ROWS = 30
NOISE_ROWS = 20_000  # Enough to learn how the errors' size varies.
NOISE_STEPS = 12_000  # For each member; a small table gets more epochs.
NOISE_FLOOR = 0.2  # Of the mean error: no interval is narrower than this share of a typical one.


@dataclass(frozen=True, eq=False)
class Scores:
    """How badly each out-of-bag row was predicted."""

    ordered: Floats  # (rows, outputs), each column increasing.
    ranks: Floats  # The weight of the rows up to each, on a scale that ends at their number.

    def __post_init__(self) -> None:
        if (
            self.ordered.ndim != 2
            or self.ordered.shape != self.ranks.shape
            or not (np.isfinite(self.ordered).all() and np.isfinite(self.ranks).all())
        ):
            raise ValueError("The conformal scores are inconsistent.")

    @classmethod
    def of(cls, scores: Floats, weights: Floats | None) -> Self:
        """Rows whose score is NaN are left out."""
        known = ~np.isnan(scores[:, 0])
        order = np.argsort(scores[known], axis=0)
        weights = np.ones(len(order)) if weights is None else weights[known]
        ranks = np.cumsum(weights[order], axis=0) / weights.mean()
        return cls(np.take_along_axis(scores[known], order, axis=0), ranks)

    def quantile(self, coverage: float) -> Floats:
        coverage = check_coverage(coverage)
        n_rows = len(self.ordered)
        rank = coverage * (n_rows + 1) - 1e-6
        if rank > n_rows:
            raise ValueError(
                f"coverage={coverage} needs at least {ceil(coverage / (1 - coverage) - 1e-6)} "
                f"out-of-bag rows, and this model has {n_rows}. Lower it, or fit on more rows."
            )
        places = np.array([np.searchsorted(ranks[:-1], rank) for ranks in self.ranks.T])
        return self.ordered[places, np.arange(len(places))]


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """Small networks that predict an error's size from the inputs and the prediction."""

    networks: Networks
    slope: Floats  # size = max(1 + slope * output, floor), relative to the mean size.
    floor: float

    def __post_init__(self) -> None:
        n_outputs = self.networks.architecture.n_outputs
        if self.slope.shape != (n_outputs,) or not np.isfinite([*self.slope, self.floor]).all():
            raise ValueError("The noise model does not fit the outputs.")

    @classmethod
    def fit(
        cls, problem: Problem, outputs: Floats, sizes: Floats, seeds: Seeds
    ) -> tuple[Self | None, Floats]:
        """The model, given rows enough, and each row's size from members that never saw it."""
        layout, training, n_outputs = problem.layout, problem.training, outputs.shape[1]
        rows = np.random.default_rng(seeds[0]).permutation(known_rows(outputs))
        rows = np.sort(rows[:NOISE_ROWS])
        groups = None
        if problem.groups is not None:
            groups = np.unique(problem.groups[rows], return_inverse=True)[1]
        if len(rows) < LEAST_NOISE_ROWS or (groups is not None and not groups.any()):
            return None, np.ones_like(outputs)
        weights = None if training.weights is None else training.weights[rows]
        mean = np.average(sizes[rows], axis=0, weights=weights) + 1e-30
        relative = np.minimum(sizes[rows] / mean, 6) - 1
        inputs = _insert(training.inputs[rows], layout.n_dense, outputs[rows])
        loss = SquaredError(TargetScale.identity(n_outputs))
        own = Problem(
            layout.with_dense(n_outputs), loss, Examples.of(inputs, relative, weights), groups
        )
        recipe = replace(NOISE, max_epochs=max(2, min(NOISE.max_epochs, NOISE_STEPS // len(rows))))
        learner = recipe.start(own, seeds, 1)
        with Workers(1, own) as workers:
            workers.train([learner], lambda: learner.consider_stopping(np.inf))
        guesses = np.nan_to_num(learner.outputs.astype(np.float64))
        slope = (guesses * relative).sum(axis=0) / ((guesses**2).sum(axis=0) + 1.0)
        model = cls(learner.predictor(), slope.clip(0, 1.5), NOISE_FLOOR)
        fitted = np.full(outputs.shape, np.nan)
        fitted[rows] = model._size(guesses)
        return model, fitted

    def _size(self, guesses: Floats) -> Floats:
        return np.maximum(1 + self.slope * guesses, self.floor)

    def predict(self, inputs: NDArray[Any], outputs: Floats) -> Floats:
        n_dense = self.networks.architecture.n_dense - outputs.shape[1]
        examples = Examples.of(_insert(inputs, n_dense, outputs))
        return self._size(self.networks.predict(examples, np.arange(len(inputs), dtype=np.int32)))


def _insert(inputs: NDArray[Any], n_dense: int, outputs: Floats) -> NDArray[Any]:
    return np.hstack([inputs[:, :n_dense], outputs, inputs[:, n_dense:]], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Intervals:
    """A conformal quantile of the errors, each divided by its expected size."""

    scores: Scores
    noise: NoiseModel | None

    @classmethod
    def fit(
        cls, problem: Problem, scale: TargetScale, outputs: Floats, y: Floats, seeds: Seeds
    ) -> Self:
        errors = np.abs(y / scale.unit - scale.apply(outputs) / scale.unit)
        noise, sizes = NoiseModel.fit(problem, outputs, errors, seeds)
        return cls(Scores.of(errors / sizes, problem.training.weights), noise)

    def suits(self, layout: RowLayout, n_outputs: int) -> bool:
        return self.scores.ordered.shape[1] == n_outputs and (
            self.noise is None
            or self.noise.networks.suits(layout.with_dense(n_outputs), n_outputs, "identity")
        )

    def sizes(self, inputs: NDArray[Any], outputs: Floats) -> Floats | float:
        """Each row's expected error, relative to the mean one."""
        return 1.0 if self.noise is None else self.noise.predict(inputs, outputs)


@dataclass(frozen=True, eq=False)
class Sets:
    """A conformal quantile of the true class's probability, negated."""

    scores: Scores

    @classmethod
    def fit(
        cls, problem: Problem, calibration: Calibration, outputs: Floats, y: Any, seeds: Seeds
    ) -> Self:
        of_truth = np.take_along_axis(calibration.apply(outputs), y, axis=1)
        return cls(Scores.of(-of_truth, problem.training.weights))

    def suits(self, layout: RowLayout, n_outputs: int) -> bool:
        return self.scores.ordered.shape[1] == 1

    def least_probability(self, coverage: float) -> Floats:
        return -self.scores.quantile(coverage)
