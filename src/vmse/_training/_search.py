"""Trains the recipes, settles nu by trial, and blends the results."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._out_of_bag import Guess, average, known_rows
from vmse._parallel import Workers
from vmse._sgd import Seeds
from vmse._training._blend import Blend, choose_shares
from vmse._training._problem import Problem
from vmse._training._protocols import Learner, Recipe, RecipeReport

# Below this share of unexplained variance a table counts as nearly free of noise.
LOW_NOISE = 0.04
TRIAL_NU = 0.75


class Search:
    """One fit. `given` holds the user's own settings, which replace those of every recipe."""

    blend: Blend
    reports: tuple[RecipeReport, ...]
    oob_outputs: Floats  # NaN for a row that is in every bag.
    judged_outputs: Floats

    def __init__(self, problem: Problem, given: Mapping[str, Any], verbose: bool) -> None:
        self._problem, self._given, self._verbose = problem, given, verbose
        self._learners: list[Learner] = []
        self._bar: Any = None

    def run(self, recipes: Sequence[Recipe], seeds: Sequence[Seeds], n_jobs: int | None) -> None:
        first, *others = (recipe.with_settings(self._given, by_user=True) for recipe in recipes)
        bar = _progress_bar(len(recipes)) if self._verbose else nullcontext()
        with bar as self._bar, Workers(n_jobs, self._problem) as self._workers:
            (pilot,) = self._train([first], seeds)
            is_quiet = pilot.loss < LOW_NOISE * self._problem.loss.baseline_loss
            if others and "nu" not in self._given and is_quiet:
                if self._verbose:
                    self._bar.total += 1
                # The trial shares the pilot's seeds, so that nu is all that differs.
                settings = {"name": f"{first.name} with nu", "nu": TRIAL_NU}
                (trial,) = self._train([first.with_settings(settings)], seeds)
                if trial.loss < pilot.loss:
                    others = [recipe.with_settings({"nu": TRIAL_NU}) for recipe in others]
            self._train(others, seeds[1:])
        self._blend()

    def _train(self, recipes: Sequence[Recipe], seeds: Sequence[Seeds]) -> list[Learner]:
        learners = [
            recipe.start(self._problem, own_seeds, self._workers.count)
            for recipe, own_seeds in zip(recipes, seeds, strict=False)
        ]
        self._learners += learners
        self._workers.train(learners, self._review)
        return learners

    def _review(self) -> None:
        best_loss = min(learner.loss for learner in self._learners)
        for learner in self._learners:
            learner.consider_stopping(best_loss)
        if self._verbose:
            label = "validation_loss" if self._problem.validation else "oob_loss"
            self._bar.set_postfix({label: f"{best_loss:.4g}"}, refresh=False)
            self._bar.update(sum(learner.progress for learner in self._learners) - self._bar.n)

    def _blend(self) -> None:
        learners, self._learners = self._learners, []
        shares = choose_shares(self._problem, [learner.outputs for learner in learners])
        self.reports = tuple(x.report(s) for x, s in zip(learners, shares.tolist(), strict=True))
        kept = [learner for learner, share in zip(learners, shares, strict=True) if share]
        predictors = tuple(learner.predictor() for learner in kept)
        self.blend = Blend(predictors, shares[shares > 0], self._problem.loss.n_outputs)
        self.oob_outputs = self.judged_outputs = self._mix([learner.outputs for learner in kept])
        if self._problem.validation:
            self.oob_outputs = self._mix([learner.oob_outputs() for learner in kept])

    def _mix(self, outputs: Sequence[NDArray[Any]]) -> Floats:
        """The blend of each row's outputs, over the recipes that have one for it."""
        guesses = (
            Guess((rows := known_rows(own)), own[rows], share)
            for own, share in zip(outputs, self.blend.shares, strict=True)
        )
        return average(guesses, outputs[0].shape, np.float64)


def _progress_bar(n_recipes: int) -> Any:
    from tqdm.auto import tqdm  # In a notebook without widgets, this import warns.

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(total=n_recipes, desc="vmse", bar_format=layout)
