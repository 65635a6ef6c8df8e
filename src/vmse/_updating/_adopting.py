"""Begins a stream: from a fitted model, which kept nothing for it, or from too few rows to fit."""

from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from vmse._forecast._forecast import faded
from vmse._inspect._background import guess_summary
from vmse._losses import ClassCalibration, LabelCalibration, LogScale, Loss
from vmse._model import Model
from vmse._networks import Floats, Networks
from vmse._out_of_bag import known_rows
from vmse._table._columns import MeasuredColumn, UnusedColumn
from vmse._table._columns._choice import choose_column
from vmse._table._encoder import Encoder
from vmse._training._blend import Blend
from vmse._training._ensemble import Ensemble
from vmse._training._features import Smoother
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._training._search import Settings
from vmse._uncertainty import Sets, SymmetricErrors
from vmse._uncertainty._sets import MISSES
from vmse._updating._columns import with_kinds
from vmse._updating._extremes import usual_rows
from vmse._updating._intervals import MIDDLES, first_distribution, plain_distribution
from vmse._updating._moving import Move, tail_times, with_outputs
from vmse._updating._neighbours import as_points
from vmse._updating._roster import LEAST_PLAN, Roster
from vmse._updating._sketch import Sketch
from vmse._updating._sparse import admit_sparse, guess_fills, no_fills
from vmse._updating._stream import Batch, State, Stream
from vmse._updating._targets import Targets
from vmse._updating._team import Member, Team, parts_of
from vmse._updating._time import (
    NO_TIMEKEEPERS,
    are_later,
    first_date,
    held_forecast,
    timekeepers_of,
)

NO_CHECKSUMS = np.empty(0, np.uint32)
UNLIKELY_LOGIT = -10.0
SKETCHED_ROWS = 4096


def start_blank(batch: Batch, targets: Targets, settings: Settings) -> State:
    """A model that knows the batch's columns, and has learned nothing."""
    encoder = Encoder.fit(batch.table, batch.marked, batch.rows, batch.directions)
    sketch, n_outputs = Sketch.blank(_sketched(encoder)), len(targets.means)
    loss = targets.loss(batch.chosen, 0)
    problem, fills = Problem(encoder.layout, loss, sketch.encode(encoder)), no_fills(encoder)
    roster = Roster(problem, settings, LEAST_PLAN, len(fills) > 0)
    members = roster.recruits([], np.random.default_rng(0))[:1]
    ones = np.ones(n_outputs)
    team, blend = Team.of(members, ones, 0 * ones, loss)
    calibration: Any = loss.calibration(ones, 0 * ones, 0)
    uncertainty: Any = Sets(MISSES, 0 * MISSES, np.zeros((len(MISSES), n_outputs)), 0)
    if not targets.are_flags:
        uncertainty = first_distribution(targets, calibration.unit, batch.y[batch.rows])
    stream = Stream(
        settings.seed % 2**63, 0, 0, 1.0, 0, sketch, NO_CHECKSUMS, fills, NO_CHECKSUMS,
        first_date(encoder, batch.directions), targets, (team,), None,
    )  # fmt: skip
    model = Model(encoder, Ensemble(blend), calibration, uncertainty)
    return State(model, stream, (), np.zeros(encoder.n_columns), np.empty((0, n_outputs)), np.nan)


