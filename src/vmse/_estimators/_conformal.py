"""Turns out-of-bag errors into intervals and sets."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._checks import check_coverage
from vmse._estimators._problem import Problem
from vmse._estimators._recipes import NOISE
from vmse._estimators._round import advance
from vmse._estimators._run import Run
from vmse._members import Seeds
from vmse._networks import Examples, Floats, Networks
from vmse._workers import carry_on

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
    slope: Floats  # size = max(1 + slope * output, NOISE_FLOOR), relative to the mean size.

    def __post_init__(self) -> None:
        shape = self.networks.architecture
        if self.slope.shape != (shape.n_outputs,) or not np.isfinite(self.slope).all():
            raise ValueError("The noise model does not fit the outputs.")

    @classmethod
    def fit(
        cls, problem: Problem, outputs: Floats, sizes: Floats, seeds: Seeds
    ) -> tuple[Self | None, Floats]:
        """The model, given rows enough, and each row's size from members that never saw it."""
        inputs, training, n_outputs = problem.inputs, problem.training, problem.n_outputs
        known = np.flatnonzero(~np.isnan(outputs[:, 0]))
        rows = np.sort(np.random.default_rng(seeds[0]).permutation(known)[:NOISE_ROWS])
        groups = None
        if problem.groups is not None:
            groups = np.unique(problem.groups[rows], return_inverse=True)[1]
        if len(rows) < LEAST_NOISE_ROWS or (groups is not None and not groups.any()):
            return None, np.ones_like(outputs)
        weights = None if training.weights is None else training.weights[rows]
        mean = np.average(sizes[rows], axis=0, weights=weights) + 1e-30
        relative = np.minimum(sizes[rows] / mean, 6) - 1
        table = training.table[rows, :-n_outputs]
        examples = Examples.stack(
            *_insert(table, inputs.n_dense, outputs[rows]), relative, weights=weights
        )
        recipe = replace(NOISE, max_epochs=max(2, min(NOISE.max_epochs, NOISE_STEPS // len(rows))))
        run = Run(Problem(inputs.with_dense(n_outputs), examples, n_outputs, groups), recipe, seeds)
        while run.goes_on(np.inf):
            run.record([advance(run.problem, carry_on, *job) for job in run.next_jobs()])
        guesses = np.nan_to_num(run.outputs.astype(np.float64))
        slope = (guesses * relative).sum(axis=0) / ((guesses**2).sum(axis=0) + 1.0)
        model = cls(run.networks(), slope.clip(0, 1.5))
        fitted = np.full(outputs.shape, np.nan)
        fitted[rows] = model._size(guesses)
        return model, fitted

    def _size(self, guesses: Floats) -> Floats:
        return np.maximum(1 + self.slope * guesses, NOISE_FLOOR)

    def predict(self, table: NDArray[Any], outputs: Floats) -> Floats:
        n_dense = self.networks.architecture.n_dense - outputs.shape[1]
        examples = Examples.stack(*_insert(table, n_dense, outputs))
        return self._size(self.networks.predict(examples, np.arange(len(table), dtype=np.int32)))


def _insert(table: NDArray[Any], n_dense: int, outputs: Floats) -> tuple[NDArray[Any], ...]:
    return table[:, :n_dense], outputs, table[:, n_dense:]
