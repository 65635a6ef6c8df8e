"""How far a row lies from the training rows, in what that could do to its prediction."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._table._layout import RowLayout
from vmse._training._ensemble import Ensemble
from vmse._training._problem import Problem
from vmse._uncertainty._quantiles import fill_distances

SAMPLE_ROWS = 3000
MOST_BOXES = 12
BOX_ROWS, ROWS_A_COLUMN = 30, 8
MARGIN = 0.1  # Of a box's side.
PROBE_ROWS, PROBE_STEP, MOST_PROBES = 32, 4, 32
LEAST_SLOPE = 0.25  # Of the typical error. Far enough out, any column may matter.
LEARNED_ROWS = 30  # With so many rows of rare levels, an unseen level is nothing new.


@dataclass(frozen=True, eq=False)
class Reach:
    """Boxes that hold the training rows. A row's distance is that to the nearest."""

    places: NDArray[np.int64]  # In an encoded row, of standard scores and of categories.
    slopes: Floats  # How fast the outputs move with each.
    boxes: Floats  # (boxes, places, 2): the least and the greatest value.

    def __post_init__(self) -> None:
        if not (
            self.places.shape == self.slopes.shape == (self.places.size,)
            and self.boxes.shape[1:] == (self.places.size, 2)
            and self.boxes.size >= 2 * self.places.size
            and all(part.flags.c_contiguous for part in (self.places, self.slopes, self.boxes))
            and np.isfinite(self.slopes.sum() + self.boxes.sum())
        ):
            raise ValueError("The reach of the training rows is inconsistent.")

    @classmethod
    def fit(cls, problem: Problem, ensemble: Ensemble, typical_error: float) -> Self:
        """`typical_error` is in the units of the ensemble's outputs."""
        layout, inputs = problem.layout, problem.training.inputs
        scores = layout.score_places
        firsts = np.cumsum(layout.category_rows) - layout.category_rows
        is_new = np.count_nonzero(inputs[:, layout.n_dense :] == firsts, axis=0) < LEARNED_ROWS
        places = np.append(scores, layout.n_dense + np.flatnonzero(is_new)).astype(np.int64)
        if not len(places):
            return cls(places, np.zeros(0), np.zeros((1, 0, 2)))
        rng = np.random.default_rng(0)
        rows = rng.choice(len(inputs), min(len(inputs), PROBE_ROWS), replace=False)
        probed = problem.training.take(rows)
        slopes = np.hypot(_slopes(ensemble, layout, probed, places), LEAST_SLOPE * typical_error)
        if len(inputs) > SAMPLE_ROWS:
            extremes = [end(inputs[:, place]) for place in scores for end in (np.argmin, np.argmax)]
            inputs = inputs[[*extremes, *rng.integers(len(inputs), size=SAMPLE_ROWS)]]
        numeric = _boxes(np.ascontiguousarray(inputs[:, scores].T), slopes[: len(scores)])
        known = np.column_stack([firsts + 1, firsts + layout.category_rows])[is_new]
        boxes = np.hstack([numeric, np.tile(known, (len(numeric), 1, 1))])
        return cls(places, slopes, np.ascontiguousarray(boxes))

    def suits(self, layout: RowLayout) -> bool:
        return bool(np.isin(self.places, range(len(layout.sources))).all())

    def distances(self, inputs: Singles) -> Floats:
        out = np.empty(len(inputs))
        fill_distances(inputs, self.places, self.slopes, self.boxes, out)
        return out


def _slopes(
    ensemble: Ensemble, layout: RowLayout, probed: Examples, places: NDArray[np.int64]
) -> Floats:
    """Gives each row a near neighbour's value in one column. A wide table's go several at once."""
    inputs, n_rows, columns = probed.inputs, probed.n_rows, np.arange(len(layout.sources))
    keys = np.append(layout.numbers, -1 - np.arange(len(layout.category_rows)))
    is_probed = keys[places, None] == keys  # A number's rank and flag move with its score.
    order = np.argsort(inputs[:, places[is_probed.argmax(axis=0)]], axis=0, kind="stable")
    ahead = np.arange(n_rows) + PROBE_STEP
    ahead = np.where(ahead < n_rows, ahead, np.maximum(ahead - 2 * PROBE_STEP, 0))
    moved = np.empty_like(inputs)
    moved[order, columns] = inputs[order[ahead], columns]

    probes = np.arange(len(places)) % MOST_PROBES
    is_moved = np.zeros((probes.max() + 2, len(keys)), bool)  # The last probe moves nothing.
    is_moved[probes[is_probed.argmax(axis=0)], columns] = is_probed.any(axis=0)
    trials = probed.take(np.tile(np.arange(n_rows), len(is_moved)))
    trials.inputs[:] = np.where(is_moved[:, None], moved, inputs).reshape(-1, len(keys))
    outputs = ensemble.predict(trials, np.arange(trials.n_rows, dtype=np.int32))
    outputs = outputs.reshape(len(is_moved), n_rows, -1)
    rises = np.square(outputs[:-1] - outputs[-1]).mean(axis=2).sum(axis=1)
    steps = (moved - inputs)[:, places]
    runs = np.square(np.where(places < layout.n_dense, steps, steps != 0)).sum(axis=0)
    return np.sqrt(rises / (np.bincount(probes, runs) + 1e-3))[probes]


def _boxes(points: Singles, slopes: Floats) -> Floats:
    """Halves the longest side of any box, again and again. `points` is (columns, rows)."""
    if not len(points):
        return np.zeros((1, 0, 2))
    least_rows = max(BOX_ROWS, ROWS_A_COLUMN * len(points))

    def enclose(own: Singles) -> tuple[float, Singles, Singles, Singles]:
        low, high = own.min(axis=1), own.max(axis=1)
        return float(((high - low) * slopes).max()), low, high, own

    waiting = [enclose(points)]
    done = waiting[:0]
    while waiting and len(waiting) + len(done) < MOST_BOXES:
        waiting.sort(key=lambda box: box[0])
        _, low, high, own = box = waiting.pop()
        side = np.argmax((high - low) * slopes)
        if own.shape[1] >= 2 * least_rows:
            limits = np.sort(own[side])[[least_rows - 1, -least_rows - 1]]
            is_low = own[side] <= min(max((low[side] + high[side]) / 2, limits[0]), limits[1])
            if own.shape[1] - np.count_nonzero(is_low) >= least_rows:
                waiting += [enclose(own.compress(half, axis=1)) for half in (is_low, ~is_low)]
                continue
        done.append(box)
    ends = np.array([box[1:3] for box in waiting + done], np.float64).swapaxes(1, 2)
    return ends + MARGIN * np.diff(ends) * [-1, 1]