def adopt(
    model: Model[Any, Any],
    reports: tuple[RecipeReport, ...],
    oob: Floats,
    batch: Batch,
    is_learned: bool,
) -> tuple[Model[Any, Any], Stream]:
    """The model in a form that can go on. If `is_learned`, it was fitted to this very batch."""
    # From the model, so that saving it, which drops a generator, cannot change what follows.
    parts = parts_of(model.blend.predictors[0])
    seed = crc32((parts.intercepts[0] if isinstance(parts, Networks) else parts.heads).tobytes())
    rng, encoder, weights = np.random.default_rng(seed), model.encoder, batch.weights[batch.rows]
    summary = guess_summary(encoder) if model.summary is None else model.summary
    n_rows = len(known_rows(oob))
    if is_learned:
        n_rows = min(n_rows, len(weights))
        fills = admit_sparse(encoder, batch.table, batch.rows, no_fills(encoder))[1]
    else:
        fills = guess_fills(encoder, batch.table, n_rows)
    if len(weights) > SKETCHED_ROWS:
        batch = batch.take(np.sort(rng.choice(batch.rows, SKETCHED_ROWS, replace=False)))
    reader = _with_constant_columns(encoder, batch) if is_learned else encoder
    cells = Sketch.read(reader, batch.table, _sketched(encoder)).take(batch.rows)
    examples = cells.encode(encoder)
    if is_learned:
        points = as_points(examples.inputs, encoder.layout, np.ones(len(encoder.layout.sources)))
        sketch = Sketch.blank(cells.columns).with_batch(
            cells, points, batch.weights[batch.rows], 1.0, rng
        )
    else:
        sketch = Sketch.guess(encoder, summary, cells.columns, rng)

    targets, uncertainty = _describe_targets(model, oob)
    loss = targets.loss(batch.chosen, n_rows)
    members = _members(model.blend, [report.name for report in reports if report.share])
    gains, offsets = _gains_and_offsets(model.calibration, targets, loss)
    forecast, timekeepers, later = model.forecast, NO_TIMEKEEPERS, None
    if forecast:
        timekeepers, later = timekeepers_of(model.encoder, forecast), forecast.uncertainty
        if are_later(forecast, examples):
            members = _forecasters(model, members)
            trend = faded(forecast.clock.horizons(examples.inputs)).mean() * forecast.trends
            offsets = offsets + gains * (forecast.offsets + trend)
    tail, ones = model.ensemble.tail, np.ones_like(gains)
    if targets.kind == "numbers":  # The members take in the calibration.
        members, tail = _scaled(members, gains), tail and tail_times(tail, gains)
    elif targets.kind == "classes":
        members = _for_all_classes(members, model.calibration.is_trained, loss)
        members = [own._replace(factor=own.factor * gains[0]) for own in members]

    is_taken_in = targets.kind in ("numbers", "classes")
    team, blend = Team.of(members, ones if is_taken_in else gains, offsets, loss)
    teams, refits = [team], []
    for refit in model.ensemble.refits:
        outputs = refit.outputs
        own = _scaled(_members(refit.blend, []), gains[outputs])
        own_team, own_blend = Team.of(
            own, ones[outputs], 0 * ones[outputs], loss.for_outputs(outputs)
        )
        teams.append(own_team)
        refits.append(replace(refit, blend=own_blend))
    adopted = Model(
        encoder,
        Ensemble(blend, tuple(refits), tail),
        loss.calibration(team.powers, team.offsets, n_rows),
        uncertainty,
        summary,
        held_forecast(encoder, timekeepers, loss.n_outputs, later),
    )
    return adopted, Stream(
        seed, int(is_learned), n_rows, float(weights.mean()), n_rows, sketch, NO_CHECKSUMS, fills,
        NO_CHECKSUMS, timekeepers, targets, tuple(teams), None,
    )  # fmt: skip


def _sketched(encoder: Encoder) -> NDArray[np.int64]:
    return np.array(list(encoder.reader.kinds), np.int64)


def _with_constant_columns(encoder: Encoder, batch: Batch) -> Encoder:
    """Reads the numbers that give no input yet, so that the sketch can tell when they change."""
    unused = (
        j for j in _sketched(encoder).tolist() if isinstance(encoder.columns[j], UnusedColumn)
    )
    kinds = {j: choose_column(batch.table, j, batch.rows, j in batch.marked) for j in unused}
    return with_kinds(encoder, {j: k for j, k in kinds.items() if isinstance(k, MeasuredColumn)})


def _members(blend: Blend, names: list[str]) -> list[Member]:
    if len(names) != len(blend.predictors):
        names = [""] * len(blend.predictors)
    return list(map(Member, names, map(parts_of, blend.predictors), blend.shares.tolist()))


