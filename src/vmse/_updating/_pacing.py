"""Learns as much of a batch as `max_time` allows."""

from time import perf_counter

import numpy as np

from vmse._training._search import Settings
from vmse._updating._stream import Batch, State
from vmse._updating._update import update

FIRST_CELLS, LEAST_ROWS = 10_000, 200
GROWTH = 8
USED_SHARE = 0.7  # Of the time that is left, for the next part.


def update_in_time(state: State, batch: Batch, settings: Settings) -> State:
    """In random parts, each sized by the pace of the one before. Rows left over predict NaN."""
    rows, deadline = batch.rows, settings.deadline
    size = max(FIRST_CELLS // max(len(state.stream.sketch.columns), 10), LEAST_ROWS)
    if not deadline.is_set or len(rows) <= 2 * size:
        return update(state, batch, settings.within(USED_SHARE))
    rows = np.random.default_rng([state.stream.seed, state.stream.n_batches]).permutation(rows)
    predictions = np.full((batch.table.n_rows, state.oob.shape[1]), np.nan)
    while len(rows) and size >= LEAST_ROWS:
        own, rows, start = np.sort(rows[:size]), rows[size:], perf_counter()
        state = update(state, batch.take(own), settings.within(USED_SHARE))
        predictions[own] = state.oob
        # A small part takes about as long as a larger one, so none is tried without that time.
        repeats = USED_SHARE * deadline.seconds / (perf_counter() - start)
        size = int(len(own) * min(repeats, GROWTH)) * (repeats >= 0.5)
    return state._replace(oob=predictions)
