"""From the user's rows to the observations that are learned from, and back."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vmse._forecast import idle_cycles
from vmse._losses import Loss
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._table._encoder import Encoder
from vmse._table._names import marked_columns
from vmse._table._reader import Selection, Table
from vmse._table._targets import read_groups
from vmse._training._observations import find_observations
from vmse._training._problem import Problem
from vmse._wild import FEW

FEW_COPIES = 0.2  # Of the rows.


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

    encoder: Encoder
    examples: Examples

    def __init__(
        self,
        given: Rows,
        groups: ArrayLike | None,
        marks: Any,
        loss: Loss,
        constrained: Collection[int] = (),
    ) -> None:
        table, counted = given.table, given.counted
        self._given, marked = given, marked_columns(marks, table)
        self.rows, self.weights = counted, given.weights[counted]
        if len(self.weights) < 2:
            raise ValueError("Fitting needs at least 2 rows with a weight above 0; got 1 sample.")
        self.groups = None if groups is None else read_groups(groups, table, counted)
        self._of_counted: Selection = slice(None)
        self._loss = loss
        self._encode(Encoder.fit(table, marked, counted, constrained))

        tallies = np.broadcast_to(
            np.asarray(1 if given.tallies is None else given.tallies, float), table.n_rows
        )
        found = find_observations(self.examples, self.encoder.layout, tallies[counted], self.groups)
        if found is not None:
            rows, self.weights, self.groups, self._of_counted = found
            self.rows = np.arange(table.n_rows)[counted][rows]
            if self._would_encode_alike(rows):
                self.examples = _weighted(self.examples.take(rows), self.weights)
            else:
                self._encode(Encoder.fit(table, marked, self.rows, constrained))

    def _would_encode_alike(self, rows: NDArray[np.intp]) -> bool:
        """Whether copies are too few to move the scales, and no level owes its place to them."""
        n_rows, layout = self.examples.n_rows, self.encoder.layout
        if layout.n_sparse or not (1 - FEW_COPIES) * n_rows <= len(rows) <= n_rows:
            return False
        codes = self.examples.inputs[:, layout.n_dense :].astype(np.intp)
        before = np.bincount(codes.ravel())
        after = np.bincount(codes[rows].ravel(), minlength=len(before))
        return bool((after >= np.minimum(before, FEW)).all())

    def _encode(self, encoder: Encoder) -> None:
        (table, y), loss = self._given[:2], self._loss
        self.encoder = encoder
        all_rows = encoder.encode(table, loss.n_targets)
        self.examples = _select(all_rows, self.rows, y, self.weights, loss)

    def choose_cycles(self, constrained: Collection[int], seed: int) -> None:
        """Keeps the dates' cycles that the target follows. A monotone column can have none."""
        encoder = self.encoder
        problem = Problem(encoder.layout, self._loss, self.examples, self.groups)
        dropped = {cycle for cycle in encoder.cycles if cycle[0] in constrained}
        if dropped := dropped | idle_cycles(encoder, problem, seed):
            self._encode(encoder.without_cycles(dropped))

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
    return _weighted(examples, weights)


def _weighted(examples: Examples, weights: Floats) -> Examples:
    return replace(examples, weights=weights / weights.max() if np.ptp(weights) else None)
