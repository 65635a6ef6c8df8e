"""An updated model answers for later rows as at the latest time that it has learned from."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._forecast import Clock, Forecast
from vmse._forecast._forecast import Anchors
from vmse._networks import Examples
from vmse._table._columns import DateColumn
from vmse._table._encoder import Encoder

NO_TIMEKEEPERS = np.empty((2, 0), np.int64)


def timekeepers_of(encoder: Encoder, forecast: Forecast) -> NDArray[np.int64]:
    """The clock's column first. A season is none, since new rows will teach it."""
    layout, anchors = encoder.layout, forecast.anchors
    found = {int(layout.sources[forecast.clock.place]): 1}
    for place, (first, last) in zip(anchors.places, anchors.values[:, 0].T, strict=True):
        column = int(layout.sources[place])
        if layout.numbers[place] == np.searchsorted(encoder.reader.sources, column):
            found.setdefault(column, 1 if last >= first else -1)
    return np.array([list(found), list(found.values())], np.int64)


def first_date(encoder: Encoder, constrained: Any) -> NDArray[np.int64]:
    """For a stream that began with too few rows to tell which date is the clock."""
    for j in np.unique(encoder.reader.sources).tolist():
        if isinstance(encoder.columns[j], DateColumn) and j not in constrained:
            return np.array([[j], [1]], np.int64)
    return NO_TIMEKEEPERS


def held_forecast(
    encoder: Encoder, timekeepers: NDArray[np.int64], n_outputs: int, uncertainty: Any
) -> Forecast | None:
    """None until the clock has run. As in a fit, sparse columns rule one out."""
    if encoder.sparse:
        return None
    layout, (columns, signs) = encoder.layout, timekeepers
    numbers = np.searchsorted(encoder.reader.sources, columns)
    places = np.flatnonzero(np.isin(layout.numbers, numbers) & (layout.noise_scales > 0))
    scores = places[places >= len(layout.hat_levels)]
    if not len(scores := scores[np.isin(layout.numbers[scores], numbers[:1])]):
        return None
    moments, sign_of = encoder.scales.moments, dict(zip(numbers, signs, strict=True))
    ends = [
        ((-0.5, 0.5) if place < len(layout.hat_levels) else moments[number, 4:])[:: sign_of[number]]
        for place, number in zip(places, layout.numbers[places], strict=True)
    ]
    start, end = moments[numbers[0], 4:].astype(np.float32).tolist()
    anchors = Anchors(places.astype(np.int64), np.array(ends).T[:, None].copy())
    zeros = np.zeros(n_outputs)
    return Forecast(
        Clock(int(scores[0]), start, end), anchors, 1.0, None, None, zeros, zeros, uncertainty
    )


def hold(forecast: Forecast | None, examples: Examples) -> Examples:
    """With each row at the time that the forecast answers for."""
    if not (forecast and (is_outside := forecast.clock.is_outside(examples.inputs)).any()):
        return examples
    held = examples.take(slice(None))
    held.inputs[is_outside] = forecast.nearest(held.inputs[is_outside]).inputs
    return held


def are_later(forecast: Forecast | None, examples: Examples) -> bool:
    return forecast is not None and bool(
        np.mean(forecast.clock.horizons(examples.inputs) > 0) > 0.5
    )
