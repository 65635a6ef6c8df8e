"""What the two estimators' `partial_fit` share."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from vmse._estimators._constraints import check_directions, read_directions
from vmse._losses import LogScale, RegressionLoss
from vmse._networks import Floats
from vmse._table._encoder import Encoder
from vmse._table._names import marked_columns, read_columns, record_columns
from vmse._table._reader import Table
from vmse._table._targets import read_weights
from vmse._training._deadline import Deadline
from vmse._updating import (
    Batch,
    State,
    Targets,
    adopt,
    checksum_of,
    remembering,
    start_blank,
    update_in_time,
)

if TYPE_CHECKING:
    from vmse._estimators._base import TableEstimator

FITTED_ROWS = 64  # A first batch with so many rows gets a whole fit.


def read_batch(estimator: "TableEstimator", X: Any, y: Any) -> Table:
    if y is None or not hasattr(estimator, "_model"):
        return estimator._read_tables(X, y, None, None)[0]
    table = read_columns(estimator, estimator._model.encoder.names, X)
    if not table.n_rows:
        raise ValueError("X needs at least one row.")
    table.names = table.names or estimator._model.encoder.names  # Parameters may go by them.
    return table


def read_own_weights(sample_weight: ArrayLike | None, n_rows: int) -> Floats:
    """On the user's scale, since they compare with those of other batches."""
    weights = read_weights("sample_weight", sample_weight, n_rows)
    return weights * (1 if sample_weight is None else np.max(np.asarray(sample_weight, float)))


def learn_batch(
    estimator: "TableEstimator",
    table: Table,
    y: NDArray[Any],
    weights: Floats,
    targets: Targets,
    chosen: RegressionLoss | None,
    fit: Callable[[Any], object] | None,
    deadline: Deadline,
) -> None:
    """Changes the estimator only at the end, so that a failure leaves it as it was.

    `targets` are blank. `fit` fits an estimator to this batch, if its y allows that.
    """
    directions = read_directions(estimator.monotonic_cst, table)

    def check(encoder: Encoder) -> None:
        if directions:
            check_directions(directions, table, encoder, targets.loss(chosen, 0))

    marked = marked_columns(estimator.categorical_features, table)
    batch = Batch(table, y, weights, chosen, marked, directions, check)
    checksum = checksum_of(batch)
    is_first = not hasattr(estimator, "_model")
    settings = partial(estimator._settings, table.n_columns, deadline=deadline)
    if is_first and (fit is None or len(batch.rows) < FITTED_ROWS):
        own = settings(estimator.random_state)
        state = update_in_time(start_blank(batch, targets, own), batch, own)
    elif is_first:
        assert fit
        fit(fitted := copy(estimator))
        state = _state_of(fitted, batch, is_learned=True)
    else:
        if isinstance(estimator._model.calibration, LogScale) != (targets.kind == "amounts"):
            raise ValueError(
                "loss has changed between one with a log link and one without. Set it back, or "
                "call fit."
            )
        state = _state_of(estimator, batch, is_learned=False)
        if checksum and checksum in state.stream.checksums:
            estimator.oob_prediction_ = np.full((table.n_rows, state.oob.shape[1]), np.nan)
            return
        state = update_in_time(state, batch, settings(0))

    state = remembering(state, checksum)
    if is_first:
        record_columns(estimator, table)
    estimator._model, estimator._stream, estimator.recipes_, estimator._importances = state[:4]
    estimator.oob_prediction_, estimator.oob_score_ = state.oob, state.score


def _state_of(estimator: "TableEstimator", batch: Batch, is_learned: bool) -> State:
    model, stream, reports = estimator._model, estimator._stream, estimator.recipes_
    oob = estimator.oob_prediction_.reshape(len(estimator.oob_prediction_), -1)
    if stream is None:
        model, stream = adopt(model, reports, oob, batch, is_learned)
    return State(model, stream, reports, estimator._importances, oob, estimator.oob_score_)
