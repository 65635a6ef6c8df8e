"""From the user's rows to the observations that are learned from, and back."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vmse._losses import Loss
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._table._encoder import Encoder
from vmse._table._names import marked_columns
from vmse._table._reader import Selection, Table
from vmse._table._targets import read_groups
from vmse._training._observations import find_observations


class Rows(NamedTuple):
    table: Table
    y: NDArray[Any]  # (rows, targets)
    weights: Floats
    tallies: Any = None  # `sample_weight` as it was given.

    @property
    def counted(self) -> Selection:
        """The rows with any weight. The others have no influence at all."""
        return slice(None) if self.weights.all() else np.flatnonzero(self.weights)

    def encode(self, encoder: Encoder, loss: Loss) -> Examples:
        all_rows = encoder.encode(self.table, loss.n_targets)
        return _select(all_rows, self.counted, self.y, self.weights[self.counted], loss)


class Observed:
    """The training rows as independent observations, with an encoder that learned from those."""

    def __init__(self, given: Rows, groups: ArrayLike | None, marks: Any, loss: Loss) -> None:
        table, counted = given.table, given.counted
        self._given, marked = given, marked_columns(marks, table)
        self.rows, self.weights = counted, given.weights[counted]
        if len(self.weights) < 2:
            raise ValueError("Fitting needs at least 2 rows with a weight above 0; got 1 sample.")
        self.groups = None if groups is None else read_groups(groups, table, counted)
        self._of_counted: Selection = slice(None)
        self._encode(marked, loss)

        tallies = np.broadcast_to(
            np.asarray(1 if given.tallies is None else given.tallies, float), table.n_rows
        )
        found = find_observations(self.examples, self.encoder.layout, tallies[counted], self.groups)
        if found is not None:
            rows, self.weights, self.groups, self._of_counted = found
            self.rows = np.arange(table.n_rows)[counted][rows]
            self._encode(marked, loss)

    def _encode(self, marked: set[int], loss: Loss) -> None:
        table, y = self._given[:2]
        self.encoder = Encoder.fit(table, marked, self.rows)
        all_rows = self.encoder.encode(table, loss.n_targets)
        self.examples = _select(all_rows, self.rows, y, self.weights, loss)

    def for_each_row(self, values: Floats, model: Model[Any, Any], n_jobs: int | None) -> Floats:
        """Spreads the observations' values over the user's rows, and predicts idle ones."""
        idle = np.flatnonzero(self._given.weights == 0)
        if not len(idle):
            return values[self._of_counted]
        spread = np.empty((self._given.table.n_rows, values.shape[1]))
        spread[self._given.counted] = values[self._of_counted]
        examples = model.encoder.encode(self._given.table).take(idle)
        spread[idle] = model.on_rows(examples, model.predict, n_jobs)
        return spread


def _select(
    all_rows: Examples, rows: Selection, y: NDArray[Any], weights: Floats, loss: Loss
) -> Examples:
    """With their targets, and their weights unless these are all equal."""
    examples = all_rows if isinstance(rows, slice) else all_rows.take(rows)
    examples.targets[:] = loss.targets(y[rows])
    return replace(examples, weights=weights / weights.max()) if np.ptp(weights) else examples
