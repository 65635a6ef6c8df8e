"""The derivatives of a model's predictions in the user's columns."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from vmse._inspect._rises import add_along, fill_rises, scale_slopes
from vmse._losses import ClassCalibration
from vmse._model import Model
from vmse._networks import PADDING, Examples, Floats, Singles
from vmse._parallel import Poll, Workers, carry_on, rows_per_block
from vmse._table._columns import Column, MeasuredColumn, UnusedColumn
from vmse._table._reader import Table
from vmse._training._blend import Blend
from vmse._training._features import Smoother

MICROSECONDS = 1e6
MOST_SLOPES = 2**21  # In a block.
BLOCK_ROWS = 2304  # Over fewer, loading the members' weights would be most of the work.
STEEPEST = 1e30  # Within float32.


class Directions(NamedTuple):
    """A number moves two inputs: its rank and its score."""

    places: NDArray[np.int32]  # (directions, 2)
    gains: Singles  # (rows, directions, 2)

    def follow(self, by_input: Floats, rows: NDArray[np.int32]) -> Floats:
        """From (rows, outputs, dense inputs) to (rows, outputs, directions)."""
        first, second = (
            by_input.take(self.places[:, k], axis=2) * self.gains[rows, None, :, k] for k in (0, 1)
        )
        return first + second


@dataclass(frozen=True, eq=False, kw_only=True)
class Moving(Examples):
    """Rows for which networks give their slopes along directions, and not in each input."""

    directions: Directions


class Following:
    """A smoother that answers for all of some `Moving` rows."""

    def __init__(self, smoother: Smoother, places: NDArray[np.int32], are_logits: bool) -> None:
        if are_logits:  # Only their differences matter, so the last can stay at 0.
            heads, offsets = smoother.heads, smoother.offsets
            smoother = replace(
                smoother, heads=heads[:, :-1] - heads[:, -1:], offsets=offsets[:-1] - offsets[-1]
            )
        self._smoother, metric = smoother, smoother.metric
        strengths = np.einsum("acdb,ac->cdb", np.equal.outer(metric.places, places), metric.gains)
        coordinates, directions = np.nonzero(strengths.any(axis=2))
        self._links = np.column_stack([1 + coordinates, directions])
        self._strengths = strengths[coordinates, directions]
        self._n_parts = 1 + self._links[:, 0].max(initial=0)

    def __len__(self) -> int:
        return 1

    def add_slopes(
        self, examples: Moving, rows: NDArray[np.int32], share: float, out: Floats, slopes: Floats
    ) -> None:
        found = self._smoother._evaluate(examples, rows, self._n_parts)
        out[:, : found.shape[1]] += share * (found[..., 0] + self._smoother.offsets)
        add_along(found, self._links, share * self._strengths, examples.directions.gains, slopes)


class Gradient:
    """What differentiating a model needs, worked out once. It does not keep the model alive."""

    def __init__(self, model: Model[Any, Any]) -> None:
        reader, scales = model.encoder.reader, model.encoder.scales
        units = np.array([_unit(kind) for kind in reader.columns])
        self._others = np.where(units == 0, 0, np.nan)
        self._columns = np.flatnonzero(units > 0)
        self._numbers = np.searchsorted(reader.sources, self._columns)
        ranks, scores = scales._slots[self._numbers, :2].T
        units = units[self._columns] * (scores >= 0)  # Of some, only the gaps teach anything.
        self._places = np.column_stack([np.where(ranks < 0, scores, ranks), scores]).clip(0)
        own = scales.take(self._numbers)
        # Halved, so that no difference overflows.
        gaps = np.diff(own.knots / 2) / own.moments[:, :1] / own.moments[:, 2:3]
        rises = np.diff(own.ranks / 2) * (ranks >= 0)[:, None]
        steepness = np.pad(rises / np.maximum(gaps, 1 / STEEPEST), ((0, 0), (1, 1)))
        self._scales = own.moments, own.knots, steepness, own.soft_limit**-2, units

        are_logits = isinstance(model.calibration, ClassCalibration) and model.blend.n_outputs > 1

        def following(blend: Blend) -> Blend:
            predictors: Any = tuple(
                Following(own, self._places, are_logits) if isinstance(own, Smoother) else own
                for own in blend.predictors
            )
            return replace(blend, predictors=predictors)

        ensemble = model.ensemble
        refits = tuple(replace(refit, blend=following(refit.blend)) for refit in ensemble.refits)
        self._ensemble = replace(ensemble, blend=following(ensemble.blend), refits=refits)
        n_slopes = model.blend.n_outputs * max(len(self._columns), 1)
        self.block_rows = min(
            BLOCK_ROWS, 1 + MOST_SLOPES // n_slopes, rows_per_block(ensemble.cost // 4 + 1)
        )

    def fill(
        self, model: Model[Any, Any], examples: Examples, numbers: Floats, out: Floats
    ) -> None:
        """`out` is (rows, outputs, columns)."""
        rows, n = np.arange(len(out), dtype=np.int32), len(self._columns)
        directions = Directions(self._places, np.empty((len(out), n, 2), np.float32))
        factors = np.empty((len(out), n))
        fill_rises(numbers, self._numbers, *self._scales, directions.gains, factors)
        moving = Moving(examples.values, len(out), sparse=examples.sparse, directions=directions)
        outputs, slopes = self._ensemble.differentiate(moving, rows, n)
        if model.forecast and len(later := rows[model.is_outside(examples, rows)]):
            outputs[later], by_input = model.differentiate(examples, later)
            slopes[later] = directions.follow(by_input, later)
        slopes = np.ascontiguousarray(model.calibration.differentiate(outputs, slopes))
        scale_slopes(slopes, factors, self._columns, self._others, out)


# On a wide table, making one takes longer than a row's gradient.
_GRADIENTS: WeakKeyDictionary[Model[Any, Any], Gradient] = WeakKeyDictionary()


def differentiate(
    model: Model[Any, Any], table: Table, n_outputs: int, n_jobs: int | None
) -> Floats:
    """(rows, outputs, columns)"""
    if model not in _GRADIENTS:
        _GRADIENTS[model] = Gradient(model)
    gradient, examples = _GRADIENTS[model], model.encode(table)
    numbers, size = model.encoder.reader.read(table), gradient.block_rows
    out = np.empty((table.n_rows, n_outputs, table.n_columns))

    def fill(_shared: None, poll: Poll, start: int) -> None:
        poll()
        rows = slice(start, min(start + size, table.n_rows))
        values = examples.values[start : rows.stop + PADDING]
        block = Examples(values, rows.stop - start, sparse=examples.sparse_rows(rows))
        gradient.fill(model, block, numbers[rows], out[rows])

    if table.n_rows > size:
        with Workers(n_jobs, None, local=True) as workers:
            workers.map(partial(fill, start=start) for start in range(0, table.n_rows, size))
    elif table.n_rows:
        fill(None, carry_on, 0)
    return out


def _unit(kind: Column) -> float:
    """What one of the user's units is in the column's number; NaN if it has no derivative."""
    if isinstance(kind, UnusedColumn):
        return 0.0
    if not isinstance(kind, MeasuredColumn) or kind.measure == "date":
        return np.nan
    return 1.0 if kind.measure == "number" else MICROSECONDS
