"""Shapley values of a model's columns, against background rows.

Each background row tries one design of coalitions, with the columns in an order of its own. Much of
the error can be cancelled by a control: the networks' own outputs. *Together*, all members take the
model's orders, and so err with it. *Apart*, each takes its own at no more cost, and errs far less.
"""

from collections.abc import Iterator
from functools import partial, reduce
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._inspect._designs import Design, complete, least_design
from vmse._inspect._mixtures import Mixtures
from vmse._inspect._tally import N_STAGES, TINY, Sampler, Starts, Tally
from vmse._model import Model
from vmse._networks import Examples, Floats, Networks
from vmse._parallel import Poll
from vmse._training._blend import Blend
from vmse._training._pooled import LogPooled

TOLERANCE = 0.012  # The standard error to aim for, relative to the norm of a row's values.
FEW_COLUMNS = 10  # So few errors do not average out, so they are allowed half the variance.
MOST_MIXTURES = 2**16  # For a row, after the first round.
LEAST_STARTS = 16  # A smaller background is repeated.
MOST_STARTS = 4096  # A larger one is sampled, which costs about the tolerance.
MOST_CREDITS, AMPLE_STARTS = 2**23, 256  # A row keeps each start's credits, so these cap it too.
ROUNDING = 1e-4
BLOCK_VALUES = 2**16  # Mixtures times outputs at a time.
LEAST_CONTROL_SHARE = 0.25  # Of the largest recipe's. Lesser ones cancel too little for their cost.


