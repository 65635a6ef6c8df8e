"""Takes one recipe's networks through a batch, while they rehearse what they knew.

Each member labels the stand-ins itself, so these pull only once it has moved. They do for the
earlier rows what the curvature does in recursive least squares.
"""

from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from vmse._networks import Examples, Floats, Networks, Singles
from vmse._parallel import Job, Poll
from vmse._sgd import Members, Rule, draw_seeds, train_round
from vmse._training._basis import rebase
from vmse._training._focus import LARGEST_BOOST, Terms
from vmse._training._folds import LEAST_FOLDS, draw_folds
from vmse._training._judge import Judge
from vmse._training._left_out import left_out_outputs
from vmse._training._network_learner import NetworkRecipe, rule_for
from vmse._training._network_round import DIVERGED_WEIGHT, vmse_brackets
from vmse._training._protocols import RecipeReport
from vmse._training._sparse import merge_if_linear
from vmse._updating._bases import choose_basis, unfold
from vmse._updating._lesson import Lesson
from vmse._updating._team import Member

ROUNDS = (1, 2, 4, 8)  # Epochs between checkpoints.
LEAST_GAIN = 0.015  # Of a round, for another to follow, unless the batch is too small to tell.
DOUBT = 2.5
RATE_SHARE = 0.5  # Of a fit's learning rate. Larger steps blur what earlier rows taught.
UNJUDGED_EPOCHS = 3
FRESH_EPOCHS = 8  # More, for members that start from nothing.
LEAST_BOOST = 0.15  # So that a column which has not mattered yet can come to.


