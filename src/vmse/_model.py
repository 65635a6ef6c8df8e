"""A fitted table model. It holds no training row and no row's target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from vmse._losses import Calibration
from vmse._networks import Examples, Floats, predict_in_blocks
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._training._blend import Blend
from vmse._uncertainty import Intervals, Sets

Calibrated = TypeVar("Calibrated", bound=Calibration)
Uncertain = TypeVar("Uncertain", Intervals, Sets)


@dataclass(frozen=True, eq=False)
class Model(Generic[Calibrated, Uncertain]):
    encoder: Encoder
    blend: Blend
    calibration: Calibrated
    uncertainty: Uncertain

    def __post_init__(self) -> None:
        layout, calibration = self.encoder.layout, self.calibration
        n_outputs, link = calibration.n_outputs, calibration.link
        if not (
            self.blend.n_outputs == n_outputs
            and all(predictor.suits(layout, n_outputs, link) for predictor in self.blend.predictors)
            and self.uncertainty.suits(layout, n_outputs)
        ):
            raise ValueError("The model's parts disagree about its columns or its outputs.")

    def predict(self, examples: Examples, rows: NDArray[np.int32]) -> Floats:
        return self.calibration.apply(self.blend.predict(examples, rows))

    def on_rows(
        self, table: Table, task: Callable[..., NDArray[Any]], n_jobs: int | None, axis: int = 0
    ) -> NDArray[Any]:
        """Encodes a table, and joins `task`'s results for blocks of its rows."""
        return predict_in_blocks(task, self.encoder.encode(table), self.blend.cost, n_jobs, axis)