class Shapley:
    """Every row tries the same coalitions, so its values do not depend on the other rows.

    `classes` marks the classes that have an output, and is None for a regressor.
    """

    def __init__(
        self, model: Model[Any, Any], background: Examples, classes: NDArray[np.bool_] | None
    ) -> None:
        self._model, self._classes = model, classes
        self.used, columns = np.unique(model.encoder.layout.sources, return_inverse=True)
        self._columns, self._n_columns = columns.astype(np.int32), len(self.used)
        order = np.random.default_rng(0).permutation(background.n_rows)
        n_kept = MOST_CREDITS // (self._n_columns * model.blend.n_outputs)
        self._starts = background.inputs[order[: np.clip(n_kept, AMPLE_STARTS, MOST_STARTS)]]
        self._each = np.arange(len(self._starts))
        self._round = np.tile(self._each, ceil(LEAST_STARTS / len(self._each)))
        self._least = least_design(self._n_columns)
        are_networks = all(isinstance(own, Networks) for own in model.blend.predictors)
        self._control = _choose_control(model.blend, 0 if are_networks else LEAST_CONTROL_SHARE)
        # A tail or a forecast may act on few starts, which a probe would miss.
        is_plain = are_networks and not (model.ensemble.tail or model.forecast)
        self._may_be_linear = is_plain and classes is None and self._n_columns >= FEW_COLUMNS
        # Of a round together, and of one apart.
        self._costs = np.array([1, (1 + sum(n.cost for n, _ in self._control)) / model.blend.cost])
        self._round_pairs = len(self._round) * self._least.n_pairs
        # In rounds. Past 64 columns it is as far out of reach, and would overflow.
        self._exact_cost = len(self._each) * 2 ** min(self._n_columns - 1, 64) / self._round_pairs

    def values(self, row: NDArray[Any], gap: Floats, poll: Poll) -> Floats:
        """(used columns, outputs), which sum to `gap`: the prediction less the background's."""
        values = self._estimate(row, gap, poll)
        # What rounding left over is shared out by size, so that a value of 0 stays so.
        sizes = np.abs(values)
        return values + sizes / (sizes.sum(axis=0) + TINY) * (gap - values.sum(axis=0))

    def _estimate(self, row: NDArray[Any], gap: Floats, poll: Poll) -> Floats:
        together, apart = (partial(sample, row, poll) for sample in (self._together, self._apart))
        if self._exact_cost <= 2 * self._costs.sum():
            return self._exact(together)
        tally = partial(
            Tally, starts=self._round, least=self._least, share_unit=self._classes is not None
        )
        own, most = tally(apart), MOST_MIXTURES / (2 * self._round_pairs)
        control = own.mean[0]
        if self._may_be_linear and (slope := self._slope(together, control, gap)) is not None:
            allowed = TOLERANCE**2 * np.sum(control**2, axis=0) + 1e-20
            work = own.work_for(np.max(np.sum(own.noise**2, axis=(0, 1, 2)) / allowed))
            return slope * own.refine(work * most / max(work.mean(), most))[0]
        shared = tally(together)
        factor, works = self._plan(shared, own)
        cost = self._cost(works)
        if self._exact_cost <= min(cost, most):
            return self._exact(together)
        works *= most / max(cost, most)
        credits, control = shared.refine(works[0])
        return credits - factor * (control - own.refine(works[1])[0])

    def _slope(self, together: Sampler, control: Floats, gap: Floats) -> Floats | None:
        """Of the prediction in the control, if a probe finds them proportional."""
        probe = np.concatenate(list(together(self._round[:LEAST_STARTS], self._least, 0)))
        wanted, given = probe.swapaxes(0, 1).reshape(2, -1, len(gap))
        slope = np.sum(wanted * given, axis=0) / (np.sum(given**2, axis=0) + TINY)
        misses = abs(wanted - slope * given).mean(axis=0), abs(gap - slope * control.sum(axis=0))
        return slope if (misses <= ROUNDING * abs(slope * control).sum(axis=0)).all() else None

    def _exact(self, together: Sampler) -> Floats:
        blocks = together(self._each, complete(self._n_columns), 0)
        return reduce(np.add, (block[:, 0].sum(axis=0) for block in blocks)) / len(self._each)

    def _cost(self, works: Floats) -> float:
        """In rounds, of each start's work together and apart."""
        return float(works.mean(axis=1) @ self._costs)

    def _plan(self, shared: Tally, own: Tally) -> tuple[Floats, Floats]:
        """The control's factor, and the work that each start needs together and apart."""
        # Classes share both, so that their values still cancel. Other outputs differ in unit.
        axes = (0, 1) if self._classes is None else (0, 1, 2)
        values = shared.mean[:1]
        unit = np.abs(values).max(axis=axes) + TINY
        errors, misses = shared.noise[:, 0] / unit, shared.noise[:, 1]
        allowed = TOLERANCE**2 * np.sum((values / unit) ** 2, axes) + 1e-13
        allowed /= 1 + (self._n_columns < FEW_COLUMNS)

        def works_for(factor: Floats) -> Floats:
            parts = errors - factor * misses, factor * own.noise[:, 0]
            spreads = np.sqrt([np.max(np.sum(part**2, axes) / allowed) for part in parts])
            # The least work for that variance: rounds go as the spread over the root of the cost.
            cuts = spreads / self._costs**0.5 * (spreads @ self._costs**0.5)
            return np.array([shared.work_for(cuts[0]), own.work_for(cuts[1])])

        # This factor is best as things stand. If more work is due, less of it may save some.
        noise = np.sum(misses**2 + own.noise[:, 0] ** 2, axes) + 1e-20
        best = np.sum(errors * misses, axes) / noise
        plans = ((unit * share * best, works_for(share * best)) for share in (1, 0.7, 0))
        return min(plans, key=lambda plan: self._cost(plan[1]))

    def _blocks(
        self, row: NDArray[Any], starts: Starts, design: Design, poll: Poll
    ) -> Iterator[Examples]:
        """Some of the starts at a time, followed by the row."""
        size = 1 + BLOCK_VALUES // (2 * design.n_pairs * max(self._model.blend.n_outputs, 8))
        for first in range(0, len(starts), size):
            poll()
            ends = np.vstack([self._starts[starts[first : first + size]], row])
            examples = Examples.zeros(len(ends), len(row), dtype=ends.dtype)
            examples.inputs[:] = ends
            yield examples

    def _together(
        self, row: NDArray[Any], poll: Poll, starts: Starts, design: Design, stage: int
    ) -> Iterator[Floats]:
        """A `Sampler` of the prediction and the control: (starts, 2, columns, outputs)."""
        for block, ends in enumerate(self._blocks(row, starts, design, poll)):
            mixtures = Mixtures.draw(ends, self._columns, design, N_STAGES * block + stage)
            predictions = self._model.predict(mixtures, mixtures.rows)
            control = np.zeros((1, self._model.blend.n_outputs, mixtures.n_rows)).swapaxes(1, 2)
            for networks, share in self._control:
                networks.add_outputs(mixtures, mixtures.rows, share, control)
            both = mixtures.credit(predictions), self._like_predictions(mixtures.credit(control))
            yield np.stack([self._spare_equals(credits, ends) for credits in both], axis=1)

    def _apart(
        self, row: NDArray[Any], poll: Poll, starts: Starts, design: Design, stage: int
    ) -> Iterator[Floats]:
        """A `Sampler` of the control, in members' own orders: (starts, 1, columns, outputs)."""
        for block, ends in enumerate(self._blocks(row, starts, design, poll)):
            credits = np.zeros((ends.n_rows - 1, self._n_columns, self._model.blend.n_outputs))
            for place, (networks, share) in enumerate(self._control):
                seed = (N_STAGES * block + stage) * len(self._control) + place
                networks.walker(ends, self._columns, design).add_credits(seed, share, credits)
            yield self._spare_equals(self._like_predictions(credits), ends)[:, None]

    def _spare_equals(self, credits: Floats, ends: Examples) -> Floats:
        """Where a start shares the row's value, the credit is noise: the others share it out."""
        starts, inputs = np.nonzero(ends.inputs[:-1] != ends.inputs[-1])
        differs = np.zeros((*credits.shape[:2], 1), bool)
        differs[starts, self._columns[inputs]] = True
        if differs.all():
            return credits
        stray = (credits * ~differs).sum(axis=1, keepdims=True)
        return (credits + stray / differs.sum(axis=1, keepdims=True).clip(1)) * differs

    def _like_predictions(self, outputs: Floats) -> Floats:
        if self._classes is None or self._classes.all():
            return outputs
        by_class = np.zeros((*outputs.shape[:-1], len(self._classes)))
        by_class[..., self._classes] = outputs
        return by_class


def _choose_control(blend: Blend, least_share: float) -> list[tuple[Networks, float]]:
    """Networks, each with its members' share. Other members resemble them well enough."""
    unpooled = (p.networks if isinstance(p, LogPooled) else p for p in blend.predictors)
    pairs = [(p, s) for p, s in zip(unpooled, blend.shares, strict=True) if isinstance(p, Networks)]
    least = least_share * max((share for _, share in pairs), default=0)
    return [(networks, share / len(networks)) for networks, share in pairs if share >= least]
