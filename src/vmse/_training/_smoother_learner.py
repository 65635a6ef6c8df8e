"""A kernel smoother in the metric that the networks have learned, as a member of the blend."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import ceil, log2
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._parallel import Job
from vmse._sgd import Seeds
from vmse._table._reader import Selection
from vmse._training._features import Metric, Smoother, Tree, Waves
from vmse._training._judge import NO_JITTER, Judge
from vmse._training._kernels import LEAST_WEIGHT, draw_spectrum, mean_distance, weighted_metric
from vmse._training._leaf import LEAST_SINGLE_RIDGE, Leaf, Solution, solve_leaf
from vmse._training._network_learner import NetworkLearner
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._training._whitening import whitener
from vmse._widths import tune_widths

MOST_COLUMNS, N_GUIDES = 24, 3
MOST_WEIGHTS = 2**21
SLOW_TRIALS = 0.5  # Later leaves need no search for a ridge, and take this share of the time.
LEAST_FEATURES = 512
FEATURES_A_ROW = 24  # Of a leaf. More add little but cost.
TRIAL_LEAVES, MEASURED_LEAVES = 2, 9
LEAST_SHARE = 0.1  # Of a blend with the networks, on the trial leaves.
TUNED_LEAD = 0.9  # With tuned widths, it counts only below this share of the networks' loss.
WHITENING_FLOOR = 0.01
N_TRIALS, WORK_A_FEATURE, TUNING_WORK = 4, 25, 20_000  # For estimates of time.


@dataclass(frozen=True)
class SmootherRecipe:
    name: str
    kernel: str  # "euclidean", "sparse" or "gaussian".
    n_features: int = 8192
    leaf_rows: int = 500
    most_leaves: int = 128  # Rows beyond these are only predicted.
    power: float = 0.6  # A column's weight is its sensitivity to this power.
    score_share: float = 0.5
    whitening: float = 0.0  # From 0, to 0.5 for uncorrelated coordinates.
    # Steps below the ridge that is best alone. The rest of a blend averages its jitter away.
    boldness: int = 1

    def with_settings(self, settings: Mapping[str, Any], by_user: bool = False) -> Self:
        return self

    def depth(self, n_rows: int) -> int:
        return max(ceil(log2(min(n_rows / self.leaf_rows, self.most_leaves))), 0)

    def work(self, problem: Problem) -> float:
        n_rows = problem.training.n_rows
        n_leaves = 1 << self.depth(n_rows)
        size = min(n_rows / n_leaves, self.leaf_rows)
        n_features = min(self.n_features, FEATURES_A_ROW * size)
        solving = size**2 * (n_leaves * (n_features + size) + N_TRIALS * size) / 6
        evaluating = n_rows * n_features * WORK_A_FEATURE
        if self.kernel == "gaussian":  # In float64, and after tuning its widths.
            return 3 * (solving + evaluating) + TUNING_WORK * min(n_rows, 600) ** 2
        return solving + evaluating

    def start(
        self, problem: Problem, seeds: Seeds, n_workers: int, earlier: Sequence[NetworkLearner] = ()
    ) -> "SmootherLearner":
        return SmootherLearner(problem, self, np.random.default_rng(seeds[0]), earlier)


class SmootherLearner:
    """Solves a few trial leaves, and the others only if those would earn a share of the blend."""

    def __init__(
        self,
        problem: Problem,
        recipe: SmootherRecipe,
        rng: np.random.Generator,
        earlier: Sequence[NetworkLearner],
    ) -> None:
        self.problem, self.recipe = problem, recipe
        self._guides = sorted(earlier, key=lambda x: not x.recipe.hidden_layer_sizes)[:N_GUIDES]
        training = problem.training
        depth = recipe.depth(training.n_rows)
        rows = _draw_rows(problem, recipe.leaf_rows << depth, rng)
        inputs, targets = training.inputs[rows], problem.loss.departures(training.targets[rows])
        weights = training.row_weights[rows]
        weights /= weights.mean()

        self._metric, self._ridge = self._measure(inputs, targets, weights, rng)
        points = self._metric.points(inputs)
        # Distances are measured after this mix, which the cuts and frequencies then absorb.
        mix = _whitening_mix(points, recipe.whitening)
        mixed = points @ mix[:-1, :-1]
        # With as many columns as rows, luck among the columns tunes the guides' metric too.
        n_columns = self._guides[0].terms.n_columns
        luck = 1 if recipe.kernel == "gaussian" else min(n_columns / training.n_rows, 1)
        self._n_tuned = luck * points.shape[1]
        self._tree = Tree(Tree.fit(mixed, depth, rng).cuts @ mix.T)
        leaves = self._tree.leaves(points)
        # Rows with equal inputs cannot be parted, so a leaf may get too many.
        most = recipe.leaf_rows * 3 // 2
        parts = [np.flatnonzero(leaves == leaf)[:most] for leaf in range(self._tree.n_leaves)]
        self._rows = [rows[own] for own in parts]
        self._leaves = [
            Leaf(points[own], targets[own], weights[own], problem.groups_of(rows[own]))
            for own in parts
        ]
        self._waiting = [k for k in rng.permutation(len(parts)).tolist() if len(parts[k])]
        samples = [mixed[parts[k]] for k in self._waiting[:MEASURED_LEAVES]]
        self._waves, self._amplitudes = self._draw_features(mixed, samples, mix, rng)
        self._solutions: dict[int, Solution] = {}
        self._gain = 1.0
        self.loss, self.jitter = np.inf, NO_JITTER
        self.outputs: Singles

    def _draw_features(
        self, mixed: Floats, samples: list[Floats], mix: Floats, rng: np.random.Generator
    ) -> tuple[Waves, Floats]:
        most = min(
            self.recipe.n_features,
            FEATURES_A_ROW * max(map(len, self._rows)),
            MOST_WEIGHTS // len(self._rows) // self.problem.loss.n_outputs,
        )
        widths = [mean_distance(leaf) for leaf in samples]
        leaf_width = max(float(np.median(widths)), 0.05 * mean_distance(mixed))
        n_features = max(most, LEAST_FEATURES)
        spectrum, amplitudes = draw_spectrum(
            self.recipe.kernel, mixed, leaf_width, self._ridge, n_features, rng, mix[:-1, :-1]
        )
        return Waves.of(spectrum, is_precise=self._ridge < LEAST_SINGLE_RIDGE), amplitudes

    def _measure(
        self, inputs: Singles, targets: Floats, weights: Floats, rng: np.random.Generator
    ) -> tuple[Metric, float]:
        """The metric, and a first guess at the ridge."""
        recipe, layout = self.recipe, self.problem.layout
        totals: Counter[int] = Counter()
        for guide in self._guides:
            totals.update(guide.sensitivities)
        moves = dict(totals.most_common(MOST_COLUMNS))
        largest = max(moves.values()) + 1e-30
        sizes = {j: ((move + 1e-30) / largest) ** recipe.power for j, move in moves.items()}
        sizes = {j: size for j, size in sizes.items() if size >= LEAST_WEIGHT}
        if recipe.kernel != "gaussian":
            return weighted_metric(layout, inputs, sizes, recipe.score_share, rng), 0.3
        metric = weighted_metric(layout, inputs, dict.fromkeys(moves, 1.0), 1.0, rng)
        widths, ridge = tune_widths(metric.points(inputs[:2000]), targets[:2000], weights[:2000])
        return metric.over(widths, layout), ridge

    @property
    def progress(self) -> float:
        return 1 - len(self._waiting) / len(self._rows)

    @property
    def _next_leaves(self) -> list[int]:
        return self._waiting if self._solutions else self._waiting[:TRIAL_LEAVES]

    @property
    def next_work(self) -> float:
        return self.recipe.work(self.problem) * len(self._next_leaves) / len(self._rows)

    def cut_short(self, share: float) -> None:
        """Without all its leaves, it has nothing to offer."""
        if share < SLOW_TRIALS * bool(self._solutions):
            self._waiting = []

    def next_jobs(self) -> list[Job]:
        is_trial = not self._solutions
        job = partial(
            solve_leaf,
            waves=self._waves,
            amplitudes=self._amplitudes,
            ridge=self._ridge,
            boldness=self.recipe.boldness if is_trial else None,
        )
        return [partial(job, leaf=self._leaves[k]) for k in self._next_leaves]

    def record(self, results: list[Solution]) -> None:
        is_trial = not self._solutions
        self._solutions |= zip(self._next_leaves, results, strict=True)
        self._waiting = self._waiting[len(results) :]
        rows = np.concatenate([self._rows[k] for k in self._solutions])
        left_out = np.concatenate([solution.left_out for solution in self._solutions.values()])
        loss, solved = self.problem.loss, self.problem.training.take(rows)
        # Widths that were fitted to these rows flatter them, by about Akaike's penalty.
        optimism = np.expm1(2 * min(self._n_tuned / self.problem.training.n_rows, 1))
        left_out += optimism * (left_out - loss.departures(solved.targets))
        if not loss.can_be_exact:
            outputs = loss.intercepts(left_out, solved) + left_out
            self._gain = float(Judge(loss, solved, [outputs]).best_factors()[0][0])
        self._intercepts = loss.intercepts(self._gain * left_out, solved)
        left_out = self._intercepts + self._gain * left_out
        if is_trial and self._waiting:
            self._ridge = float(np.exp(np.mean([np.log(solution.ridge) for solution in results])))
            rival = np.mean([guide.oob_outputs(rows) for guide in self._guides], axis=0)
            own, theirs = Judge(loss, solved, [left_out, rival]).best_factors()[0]
            if own < LEAST_SHARE * (own + theirs):
                self._waiting = []
            return
        self._left_out = np.full((self.problem.training.n_rows, loss.n_outputs), np.nan, np.float32)
        self._left_out[rows] = left_out
        if self.problem.validation:
            self.outputs = self._predict(self.problem.judged)
        else:
            self.outputs = self.oob_outputs(self.problem.judged_rows)
        self.loss = self.problem.judge(self.outputs)
        lead = TUNED_LEAD * min(guide.loss for guide in self._guides)
        if self.recipe.kernel == "gaussian" and self.loss > lead:
            self.loss = np.inf

    def consider_stopping(self, best_loss: float) -> None:
        pass

    def _predict(self, examples: Examples) -> Singles:
        out = np.zeros((1, examples.n_rows, self.problem.loss.n_outputs))
        self.predictor().add_outputs(examples, np.arange(examples.n_rows, dtype=np.int32), 1.0, out)
        return out[0].astype(np.float32)

    def oob_outputs(self, rows: Selection) -> Singles:
        outputs = self._left_out[rows]
        unsolved = np.flatnonzero(np.isnan(outputs[:, 0]))
        if len(unsolved):
            outputs[unsolved] = self._predict(self.problem.training.take(rows).take(unsolved))
        return outputs

    def predictor(self) -> Smoother:
        baseline, n_leaves = self._intercepts, self._tree.n_leaves
        heads = np.zeros((n_leaves, len(baseline), len(self._waves)), self._waves.frequencies.dtype)
        for leaf, solution in self._solutions.items():
            heads[leaf] = self._gain * solution.head
        return Smoother(self._metric, self._tree, self._waves, heads, baseline)

    def report(self, share: float) -> RecipeReport:
        return RecipeReport(
            self.recipe.name, (len(self._waves),), 1, 0.0, 0.0, 1.0, share, 0,
            np.zeros(1, np.int64), np.array([self.loss]), np.full(1, np.nan),
        )  # fmt: skip


def _whitening_mix(points: Floats, power: float) -> Floats:
    """With a last row and column that leave thresholds and phases as they are."""
    mix = np.eye(points.shape[1] + 1)
    if power:
        centred = points - points.mean(axis=0)
        mix[:-1, :-1] = whitener(centred, WHITENING_FLOOR, power) * centred.std(axis=0)
    return mix


def _draw_rows(problem: Problem, most: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """Whole groups of rows, in a random order. Any others are only predicted."""
    rows = rng.permutation(problem.training.n_rows)
    if problem.groups is not None:
        rows = np.argsort(rng.permutation(problem.groups.max() + 1)[problem.groups], kind="stable")
    return rng.permutation(rows[:most])
