"""From the losses that shuffling adds to a share for each column of X."""

import numpy as np

from vmse._networks import Floats
from vmse._table._encoder import Encoder
from vmse._training._ensemble import Fitted
from vmse._training._sparse import ALL_SPARSE, sparse_shares


def column_shares(fitted: Fitted, encoder: Encoder) -> Floats:
    """All 0 if no column matters."""
    losses, values = dict(fitted.importances), np.zeros(encoder.n_columns)
    of_sparse, blend = losses.pop(ALL_SPARSE, 0.0), fitted.ensemble.blend
    values[list(losses)] = list(losses.values())
    if encoder.sparse:
        shares = sparse_shares(blend.predictors, blend.shares, fitted.problem.training.sparse)
        values += of_sparse * np.bincount(encoder.sparse.sources, shares, encoder.n_columns)
    return values / (values.sum() or 1)
