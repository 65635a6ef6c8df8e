"""The derivatives of a model's predictions in the user's columns."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._model import Model
from vmse._networks import Examples, Floats, predict_in_blocks
from vmse._table._columns import Column, MeasuredColumn, UnusedColumn
from vmse._table._reader import Table

MICROSECONDS = 1e6
COST = 3  # Of a pass forward and back, in predictions. It also keeps blocks in the cache.


def differentiate(model: Model[Any, Any], table: Table, n_jobs: int | None) -> Floats:
    """(rows, outputs, columns)"""
    encoder = model.encoder
    numbers, units = encoder.reader.read(table), np.array(list(map(_unit, encoder.columns)))
    places = np.searchsorted(encoder.reader.sources, np.arange(len(units)))
    is_plain = len(units) == numbers.shape[1] and (units == 1).all()

    def task(examples: Examples, rows: NDArray[np.int32]) -> Floats:
        outputs, by_input = model.ensemble.differentiate(examples, rows, encoder.layout.n_dense)
        by_number = encoder.scales.unscale_slopes(numbers[rows[0] : rows[-1] + 1], by_input)
        by_number = model.calibration.differentiate(outputs, by_number)
        if is_plain:
            return by_number
        by_column = np.empty((*by_number.shape[:2], len(units)))
        by_column[:] = np.where(units == 0, 0, np.nan)
        by_column[..., units > 0] = by_number[..., places[units > 0]] * units[units > 0]
        return by_column

    cost = COST * model.ensemble.cost * model.blend.n_outputs
    return predict_in_blocks(task, model.encode(table), cost, n_jobs)


def _unit(kind: Column) -> float:
    """What one of the user's units is in the column's number; NaN if it has no derivative."""
    if isinstance(kind, UnusedColumn):
        return 0.0
    if not isinstance(kind, MeasuredColumn) or kind.measure == "date":
        return np.nan
    return 1.0 if kind.measure == "number" else MICROSECONDS
