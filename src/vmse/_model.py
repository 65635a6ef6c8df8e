"""A fitted table model. It holds no training row and no row's target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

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

    def __post_init__(self) -> None:
        layout, n_outputs = self.encoder.layout, self.calibration.n_outputs
        if not (
            self.ensemble.suits(layout, n_outputs, self.calibration.applied_link)
            and self.uncertainty.suits(layout, n_outputs)
            and (self.summary is None or _are_rows(self.summary, len(layout.sources)))
        ):
            raise ValueError("The model's parts disagree about its columns or its outputs.")

    def encode(self, table: Table) -> Examples:
        dtype = np.float64 if self.ensemble.is_precise else np.float32
        return self.encoder.encode(table, dtype=dtype)

    def predict(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        return self.calibration.apply(self.ensemble.predict(examples, rows))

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
