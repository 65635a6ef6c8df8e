"""A batch, read and weighed against the rows before it."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from vmse._networks import Examples, Floats
from vmse._table._columns import UnusedColumn
from vmse._table._encoder import Encoder
from vmse._training._features import Smoother
from vmse._training._pruning import WIDE
from vmse._training._search import Settings
from vmse._updating._columns import SETTLED_ROWS, find_kinds, read_alike, rescale
from vmse._updating._extremes import guess_extremes, tame
from vmse._updating._moving import Move
from vmse._updating._neighbours import are_alike
from vmse._updating._roster import plan_ahead
from vmse._updating._sketch import Sketch
from vmse._updating._sparse import admit_sparse, draw_entries
from vmse._updating._stream import Batch, State
from vmse._updating._time import held_forecast, hold

JUDGED_ROWS = 48  # A smaller batch cannot tell when to stop.
MOST_OUTSIDE, MOST_OUTSIDE_A_SMOOTHER = 0.03, 0.25  # A new scale would be a smoother's end.
MILESTONE = 1.2  # Whenever the rows have grown so much, slow figures are brought up to date.


class Step:
    """`before` is the batch as the old model reads it, and `examples` as the new one will."""

    def __init__(self, state: State, batch: Batch, settings: Settings) -> None:
        self.state, self.batch, self.settings = state, batch, settings
        self.old, self.stream = state.model, (stream := state.stream)
        self.rng = np.random.default_rng([stream.seed, stream.n_batches])
        self.rows, self.directions = batch.rows, batch.directions
        self.n_rows = stream.n_rows + len(self.rows)
        weights = batch.weights[self.rows]
        self.mean_weight = float(
            stream.mean_weight * (stream.n_rows / self.n_rows) + (weights / self.n_rows).sum()
        )
        self.weights = weights / self.mean_weight  # In rows.
        self.share = min(self.weights.sum() / self.n_rows, 1.0) if stream.n_rows else 1.0
        self.planned_rows = plan_ahead(stream.planned_rows, self.n_rows)
        self.grows = self.planned_rows > stream.planned_rows
        self.is_judged = len(self.rows) >= JUDGED_ROWS
        self.is_milestone = self._passes(MILESTONE)
        # The old model's errors say little of one that has learned far more.
        self.is_outweighed = self.is_judged and len(self.rows) > 1.5 * stream.n_rows
        self.memory = 0 if self.is_outweighed else stream.memory

        self.y, self.extremes = batch.y[self.rows], None
        if not stream.targets.are_flags:
            self.y, self.extremes = tame(self.y, self._extremes(), stream.targets, stream.n_rows)
        self.targets = stream.targets.after(self.y, self.weights, self.share, stream.n_rows)
        self.loss = self.targets.loss(batch.chosen, self.n_rows)

        old = self.old.encoder
        given = old.encode(batch.table)
        self.predictions = self.old.on_rows(given, self.old.predict, settings.n_jobs)
        self.before = examples = given if len(self.rows) == given.n_rows else given.take(self.rows)
        self.encoder = encoder = self._follow_columns()
        self.layout, self.move = encoder.layout, None
        if encoder is not old:
            self.move = Move.between(old, encoder)
            entries = encoder.sparse.encode(batch.table)[self.rows] if encoder.sparse else None
            examples = self.cells.encode(encoder).beside(entries)
        self.forecast = held_forecast(encoder, stream.timekeepers, self.loss.n_outputs, None)
        self.examples = hold(self.forecast, examples)

    def _extremes(self) -> Floats | None:
        old, stream = self.old, self.stream
        if stream.scores is not None or not (stream.n_rows and old.uncertainty.n_rows):
            return stream.scores
        return guess_extremes(old, stream.targets)

    def _follow_columns(self) -> Encoder:
        """The next encoder, which is the old one itself if that still suits."""
        old, stream, table, rng = self.old.encoder, self.stream, self.batch.table, self.rng
        columns = stream.sketch.columns
        is_wide = len(columns) >= WIDE
        unused = [j for j in columns.tolist() if isinstance(old.columns[j], UnusedColumn)]
        if is_wide and not (self.is_judged or self.is_milestone):  # They are slow to examine.
            unused = []
        encoder, self.sightings = find_kinds(
            old, table, self.rows, self.batch.marked, unused, stream.sightings
        )
        self.cells = cells = Sketch.read(encoder, table, columns).take(self.rows)
        sketch = stream.sketch.numbered(old, encoder)
        self.sketch = sketch = sketch.filled(cells, unused, is_wide, rng)
        self.batch.check_directions(encoder)
        if stream.n_rows:
            n_new = min(int(np.ceil(self.share * len(sketch))), len(sketch))
            sample = sketch.take(rng.permutation(len(sketch))[n_new:])
            sample = sample.join(cells.take(np.resize(rng.permutation(len(cells)), n_new)))
            encoder = rescale(encoder, sample, cells, self._most_outside(), self.directions)
        sparse, self.fills = admit_sparse(old, table, self.rows, stream.fills)
        if encoder is old and sparse is old.sparse:
            return old
        encoder = replace(encoder, sparse=sparse).without_idle()
        return old if read_alike(old, encoder) else encoder

    def _most_outside(self) -> float:
        """With a larger share of rows beyond its range, a column is scaled anew."""
        ensemble = self.old.ensemble
        for blend in (ensemble.blend, *(refit.blend for refit in ensemble.refits)):
            if blend.shares @ [isinstance(own, Smoother) for own in blend.predictors] > 0.5:
                return MOST_OUTSIDE_A_SMOOTHER
        is_young = self.stream.n_rows < SETTLED_ROWS and self._passes(2)
        return -1 if is_young else MOST_OUTSIDE

    def _passes(self, factor: float) -> bool:
        """Whether this batch takes the number of rows past a power of `factor`."""
        before, after = np.log([self.stream.n_rows + 0.5, self.n_rows + 0.5]) // np.log(factor)
        return bool(after > before)

    def with_entries(self, examples: Examples) -> Examples:
        """Made-up rows, with sparse entries as common as the earlier rows had them."""
        if not self.encoder.sparse:
            return examples
        rates = self.stream.fills / max(self.stream.n_rows, 1)
        entries = draw_entries(self.encoder.sparse, rates, self.examples, examples.n_rows, self.rng)
        return examples.beside(entries)

    @cached_property
    def past(self) -> Examples:
        """Rows like the earlier ones, or like the batch if there were none."""
        if not self.stream.n_rows:
            return self.examples
        return self.with_entries(hold(self.forecast, self.sketch.encode(self.encoder)))

    @cached_property
    def has_usual_classes(self) -> bool:
        """Whether the batch shows the classes, or labels, to be about as common as before."""
        flags = self.loss.as_linked(self.loss.targets(self.y))
        gaps = np.average(flags, 0, self.weights) - self.stream.targets.means
        allowed = 0.05 + 2 / max(min(len(flags), self.stream.n_rows), 1) ** 0.5
        return self.is_judged and bool((abs(gaps) <= allowed).all())

    @cached_property
    def is_usual(self) -> bool:
        """Whether the batch is like the earlier rows, so that it can stand in for them too."""
        return bool(
            self.is_judged
            and self.stream.n_rows
            and (not self.targets.are_flags or self.has_usual_classes)
            and self._has_usual_inputs
        )

    @cached_property
    def is_elsewhere(self) -> bool:
        """Whether its inputs, unlike the earlier ones, may explain its errors. Time does not."""
        return self.is_judged and not (
            self.is_outweighed or self.forecast or self._has_usual_inputs
        )

    @cached_property
    def _has_usual_inputs(self) -> bool:
        return are_alike(self.past.inputs, self.examples.inputs)

    def running(self, old: Any, new: Any) -> Any:
        """A running figure, moved by the batch's share of the memory."""
        total = self.weights.sum()
        return old + (new - old) * (total / (total + self.stream.memory))
