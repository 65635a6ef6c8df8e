import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats, Singles

KNOTS: int

def scale_columns(
    values: Floats,  # (rows, columns)
    moments: Floats,  # (columns, 4): unit, mean and deviation in that unit, median
    knots: Floats,  # (columns, KNOTS)
    ranks: Floats,  # (columns, KNOTS)
    slots: NDArray[np.int32],  # (columns, 3): where rank, score and missing flag go, or -1
    softness: float,
    out: Singles | Floats,  # (at least rows, slots), written
) -> int:
    """Returns a column that holds infinity, or -1."""
