"""A fitted table model. It holds no training row and no row's target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from vmse._forecast import Forecast
from vmse._losses import Calibration
from vmse._networks import Examples, Floats, Singles, predict_in_blocks
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._training._blend import Blend
from vmse._training._ensemble import Ensemble
from vmse._uncertainty import Distribution, Sets, SymmetricErrors

Calibrated = TypeVar("Calibrated", bound=Calibration)
Uncertain = TypeVar("Uncertain", bound=Distribution | SymmetricErrors | Sets)


@dataclass(frozen=True, eq=False)
class Model(Generic[Calibrated, Uncertain]):
    encoder: Encoder
    ensemble: Ensemble
    calibration: Calibrated
    uncertainty: Uncertain
    summary: Singles | None = None  # Each column's quantiles, as encoded rows. Format 1 has none.
    forecast: Forecast | None = None  # For rows dated outside the training period.

    def __post_init__(self) -> None:
        layout, n_outputs = self.encoder.layout, self.calibration.n_outputs
        if not (
            self.ensemble.suits(layout, n_outputs, self.calibration.applied_link)
            and self.uncertainty.suits(layout, n_outputs)
            and (self.summary is None or _are_rows(self.summary, len(layout.sources)))
            and (
                self.forecast is None
                or (
                    self.forecast.suits(layout, n_outputs, self.calibration.applied_link)
                    and isinstance(self.forecast.uncertainty, type(self.uncertainty) | None)
                )
            )
        ):
            raise ValueError("The model's parts disagree about its columns or its outputs.")

    def encode(self, table: Table) -> Examples:
        dtype = np.float64 if self.ensemble.is_precise else np.float32
        return self.encoder.encode(table, dtype=dtype)

    def predict(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        return self.calibration.apply(self.outputs(examples, rows))

    def outputs(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        """Before calibration."""
        return self._by_period(examples, rows, self.ensemble.predict, Forecast.predict)

    def member_outputs(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        """(members, rows, outputs)"""
        inside = self.ensemble.predict_members
        return self._by_period(examples, rows, inside, Forecast.predict_members)

    def differentiate(self, examples: Examples, rows: NDArray[np.int32]) -> tuple[Floats, Floats]:
        """The outputs, and their slopes in the dense inputs."""
        n_dense = self.encoder.layout.n_dense
        outputs, slopes = self.ensemble.differentiate(examples, rows, n_dense)
        if self.forecast and (is_outside := self.is_outside(examples, rows)).any():
            inputs = examples.inputs[rows[is_outside]]
            outputs[is_outside] = self.forecast.predict(self.ensemble, inputs)
            slopes[is_outside] = self.forecast.slopes(self.ensemble, inputs, n_dense)
        return outputs, slopes

    def is_outside(self, examples: Examples, rows: NDArray[np.int32]) -> NDArray[np.bool_]:
        """Which rows the forecast answers for."""
        if self.forecast is None:
            return np.zeros(len(rows), bool)
        return self.forecast.clock.is_outside(examples.inputs, rows)

    def _by_period(
        self,
        examples: Examples,
        rows: NDArray[np.int32],
        inside: Callable[[Examples, NDArray[np.int32]], Floats],
        outside: Callable[[Forecast, Ensemble, NDArray[Any]], Floats],
    ) -> Floats:
        """Each task's answer, (..., rows, outputs), for its own rows."""
        if self.forecast is None or not (is_outside := self.is_outside(examples, rows)).any():
            return inside(examples, rows)
        later = outside(self.forecast, self.ensemble, examples.inputs[rows[is_outside]])
        if is_outside.all():
            return later
        out = inside(examples, rows)
        out[..., is_outside, :] = later
        return out

    def quantiles(self, examples: Examples, rows: NDArray[np.int32], levels: Floats) -> Floats:
        """For a regressor: (rows, outputs, levels)."""
        own: Any = self.uncertainty
        outputs, scale = self.outputs(examples, rows), self.calibration
        inputs = examples.inputs.take(rows, axis=0).astype(np.float32, copy=False)
        if examples.sparse is not None:
            return own.quantiles(inputs, outputs, scale, levels, sparse=examples.sparse[rows])
        if self.forecast is None or not (is_outside := self.is_outside(examples, rows)).any():
            return own.quantiles(inputs, outputs, scale, levels)
        out, later = np.empty((*outputs.shape, len(levels))), inputs[is_outside]
        out[~is_outside] = own.quantiles(inputs[~is_outside], outputs[~is_outside], scale, levels)
        out[is_outside] = (self.forecast.uncertainty or own).quantiles(
            self.forecast.nearest(later).inputs, outputs[is_outside], scale, levels,
            abs(self.forecast.clock.horizons(later)),
        )  # fmt: skip
        return out

    @property
    def blend(self) -> Blend:
        return self.ensemble.blend

    def on_rows(
        self,
        examples: Examples,
        task: Callable[..., NDArray[Any]],
        n_jobs: int | None,
        axis: int = 0,
    ) -> NDArray[Any]:
        """Joins `task`'s results for blocks of the rows."""
        return predict_in_blocks(task, examples, self.ensemble.cost, n_jobs, axis)


def _are_rows(inputs: Singles, n_inputs: int) -> bool:
    return inputs.shape[1:] == (n_inputs,) and len(inputs) > 0 and bool(np.isfinite(inputs).all())
