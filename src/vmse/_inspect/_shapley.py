"""Shapley values of a model's columns, against background rows.

A round trip between a background row and the explained row credits each column with the mean of
its two steps. That is exact but for what three or more columns do together. Most of the remaining
error is cancelled by a control: the networks' own outputs, for which each member can take a route
of its own at no more cost than sharing one.
"""

from collections.abc import Iterator
from functools import lru_cache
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

TOLERANCE = 0.015  # The standard error to aim for, relative to the norm of a row's values.
TRIAL_WALKS = 24  # Each is taken twice, to measure the error.
MOST_STEPS = 2**15  # For a row, unless one walk from each background row takes more.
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
        self._round_trips = lru_cache(64)(Route.round_trips)

    def values(self, row: NDArray[Any], gap: Floats, poll: Poll) -> Floats:
        """(used columns, outputs), which sum to `gap`: the prediction less the background's."""
        values = self._estimate(row, poll)
        values[np.bincount(self._columns, (self._starts != row).any(axis=0)) == 0] = 0
        # What rounding left over is shared out by size, so that a value of 0 stays so.
        sizes = np.abs(values)
        return values + sizes / (sizes.sum(axis=0) + 1e-300) * (gap - values.sum(axis=0))

    def _estimate(self, row: NDArray[Any], poll: Poll) -> Floats:
        n_starts, n_columns = len(self._starts), self._n_columns
        tour_steps = n_starts * 2**n_columns
        if tour_steps <= 4 * n_columns * (TRIAL_WALKS + max(n_starts, TRIAL_WALKS)):
            return self._tour(row, poll)
        starts = np.tile(np.arange(TRIAL_WALKS) % n_starts, 2)
        trial = np.concatenate(list(self._walk(row, starts, 0, poll)), axis=1)
        factor, n_walks = self._plan(*trial)
        n_walks = min(n_walks, MOST_STEPS / (2 * n_columns))
        if tour_steps <= min(4 * n_columns * n_walks, 2 * MOST_STEPS):
            return self._tour(row, poll)

        counts = np.bincount(starts, minlength=n_starts)
        more = np.repeat(np.arange(n_starts), (max(ceil(n_walks / n_starts), 1) - counts).clip(0))
        weights = 1 / (n_starts * (counts + np.bincount(more, minlength=n_starts)))
        totals, done = np.einsum("w,awck->ack", weights[starts], trial), 0
        for block in self._walk(row, more, 1, poll):
            totals += np.einsum("w,awck->ack", weights[more[done : done + block.shape[1]]], block)
            done += block.shape[1]
        return totals[0] - factor * (totals[1] - totals[2])

    def _plan(self, credits: Floats, control: Floats, own: Floats) -> tuple[Floats, float]:
        """From the trial: the control's best factor, and the walks that meet the tolerance."""
        # Classes share both, so that their values still cancel. Other outputs differ in unit.
        axes = (0, 1) if self._classes is None else (0, 1, 2)

        def spread(values: Floats) -> Floats:
            return values[:TRIAL_WALKS] - values[TRIAL_WALKS:]

        unit = np.abs(credits).max(axis=axes) + 1e-300
        credits, noise = credits / unit, spread(control)
        factor = np.sum(spread(credits) * noise, axes) / (np.sum(noise**2, axes) + 1e-12)
        credits -= factor * (control - own)
        variance = np.sum(spread(credits) ** 2, axes) / len(credits)
        squared_norm = np.sum(credits.mean(axis=0, keepdims=True) ** 2, axes)
        return unit * factor, float(np.max(variance / (TOLERANCE**2 * squared_norm + 1e-12)))

    def _blocks(
        self, row: NDArray[Any], starts: NDArray[np.intp], n_steps: int, poll: Poll
    ) -> Iterator[Examples]:
        """Some of the starts at a time, followed by the row."""
        size = 1 + BLOCK_VALUES // (n_steps * max(self._model.blend.n_outputs, 16))
        for first in range(0, len(starts), size):
            poll()
            ends = np.vstack([self._starts[starts[first : first + size]], row])
            examples = Examples.zeros(len(ends), len(row), dtype=ends.dtype)
            examples.inputs[:] = ends
            yield examples

    def _walk(
        self, row: NDArray[Any], starts: NDArray[np.intp], stage: int, poll: Poll
    ) -> Iterator[Floats]:
        """Blocks of (3, walks, columns, outputs).

        The credits for the prediction, for the control, and for that on its members' own routes.
        """
        n_columns, n_outputs = self._n_columns, self._model.blend.n_outputs
        for block, ends in enumerate(self._blocks(row, starts, 2 * n_columns, poll)):
            n_walks, seed = ends.n_rows - 1, 2 * block + stage
            walks = Walks.along(self._round_trips(n_walks, n_columns, seed), ends, self._columns)
            predictions = self._model.predict(walks, walks.rows)
            control = np.zeros((walks.n_rows, n_outputs))
            own = np.zeros((n_walks, n_columns, n_outputs))
            for place, (networks, share) in enumerate(self._control):
                control += share * walks.sum_of_members(networks)
                walks.walker(networks).add_credits(seed * len(self._control) + place, share, own)
            credits = np.zeros((3, n_walks, n_columns, predictions.shape[1]))
            outputs = slice(None) if self._classes is None else self._classes
            credits[0] = _credit_steps(predictions, walks.route)
            credits[1][..., outputs] = _credit_steps(control, walks.route)
            credits[2][..., outputs] = own
            yield credits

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
