"""Trains one recipe's members in rounds, keeping the checkpoint that is judged best."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vmse._estimators._problem import Problem, mean_where_known, row_losses
from vmse._estimators._recipes import Recipe
from vmse._estimators._relevance import Terms
from vmse._estimators._round import Part, Progress, pool
from vmse._estimators._sampling import draw_counts
from vmse._estimators._screening import screen
from vmse._members import Members, Rule, Seeds, fan_in_limits
from vmse._networks import Architecture, Floats, Networks, Singles

GROWTH = 0.4  # An early round is this share of the epochs before it.
LEAST_GAIN = 1e-3  # A smaller relative fall in the loss does not renew the patience.
PLATEAU_EPOCHS, PLATEAU_STEPS = 20, 100_000  # How long to wait for the first sign of learning.
HOPELESS = 1.15  # Times the best recipe's loss.
DAMPED_RATE = 0.04  # Damping grows with the rate up to here; beyond, it would cancel the rate.
HIDDEN_GAINS = {"relu": 2.4, "smooth_relu": 3.5}


@dataclass(frozen=True, eq=False)
class RecipeReport:
    """How one recipe fared. Losses are mean squared errors of standardised y, or Brier scores."""

    name: str
    hidden_layer_sizes: tuple[int, ...]
    n_estimators: int
    nu: float
    sigma: float | Floats
    lam: float
    share: float  # Of the blend; 0 if it was dropped.
    best_epoch: int
    epochs: NDArray[np.int64]  # The checkpoints.
    oob_loss: Floats  # At each checkpoint; on the validation set, if one was given.
    training_loss: Floats

    def __post_init__(self) -> None:
        if not (self.epochs.size,) == self.oob_loss.shape == self.training_loss.shape:
            raise ValueError("A learning curve needs both losses at each checkpoint.")


class Run:
    """A recipe in training. Its members stay cut into `n_parts`, one for each worker."""

    def __init__(self, problem: Problem, recipe: Recipe, seeds: Seeds, n_parts: int = 1) -> None:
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
        self.diverged = False
        self.outputs: Singles  # At the best checkpoint, for the judged rows.
        self._weights: list[Singles]

    def _starting_members(self, priors: Floats) -> Members:
        shape, terms = self.architecture, self.terms
        limits = fan_in_limits(shape, HIDDEN_GAINS[shape.activation])
        for intercept in shape.intercepts(limits):
            intercept[:] = 0
        if shape.hidden_layer_sizes:
            shape.intercepts(limits)[0][:] = 0.5
            shape.coefs(limits)[-1][:] *= 0.3 / HIDDEN_GAINS[shape.activation]
        # Hats and categories start at 0, so that one which never comes up has no effect.
        first = shape.coefs(limits)[0]
        first[: shape.n_dense] = 0.3 * terms.gains[: shape.n_dense, None] / terms.n_columns**0.5
        first[shape.n_dense :] = 0
        members = Members.start(shape, self.seeds, self.counts, limits)
        members.term_rates[:] = terms.rates(priors)
        dense = shape.coefs(members.weights)[0][:, : shape.n_dense]
        dense *= np.minimum(priors, 1)[:, terms.columns[: shape.n_dense], None] ** 0.5
        if self.problem.has_classes:
            shape.intercepts(members.weights)[-1][:] = np.log(self.problem.prior + 1e-9)
        return members

    def next_jobs(self) -> list[tuple[Part, Rule, Floats, Terms, Recipe]]:
        left = self.recipe.max_epochs - self.epoch
        n_epochs = min(max(1, round(GROWTH * self.epoch)), max(16, self.recipe.max_epochs // 8))
        # The kernel doubles the squared error's step, as the papers do; this undoes it.
        rate = self.recipe.learning_rate * (1 if self.problem.has_classes else 0.5)
        rates = np.full(left if left < 1.5 * n_epochs else n_epochs, rate)
        return [(part, self.rule, rates, self.terms, self.recipe) for part in self.parts]

    def record(self, results: list[Progress | None]) -> None:
        parts = [result for result in results if result is not None]
        if len(parts) < len(results):
            self.diverged = True
            return
        self.parts = [progress.part for progress in parts]
        self.epoch = self.parts[0].members.epoch
        judged = self.problem.judged
        outputs = pool([guess for part in parts for guess in part.guesses], judged.n_rows)
        loss = mean_where_known(row_losses(judged, outputs, slice(None)), judged.weights)
        training_loss = np.concatenate([part.training_loss for part in parts]).mean()
        self.history.append((self.epoch, loss, training_loss))
        self.stale = 0 if loss < (1 - LEAST_GAIN) * self.loss else self.stale + 1
        if loss < self.loss:
            self.loss, self.best_epoch, self.outputs = loss, self.epoch, outputs
            self._weights = [part.averaged for part in parts]

    def goes_on(self, best_loss: float) -> bool:
        epoch = self.epoch
        if self.diverged or epoch >= self.recipe.max_epochs:
            return False
        # Where only interactions matter, the loss stays flat for a while before it falls.
        is_early = epoch < PLATEAU_EPOCHS and epoch * self.problem.training.n_rows < PLATEAU_STEPS
        if is_early and self.loss > 0.98 * self.problem.prior_loss:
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

    def networks(self) -> Networks:
        return Networks(self.architecture, np.concatenate(self._weights))

    def report(self, share: float) -> RecipeReport:
        recipe = self.recipe
        epochs, loss, training_loss = map(np.array, zip(*self.history, strict=True))
        return RecipeReport(
            recipe.name, recipe.hidden_layer_sizes, recipe.n_estimators, recipe.nu, recipe.sigma,
            recipe.lam, share, self.best_epoch, epochs, loss, training_loss,
        )  # fmt: skip


def _rule(problem: Problem, recipe: Recipe, shape: Architecture) -> Rule:
    inputs, n_rows = problem.inputs, problem.training.n_rows
    sources = inputs.sources[: inputs.n_dense]
    sigma = recipe.sigma[sources] if isinstance(recipe.sigma, np.ndarray) else recipe.sigma
    sigmas = (sigma * inputs.noise_scales).astype(np.float32)
    return Rule(
        lam=recipe.lam,
        sigma=sigmas if sigmas.any() else None,
        noise_sources=sources.astype(np.int32),
        clip=4.0,
        damping=min(1.0, DAMPED_RATE / recipe.learning_rate),
        negligible=_negligible_error(problem),
        # A snapshot visits every weight, which must stay cheap beside the steps between two.
        snapshot_steps=max(32, min(n_rows // 16, 512), 8 * shape.n_stored // shape.cost),
    )


def _negligible_error(problem: Problem) -> float:
    """Skipping rows that are already right saves time, but hides probabilities below the limit."""
    if not problem.has_classes:
        return 0.0
    rarest = problem.prior.min() * problem.n_outputs  # 1 if the classes are balanced.
    return 0.02 * min(5 * rarest, 1.0) ** 2
