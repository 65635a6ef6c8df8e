"""Keeps a regressor's quantiles honest, by rows that were scored before they were learned."""

from dataclasses import replace
from typing import Any

import numpy as np

from vmse._networks import Examples, Floats
from vmse._uncertainty import Distribution, Evidence, Unseen
from vmse._uncertainty._distribution import stretches_at, typical_error
from vmse._uncertainty._errors import Errors
from vmse._uncertainty._line import Line
from vmse._uncertainty._reach import Reach
from vmse._uncertainty._support import Support
from vmse._updating._moving import Move
from vmse._updating._step import JUDGED_ROWS, Step
from vmse._updating._tally import EDGES, bins_of, levels_of
from vmse._updating._targets import Targets
from vmse._updating._time import hold

REFIT_ROWS = (200, 2000)  # A batch between these refits the errors if it outweighs the memory.
MIDDLES = (np.arange(64) + 0.5) / 64
PRIOR_ROWS = 8
LEAST_COVERAGE = 0.6  # Of a batch, by 90% intervals.
LARGEST_ERROR = 10.0  # Times the usual one.
NO_REACH = Reach(np.empty(0, np.int64), np.zeros(0), np.zeros((1, 0, 2)))


def next_distribution(
    step: Step, old: Distribution, evidence: Evidence, outputs: Floats
) -> Distribution:
    """`outputs` are the new model's for the batch, from members that never saw it."""
    unseen, calibration, stream = evidence.out_of_bag, evidence.calibration, step.stream
    if step.is_judged and not step.is_outweighed:
        unseen = _either_way(step, unseen, calibration.apply(outputs), calibration)
    if len(unseen.rows) >= JUDGED_ROWS and _calls_for_a_refit(step, old, outputs, calibration):
        settings = step.settings._replace(seed=int(step.rng.integers(2**62)))
        new = Distribution.fit(evidence._replace(settings=settings, out_of_bag=unseen))
    elif not len(unseen.rows) or not (old.n_rows or stream.targets.deviations.any()):
        new = first_distribution(step.targets, calibration.unit, step.y)
    else:
        new = moved(_corrected(step, old, unseen), step.move)
    if len(unseen.rows) and (step.move or step.is_judged or step.is_milestone):
        rows = step.with_entries(Examples.of(np.vstack([step.past.inputs, step.examples.inputs])))
        problem = replace(evidence.problem, training=rows)
        error = typical_error(unseen, calibration)
        new = replace(new, reach=Reach.fit(problem, evidence.ensemble, error))
    return new


def moved(old: Distribution, move: Move | None) -> Distribution:
    if not move:
        return old
    shapes = tuple(map(move.after_prediction().networks, old.shapes))
    return replace(old, shapes=shapes, reach=NO_REACH)


def _calls_for_a_refit(step: Step, old: Distribution, outputs: Floats, calibration: Any) -> bool:
    """If the batch can speak for all rows, and is large or finds the intervals far out."""
    if step.is_elsewhere:
        return False
    if step.is_outweighed or len(outputs) >= np.clip(step.memory, *REFIT_ROWS):
        return True
    rows = slice(None, None, 1 + len(outputs) // REFIT_ROWS[0])
    held, y = hold(step.old.forecast, step.before.take(rows)), step.y[rows].T
    levels = np.array([0.05, 0.95])
    low, high = old.quantiles(held.inputs, outputs[rows], calibration, levels, sparse=held.sparse).T
    return bool(((low <= y) & (y <= high)).mean(axis=1).min() < LEAST_COVERAGE)


def _either_way(step: Step, unseen: Unseen, left_out: Floats, calibration: Any) -> Unseen:
    """The model has made up for a drift in these rows, and the next may go the other way."""
    before, after = (
        np.average(own / calibration.unit, 0, unseen.weights)
        for own in (unseen.predictions, left_out)
    )
    twice = 2 * step.rng.integers(2, size=(len(left_out), 1))
    if step.targets.kind == "amounts":
        return unseen._replace(predictions=unseen.predictions * (after / before) ** twice)
    shifted = unseen.predictions + twice * (after - before) * calibration.unit
    return unseen._replace(predictions=calibration.bound(shifted))


def plain_distribution(predictions: Floats, y: Floats, units: Floats, n_rows: int) -> Distribution:
    """Of made-up rows, (rows, outputs). Errors depend on the prediction alone."""
    unseen, rng = Unseen.of(predictions, y, np.ones(len(y))), np.random.default_rng(0)
    errors = (
        Errors.fit(unseen.output(j), unit, False, rng)[0] for j, unit in enumerate(units.tolist())
    )
    return Distribution(tuple(errors), (), NO_REACH, n_rows)


def first_distribution(targets: Targets, units: Floats, y: Floats) -> Distribution:
    """Before any row was scored: as wide as the targets."""
    rng, shape = np.random.default_rng(0), (512, len(units))
    if targets.kind == "amounts":
        predictions = np.maximum(targets.means, 1e-30) * rng.lognormal(size=shape)
        made_up = predictions * rng.exponential(size=shape)
    else:
        predictions = np.broadcast_to(targets.means, shape)
        sizes = np.maximum(targets.deviations, 1e-6 * units)
        made_up = predictions + sizes * rng.laplace(size=shape)
    plain = plain_distribution(predictions, made_up, units, 0)
    errors = (
        replace(own, support=Support(bool((column % 1 == 0).all()), np.nan, -np.inf, np.inf))
        for own, column in zip(plain.errors, y.T, strict=True)
    )
    return replace(plain, errors=tuple(errors))


def _corrected(step: Step, old: Distribution, unseen: Unseen) -> Distribution:
    """Moves the errors' size and their correction, by the batch's share of the evidence."""
    memory, forecast, rng, errors = min(step.memory, old.n_rows), step.old.forecast, step.rng, []
    horizons = abs(forecast.clock.horizons(step.before.inputs)) if forecast else np.zeros(1)
    held = hold(forecast, step.before)
    for j, probabilities in enumerate(
        old.probabilities(held.inputs, held.sparse, unseen.predictions)
    ):
        own, rows = old.errors[j], unseen.output(j)
        own = replace(own, support=_widened(own.support, rows.y))
        found = own.errors_of(rows, rng) / stretches_at(old.growth, horizons)
        usual, weights = np.abs(own.line.at(MIDDLES)).mean() + 1e-300, rows.weights
        counted = weights * (rows.y != own.support.mass)
        excess = np.minimum(abs(found) / usual, LARGEST_ERROR) - 1
        factor = 1 + counted @ excess / (weights.sum() + memory + 1)
        own = replace(own, trend=replace(own.trend, sizes=(factor * own.trend.sizes).clip(1e-300)))
        shares = own.shares_below(rows, own.line.levels_of(found / factor), probabilities, rng)
        counts = np.diff(own.correction.levels_of(EDGES)) * (memory + PRIOR_ROWS)
        counts += np.bincount(bins_of(shares), weights, len(counts))
        errors.append(replace(own, correction=Line(levels_of(counts), EDGES)))
    return replace(old, errors=tuple(errors), n_rows=old.n_rows + len(unseen.rows))


def _widened(support: Support, y: Floats) -> Support:
    return Support(
        support.is_whole and bool((y % 1 == 0).all() and abs(y).max() < 2**50),
        support.mass,
        support.floor if y.min() >= support.floor else -np.inf,
        support.ceiling if y.max() <= support.ceiling else np.inf,
    )
