"""The outputs for rows outside the training period."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._forecast._clock import Clock
from vmse._networks import Examples, Floats
from vmse._table._layout import RowLayout
from vmse._training._ensemble import Ensemble

TREND_REACH = 1.0  # A trend fades over about this many training periods.


@dataclass(frozen=True, eq=False)
class Anchors:
    """Times near either end of the training period, at which to ask a model that knows the time."""

    places: NDArray[np.int64]  # Of the inputs that tell the time.
    values: Floats  # (2, anchors, places): for earlier rows, and for later ones.

    def __post_init__(self) -> None:
        if not (
            self.values.shape[:1] + self.values.shape[2:] == (2, *self.places.shape)
            and self.places.ndim == 1
            and self.values.size
            and np.isfinite(self.values).all()
        ):
            raise ValueError("The forecast's anchors are inconsistent.")

    def __len__(self) -> int:
        return self.values.shape[1]

    def move(self, inputs: NDArray[Any], horizons: Floats) -> Iterator[Examples]:
        """The rows at each anchor in turn, from the nearest on."""
        for values in self.values.swapaxes(0, 1):
            examples = _examples(inputs)
            examples.inputs[:, self.places] = values[(horizons > 0).astype(np.intp)]
            yield examples

    def predict(self, ensemble: Ensemble, inputs: NDArray[Any], horizons: Floats) -> Floats:
        outputs = (ensemble.predict(moved, _all(moved)) for moved in self.move(inputs, horizons))
        return reduce(np.add, outputs) / len(self)


@dataclass(frozen=True, eq=False)
class Timeless:
    """An ensemble that cannot tell the time, and that was judged on whole periods left out."""

    ensemble: Ensemble
    is_read: NDArray[np.bool_]  # For each input.

    def predict(self, inputs: NDArray[Any]) -> Floats:
        examples = _examples(inputs[:, self.is_read])
        return self.ensemble.predict(examples, _all(examples))


@dataclass(frozen=True, eq=False)
class Forecast:
    """A blend of the model at its anchors, by `share`, and the timeless one, plus a trend."""

    clock: Clock
    anchors: Anchors
    share: float
    timed: Ensemble | None  # Asked at the anchors in place of the model's own ensemble.
    timeless: Timeless | None
    offsets: Floats  # (outputs,)
    trends: Floats  # (outputs,), for each training period after the end.
    uncertainty: Any

    def __post_init__(self) -> None:
        if not (
            0 <= self.share <= 1
            and self.offsets.shape == self.trends.shape == (self.trends.size,)
            and np.isfinite([self.offsets, self.trends]).all()
        ):
            raise ValueError("The forecast's parts do not fit each other.")

    def suits(self, layout: RowLayout, n_outputs: int, link: str) -> bool:
        timeless = self.timeless
        return bool(
            np.isin([self.clock.place, *self.anchors.places], range(layout.n_dense)).all()
            and (self.timed is None or self.timed.suits(layout, n_outputs, link))
            and len(self.trends) == n_outputs
            and (self.uncertainty is None or self.uncertainty.suits(layout, n_outputs))
            and (
                timeless is None
                or (
                    timeless.is_read.shape == layout.sources.shape
                    and timeless.is_read[layout.n_dense :].all()
                    and timeless.ensemble.suits(layout.take(timeless.is_read), n_outputs, link)
                )
            )
        )

    def nearest(self, inputs: NDArray[Any]) -> Examples:
        """The rows at the end of the training period that they are nearer to."""
        return next(self.anchors.move(inputs, self.clock.horizons(inputs)))

    def predict(self, ensemble: Ensemble, inputs: NDArray[Any]) -> Floats:
        horizons = self.clock.horizons(inputs)
        out = self.offsets + faded(horizons)[:, None] * self.trends
        if self.share:
            out += self.share * self.anchors.predict(self.timed or ensemble, inputs, horizons)
        if self.timeless:
            out += (1 - self.share) * self.timeless.predict(inputs)
        return out

    def predict_members(self, ensemble: Ensemble, inputs: NDArray[Any]) -> Floats:
        """The members as they differ at the nearest anchor, about the forecast."""
        nearest = self.nearest(inputs)
        members = ensemble.predict_members(nearest, _all(nearest))
        return members + (self.predict(ensemble, inputs) - ensemble.predict(nearest, _all(nearest)))

    def slopes(self, ensemble: Ensemble, inputs: NDArray[Any], n_dense: int) -> Floats:
        """In the dense inputs: (rows, outputs, inputs)."""
        out = np.zeros((len(inputs), len(self.trends), n_dense))
        for moved in self.anchors.move(inputs, self.clock.horizons(inputs)):
            out += (self.timed or ensemble).differentiate(moved, _all(moved), n_dense)[1]
        out *= self.share / len(self.anchors)
        out[..., self.anchors.places] = 0
        if self.timeless:
            is_read = self.timeless.is_read
            examples, places = _examples(inputs[:, is_read]), np.flatnonzero(is_read[:n_dense])
            own = self.timeless.ensemble.differentiate(examples, _all(examples), len(places))[1]
            out[..., places] += (1 - self.share) * own
        return out


def faded(horizons: Floats) -> Floats:
    """How far a trend has run."""
    return TREND_REACH * np.tanh(np.maximum(horizons, 0) / TREND_REACH)


def _examples(inputs: NDArray[Any]) -> Examples:
    examples = Examples.zeros(len(inputs), inputs.shape[1], dtype=inputs.dtype)
    examples.inputs[:] = inputs
    return examples


def _all(examples: Examples) -> NDArray[np.int32]:
    return np.arange(examples.n_rows, dtype=np.int32)
