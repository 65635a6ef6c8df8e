from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats, Singles
from vmse._uncertainty._errors import Errors
from vmse._uncertainty._line import Line
from vmse._uncertainty._support import Support

def fill_distances(
    inputs: Singles, places: NDArray[np.int64], slopes: Floats, boxes: Floats, out: Floats
) -> None: ...
def fill_ranks(predictions: Floats, unit: float, knots: Floats, out: Singles) -> None: ...

class Placer:
    def __init__(self, knots: Floats, shifts: Floats, sizes: Floats, n_roots: int) -> None: ...
    def fill(self, predictions: Floats, centres: Floats, sizes: Floats) -> None: ...

class Inverse:
    def __init__(
        self,
        edges: Floats,
        line: Line,
        placer: Placer,
        support: Support,
        unit: float,
    ) -> None: ...

class Inverses:
    def __init__(self, errors: Sequence[Errors]) -> None: ...
    def fill(
        self,
        probabilities: Floats,
        predictions: Floats,
        stretches: Floats,
        doubts: Floats,
        levels: Floats,
        scores: Floats,
        bounds: Floats,
        out: Floats,
    ) -> None: ...
