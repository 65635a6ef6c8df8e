"""The derivatives of a model's predictions in the user's columns."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vmse._model import Model
from vmse._networks import Examples, Floats, predict_in_blocks
from vmse._table._columns import Column, MeasuredColumn, UnusedColumn
from vmse._table._numeric import NumberReader
from vmse._table._reader import Table

MICROSECONDS = 1e6
COST = 3  # Of a pass forward and back, in predictions. It also keeps blocks in the cache.


class ByColumn:
    """From derivatives in a reader's numbers to those in its columns."""

    def __init__(self, reader: NumberReader) -> None:
        units = np.array([_unit(kind) for kind in reader.columns])
        self._are_same = len(units) == len(reader.sources) and (units == 1).all()
        self._others = np.where(units == 0, 0, np.nan)
        self._columns = np.flatnonzero(units > 0)
        self._places = np.searchsorted(reader.sources, self._columns)
        self._units = units[self._columns]

    def __call__(self, by_number: Floats) -> Floats:
        if self._are_same:
            return by_number
        by_column = np.tile(self._others, (*by_number.shape[:2], 1))
        by_column[..., self._columns] = by_number[..., self._places] * self._units
        return by_column


# On a wide table, making one takes longer than a row's gradient.
_BY_COLUMN: WeakKeyDictionary[NumberReader, ByColumn] = WeakKeyDictionary()


def differentiate(model: Model[Any, Any], table: Table, n_jobs: int | None) -> Floats:
    """(rows, outputs, columns)"""
    encoder, reader = model.encoder, model.encoder.reader
    if reader not in _BY_COLUMN:
        _BY_COLUMN[reader] = ByColumn(reader)
    numbers = reader.read(table) if table.n_rows else np.zeros((1, len(reader.sources)))
    by_column = _BY_COLUMN[reader]

    def task(examples: Examples, rows: NDArray[np.int32]) -> Floats:
        outputs, by_input = model.differentiate(examples, rows)
        by_number = encoder.scales.unscale_slopes(numbers[rows[0] : rows[-1] + 1], by_input)
        return by_column(model.calibration.differentiate(outputs, by_number))

    cost = COST * model.ensemble.cost * model.blend.n_outputs
    return predict_in_blocks(task, model.encode(table), cost, n_jobs)


def _unit(kind: Column) -> float:
    """What one of the user's units is in the column's number; NaN if it has no derivative."""
    if isinstance(kind, UnusedColumn):
        return 0.0
    if not isinstance(kind, MeasuredColumn) or kind.measure == "date":
        return np.nan
    return 1.0 if kind.measure == "number" else MICROSECONDS
