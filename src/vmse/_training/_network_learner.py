"""Trains one recipe's networks in rounds, keeping the checkpoint that is judged best."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from vmse._networks import Architecture, Floats, Networks, Singles
from vmse._out_of_bag import average, guess
from vmse._parallel import Job, Workers
from vmse._sgd import Members, Rule, Seeds, fan_in_limits
from vmse._training._focus import Terms
from vmse._training._folds import draw_counts
from vmse._training._network_recipe import NetworkSettings
from vmse._training._network_round import Checkpoint, Part, advance
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._training._screening import screen

GROWTH = 0.4  # An early round is this share of the epochs before it.
LEAST_GAIN = 1e-3  # A smaller relative fall in the loss does not renew the patience.
PLATEAU_EPOCHS, PLATEAU_STEPS = 20, 100_000  # How long to wait for the first sign of learning.
HOPELESS = 1.15  # Times the best recipe's loss.
DAMPED_RATE = 0.04  # Damping grows with the rate up to here; beyond, it would cancel the rate.
HIDDEN_GAINS = {"relu": 2.4, "smooth_relu": 3.5}


class NetworkRecipe(NetworkSettings):
    def with_settings(self, settings: Mapping[str, Any], by_user: bool = False) -> Self:
        return replace(self, given=tuple(settings) if by_user else self.given, **settings)

    def start(self, problem: Problem, seeds: Seeds, n_workers: int) -> "NetworkLearner":
        return NetworkLearner(problem, self, seeds, n_workers)

    def train_alone(self, problem: Problem, seeds: Seeds) -> "NetworkLearner":
        learner = self.start(problem, seeds, 1)
        with Workers(1, problem) as workers:
            workers.train([learner], lambda: learner.consider_stopping(np.inf))
        return learner


class NetworkLearner:
    """Its members stay cut into `n_parts`, one for each worker, until it has finished."""

    def __init__(self, problem: Problem, recipe: NetworkRecipe, seeds: Seeds, n_parts: int) -> None:
        self.problem, self.recipe = problem, recipe
        self.architecture = recipe.architecture(problem)
        self.terms = Terms.of(problem, self.architecture, recipe)
        self.rule = _rule(problem, recipe, self.architecture)
        self.seeds = seeds[: recipe.n_estimators]
        self.counts = draw_counts(self.seeds, problem.strata, problem.groups, recipe.bootstrap)
        priors = screen(problem, self.counts, recipe.screens)
        parts = self._starting_members(priors).split(n_parts)
        cuts = np.cumsum([len(part) for part in parts])
        self.parts = list(map(Part, parts, np.split(priors, cuts[:-1])))
        self.epoch = 0
        self.history: list[tuple[int, float, float]] = []  # Epoch, judged loss, training loss.
        self.loss, self.best_epoch, self.stale = np.inf, 0, 0
        self.outputs: Singles  # At the best checkpoint, for the judged rows.
        self._weights: list[Singles]

    def _starting_members(self, priors: Floats) -> Members:
        architecture, terms = self.architecture, self.terms
        limits = fan_in_limits(architecture, HIDDEN_GAINS[architecture.activation])
        for intercept in architecture.intercepts(limits):
            intercept[:] = 0
        if architecture.hidden_layer_sizes:
            architecture.intercepts(limits)[0][:] = 0.5
            architecture.coefs(limits)[-1][:] *= (
                self.problem.loss.output_size * 0.3 / HIDDEN_GAINS[architecture.activation]
            )
        # Hats and categories start at 0, so that one which never comes up has no effect.
        first = architecture.coefs(limits)[0]
        first[: architecture.n_dense] = (
            0.3 * terms.gains[: architecture.n_dense, None] / terms.n_columns**0.5
        )
        first[architecture.n_dense :] = 0
        members = Members.start(architecture, self.seeds, self.counts, limits)
        members.term_rates[:] = terms.rates(priors)
        dense = architecture.coefs(members.weights)[0][:, : architecture.n_dense]
        dense *= np.minimum(priors, 1)[:, terms.columns[: architecture.n_dense], None] ** 0.5
        architecture.intercepts(members.weights)[-1][:] = self.problem.loss.baseline
        return members

    @property
    def progress(self) -> float:
        return self.epoch / self.recipe.max_epochs if self.parts else 1.0

    def next_jobs(self) -> list[Job]:
        left = self.recipe.max_epochs - self.epoch
        n_epochs = min(max(1, round(GROWTH * self.epoch)), max(16, self.recipe.max_epochs // 8))
        rate = self.recipe.learning_rate * self.problem.loss.rate_factor
        rates = np.full(left if left < 1.5 * n_epochs else n_epochs, rate)
        job = partial(advance, rule=self.rule, rates=rates, terms=self.terms, recipe=self.recipe)
        return [partial(job, part=part) for part in self.parts]

    def record(self, results: list[Checkpoint | None]) -> None:
        checkpoints = [result for result in results if result is not None]
        if len(checkpoints) < len(results):
            self._end_in_divergence()
            return
        self.parts = [checkpoint.part for checkpoint in checkpoints]
        self.epoch = self.parts[0].members.epoch
        guesses = (guess for checkpoint in checkpoints for guess in checkpoint.guesses)
        shape = (self.problem.judged.n_rows, self.architecture.n_outputs)
        outputs = average(guesses, shape, np.float32)
        loss = self.problem.judge(outputs)
        errors = np.concatenate([part.members.previous_mse.sum(axis=1) for part in self.parts])
        self.history.append((self.epoch, loss, errors.mean()))
        self.stale = 0 if loss < (1 - LEAST_GAIN) * self.loss else self.stale + 1
        if loss < self.loss:
            self.loss, self.best_epoch, self.outputs = loss, self.epoch, outputs
            self._weights = [checkpoint.averaged for checkpoint in checkpoints]

    def _end_in_divergence(self) -> None:
        """With automatic settings, a late divergence only ends training at the best checkpoint."""
        self.parts, recipe = [], self.recipe
        names = [name for name in ("learning_rate", "nu", "sigma", "lam") if name in recipe.given]
        names = [name for name in names if np.any(getattr(recipe, name))]
        if names or not self.history:
            settings = [f"{name}={getattr(recipe, name)}" for name in names or ["learning_rate"]]
            raise ValueError(f"Training diverged with {', '.join(settings)}. Use a lower value.")

    def consider_stopping(self, best_loss: float) -> None:
        if self.parts and not self._goes_on(best_loss):
            self.parts = []

    def _goes_on(self, best_loss: float) -> bool:
        epoch = self.epoch
        if epoch >= self.recipe.max_epochs:
            return False
        # Where only interactions matter, the loss stays flat for a while before it falls.
        is_early = epoch < PLATEAU_EPOCHS and epoch * self.problem.training.n_rows < PLATEAU_STEPS
        if is_early and self.loss > 0.98 * self.problem.loss.baseline_loss:
            return True
        if self.stale >= self.recipe.patience:
            return False
        if len(self.history) < 6:
            return True
        # Give up if, at the pace of the last three rounds, it could never rival the best.
        earlier_epoch, earlier_loss, _ = self.history[-4]
        spans_left = np.log(self.recipe.max_epochs / epoch) / np.log(epoch / earlier_epoch)
        pace = min(self.loss / max(earlier_loss, 1e-30), 1.0)
        return bool(self.loss * pace**spans_left < HOPELESS * best_loss)

    def oob_outputs(self, rows: slice) -> Singles:
        training = self.problem.training.take(rows)
        guesses = guess(self.predictor(), training, self.counts[:, rows] == 0)
        return average(guesses, (training.n_rows, self.architecture.n_outputs), np.float32)

    def predictor(self) -> Networks:
        self._weights = [np.concatenate(self._weights)] if self._weights[1:] else self._weights
        return Networks(self.architecture, self._weights[0])

    def report(self, share: float) -> RecipeReport:
        recipe = self.recipe
        epochs, loss, training_loss = np.array(self.history).T.copy()
        return RecipeReport(
            recipe.name, recipe.hidden_layer_sizes, recipe.n_estimators, recipe.nu, recipe.sigma,
            recipe.lam, share, self.best_epoch, epochs.astype(np.int64), loss, training_loss,
        )  # fmt: skip


def _rule(problem: Problem, recipe: NetworkRecipe, architecture: Architecture) -> Rule:
    layout, n_rows = problem.layout, problem.training.n_rows
    sources = layout.sources[: layout.n_dense]
    sigma = recipe.sigma[sources] if isinstance(recipe.sigma, np.ndarray) else recipe.sigma
    sigmas = (sigma * layout.noise_scales).astype(np.float32)
    return Rule(
        lam=recipe.lam,
        sigma=sigmas if sigmas.any() else None,
        noise_sources=sources.astype(np.int32),
        clip=problem.loss.clip,
        damping=min(1.0, DAMPED_RATE / recipe.learning_rate),
        negligible=problem.loss.negligible_error,
        # A snapshot visits every weight, which must stay cheap beside the steps between two.
        snapshot_steps=max(
            32, min(n_rows // 16, 512), 8 * architecture.n_stored // architecture.cost
        ),
    )