class Pupil:
    """Networks in training. A `teacher`'s values for the stand-ins replace their own."""

    def __init__(
        self,
        lesson: Lesson,
        recipe: NetworkRecipe,
        networks: Networks,
        rng: np.random.Generator,
        is_fresh: bool = False,
        teacher: Floats | None = None,
    ) -> None:
        if len(lesson.stand_ins) and not is_fresh:
            recipe = _without_noise(recipe)
        self._lesson, self._recipe, self.networks = lesson, recipe, networks
        self.is_fresh = is_fresh
        if len(networks) == 1 and lesson.is_judged and networks.architecture.n_sparse:
            # Linear members were merged, and part again so that each can leave out a fold.
            weights = networks.weights.repeat(min(recipe.n_estimators, LEAST_FOLDS), axis=0)
            networks = Networks(networks.architecture, weights)
        self._architecture, self.unmerged = networks.architecture, networks
        problem, batch, loss = lesson.problem, lesson.batch, lesson.problem.loss
        self._basis, self._problem = rebase(problem, choose_basis(lesson, recipe, networks))
        self._start = unfold(self._basis, networks) if self._basis else networks
        architecture = self._start.architecture
        bounds = self._basis.bounds(architecture) if self._basis else None
        self._rule = rule_for(self._problem, recipe, architecture, bounds)
        self._terms = Terms.of(self._problem, architecture, recipe)

        seeds = draw_seeds(rng, len(networks))
        counts = np.ones((len(networks), problem.training.n_rows), np.uint8)
        if lesson.is_judged:
            strata = loss.strata(batch.targets)
            folds = draw_folds(np.resize(seeds, max(len(seeds), LEAST_FOLDS)), strata, None)
            counts[:, : batch.n_rows] = folds[: len(seeds)]
        self.counts = counts[:, : batch.n_rows]
        no_limits = np.zeros(architecture.n_stored, np.float32)
        self._members = Members.start(architecture, seeds, counts, no_limits)
        self._members.weights[:] = self._start.weights
        on_batch = replace(self._members, counts=self.counts)  # It shares the rates.
        recipe.sparse.set_rates(on_batch, batch, loss if lesson.is_judged else None)
        self._focus(self._start.weights)

        self.labels = networks.predict_members(problem.training, lesson.stand_ins).astype("f4")
        if teacher is not None:
            self.labels[:] = teacher
        elif self._rule.softness:
            # Without errors of their own, stand-ins would not give way at all.
            errors = (
                networks.predict(batch, np.arange(batch.n_rows, dtype=np.int32)) - batch.targets
            )
            drawn = errors[rng.integers(len(errors), size=self.labels.shape[:2])]
            self.labels += drawn * rng.choice([-1, 1], drawn.shape)
        self._stride = 1.0 if is_fresh else lesson.stride
        self._rounds = _plan_rounds(lesson, recipe, is_fresh)
        self._brackets: Singles | None = None
        self.history: list[tuple[int, float, float]] = []  # Epoch, judged loss, training loss.
        self.best_epoch, self._loss = 0, np.inf
        self.outputs: Singles | None = None  # For the batch, from members that left each row out.

    def _focus(self, weights: Singles) -> None:
        terms = self._terms
        sizes = terms.relevance(self._start.architecture.blocks[0].of(weights)) ** 0.5
        sizes /= np.sqrt(np.mean(sizes**2, axis=1, keepdims=True))
        boosts = np.clip(sizes**self._recipe.focus, LEAST_BOOST, LARGEST_BOOST)
        self._members = replace(self._members, term_rates=terms.rates(boosts))

    def next_jobs(self) -> list[Job]:
        if not self._rounds:
            return []
        loss, batch, self._began = self._problem.loss, self._lesson.batch, perf_counter()
        rate = self._recipe.learning_rate * loss.rate_factor
        is_slowed = self._lesson.is_judged and batch.sparse is None
        rates = np.full(self._rounds.pop(0), rate * (RATE_SHARE if is_slowed else 1))
        job = partial(_advance, rows=self._problem.training, rule=self._rule, rates=rates)
        targets = loss.as_linked(batch.targets)
        if not self.labels.size:
            return [partial(job, members=self._members, targets=(targets,), emphasis=None)]
        return [
            partial(
                job, members=member, targets=(targets, self.labels[k]),
                emphasis=None if self._brackets is None else self._brackets[k : k + 1],
            )
            for k, member in enumerate(self._members.split(len(self._members)))
        ]  # fmt: skip

    def record(self, results: list[tuple[Members, Singles]]) -> None:
        self._members = Members.join([members for members, _ in results])
        averaged = np.concatenate([weights for _, weights in results])
        if not -DIVERGED_WEIGHT < averaged.min() <= averaged.max() < DIVERGED_WEIGHT:
            self._end_in_divergence()
            return
        start = self._start.weights
        weights: Any = start + np.float32(self._stride) * (averaged - start)
        if self._rule.bounds is not None:
            weights = weights.clip(*self._rule.bounds)
        networks = Networks(self._start.architecture, weights)
        if self._basis:
            networks = self._basis.fold(networks, self._architecture)
        loss, outputs = self._judge(networks)
        epoch = self._members.epoch
        self.history.append((epoch, loss, float(self._members.previous_mse.sum(axis=1).mean())))
        # Of losses that chance could swap the later is preferred, unless most of them is noise.
        explained = np.clip(1 - loss / self._problem.loss.baseline_loss, 0, 1)
        allowed = self._loss * (1 + DOUBT * explained**2 / self._lesson.batch.n_rows**0.5)
        if not loss > allowed:
            self.unmerged, self.networks = networks, merge_if_linear(networks)
            self.outputs, self.best_epoch, self._loss = outputs, epoch, min(self._loss, loss)
        next_seconds = 2 * (perf_counter() - self._began)
        if loss > (1 - LEAST_GAIN) * allowed or self._lesson.deadline.seconds < next_seconds:
            self._rounds = []
        if self._rounds:
            self._focus(averaged)
            self._emphasise(networks)

    def _judge(self, networks: Networks) -> tuple[float, Singles | None]:
        batch, loss = self._lesson.batch, self._problem.loss
        if not self._lesson.is_judged:
            return np.nan, None
        outputs = left_out_outputs(networks, loss, batch, self.counts == 0)
        judge = Judge(loss, batch, [outputs])
        return judge.best_factors(np.ones(1), (loss.least_scale, 1))[1], outputs

    def _emphasise(self, networks: Networks) -> None:
        if self._recipe.nu and self.labels.size:
            problem = replace(self._lesson.problem, training=self._lesson.batch)
            own = vmse_brackets(problem, networks, self.counts, self._recipe.nu, lambda: None)
            self._brackets = np.pad(own, [(0, 0), (0, self.labels.shape[1])], constant_values=1)

    def report(self, member: Member, share: float) -> RecipeReport:
        recipe, (epochs, loss, training_loss) = self._recipe, np.reshape(self.history, (-1, 3)).T
        return RecipeReport(
            member.name or recipe.name, self._architecture.hidden_layer_sizes, len(self.networks),
            recipe.nu, recipe.sigma, recipe.lam, share, max(self.best_epoch, 1),
            epochs.astype(np.int64), loss, training_loss,
        )  # fmt: skip

    def _end_in_divergence(self) -> None:
        self._rounds = []
        if "learning_rate" in self._recipe.given:
            rate = self._recipe.learning_rate
            raise ValueError(f"Training diverged with learning_rate={rate}. Use a lower value.")


def _without_noise(recipe: NetworkRecipe) -> NetworkRecipe:
    """Noise shrinks what is learned. On a member's own labels, each batch would shrink it again."""
    sigma = recipe.sigma if "sigma" in recipe.given else 0.0
    return replace(recipe, category_dropout=0.0, unit_dropout=0.0, sigma=sigma)


def _plan_rounds(lesson: Lesson, recipe: NetworkRecipe, is_fresh: bool) -> list[int]:
    """A batch gets a part of the epochs that a fit of all rows would."""
    if not lesson.is_judged:
        return [min(UNJUDGED_EPOCHS + is_fresh * FRESH_EPOCHS, recipe.max_epochs)]
    most = recipe.max_epochs if "max_epochs" in recipe.given else max(recipe.max_epochs / 3, 3)
    rounds = [FRESH_EPOCHS // 2] * 2 * is_fresh + list(ROUNDS)
    ends = np.unique(np.minimum(np.cumsum(rounds), int(most)))
    return np.diff(ends, prepend=0).tolist()


def _advance(
    _shared: None,
    poll: Poll,
    rows: Examples,
    targets: tuple[np.ndarray, ...],
    members: Members,
    rule: Rule,
    rates: Floats,
    emphasis: Singles | None,
) -> tuple[Members, Singles]:
    examples = Examples.of(rows.inputs, np.concatenate(targets), rows.weights, rows.sparse)
    return train_round(examples, poll, members, rule, rates, True, emphasis)[:2]
