"""From the losses that shuffling adds to a share for each column of X."""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import csr_array

from vmse._networks import Floats
from vmse._table._encoder import Encoder
from vmse._training._blend import Blend
from vmse._training._sparse import ALL_SPARSE, sparse_shares


def column_shares(
    losses: Mapping[int, float], blend: Blend, sparse: csr_array | None, encoder: Encoder
) -> Floats:
    """All 0 if no column matters. `sparse` has the entries of typical rows."""
    values, of_sparse = np.zeros(encoder.n_columns), losses.get(ALL_SPARSE, 0.0)
    columns = [j for j in losses if 0 <= j < encoder.n_columns]
    values[columns] = [losses[j] for j in columns]
    if encoder.sparse:
        shares = sparse_shares(blend.predictors, blend.shares, sparse)
        values += of_sparse * np.bincount(encoder.sparse.sources, shares, encoder.n_columns)
    return values / (values.sum() or 1)
