"""Turns out-of-bag errors into intervals and sets."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._checks import check_coverage
from vmse._losses import SquaredError, TargetScale
from vmse._networks import Examples, Floats, Networks, Singles
from vmse._out_of_bag import known_rows
from vmse._sgd import Seeds
from vmse._table._layout import RowLayout
from vmse._training._efforts import HELPER
from vmse._training._problem import Problem
from vmse._wild import tame_range

LEAST_BLOCK = 4
LEAST_NOISE_ROWS = 30
NOISE_ROWS = 20_000  # Enough to learn how the errors' size varies.
NOISE_STEPS = 12_000  # For each member; a small table gets more epochs.
NOISE_FLOOR = 0.2  # Of the mean error: no interval is narrower than this share of a typical one.


@dataclass(frozen=True, eq=False)
class Scores:
    """How badly the out-of-bag rows were predicted, as a line through some of the quantiles.

    Beside `oob_prediction_`, a row's own score would give away its target, so none is kept.
    """

    ordered: Floats  # (knots, outputs), each column increasing.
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
        known = known_rows(scores)
        order = np.argsort(scores[known], axis=0)
        weights = np.ones(len(order)) if weights is None else weights[known]
        ranks = np.cumsum(weights[order], axis=0) / weights.mean()
        ordered = np.take_along_axis(scores[known], order, axis=0)
        starts = _block_starts(len(order))
        sizes = np.diff(starts, append=len(order))[:, None]
        fraction, exponent = np.frexp(ordered[-1])
        beyond_all = np.ldexp(np.ceil(16 * fraction) / 16, exponent)
        return cls(
            np.vstack(
                [np.add.reduceat(ordered / sizes.repeat(sizes[:, 0], 0), starts), beyond_all]
            ),
            np.vstack([np.add.reduceat(ranks, starts) / sizes, ranks[-1]]),
        )

    def quantile(self, coverage: float) -> Floats:
        coverage = check_coverage(coverage)
        n_rows = round(self.ranks[-1, 0])
        rank = coverage * (n_rows + 1) - 1e-6
        if rank > n_rows:
            raise ValueError(
                f"coverage={coverage} needs at least {ceil(coverage / (1 - coverage) - 1e-6)} "
                f"out-of-bag rows, and this model has {n_rows}. Lower it, or fit on more rows."
            )
        lines = zip(self.ranks.T, self.ordered.T, strict=True)
        return np.array([np.interp(rank, *line) for line in lines])


def _block_starts(n_rows: int) -> NDArray[np.intp]:
    """Cuts ordered rows into blocks, which shrink towards the end, where coverage is asked for."""
    starts = [n_rows]
    while starts[-1] >= LEAST_BLOCK:
        starts.append(starts[-1] - max(min((n_rows - starts[-1]) // 3, n_rows // 30), LEAST_BLOCK))
    return np.array([0, *starts[-2:0:-1]])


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
        cls, problem: Problem, outputs: Singles, sizes: Floats, seeds: Seeds
    ) -> tuple[Self | None, Floats]:
        """The model, given rows enough, and each row's size from members that never saw it."""
        layout, training, n_outputs = problem.layout, problem.training, outputs.shape[1]
        rows = np.random.default_rng(seeds[0]).permutation(known_rows(outputs))
        rows = np.sort(rows[:NOISE_ROWS])
        groups = problem.groups_of(rows)
        if len(rows) < LEAST_NOISE_ROWS or (groups is not None and not groups.any()):
            return None, np.ones_like(sizes)
        weights = None if training.weights is None else training.weights[rows]
        tame = np.minimum(sizes[rows], [tame_range(column)[1] for column in np.sort(sizes[rows].T)])
        relative = np.minimum(tame / (np.average(tame, axis=0, weights=weights) + 1e-30), 6) - 1
        inputs = _insert(training.inputs[rows], layout.n_dense, outputs[rows])
        loss = SquaredError(relative, weights)
        examples = Examples.of(inputs, relative * loss.output_size, weights)
        own = Problem(layout.with_dense(n_outputs), loss, examples, groups)
        n_epochs = max(2, min(HELPER.max_epochs, NOISE_STEPS // len(rows)))
        learner = replace(HELPER, max_epochs=n_epochs).train_alone(own, seeds)
        guesses = np.nan_to_num(learner.oob_outputs(slice(None))) / np.float64(loss.output_size)
        slope = (guesses * relative).sum(axis=0) / ((guesses**2).sum(axis=0) + 1.0)
        model = cls(learner.networks, slope.clip(0, 1.5) / loss.output_size, NOISE_FLOOR)
        fitted = np.full(outputs.shape, np.nan)
        fitted[rows] = model._size(guesses * loss.output_size)
        return model, fitted

    def _size(self, guesses: Floats) -> Floats:
        return np.maximum(1 + self.slope * guesses, self.floor)

    def predict(self, inputs: NDArray[Any], outputs: Floats) -> Floats:
        n_dense = self.networks.architecture.n_dense - outputs.shape[1]
        examples = Examples.of(_insert(inputs, n_dense, outputs))
        return self._size(self.networks.predict(examples, np.arange(len(inputs), dtype=np.int32)))


def _insert(inputs: NDArray[Any], n_dense: int, outputs: NDArray[Any]) -> NDArray[Any]:
    return np.hstack([inputs[:, :n_dense], outputs, inputs[:, n_dense:]], dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Intervals:
    """A conformal quantile of the errors, each divided by its expected size."""

    scores: Scores
    noise: NoiseModel | None

    @classmethod
    def fit(
        cls,
        problem: Problem,
        scale: TargetScale,
        outputs: Singles,
        predictions: Floats,
        y: Floats,
        seeds: Seeds,
    ) -> Self:
        with np.errstate(over="ignore"):
            errors = np.minimum(np.abs(y / scale.unit - predictions / scale.unit), 1e300)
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
        cls,
        problem: Problem,
        calibration: Any,
        outputs: Singles,
        predictions: Floats,
        y: Any,
        seeds: Seeds,
    ) -> Self:
        of_truth = np.take_along_axis(predictions, y, axis=1)
        return cls(Scores.of(-of_truth, problem.training.weights))

    def suits(self, layout: RowLayout, n_outputs: int) -> bool:
        return self.scores.ordered.shape[1] == 1

    def least_probability(self, coverage: float) -> Floats:
        return -self.scores.quantile(coverage)
