"""From encoded rows to predictions: blends, what amends them, forecasts and calibrations."""

from functools import reduce
from typing import Any

import numpy as np

from vmse._export._graph import Value, concatenate
from vmse._export._idioms import amend, count_below, in_blocks, pick, zeros
from vmse._export._members import (
    cells_a_row,
    logistic,
    member_outputs,
    pooled_outputs,
    smoother_outputs,
)
from vmse._forecast._forecast import TREND_REACH, Forecast
from vmse._losses import ClassCalibration, LabelCalibration, LogScale, TargetScale
from vmse._losses._tweedie import LARGEST_LOG
from vmse._model import Model
from vmse._networks import Networks
from vmse._table._scales import SOFT_LIMIT
from vmse._training._blend import Blend
from vmse._training._ensemble import Ensemble
from vmse._training._features import Smoother
from vmse._training._pooled import LogPooled
from vmse._training._tail import Tail


def predict(rows: Value, model: Model[Any, Any]) -> Value:
    """As `Model.predict`."""
    outputs = _ensemble(rows, model.ensemble)
    if forecast := model.forecast:
        times = rows.take(forecast.clock.place, 1).astype(np.float32)
        is_outside = (times > forecast.clock.end) | (times < forecast.clock.start)
        outputs = amend(
            outputs, is_outside, lambda places: _forecast(rows[places], forecast, model.ensemble)
        )
    return _calibrate(outputs, model.calibration)


def _refusal(part: Any) -> ValueError:
    return ValueError(f"This model holds a {type(part).__name__}, which has no form in ONNX.")


def _blend(rows: Value, blend: Blend) -> Value:
    bags, terms, cells = [], [], 1
    for predictor, share in zip(blend.predictors, blend.shares, strict=True):
        if isinstance(predictor, Smoother):
            terms.append(smoother_outputs(rows, predictor) * share)
        elif isinstance(predictor, Networks | LogPooled):
            bags.append((predictor, share))
            cells = max(cells, cells_a_row(predictor))
        else:
            raise _refusal(predictor)

    def of_bags(block: Value) -> Value:
        return reduce(Value.__add__, (pooled_outputs(block, bag) * share for bag, share in bags))

    if bags:
        terms.append(in_blocks(rows, of_bags, cells, blend.n_outputs))
    return reduce(Value.__add__, terms)


def _ensemble(rows: Value, ensemble: Ensemble) -> Value:
    outputs, n_outputs = _blend(rows, ensemble.blend), ensemble.blend.n_outputs
    for refit in ensemble.refits:
        order = np.arange(n_outputs)
        order[refit.outputs] = n_outputs + np.arange(len(refit.outputs))
        outputs = concatenate([outputs, _blend(rows, refit.blend) * refit.gain], 1).take(order, 1)
    if tail := ensemble.tail:
        n_sides = len(tail.outputs)
        excess = in_blocks(rows, lambda x: _excess(x, tail), cells_a_row(tail.networks), n_sides)
        outputs += excess @ np.eye(n_outputs)[tail.outputs]
    return outputs


def _excess(rows: Value, tail: Tail) -> Value:
    """(rows, sides)"""
    n_sides = len(tail.outputs)
    members = member_outputs(rows, tail.networks).reshape(-1, n_sides + 1)
    sides = members.take(1 + np.arange(n_sides), 1)
    steps = count_below(tail.edges.T, sides / (sides + members.take([0], 1) + 1e-30))
    return pick(tail.heights.T, steps).reshape(len(tail.networks), -1, n_sides).mean(0)


def _forecast(rows: Value, forecast: Forecast, ensemble: Ensemble) -> Value:
    clock, anchors = forecast.clock, forecast.anchors
    times = rows.take(clock.place, 1).astype(np.float64)
    bent = times - times.clip(clock.start, clock.end)
    room = (bent.like(1) - bent * bent / SOFT_LIMIT**2).at_least(1e-4)
    horizons = bent / room.op("Sqrt") / (clock.end - clock.start)
    faded = (horizons.at_least(0) / TREND_REACH).op("Tanh") * TREND_REACH
    outputs = faded.expand_dims(1) * forecast.trends + forecast.offsets
    if forecast.share:
        # Each row at each anchor, anchor by anchor.
        values = rows.like(anchors.values.swapaxes(0, 1)).take((horizons > 0).astype(np.int64), 1)
        values = values.reshape(-1, len(anchors.places))
        places = rows.graph.constant(anchors.places).op("Expand", values.op("Shape"))
        moved = rows.op("Tile", [len(anchors), 1]).op("ScatterElements", places, values, axis=1)
        asked = _ensemble(moved, forecast.timed or ensemble)
        outputs += asked.reshape(len(anchors), -1, len(forecast.trends)).mean(0) * forecast.share
    if timeless := forecast.timeless:
        read = rows.take(np.flatnonzero(timeless.is_read), 1)
        outputs += _ensemble(read, timeless.ensemble) * (1 - forecast.share)
    return outputs


def _calibrate(outputs: Value, own: Any) -> Value:
    if isinstance(own, TargetScale):
        y = (outputs * own.slope + own.offset) * own.unit
        return y.at_least(own.bounds[0]).at_most(own.bounds[1])
    if isinstance(own, LogScale):
        logs = outputs.clip(-LARGEST_LOG, LARGEST_LOG) * own.slope + own.offset
        return logs.op("Exp") * own.unit
    if isinstance(own, LabelCalibration):
        return logistic(outputs * own.powers + own.offsets) * (own.most - own.least) + own.least
    if not isinstance(own, ClassCalibration):
        raise _refusal(own)
    logits = outputs if own.floor is None else (outputs + own.floor).op("Log")
    shares = (logits * own.power + own.offsets).op("Softmax", axis=1)
    trained = shares * (1 - own.least.sum()) + own.least
    if own.is_trained.all():
        return trained
    order = np.where(own.is_trained, own.is_trained.cumsum() - 1, own.n_outputs)
    return concatenate([trained, zeros(outputs, 1)], 1).take(order, 1)
