"""Trains the recipes, settles nu by trial, and blends the results."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from vmse._estimators._ensemble import Ensemble, choose_shares
from vmse._estimators._problem import Problem
from vmse._estimators._recipes import Recipe
from vmse._estimators._round import advance, guess_unseen, pool
from vmse._estimators._run import RecipeReport, Run
from vmse._members import Seeds
from vmse._networks import Floats
from vmse._workers import Workers

# Below this share of unexplained variance a table counts as nearly free of noise.
LOW_NOISE = 0.04
TRIAL_NU = 0.75


@dataclass(frozen=True, eq=False)
class Outcome:
    ensemble: Ensemble
    reports: tuple[RecipeReport, ...]
    oob_outputs: Floats  # NaN for a row that is in every bag.
    judged_outputs: Floats


class Search:
    """One fit. `given` holds the user's own settings, which replace those of every recipe."""

    def __init__(
        self, problem: Problem, given: dict[str, Any], workers: Workers, bar: tqdm | None
    ) -> None:
        self.problem, self.given, self.workers, self.bar = problem, given, workers, bar
        self.runs: list[Run] = []

    def run(self, recipes: Sequence[Recipe], seeds: Sequence[Seeds]) -> Outcome:
        first, *others = (replace(recipe, **self.given) for recipe in recipes)
        (pilot,) = self._train([first], seeds)
        if others and "nu" not in self.given and pilot.loss < LOW_NOISE * self.problem.prior_loss:
            if self.bar is not None:
                self.bar.total += 1
            # The trial shares the pilot's seeds, so that nu is all that differs.
            (trial,) = self._train(
                [replace(first, name=f"{first.name} with nu", nu=TRIAL_NU)], seeds
            )
            if trial.loss < pilot.loss:
                others = [replace(recipe, nu=TRIAL_NU) for recipe in others]
        self._train(others, seeds[1:])
        return self._blend()

    def _train(self, recipes: Sequence[Recipe], seeds: Sequence[Seeds]) -> list[Run]:
        """Trains these recipes side by side, a round at a time."""
        runs = [
            Run(self.problem, recipe, own_seeds, self.workers.count)
            for recipe, own_seeds in zip(recipes, seeds, strict=False)
        ]
        self.runs += runs
        active = runs
        while active:
            jobs = [job for run in active for job in run.next_jobs()]
            results = iter(self.workers.map(advance, jobs))
            for run in active:
                run.record(list(islice(results, len(run.parts))))
                self._check_divergence(run)
            best_loss = min(map(_loss, self.runs))
            active = [run for run in active if run.goes_on(best_loss)]
            if self.bar is not None:
                self._show_progress(active, best_loss)
        for run in runs:
            run.parts = []
        return runs

    def _check_divergence(self, run: Run) -> None:
        """With automatic settings, a late divergence only ends the run at its best checkpoint."""
        names = [name for name in ("learning_rate", "nu", "sigma", "lam") if name in self.given]
        names = [name for name in names if np.any(self.given[name])]
        if run.diverged and (names or not run.history):
            settings = [f"{n}={getattr(run.recipe, n)}" for n in names or ["learning_rate"]]
            raise ValueError(f"Training diverged with {', '.join(settings)}. Use a lower value.")

    def _show_progress(self, active: list[Run], best_loss: float) -> None:
        """The bar counts recipes, and a running one by its share of the epochs allowed."""
        assert self.bar is not None
        running = sum(1 - run.epoch / run.recipe.max_epochs for run in active)
        label = "validation_loss" if self.problem.validation else "oob_loss"
        self.bar.set_postfix({label: f"{best_loss:.4g}"}, refresh=False)
        self.bar.update(len(self.runs) - running - self.bar.n)

    def _blend(self) -> Outcome:
        problem = self.problem
        shares = choose_shares(problem.judged, [run.outputs for run in self.runs])
        kept = [run for run, share in zip(self.runs, shares, strict=True) if share]
        ensemble = Ensemble(tuple(run.networks() for run in kept), shares[shares > 0])
        oob = judged = _mix([run.outputs for run in kept], ensemble.shares)
        if problem.validation:
            outputs = [
                pool(guess_unseen(networks, problem.training, run.counts), problem.training.n_rows)
                for networks, run in zip(ensemble.networks, kept, strict=True)
            ]
            oob = _mix(outputs, ensemble.shares)
        reports = tuple(map(Run.report, self.runs, shares.tolist()))
        return Outcome(ensemble, reports, oob, judged)


def _loss(run: Run) -> float:
    return run.loss


def _mix(outputs: Sequence[np.ndarray], shares: Floats) -> Floats:
    """The blend of each row's outputs, over the recipes that have one for it."""
    total, weight = np.zeros(outputs[0].shape), np.zeros((len(outputs[0]), 1))
    for output, share in zip(outputs, shares, strict=True):
        known = ~np.isnan(output[:, :1])
        np.add(total, share * output, out=total, where=known)
        weight += share * known
    with np.errstate(invalid="ignore"):
        total /= weight
    return total
