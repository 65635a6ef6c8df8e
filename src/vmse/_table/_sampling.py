"""Some rows of a table, taken before any cell is read."""

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray

from vmse._table._containers import ChosenColumns, Container, open_container


def take_rows(container: Container, rows: NDArray[np.intp]) -> Container:
    if isinstance(container, ChosenColumns):
        return ChosenColumns(take_rows(container.source, rows), container._columns)
    source = nw.from_native(container.source, eager_only=True, pass_through=True)
    taken = open_container(source[rows])
    taken.names = container.names
    return taken
