"""Fits an effort into a time limit: what to train, and when to cut a round short."""

from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

from vmse._parallel import Workers, carry_on, one_blas_thread
from vmse._sgd import draw_seeds
from vmse._training._deadline import Deadline
from vmse._training._efforts import EFFORTS, Effort, plan
from vmse._training._network_learner import NetworkRecipe
from vmse._training._problem import Problem
from vmse._training._protocols import Learner

PROBE_WORK, PROBE_ROWS = 1e8, (64, 8000)
THREAD_GAIN = 0.7  # What each thread after the first adds.
USED_SHARE = 0.35  # Of a recipe's planned epochs. Most stop at about this, or lose little by it.
FEWEST_RECIPES = {"fast": 1, "standard": 2, "thorough": 8}
MOST_STRETCH = 20
SMOOTHING_SHARE = 0.3  # The most of the time that is kept for smoothers.
# Blending, calibration and uncertainty take about so many of fast's epochs, and such a share.
FINISHING_EPOCHS, FINISHING_SHARE = {"fast": 0.7, "standard": 3, "thorough": 8}, 0.08


def _quickest(problem: Problem, given: Mapping[str, Any]) -> NetworkRecipe:
    """One epoch of the least that a fit can train."""
    return plan("fast", problem, given).networks[0].with_settings({"max_epochs": 1})


def epoch_work(problem: Problem, given: Mapping[str, Any]) -> float:
    return _quickest(problem, given).work(problem)


def measure_speed(problem: Problem, given: Mapping[str, Any], n_jobs: int | None) -> float:
    """As a `Deadline` takes it, from a few milliseconds of training."""
    n_rows = PROBE_WORK / epoch_work(problem, given) * problem.training.n_rows
    n_rows = min(max(int(n_rows), PROBE_ROWS[0]), PROBE_ROWS[1])
    sample = Problem(problem.layout, problem.loss, problem.training.take(slice(n_rows)))
    recipe = _quickest(sample, given)
    with one_blas_thread():
        (job,) = recipe.start(sample, draw_seeds(0, recipe.n_estimators), 1).next_jobs()
        start = perf_counter()
        job(sample, carry_on)
    speed = recipe.work(sample) / (perf_counter() - start)
    n_threads = min(Workers(n_jobs, None).count, recipe.n_estimators)
    return speed * (1 + THREAD_GAIN * (n_threads - 1))


def choose_effort(
    most: str, problem: Problem, given: Mapping[str, Any], deadline: Deadline
) -> tuple[str, float, Deadline]:
    """The largest effort up to `most` that has the time, its stretch, and when training must end.

    Standard takes tens of times as long as fast, so fast stretches to fill the gap.
    """
    names = list(EFFORTS)
    for name in names[names.index(most) :: -1]:
        finishing = FINISHING_EPOCHS[name] * epoch_work(problem, given)
        own = deadline.sparing(finishing).share(1 - FINISHING_SHARE)
        recipes = plan(name, problem, given).networks
        if _needed(recipes[: FEWEST_RECIPES[name]], problem) < own.work:
            break
    is_fallback = name == "fast" != most
    spare = own.work / sum(recipe.work(problem) for recipe in recipes)
    return name, min(spare, MOST_STRETCH) if is_fallback else 1.0, own


def affordable(
    effort: Effort, problem: Problem, deadline: Deadline, least: int = 1
) -> tuple[list[NetworkRecipe], Deadline]:
    """The first recipes of networks that there is time for, and when smoothers must take over."""
    smoothing = 0.0
    for recipe in effort.smoothers:
        if smoothing + recipe.work(problem) < SMOOTHING_SHARE * deadline.work:
            smoothing += recipe.work(problem)
    networks, deadline = list(effort.networks), deadline.sparing(smoothing)
    while len(networks) > least and _needed(networks, problem) > deadline.work:
        networks.pop()
    return networks, deadline


def _needed(recipes: Sequence[NetworkRecipe], problem: Problem) -> float:
    return sum(own.work(problem) * max(USED_SHARE, 2 / own.max_epochs) for own in recipes)


class Pacer:
    """Shortens the round that would overrun, going by the pace of the one before."""

    def __init__(self, learners: Sequence[Learner], deadline: Deadline) -> None:
        self._learners, self._deadline = learners, deadline
        self._work, self._start = 0.0, 0.0
        self.done, self.seconds = 0.0, 0.0  # The work of all rounds so far, and its time.
        self.before_round()

    def before_round(self) -> None:
        if not self._deadline.is_set:
            return
        if self._work:
            seconds = perf_counter() - self._start
            self.done, self.seconds = self.done + self._work, self.seconds + seconds
            self._deadline = self._deadline._replace(speed=self._work / seconds)
        if (share := self._deadline.work / (self._next_work() + 1)) < 1:
            for learner in self._learners:
                learner.cut_short(share)
        self._work, self._start = self._next_work(), perf_counter()

    def _next_work(self) -> float:
        return sum(learner.next_work for learner in self._learners)
