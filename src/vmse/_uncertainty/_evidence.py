"""What a model's uncertainty is learned from."""

from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from vmse._checks import check_coverage
from vmse._networks import Floats, Singles
from vmse._out_of_bag import known_rows
from vmse._training._ensemble import Ensemble
from vmse._training._problem import Problem
from vmse._training._search import Settings

ENOUGH_ROWS = 30  # Fewer validation rows would set nothing reliably.


class Unseen(NamedTuple):
    """Rows with predictions from members that never saw them."""

    rows: NDArray[np.intp]  # Among the examples that they come from.
    predictions: Floats
    y: NDArray[Any]
    weights: Floats

    @classmethod
    def of(cls, predictions: Floats, y: NDArray[Any], weights: Floats) -> Self:
        """Without the rows that have no prediction."""
        rows = known_rows(predictions)
        kept = rows if len(rows) < len(y) else slice(None)
        return cls(rows, predictions[kept], y[kept], weights[kept])

    def take(self, places: NDArray[Any] | slice) -> Self:
        return type(self)(
            self.rows[places], self.predictions[places], self.y[places], self.weights[places]
        )

    def output(self, j: int) -> Self:
        return self._replace(predictions=self.predictions[:, j], y=self.y[:, j])


class Later(NamedTuple):
    """Rows that were predicted from earlier ones alone."""

    unseen: Unseen
    inputs: Singles
    horizons: Floats
    origins: NDArray[np.intp] | None  # For backtests, the one that each row belongs to.


class Evidence(NamedTuple):
    problem: Problem
    settings: Settings
    ensemble: Ensemble
    calibration: Any
    out_of_bag: Unseen  # Of the training rows.
    validation: Unseen | None


def check_levels(quantiles: Any) -> Floats:
    levels = np.asarray(quantiles)
    is_list = levels.dtype.kind in "fiu" and levels.ndim <= 1 and levels.size
    if not (is_list and all(0 < level < 1 for level in levels.ravel().tolist())):
        raise ValueError(
            "quantiles must be a number or a list of numbers, strictly between 0 and 1; "
            f"got {quantiles!r}."
        )
    return levels.astype(np.float64)


def check_supported(coverage: Any, n_rows: int) -> float:
    coverage = check_coverage(coverage)
    if coverage * (n_rows + 1) - 1e-6 > n_rows:
        raise ValueError(
            f"coverage={coverage} needs at least {ceil(coverage / (1 - coverage) - 1e-6)} "
            f"out-of-bag rows, and this model has {n_rows}. Lower it, or fit on more rows."
        )
    return coverage
