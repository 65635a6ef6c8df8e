"""A user's table, whatever its library."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vmse._table._containers import open_container

Selection = NDArray[np.integer] | slice
Result = TypeVar("Result")


class Table:
    """Reading never changes X. What was slow to work out is remembered for the next reading."""

    def __init__(self, X: Any, may_be_empty: bool = False) -> None:
        self.container = open_container(X)
        names = self.container.names
        self.names = None if names is None else tuple(names)
        self.n_rows, self.n_columns = shape = self.container.shape
        if not ((self.n_rows or may_be_empty) and self.n_columns):
            raise ValueError(f"X needs at least one row and one column; got shape {shape}.")
        self._remembered: dict[Hashable, Any] = {}

    def take(self, rows: NDArray[np.intp]) -> "Table":
        return Table(self.container.take_rows(rows))

    def name(self, column: int) -> str:
        name = self.names[column] if self.names else column
        return f"Column {str(name) if isinstance(name, str) else name!r} of X"

    def infinity_in(self, column: int) -> ValueError:
        return ValueError(
            f"{self.name(int(column))} contains infinity. Replace it with a number or with NaN."
        )

    def remember(self, key: Hashable, work: Callable[[], Result]) -> Result:
        if key not in self._remembered:
            self._remembered[key] = work()
        return self._remembered[key]

    def distinct(self, column: int) -> tuple[list[Any], NDArray[np.intp]]:
        """A column's distinct values, and each row's place among them."""
        if column not in self._remembered:
            try:
                self._remembered[column] = self.container.distinct(column)
            except TypeError as error:
                raise TypeError(
                    f"{self.name(column)} holds an {error}; each cell of that argument must be a "
                    "string, a number, a date or missing."
                ) from error
        return self._remembered[column]
