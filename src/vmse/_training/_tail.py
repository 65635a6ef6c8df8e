"""Adds back what clipping took from the mean, where and as far as out-of-bag rows support it.

Small networks learn which rows exceed the clip. A step function of their odds then gives the mean
excess, which is exactly 0 wherever no unseen row had any.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from vmse._losses import CrossEntropy
from vmse._networks import Examples, Floats, Networks
from vmse._out_of_bag import average, guess
from vmse._sgd import Seeds
from vmse._table._layout import RowLayout
from vmse._training._efforts import HELPER
from vmse._training._problem import Problem
from vmse._training._rounding import constrained_places, round_helper
from vmse._wild import FEW

LEAST_MEAN = 0.005  # In standard deviations. A smaller excess is left to the calibration's shift.
LEAST_SIZE = 0.02  # Of the mean excess among rows with any.
LEAST_WILD = 3
LEAST_LIFT = 10.0  # Wild values are real if they were foreseen at this many times their mean.
N_STEPS = 8
TRAINING_ROWS = (2000, 20_000)


@dataclass(frozen=True, eq=False)
class Tail:
    """Its networks have an output for the body, and one for each side of y that has a tail."""

    networks: Networks
    outputs: NDArray[np.int64]  # (sides,): the blend's output that each adds to.
    edges: Floats  # (sides, steps), increasing, of a side's share of itself and the body.
    heights: Floats  # (sides, steps + 1)

    def __post_init__(self) -> None:
        n_sides = self.networks.architecture.n_outputs - 1
        if not (
            self.outputs.shape == self.edges.shape[:-1] == (n_sides,)
            and self.heights.shape == (n_sides, self.edges.shape[1] + 1)
            and np.isfinite(self.heights).all()
        ):
            raise ValueError("The tail does not fit its networks.")

    @classmethod
    def fit(
        cls, problem: Problem, excess: Floats, wild: Floats, seeds: Seeds
    ) -> tuple[Self | None, Floats]:
        """The tail, if there is one, and what it adds to each row from members that never saw it.

        `wild` is the further excess of the few wild values. It counts only if it can be foreseen.
        """
        is_suspect = np.count_nonzero(wild, axis=0) >= LEAST_WILD
        if is_suspect.any():
            tail, added = cls._fit(problem, excess + wild * is_suspect, LEAST_WILD, seeds)
            foreseen = np.nanmedian(np.where(wild != 0, abs(added), np.nan)[:, is_suspect], axis=0)
            is_real = foreseen > LEAST_LIFT * abs(added[:, is_suspect]).mean(axis=0)
            if is_real.all():
                return tail, added
            is_suspect[is_suspect] = is_real
        least = LEAST_WILD if is_suspect.any() else FEW
        return cls._fit(problem, excess + wild * is_suspect, least, seeds)

    @classmethod
    def _fit(
        cls, problem: Problem, excess: Floats, least_rows: int, seeds: Seeds
    ) -> tuple[Self | None, Floats]:
        weights, added = problem.training.row_weights, np.zeros_like(excess)
        sizes = np.maximum(np.hstack([excess, -excess]), 0)
        # One row that barely exceeds the clip would stretch a step over many ordinary rows.
        sizes *= sizes * np.count_nonzero(sizes, axis=0) > LEAST_SIZE * sizes.sum(axis=0)
        is_large = weights @ sizes > LEAST_MEAN * problem.loss.output_size * weights.sum()
        sides = np.flatnonzero(is_large & (np.count_nonzero(sizes, axis=0) >= least_rows))
        if not len(sides):
            return None, added
        sizes, outputs = sizes[:, sides], sides % excess.shape[1]
        signs = np.where(sides == outputs, 1, -1)
        networks, odds = _learn_odds(problem, sizes, signs, weights, seeds)
        steps = [_steps(odds[:, j], sizes[:, j], weights) for j in range(len(sides))]
        edges, heights = map(np.array, zip(*steps, strict=True))
        heights *= signs[:, None]
        tail = cls(networks, outputs.astype(np.int64), edges, heights)
        tail._add(odds, 1.0, added)
        return tail, added

    def suits(self, layout: RowLayout) -> bool:
        return self.networks.suits(layout, len(self.outputs) + 1, CrossEntropy.link)

    def _add(self, odds: Floats, share: float, out: Floats) -> None:
        for side, output in enumerate(self.outputs):
            steps = np.searchsorted(self.edges[side], odds[:, side])
            out[:, output] += share * self.heights[side, steps]

    def add_excess(self, examples: Examples, rows: NDArray[np.int32], out: Floats) -> None:
        for member in self.networks.predict_members(examples, rows):
            self._add(_odds(member), 1 / len(self.networks), out)


def _odds(outputs: Floats) -> Floats:
    return outputs[:, 1:] / (outputs[:, 1:] + outputs[:, :1] + 1e-30)


def _learn_odds(
    problem: Problem, sizes: Floats, signs: NDArray[np.intp], weights: Floats, seeds: Seeds
) -> tuple[Networks, Floats]:
    """Sets rows in proportion to their excess against ordinary ones, and then scores every row."""
    training, rng = problem.training, np.random.default_rng(seeds[0])
    rows, sides = np.nonzero(sizes)
    kept = np.sort(rng.permutation(len(rows))[: TRAINING_ROWS[1]])
    rows, sides = rows[kept], sides[kept]
    # Any row may stand for the body, so that the odds stay finite.
    ordinary = rng.permutation(training.n_rows)[: np.clip(10 * len(rows), *TRAINING_ROWS)]
    pulls = weights[rows] * np.minimum(sizes[rows, sides], np.quantile(sizes[rows, sides], 0.9))
    pulls /= np.bincount(sides, pulls)[sides] * sizes.shape[1]
    pulls = np.append(weights[ordinary] / weights[ordinary].sum(), pulls)
    labels = np.append(np.zeros_like(ordinary), sides + 1)[:, None]
    rows = np.append(ordinary, rows)
    units = np.arange(training.n_rows) if problem.groups is None else problem.groups
    examples = Examples.of(training.inputs[rows], labels, pulls, training.sparse_rows(rows))
    groups = np.unique(units[rows], return_inverse=True)[1]
    loss = CrossEntropy(labels, pulls)
    own = Problem(problem.layout, loss, examples, groups, None, problem.directions, (0, *signs))
    learner = HELPER.train_alone(own, seeds)

    judges = rng.integers(len(learner.counts), size=units.max() + 1)
    judges[units[rows]] = learner.counts.argmin(axis=0)
    wanted = judges[units] == np.arange(len(learner.counts))[:, None]
    networks = round_helper(learner.networks, examples, constrained_places(own))
    shape = (training.n_rows, sizes.shape[1] + 1)
    return networks, _odds(average(guess(networks, training, wanted), shape, np.float64))


def _steps(odds: Floats, sizes: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A rising step function. Each step but the first, which is 0, rests on several large rows."""
    of_large = np.sort(odds[sizes > 0])
    n_steps = np.clip(len(of_large) // FEW, 1, N_STEPS)
    starts = np.unique(of_large[np.arange(n_steps) * len(of_large) // n_steps])
    ordered = np.append(-1, np.unique(odds))
    edges = (starts + ordered[np.searchsorted(ordered, starts) - 1]) / 2
    steps = np.searchsorted(edges, odds)
    totals = np.bincount(steps, weights) + 1e-300
    heights = isotonic_regression(np.bincount(steps, weights * sizes) / totals, weights=totals).x
    spare = (0, N_STEPS - len(edges))
    return np.pad(edges, spare, "edge"), np.pad(heights, spare, "edge")
