import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats, Singles

def fill_rises(
    values: Floats,  # (rows, numbers)
    places: NDArray[
        np.intp
    ],  # The numbers to differentiate in. The next three have a row for each.
    moments: Floats,
    knots: Floats,
    steepness: Floats,  # The rank's rise for each unit of score, below each knot and past the last.
    softness: float,
    units: Floats,  # For each place, one of the user's units in the number's.
    gains: Singles,  # (rows, places, 2): the rises of rank and score, for a unit of unbent score.
    factors: Floats,  # (rows, places): those units in one of the user's; NaN where it is missing.
) -> None: ...
def scale_slopes(
    slopes: Floats,  # (rows, outputs, places)
    factors: Floats,
    columns: NDArray[np.intp],  # The column behind each place, increasing.
    others: Floats,  # For each column, its derivative if it has no place.
    out: Floats,  # (rows, outputs, columns)
) -> None: ...
def add_along(
    found: Floats,  # (rows, at most the outputs, places)
    links: NDArray[np.intp],  # (links, 2): a place and a direction
    strengths: Floats,  # (links, 2)
    gains: Singles,  # (rows, directions, 2)
    slopes: Floats,  # (rows, outputs, directions), added to
) -> None: ...
