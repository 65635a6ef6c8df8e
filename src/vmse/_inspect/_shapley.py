"""Shapley values of a model's columns, against background rows.

A round trip between a background row and the explained row credits each column with the mean of
its two steps. That is exact but for what three or more columns do together. Most of the remaining
error is cancelled by a control: the networks' own outputs, for which each member can take a route
of its own at no more cost than sharing one.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import beta

from vmse._inspect._walks import Route, Walks, gray_codes
from vmse._model import Model
from vmse._networks import Examples, Floats, Networks
from vmse._parallel import Poll
from vmse._training._blend import Blend
from vmse._training._pooled import LogPooled

Starts = NDArray[np.intp]  # For each walk, its background row.

TINY = np.finfo(float).tiny
TOLERANCE = 0.015  # The standard error to aim for, relative to the norm of a row's values.
FEW_COLUMNS = 10  # So few errors do not average out, so they are allowed half the variance.
TRIAL_STARTS = 128  # The first walks, which measure that norm, go from this many background rows.
TWINS = 24  # Of those walks, this many are taken twice, to measure the error.
MOST_STEPS = 2**16  # For a row, unless one walk from each background row takes more.
MOST_STARTS = 4096  # A larger background is sampled, which costs about the tolerance.
BLOCK_VALUES = 2**17  # Steps times outputs at a time.
LEAST_CONTROL_SHARE = 0.25  # Of the largest recipe's. Lesser ones cancel too little for their cost.


class Shapley:
    """Every row takes the same routes, so its values do not depend on the other rows.

    `classes` marks the classes that have an output, and is None for a regressor.
    """

    def __init__(
        self, model: Model[Any, Any], background: Examples, classes: NDArray[np.bool_] | None
    ) -> None:
        self._model, self._classes = model, classes
        self.used, columns = np.unique(model.encoder.layout.sources, return_inverse=True)
        self._columns, self._n_columns = columns.astype(np.int32), len(self.used)
        order = np.random.default_rng(0).permutation(background.n_rows)
        self._starts = background.inputs[order[:MOST_STARTS]]
        self._control = _choose_control(model.blend)
        tried = np.arange(np.clip(len(self._starts), TWINS, TRIAL_STARTS)) % len(self._starts)
        self._trial = np.append(tried[:TWINS], tried)
        # Of a step together, and of one apart.
        self._costs = np.array([1, (1 + sum(n.cost for n, _ in self._control)) / model.blend.cost])
        self._round_trips = lru_cache(64)(Route.round_trips)

    def values(self, row: NDArray[Any], gap: Floats, poll: Poll) -> Floats:
        """(used columns, outputs), which sum to `gap`: the prediction less the background's."""
        values = self._estimate(row, poll)
        values[np.bincount(self._columns, (self._starts != row).any(axis=0)) == 0] = 0
        # What rounding left over is shared out by size, so that a value of 0 stays so.
        sizes = np.abs(values)
        return values + sizes / (sizes.sum(axis=0) + TINY) * (gap - values.sum(axis=0))

    def _estimate(self, row: NDArray[Any], poll: Poll) -> Floats:
        n_starts, n_steps = len(self._starts), 2 * self._n_columns
        tour_steps = n_starts * 2**self._n_columns
        if tour_steps <= 2 * n_steps * max(n_starts, len(self._trial)):
            return self._tour(row, poll)
        together, apart = (partial(walk, row, poll) for walk in (self._together, self._apart))
        shared, own = (np.concatenate(list(walk(self._trial, 0))) for walk in (together, apart))
        factor, n_walks = self._plan(shared[:, 0], shared[:, 1], own)
        work = n_steps * float(n_walks @ self._costs)
        if tour_steps <= min(work, MOST_STEPS):
            return self._tour(row, poll)
        n_walks *= MOST_STEPS / max(work, MOST_STEPS)
        credits, control = self._average(together, shared, n_walks[0])
        return credits - factor * (control - self._average(apart, own, n_walks[1]))

    def _plan(self, credits: Floats, control: Floats, own: Floats) -> tuple[Floats, Floats]:
        """From the trial: the control's factor, and how many walks of each kind are needed."""
        # Classes share both, so that their values still cancel. Other outputs differ in unit.
        axes = (0, 1) if self._classes is None else (0, 1, 2)

        def noise(values: Floats) -> Floats:
            return values[:TWINS] - values[TWINS : 2 * TWINS]

        unit = np.abs(credits).max(axis=axes) + TINY
        credits, misses = credits / unit, noise(control)
        factor = np.sum(noise(credits) * misses, axes) / (np.sum(misses**2, axes) + 1e-12)
        parts = credits - factor * control, factor * own
        squared_norm = np.sum(np.add(*parts)[TWINS:].mean(axis=0, keepdims=True) ** 2, axes)
        allowed = 2 * TWINS * TOLERANCE**2 * squared_norm + 1e-12
        allowed /= 1 + (self._n_columns < FEW_COLUMNS)
        spreads = np.sqrt([np.max(np.sum(noise(part) ** 2, axes) / allowed) for part in parts])
        # The least work for that variance: walks go as their spread over the root of their cost.
        return unit * factor, spreads / self._costs**0.5 * (spreads @ self._costs**0.5)

    def _average(
        self, walk: Callable[[Starts, int], Iterator[Floats]], trial: Floats, n_walks: float
    ) -> Floats:
        """Over the background, from the trial and from further walks up to about this number."""
        n_starts = len(self._starts)
        tried = np.bincount(self._trial, minlength=n_starts)
        counts = np.maximum(tried, max(ceil(n_walks / n_starts), 1))
        more = np.repeat(np.arange(n_starts), counts - tried)
        weights, done = 1 / (n_starts * counts[np.append(self._trial, more)]), 0
        total = np.zeros(trial.shape[1:])
        for block in chain([trial], walk(more, 1)):
            total += np.einsum("w,w...->...", weights[done : done + len(block)], block)
            done += len(block)
        return total

    def _blocks(
        self, row: NDArray[Any], starts: Starts, n_steps: int, poll: Poll
    ) -> Iterator[Examples]:
        """Some of the starts at a time, followed by the row."""
        size = 1 + BLOCK_VALUES // (n_steps * max(self._model.blend.n_outputs, 16))
        for first in range(0, len(starts), size):
            poll()
            ends = np.vstack([self._starts[starts[first : first + size]], row])
            examples = Examples.zeros(len(ends), len(row), dtype=ends.dtype)
            examples.inputs[:] = ends
            yield examples

    def _together(
        self, row: NDArray[Any], poll: Poll, starts: Starts, stage: int
    ) -> Iterator[Floats]:
        """Blocks of credits for the prediction and the control: (walks, 2, columns, outputs)."""
        for block, ends in enumerate(self._blocks(row, starts, 2 * self._n_columns, poll)):
            route = self._round_trips(ends.n_rows - 1, self._n_columns, 2 * block + stage)
            walks = Walks.along(route, ends, self._columns)
            predictions = self._model.predict(walks, walks.rows)
            control = np.zeros((walks.n_rows, self._model.blend.n_outputs))
            for networks, share in self._control:
                control += share * walks.sum_of_members(networks)
            both = predictions, self._like_predictions(control)
            yield np.stack([_credit_steps(values, route) for values in both], axis=1)

    def _apart(self, row: NDArray[Any], poll: Poll, starts: Starts, stage: int) -> Iterator[Floats]:
        """Blocks of credits for the control, on each member's own routes."""
        n_steps = 2 * self._n_columns
        for block, ends in enumerate(self._blocks(row, starts, n_steps, poll)):
            credits = np.zeros((ends.n_rows - 1, self._n_columns, self._model.blend.n_outputs))
            for place, (networks, share) in enumerate(self._control):
                seed = (2 * block + stage) * len(self._control) + place
                networks.walker(ends, self._columns, n_steps).add_credits(seed, share, credits)
            yield self._like_predictions(credits)

    def _like_predictions(self, outputs: Floats) -> Floats:
        if self._classes is None or self._classes.all():
            return outputs
        by_class = np.zeros((*outputs.shape[:-1], len(self._classes)))
        by_class[..., self._classes] = outputs
        return by_class

    def _tour(self, row: NDArray[Any], poll: Poll) -> Floats:
        """The exact values, from every subset of the columns."""
        n_columns, starts = self._n_columns, np.arange(len(self._starts))
        total: Any = 0.0
        for ends in self._blocks(row, starts, 2**n_columns, poll):
            walks = Walks.along(Route.tours(ends.n_rows - 1, n_columns), ends, self._columns)
            predictions = self._model.predict(walks, walks.rows)
            total += predictions.reshape(ends.n_rows - 1, 2**n_columns, -1).sum(axis=0)
        worth = total[np.argsort(gray_codes(n_columns))] / len(starts)
        subsets, bits = np.arange(2**n_columns), 1 << np.arange(n_columns)[:, None]
        sizes = np.count_nonzero(subsets & bits, axis=0)
        weights = beta(sizes + 1, np.maximum(n_columns - sizes, 1))
        return np.einsum("s,csk->ck", weights, worth[subsets | bits] - worth)


def _choose_control(blend: Blend) -> list[tuple[Networks, float]]:
    """Networks, each with its members' share. Other members resemble them well enough."""
    unpooled = (p.networks if isinstance(p, LogPooled) else p for p in blend.predictors)
    pairs = [(p, s) for p, s in zip(unpooled, blend.shares, strict=True) if isinstance(p, Networks)]
    least = LEAST_CONTROL_SHARE * max((share for _, share in pairs), default=0)
    return [(networks, share / len(networks)) for networks, share in pairs if share >= least]


def _credit_steps(values: Floats, route: Route) -> Floats:
    """For round trips, the mean of each column's two steps: (walks, columns, outputs)."""
    n_walks, n_columns = len(route.swaps), route.n_columns
    values = values.reshape(n_walks, 2 * n_columns, -1)
    steps = np.roll(values, -1, axis=1) - values
    credits = np.empty((n_walks, n_columns, values.shape[2]))
    credits[np.arange(n_walks)[:, None], route.swaps[:, :n_columns]] = 0.5 * (
        steps[:, :n_columns] - steps[:, n_columns:]
    )
    return credits
