"""Trains an effort's networks and then its smoothers, and blends them."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Singles
from vmse._parallel import Workers, one_blas_thread
from vmse._sgd import Seeds, draw_seeds
from vmse._training._blend import Blend, choose_shares
from vmse._training._deadline import Deadline
from vmse._training._efforts import Effort, plan
from vmse._training._network_learner import NetworkLearner
from vmse._training._pacing import FINISHING_SHARE, Pacer, affordable, choose_effort, measure_speed
from vmse._training._problem import Problem
from vmse._training._protocols import Learner, Recipe, RecipeReport
from vmse._training._pruning import choose_columns, narrow_problem
from vmse._training._rounding import round_blend
from vmse._training._tail import LEAST_MEAN
from vmse._training._unseen import unseen_outputs

# Below this share of unexplained variance a table counts as nearly free of noise.
LOW_NOISE = 0.04
SOME_NOISE, MUCH_NOISE = 0.1, 0.96
FEW_ROWS = 300
# A recipe is not worth its prediction time with less than the first, and the second times its
# share of that time.
LEAST_SHARE, COSTLY_SHARE = 0.03, 0.1
TRIAL_NU = 0.75
WHITENED_LEAD, RIVAL = 1.25, 1.03
PASSES_A_STEP = 0.04  # Predictions spent on importances. Each costs about a third of a step.
SAFE_RATE = 0.08
MOST_LOST = 0.15  # Of what a safe rate learns.
LUCK = 0.03  # Of the baseline's loss.


class Settings(NamedTuple):
    """What the user asked of a fit."""

    effort: str
    given: Mapping[str, Any]  # These replace the settings of every recipe.
    seed: int
    n_jobs: int | None
    verbose: bool
    deadline: Deadline = Deadline()
    smooths: bool = True  # Whether the blend may hold smoothers.
    stretch: float = 1.0  # Of the effort's budget, to fill a time limit.

    def within(self, share: float) -> Self:
        """For a step that may take this share of the time that is left."""
        return self._replace(deadline=self.deadline.share(share))

    def within_time(self, problem: Problem, share: float) -> tuple[Self, Self]:
        """With an effort that the time allows: for a whole fit, and for its first search."""
        if not self.deadline.is_set:
            return self, self
        deadline = self.deadline._replace(speed=measure_speed(problem, self.given, self.n_jobs))
        effort, stretch, first = choose_effort(
            self.effort, problem, self.given, deadline.share(share)
        )
        whole = self._replace(effort=effort, deadline=deadline.share(1 - FINISHING_SHARE))
        return whole, whole._replace(deadline=first, stretch=stretch)


class Search:
    """One effort's recipes, trained and blended."""

    problem: Problem  # Without the columns that turned out to be of no use.
    blend: Blend
    reports: tuple[RecipeReport, ...]
    importances: dict[int, float]  # By column of X, in any unit.
    oob_outputs: Singles  # NaN for a row that is in every bag.
    judged_outputs: NDArray[Any]

    def __init__(self, problem: Problem, settings: Settings, may_prune: bool = True) -> None:
        self.problem, self._settings = problem, settings
        self._learners: list[Learner] = []
        self._seeds = (
            draw_seeds(int(root), settings.given.get("n_estimators", 0) + 32)
            for root in draw_seeds(settings.seed, 99)
        )
        self._deadline = settings.deadline
        effort = plan(settings.effort, problem, settings.given, settings.stretch)
        self._n_planned = len(effort.networks) + len(effort.smoothers)
        bar: Any = _progress_bar() if settings.verbose else nullcontext()
        with bar as self._bar, one_blas_thread():
            with Workers(settings.n_jobs, problem) as self._workers:
                networks = self._train_networks(effort)
                if may_prune and not problem.layout.n_sparse:
                    self._prune(networks)
                self._train_smoothers(effort, networks)
            n_steps = problem.training.n_rows * sum(x.epoch * len(x.seeds) for x in networks)
            self.importances = networks[0].importances(PASSES_A_STEP * n_steps)
            self._blend()

    def _unexplained(self) -> float:
        return min(learner.loss for learner in self._learners) / self.problem.loss.baseline_loss

    def _train_networks(self, effort: Effort) -> list[NetworkLearner]:
        """The first of them is the best guide to what each column does."""
        given, problem = self._settings.given, self.problem
        recipes, deadline = affordable(effort, problem, self._deadline)
        first = [recipe for recipe in recipes if not recipe.needs_scout]
        share = sum(x.work(problem) for x in first) / sum(x.work(problem) for x in recipes)
        learners = self._train(first, [], deadline.share(share))
        # By now the true pace is known.
        others = effort._replace(networks=[own for own in effort.networks if own not in first])
        later, deadline = affordable(others, problem, self._deadline, least=0)
        learners += self._train(later, learners, deadline)
        if given.get("learning_rate", 0) > SAFE_RATE:
            self._check_rate(learners, next(self._seeds))
        is_quiet = self.problem.loss.can_be_exact and self._unexplained() < LOW_NOISE
        if effort.gaussian and is_quiet and "nu" not in given:
            best = min(learners, key=_loss_as_guide).recipe
            trial = best.with_settings({"name": f"{best.name} with nu", "nu": TRIAL_NU})
            learners += self._train([trial], learners, deadline.share(0.5))
        return sorted(learners, key=_loss_as_guide)

    def _prune(self, networks: list[NetworkLearner]) -> None:
        problem, best = self.problem, networks[0]
        # The columns that foretell a tail may hardly show in the body.
        excess = problem.loss.excess(best.outputs, problem.judged.targets)
        if excess and np.abs(excess[0]).mean() > LEAST_MEAN * problem.loss.output_size:
            return
        # Whitened networks may need columns, and their differences, that the others never found.
        rivals = [x for x in networks[1:] if x.is_whitened and x.loss < RIVAL * best.loss]
        columns: set[int] = set()
        for learner in [best, *rivals[:1]]:
            loss = problem.judge(learner.outputs)
            own = choose_columns(problem, learner.networks, learner.counts, loss, learner.relevance)
            if own is None:
                return
            columns.update(own)
        self.problem = narrow_problem(problem, sorted(columns))
        for learner in networks:
            learner.narrow(self.problem)

    def _train_smoothers(self, effort: Effort, networks: list[NetworkLearner]) -> None:
        # No sign of a weight could keep a smoother monotone.
        if self.problem.directions or not self._settings.smooths:
            return
        # Where the networks found next to nothing, their metric is only what luck favoured.
        recipes = [*effort.smoothers] if self._unexplained() < MUCH_NOISE else []
        may_be_smooth = self._unexplained() < SOME_NOISE or self.problem.training.n_rows <= FEW_ROWS
        if effort.gaussian and self.problem.loss.can_be_exact and may_be_smooth:
            recipes.append(effort.gaussian)
        deadline = self._deadline
        kept: list[Recipe] = []
        for recipe in recipes:
            if sum(own.work(self.problem) for own in [*kept, recipe]) < deadline.work:
                kept.append(recipe)
        self._train(kept, networks, deadline)

    def _check_rate(self, learners: list[NetworkLearner], seeds: Seeds) -> None:
        """Dead networks look like a table with nothing to learn, until a safe rate is tried."""
        recipe = learners[0].recipe
        safe_rate = plan(self._settings.effort, self.problem, {}).networks[0].learning_rate
        # Under a time limit, it gets no more epochs than the others had.
        most = (
            max(x.epoch for x in learners) if self._settings.deadline.is_set else recipe.max_epochs
        )
        control = recipe.with_settings({"learning_rate": safe_rate, "max_epochs": most})
        safe_loss = control.train_alone(self.problem, seeds).loss
        baseline = self.problem.loss.baseline_loss
        lost = min(learner.loss for learner in self._learners) - safe_loss
        if lost > max(MOST_LOST * (baseline - safe_loss), LUCK * baseline):
            raise ValueError(
                f"learning_rate={recipe.learning_rate} is too high: it kills the networks, whose "
                f"loss is {safe_loss + lost:.3g} against {safe_loss:.3g} at "
                f"{safe_rate}. Use a lower value."
            )

    def _train(
        self, recipes: Sequence[Recipe], earlier: Sequence[Any], deadline: Deadline
    ) -> list[Any]:
        if earlier and not deadline.work:
            return []
        learners = [
            recipe.start(self.problem, next(self._seeds), self._workers.count, earlier)
            for recipe in recipes
        ]
        self._learners += learners
        pacer = Pacer(learners, deadline)
        self._workers.train(learners, partial(self._review, pacer))
        if pacer.done:
            self._deadline = self._deadline._replace(speed=pacer.done / pacer.seconds)
        return learners

    def _review(self, pacer: Pacer) -> None:
        ready = [learner for learner in self._learners if learner.loss < np.inf]
        for learner in ready:
            learner.consider_stopping(min(other.loss for other in ready))
        self._show_progress(ready)
        pacer.before_round()

    def _show_progress(self, ready: list[Learner]) -> None:
        if self._bar is not None:
            label = "validation_loss" if self.problem.validation else "oob_loss"
            self._bar.set_postfix({label: f"{min(x.loss for x in ready):.4g}"}, refresh=False)
            self._bar.total = max(self._n_planned, len(self._learners))
            self._bar.update(sum(learner.progress for learner in self._learners) - self._bar.n)

    def _blend(self) -> None:
        problem = self.problem
        self._n_planned = 0
        self._show_progress(self._learners)
        learners, self._learners = [x for x in self._learners if x.loss < np.inf], []
        costs = np.array([learner.predictor().cost for learner in learners])
        least = LEAST_SHARE + COSTLY_SHARE * costs / costs.sum()
        outputs, jitters = [x.outputs for x in learners], [x.jitter for x in learners]
        losses = np.array([learner.loss for learner in learners])
        shares = choose_shares(problem, outputs, jitters, losses, least)
        self.reports = tuple(x.report(s) for x, s in zip(learners, shares.tolist(), strict=True))
        kept = [learner for learner, share in zip(learners, shares, strict=True) if share]
        predictors = tuple(learner.predictor() for learner in kept)
        self.blend = Blend(predictors, shares[shares > 0], problem.loss.n_outputs)
        self.oob_outputs, self.judged_outputs = unseen_outputs(problem, self.blend, kept)
        self.blend = round_blend(self.blend, problem, self.oob_outputs)


def _loss_as_guide(learner: NetworkLearner) -> float:
    """Shuffling a column takes whitened networks far from any row that they know."""
    return learner.loss * (WHITENED_LEAD if learner.is_whitened else 1)


def _progress_bar() -> Any:
    from tqdm.auto import tqdm  # In a notebook without widgets, this import warns.

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(total=1, desc="vmse", bar_format=layout)