def _scaled(members: list[Member], gains: Floats) -> list[Member]:
    outputs = np.arange(len(gains))
    return [m._replace(parts=with_outputs(m.parts, outputs, gains, 0 * gains)) for m in members]


def _describe_targets(model: Model[Any, Any], oob: Floats) -> tuple[Targets, Any]:
    """From the model's own predictions. Format 1's intervals become a distribution."""
    calibration, uncertainty = model.calibration, model.uncertainty
    if isinstance(calibration, ClassCalibration | LabelCalibration):
        kind = "classes" if isinstance(calibration, ClassCalibration) else "labels"
        return Targets.of(kind, np.nanmean(oob, axis=0)), uncertainty
    (rows, places), unit = usual_rows(model), calibration.unit
    y = model.quantiles(rows, places, MIDDLES).swapaxes(1, 2).reshape(-1, len(unit))
    predictions = model.predict(rows, places).repeat(len(MIDDLES), axis=0)
    if isinstance(uncertainty, SymmetricErrors):
        uncertainty = plain_distribution(predictions, y, unit, uncertainty.n_rows)
    if isinstance(calibration, LogScale):
        means = np.nanmean(oob / unit, axis=0)
        return Targets.of("amounts", unit * means, unit * (y / unit).std(axis=0)), uncertainty
    # Where little was learned, the calibration's slope is far less than the targets' spread.
    noise = np.abs(y / unit - predictions / unit).mean(axis=0) * (
        np.nanmin(oob, axis=0) < np.nanmax(oob, axis=0)
    )
    deviations = unit * np.maximum(calibration.slope / len(unit) ** 0.5, noise)
    signs = np.isinf(calibration.bounds)
    return Targets("numbers", unit * calibration.offset, deviations, signs), uncertainty


def _gains_and_offsets(calibration: Any, targets: Targets, loss: Loss) -> tuple[Floats, Floats]:
    """With which `loss.calibration` gives this one."""
    if isinstance(calibration, LogScale):
        return calibration.slope, calibration.offset + np.log(calibration.unit / targets.means)
    if isinstance(calibration, LabelCalibration):
        offsets = calibration.offsets - (1 - calibration.powers) * loss.baseline
        is_trained = calibration.powers > 0
        return np.where(is_trained, calibration.powers, 1), offsets * is_trained
    if isinstance(calibration, ClassCalibration):
        offsets, is_trained = np.zeros(loss.n_outputs), calibration.is_trained
        own = calibration.offsets - (1 - calibration.power) * loss.baseline[is_trained]
        offsets[is_trained] = own - targets.means[is_trained] @ own
        return np.full(loss.n_outputs, calibration.power), offsets
    sizes = targets.deviations / calibration.unit / loss.output_size
    return calibration.slope / np.where(sizes, sizes, np.inf), np.zeros(loss.n_outputs)


def _for_all_classes(members: list[Member], is_trained: np.ndarray, loss: Loss) -> list[Member]:
    origins = np.maximum(np.cumsum(is_trained) - 1, 0)

    def extended(parts: Any) -> Any:
        if isinstance(parts, Smoother):
            return with_outputs(parts, origins, 1.0 * is_trained, loss.baseline * ~is_trained)
        return with_outputs(parts, origins, np.ones(len(origins)), UNLIKELY_LOGIT * ~is_trained)

    return [member._replace(parts=extended(member.parts)) for member in members]


def _forecasters(model: Model[Any, Any], members: list[Member]) -> list[Member]:
    """The members that answer for later rows, in the forecast's shares."""
    forecast = model.forecast
    assert forecast
    timed = _members(forecast.timed.blend, []) if forecast.timed else members
    found = [own._replace(factor=forecast.share * own.factor) for own in timed]
    if timeless := forecast.timeless:
        move = Move.widening(model.encoder.layout, timeless.is_read)
        for own in _members(timeless.ensemble.blend, []):
            found.append(
                Member("timeless", move.member(own.parts), (1 - forecast.share) * own.factor)
            )
    return found
