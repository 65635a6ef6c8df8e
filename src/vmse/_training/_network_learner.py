"""Trains one recipe's networks in rounds, keeping the checkpoint that is judged best."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Architecture, Examples, Floats, Networks, Singles
from vmse._out_of_bag import Guess, average
from vmse._parallel import Job, Workers
from vmse._sgd import Counts, Members, Rule, Seeds, fan_in_limits
from vmse._table._reader import Selection
from vmse._training._basis import rebase
from vmse._training._detail import detail_evidence
from vmse._training._focus import Terms
from vmse._training._folds import draw_counts
from vmse._training._judge import NO_JITTER, Jitter, Judge
from vmse._training._left_out import left_out_outputs
from vmse._training._monotone import Ramping
from vmse._training._network_recipe import NetworkSettings
from vmse._training._network_round import Checkpoint, Part, advance
from vmse._training._pooled import LogPooled
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._training._pruning import narrow_networks
from vmse._training._screening import screen
from vmse._training._shuffling import importances, sensitivities
from vmse._training._sparse import ALL_SPARSE, merge_if_linear
from vmse._training._whitening import Whitening

GROWTH = 0.4  # An early round is this share of the epochs before it.
LEAST_GAIN = 1e-3  # A smaller relative fall in the loss does not renew the patience.
# A round that gains less than this share of the loss halves the rate, down to a quarter.
BRISK_GAIN, LEAST_RATE_SHARE = 0.01, 0.25
UNLEARNED = 0.98  # Of the baseline's loss.
PLATEAU_EPOCHS, PLATEAU_STEPS = 20, 100_000  # How long to wait for the first sign of learning.
HOPELESS = 1.15  # Times the best recipe's loss.
DAMPED_RATE = 0.04  # Damping grows with the rate up to here; beyond, it would cancel the rate.
LEAST_RANKED, PASSES_A_COLUMN = 32, 200
LEAST_PRIOR, SENSED_CELLS = 0.03, 4000
DETAIL_CELLS = 2_000_000
MOST_PACKED_OUTPUTS, LEAST_PACKED_SHARE = 4, 0.7
LEAST_PACKED_ROWS = 2000  # On fewer, a bag gains by averaging over its members' own orders.
HIDDEN_GAINS = {"relu": 2.4, "smooth_relu": 3.5}


class NetworkRecipe(NetworkSettings):
    def with_settings(self, settings: Mapping[str, Any], by_user: bool = False) -> Self:
        return replace(self, given=tuple(settings) if by_user else self.given, **settings)

    def start(
        self, problem: Problem, seeds: Seeds, n_workers: int, earlier: Sequence[Any] = ()
    ) -> "NetworkLearner":
        scout = min(earlier, key=lambda learner: learner.recipe.hat_levels, default=None)
        recipe = replace(self, basis=Ramping(self.hat_levels)) if problem.directions else self
        return NetworkLearner(problem, recipe, seeds, n_workers, scout)

    def train_alone(self, problem: Problem, seeds: Seeds) -> "NetworkLearner":
        learner = self.start(problem, seeds, 1)
        with Workers(1, problem) as workers:
            workers.train([learner], lambda: learner.consider_stopping(np.inf))
        return learner


class NetworkLearner:
    """Its members stay cut into `n_parts`, one for each worker, until it has finished."""

    def __init__(
        self,
        problem: Problem,
        recipe: NetworkRecipe,
        seeds: Seeds,
        n_parts: int,
        scout: "NetworkLearner | None" = None,
    ) -> None:
        self.problem, self.recipe = problem, recipe
        self._basis, problem = rebase(problem, recipe.basis)
        self.architecture = recipe.architecture(problem)
        detail = scout.detail if scout and recipe.detail_gains else None
        self.terms = Terms.of(problem, self.architecture, recipe, detail)
        bounds = self._basis.bounds(self.architecture) if self._basis else None
        self.rule = rule_for(problem, recipe, self.architecture, bounds)
        self.seeds = seeds[: recipe.n_estimators]
        if scout and recipe.inheritance:
            # With the scout's folds, a member inherits nothing from the rows that judge it.
            self.counts: Counts = scout.counts
            priors = (scout.member_sensitivities + 1e-9) ** recipe.inheritance
            priors = np.clip(priors / priors.mean(axis=1, keepdims=True), LEAST_PRIOR, None)
        else:
            self.counts = draw_counts(self.seeds, problem.strata, problem.groups, recipe.bootstrap)
            priors = screen(problem, self.counts, recipe.screens)
        members = self._starting_members(priors)
        members, self.rule = _packed_if_suited(members, self.rule, problem.training, recipe)
        parts = members.split(n_parts)
        cuts = np.cumsum([len(part) for part in parts])
        self.parts = list(map(Part, parts, np.split(priors, cuts[:-1])))
        self.epoch, self._last_epoch = 0, recipe.max_epochs
        self.history: list[tuple[int, float, float]] = []  # Epoch, judged loss, training loss.
        self.loss, self.best_epoch, self.stale = np.inf, 0, 0
        self._rate_share = 1.0
        self.outputs: Singles  # At the best checkpoint, for the judged rows.
        self.networks: Networks
        self.jitter, self._scale = NO_JITTER, np.ones(1)
        self._n_unseen = problem.unseen(self.counts).sum(axis=0)

    def _starting_members(self, priors: Floats) -> Members:
        architecture, terms = self.architecture, self.terms
        limits = starting_limits(architecture, terms, self.problem.loss.output_size)
        members = Members.start(architecture, self.seeds, self.counts, limits)
        if self.rule.bounds is not None:
            low, high = self.rule.bounds
            is_outside = (members.weights < low) | (members.weights > high)
            members.weights[:] = np.where(is_outside, -members.weights, members.weights).clip(
                low, high
            )
        members.term_rates[:] = terms.rates(priors)
        self.recipe.sparse.set_rates(members, self.problem.training, self.problem.loss)
        dense = architecture.coefs(members.weights)[0][:, : architecture.n_dense]
        dense *= np.minimum(priors, 1)[:, terms.columns[: architecture.n_dense], None] ** 0.5
        architecture.intercepts(members.weights)[-1][:] = self.problem.loss.baseline
        return members

    @property
    def is_whitened(self) -> bool:
        return isinstance(self.recipe.basis, Whitening)

    @property
    def progress(self) -> float:
        return self.epoch / self.recipe.max_epochs if self.parts else 1.0

    @property
    def _round_epochs(self) -> int:
        left = self._last_epoch - self.epoch
        n_epochs = min(max(1, round(GROWTH * self.epoch)), max(16, self.recipe.max_epochs // 8))
        return left if left < 1.5 * n_epochs else n_epochs

    @property
    def next_work(self) -> float:
        n_epochs = self._round_epochs if self.parts else 0
        return self.recipe.work(self.problem) * n_epochs / self.recipe.max_epochs

    def cut_short(self, share: float) -> None:
        """It still trains one epoch, so as to have something to offer."""
        self._last_epoch = max(self.epoch + int(share * self._round_epochs), 1)
        if self.epoch >= self._last_epoch:
            self.parts = []

    def next_jobs(self) -> list[Job]:
        rate = self._rate_share * self.recipe.learning_rate * self.problem.loss.rate_factor
        rates = np.full(self._round_epochs, rate)
        job = partial(advance, rule=self.rule, rates=rates, terms=self.terms, recipe=self.recipe)
        return [partial(job, part=part) for part in self.parts]

    def record(self, results: list[Checkpoint | None]) -> None:
        checkpoints = [result for result in results if result is not None]
        if len(checkpoints) < len(results):
            self._end_in_divergence()
            return
        self.parts = [checkpoint.part for checkpoint in checkpoints]
        self.epoch = self.parts[0].members.epoch
        guesses = [guess for checkpoint in checkpoints for guess in checkpoint.guesses]
        shape = (self.problem.judged.n_rows, self.architecture.n_outputs)
        means = average(guesses, shape, np.float32)
        outputs, jitter = self.problem.loss.unlink(means), self._sample_jitter(guesses, means)
        judge = Judge(self.problem.loss, self.problem.judged, [outputs], [jitter])
        self._scale, loss = judge.best_factors(self._scale, (self.problem.loss.least_scale, 1))
        errors = np.concatenate([part.members.previous_mse.sum(axis=1) for part in self.parts])
        self.history.append((self.epoch, loss, errors.mean()))
        self.stale = 0 if loss < (1 - LEAST_GAIN) * self.loss else self.stale + 1
        has_stalled = (
            (1 - BRISK_GAIN) * self.loss < loss < UNLEARNED * self.problem.loss.baseline_loss
        )
        if has_stalled and self.recipe.hidden_layer_sizes:
            self._rate_share = max(self._rate_share / 2, LEAST_RATE_SHARE)
        if loss < self.loss:
            self.loss, self.best_epoch, self.outputs, self.jitter = (
                loss,
                self.epoch,
                outputs,
                jitter,
            )
            weights = np.concatenate([checkpoint.averaged for checkpoint in checkpoints])
            self.networks = Networks(self.architecture, weights)
            if self._basis:
                architecture = self.recipe.architecture(self.problem)
                self.networks = self._basis.fold(self.networks, architecture)

    def _sample_jitter(self, guesses: list[Guess], means: Singles) -> Jitter:
        """One member's distance from the mean of several, scaled to the jitter of all outputs."""
        n_unseen = self._n_unseen
        rows = np.flatnonzero(n_unseen > 1)
        share = np.mean(1 / n_unseen[n_unseen > 0]) - 1 / len(self.seeds)
        if not len(rows) or share < 1e-6:
            return NO_JITTER
        single = np.empty_like(means)
        for own in guesses:
            single[own.rows] = own.outputs
        sizes = np.sqrt(share * n_unseen[rows] / (n_unseen[rows] - 1))
        # Measured by a short step, since a logarithm would exaggerate a long one towards 0.
        unlink = self.problem.loss.unlink
        distances = 10 * (unlink(0.9 * means[rows] + 0.1 * single[rows]) - unlink(means[rows]))
        return Jitter(rows, distances * sizes[:, None])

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
        if epoch >= self._last_epoch:
            return False
        # Where only interactions matter, the loss stays flat for a while before it falls.
        is_early = epoch < PLATEAU_EPOCHS and epoch * self.problem.training.n_rows < PLATEAU_STEPS
        if is_early and self.loss > UNLEARNED * self.problem.loss.baseline_loss:
            return True
        if self.stale >= self.recipe.patience:
            return False
        # An additive member seldom rivals the best, and yet adds to it.
        if len(self.history) < 6 or not self.recipe.hidden_layer_sizes:
            return True
        # Give up if, at the pace of the last three rounds, it could never rival the best.
        earlier_epoch, earlier_loss, _ = self.history[-4]
        spans_left = np.log(self.recipe.max_epochs / epoch) / np.log(epoch / earlier_epoch)
        pace = min(self.loss / max(earlier_loss, 1e-30), 1.0)
        return bool(self.loss * pace**spans_left < HOPELESS * best_loss)

    def oob_outputs(self, rows: Selection) -> Singles:
        return self._unseen_outputs(self.problem.training.take(rows), self.counts[:, rows] == 0)

    def _unseen_outputs(self, examples: Examples, unseen: NDArray[np.bool_]) -> Singles:
        return left_out_outputs(self.networks, self.problem.loss, examples, unseen)

    def predictor(self) -> Networks | LogPooled:
        floor, networks = self.problem.loss.floor, merge_if_linear(self.networks)
        return networks if floor is None else LogPooled(networks, floor)

    def narrow(self, problem: Problem) -> None:
        """Drops the columns that `problem` lacks. Its outputs stay those that chose nothing."""
        self.networks = narrow_networks(
            self.networks, self.problem, problem.layout.sources.tolist()
        )
        self.problem = problem
        vars(self).pop("relevance", None)
        if self.is_whitened:  # Its columns' effects cancel, so it may have lost much.
            self.outputs = self._unseen_outputs(problem.judged, problem.unseen(self.counts))

    @cached_property
    def member_sensitivities(self) -> Floats:
        """How far shuffling each column moves each member's outputs: (members, columns)."""
        columns = np.unique(self.problem.layout.sources).tolist()
        members = map(self.networks.member, range(len(self.networks)))
        n_rows = int(np.clip(SENSED_CELLS / len(columns), 16, 128))
        return np.array([sensitivities(self.problem, own, columns, n_rows) for own in members])

    @cached_property
    def detail(self) -> Floats:
        """The evidence for sharp detail in what these networks missed."""
        n_rows, width = self.problem.training.table.shape
        rows = slice(None, None, 1 + n_rows * (width + self.problem.loss.n_outputs) // DETAIL_CELLS)
        training, outputs = self.problem.training.take(rows), self.oob_outputs(rows)
        residuals = np.nan_to_num(self.problem.loss.residuals(outputs, training.targets))
        ranks = training.inputs[:, : len(self.problem.layout.hat_levels)]
        return detail_evidence(ranks, residuals.astype(np.float64), training.row_weights)

    @cached_property
    def relevance(self) -> dict[int, float]:
        """For each column of X, roughly the variance that it gives the first layer."""
        terms = Terms.of(self.problem, self.networks.architecture, self.recipe)
        shares = terms.relevance(self.networks.architecture.blocks[0].of(self.networks.weights))
        columns = np.unique(self.problem.layout.sources).tolist()
        return dict(zip(columns, shares.mean(axis=0).tolist(), strict=True))

    @cached_property
    def sensitivities(self) -> dict[int, float]:
        """For the most relevant columns, how far shuffling each moves the outputs."""
        columns = self._most_relevant(LEAST_RANKED)
        few = Networks(self.networks.architecture, self.networks.weights[:4])
        return dict(
            zip(columns, sensitivities(self.problem, few, columns, 256).tolist(), strict=True)
        )

    def importances(self, n_passes: float) -> dict[int, float]:
        """For the most relevant columns, the loss that shuffling each adds on unseen rows."""
        columns = self._most_relevant(max(LEAST_RANKED, int(n_passes / PASSES_A_COLUMN)))
        columns += [ALL_SPARSE] * bool(self.architecture.n_sparse)
        losses = importances(self.problem, self.networks, self.counts, columns, n_passes)
        return dict(zip(columns, losses.tolist(), strict=True))

    def _most_relevant(self, n_columns: int) -> list[int]:
        relevance = self.relevance
        return sorted(relevance, key=relevance.__getitem__)[-n_columns:]

    def report(self, share: float) -> RecipeReport:
        recipe = self.recipe
        epochs, loss, training_loss = np.array(self.history).T.copy()
        return RecipeReport(
            recipe.name, recipe.hidden_layer_sizes, recipe.n_estimators, recipe.nu, recipe.sigma,
            recipe.lam, share, self.best_epoch, epochs.astype(np.int64), loss, training_loss,
        )  # fmt: skip


def starting_limits(architecture: Architecture, terms: Terms, output_size: float) -> Singles:
    limits = fan_in_limits(architecture, HIDDEN_GAINS[architecture.activation])
    for intercept in architecture.intercepts(limits):
        intercept[:] = 0
    if architecture.hidden_layer_sizes:
        architecture.intercepts(limits)[0][:] = 0.5
        architecture.coefs(limits)[-1][:] *= (
            output_size * 0.3 / HIDDEN_GAINS[architecture.activation]
        )
    # Hats and categories start at 0, so that one which never comes up has no effect.
    first = architecture.coefs(limits)[0]
    first[: architecture.n_dense] = (
        0.3 * terms.gains[: architecture.n_dense, None] / terms.n_columns**0.5
    )
    first[architecture.n_dense :] = 0
    return limits


def _packed_if_suited(
    members: Members, rule: Rule, examples: Examples, recipe: NetworkRecipe
) -> tuple[Members, Rule]:
    """The choice ignores the CPU level, which must not change what a member learns."""
    # A pack takes a vector for each output, and a lone member one for several outputs.
    is_faster = members.architecture.n_outputs <= min(MOST_PACKED_OUTPUTS, len(members) // 2)
    if not is_faster or examples.n_rows < LEAST_PACKED_ROWS:
        return members, rule
    unskipped = replace(rule, thinning=0.0, negligible=0.0)  # One lane saves nothing by a skip.
    # With nu, each member comes to sample the rows by brackets of its own.
    if recipe.nu or not members.can_pack(unskipped):
        return members, rule
    # A member idles while the pack visits the rows that it leaves out, which may be heavy.
    weights = examples.row_weights
    if min(weights @ own for own in members.counts) < LEAST_PACKED_SHARE * weights.sum():
        return members, rule
    return replace(members, pack_seed=int(members.seeds[0])), unskipped


def rule_for(
    problem: Problem, recipe: NetworkRecipe, architecture: Architecture, bounds: Singles | None
) -> Rule:
    layout, n_rows = problem.layout, problem.training.n_rows
    sources = layout.sources[: layout.n_dense]
    sigma = recipe.sigma[sources] if isinstance(recipe.sigma, np.ndarray) else recipe.sigma
    sigmas = (sigma * layout.noise_scales).astype(np.float32)
    usual_steps = min(n_rows // 16, 512 if bounds is None else 64)
    return Rule(
        lam=recipe.lam,
        category_dropout=recipe.category_dropout,
        sparse_limit=recipe.sparse.limit,
        unit_dropout=recipe.unit_dropout if recipe.hidden_layer_sizes else 0.0,
        sigma=sigmas if sigmas.any() else None,
        noise_sources=sources.astype(np.int32),
        damping=min(1.0, DAMPED_RATE / recipe.learning_rate),
        **problem.loss.rule_settings,
        # A snapshot visits every weight, which must stay cheap beside the steps between two.
        snapshot_steps=max(32, usual_steps, 8 * architecture.n_stored // architecture.cost),
        bounds=bounds,
    )
