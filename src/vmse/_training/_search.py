"""Trains the recipes, settles nu by trial, and blends the results."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from vmse._networks import Singles
from vmse._out_of_bag import Guess, average, known_rows
from vmse._parallel import Workers
from vmse._sgd import Seeds, draw_seeds
from vmse._training._blend import Blend, choose_shares
from vmse._training._efforts import plan
from vmse._training._network_learner import NetworkRecipe
from vmse._training._problem import JUDGED_CELLS, Problem
from vmse._training._protocols import Learner, Recipe, RecipeReport

# Below this share of unexplained variance a table counts as nearly free of noise.
LOW_NOISE = 0.04
TRIAL_NU = 0.75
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


class Search:
    """One effort's recipes, trained and blended."""

    blend: Blend
    reports: tuple[RecipeReport, ...]
    oob_outputs: Singles  # NaN for a row that is in every bag.
    judged_outputs: NDArray[Any]

    def __init__(self, problem: Problem, settings: Settings) -> None:
        self._problem = problem
        self._learners: list[Learner] = []
        recipes, given = plan(settings.effort, problem), settings.given
        seeds = [
            draw_seeds(int(root), given.get("n_estimators", 0) + 32)
            for root in draw_seeds(settings.seed, len(recipes))
        ]
        bar: Any = _progress_bar(len(recipes)) if settings.verbose else nullcontext()
        with bar as self._bar, Workers(settings.n_jobs, problem) as self._workers:
            self._train_all([r.with_settings(given, by_user=True) for r in recipes], seeds, given)
            if given.get("learning_rate", 0) > SAFE_RATE:
                self._check_rate(recipes[0], seeds[0], given)
        self._blend()

    def _train_all(
        self, recipes: Sequence[Recipe], seeds: Sequence[Seeds], given: Mapping[str, Any]
    ) -> None:
        first, *others = recipes
        (pilot,) = self._train([first], seeds)
        is_quiet = pilot.loss < LOW_NOISE * self._problem.loss.baseline_loss
        if others and "nu" not in given and is_quiet:
            if self._bar is not None:
                self._bar.total += 1
            # The trial shares the pilot's seeds, so that nu is all that differs.
            settings = {"name": f"{first.name} with nu", "nu": TRIAL_NU}
            (trial,) = self._train([first.with_settings(settings)], seeds)
            if trial.loss < pilot.loss:
                others = [recipe.with_settings({"nu": TRIAL_NU}) for recipe in others]
        self._train(others, seeds[1:])

    def _check_rate(self, recipe: NetworkRecipe, seeds: Seeds, given: Mapping[str, Any]) -> None:
        """Dead networks look like a table with nothing to learn, until a safe rate is tried."""
        control = recipe.with_settings({**given, "learning_rate": recipe.learning_rate})
        safe_loss = control.train_alone(self._problem, seeds).loss
        baseline = self._problem.loss.baseline_loss
        lost = min(learner.loss for learner in self._learners) - safe_loss
        if lost > max(MOST_LOST * (baseline - safe_loss), LUCK * baseline):
            raise ValueError(
                f"learning_rate={given['learning_rate']} is too high: it kills the networks, whose "
                f"loss is {safe_loss + lost:.3g} against {safe_loss:.3g} at "
                f"{recipe.learning_rate}. Use a lower value."
            )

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
        if self._bar is not None:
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
        training, n_outputs = self._problem.training, self.blend.n_outputs
        if self._problem.judged is not training:
            self.oob_outputs = np.empty((training.n_rows, n_outputs), np.float32)
            for rows in gen_batches(training.n_rows, 1 + JUDGED_CELLS // n_outputs):
                self.oob_outputs[rows] = self._mix([x.oob_outputs(rows) for x in kept])

    def _mix(self, outputs: Sequence[NDArray[Any]]) -> Singles:
        """The blend of each row's outputs, over the recipes that have one for it."""
        guesses = (
            Guess((rows := known_rows(own)), own[rows], share)
            for own, share in zip(outputs, self.blend.shares, strict=True)
        )
        return average(guesses, outputs[0].shape, np.float32)


def _progress_bar(n_recipes: int) -> Any:
    from tqdm.auto import tqdm  # In a notebook without widgets, this import warns.

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(total=n_recipes, desc="vmse", bar_format=layout)
