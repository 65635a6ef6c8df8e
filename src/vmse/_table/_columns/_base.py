"""What every kind of column answers, and what those that yield numbers share."""

from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._table._cells import is_gap, tidy
from vmse._table._reader import Table

if TYPE_CHECKING:
    from vmse._table._columns._categories import CategoricalColumn

Measure = Literal["number", "date", "time", "duration"]


class Unreadable(ValueError):
    """A cell that its column cannot read. The reason completes "holds the value, which ..."."""

    def __init__(self, value: Any, reason: str) -> None:
        super().__init__(value, reason)
        self.value, self.reason = value, reason


class Column:
    """How one column of X is read: as some numbers, as a category, as both or not at all."""

    n_numbers: ClassVar[int] = 0

    @property
    def is_plain(self) -> bool:
        """Whether cells that are already numbers can be taken as they are, many columns at once."""
        return False

    @property
    def category(self) -> "CategoricalColumn | None":
        return None

    def numbers(self, table: Table, column: int, missing_words: tuple[str, ...]) -> NDArray[Any]:
        """(rows,), or (rows, `n_numbers`), with NaN where missing."""
        raise NotImplementedError


@dataclass(frozen=True)
class UnusedColumn(Column):
    """Never read, so that it can neither raise nor move a prediction."""

    was_categorical: bool = False
    is_identifier: bool = False


class SparseColumn(Column):
    """Read with all others of its kind, by `SparseInputs`."""


SPARSE = SparseColumn()  # They share this one, since there may be a million.


class MeasuredColumn(Column):
    """Cells that lie on a scale. Dates, times and durations count microseconds."""

    n_numbers = 1
    measure: ClassVar[Measure]
    advice: ClassVar[str]  # How to convert what cannot be read.

    @classmethod
    def resembles(cls, value: Any) -> bool:
        """Whether a person would take a tidied cell for this kind, readable or not."""
        raise NotImplementedError

    @classmethod
    def share_of(cls, values: list[Any]) -> float:
        """The share of a column's distinct tidied cells that speak for this kind."""
        return sum(map(cls.resembles, values)) / len(values)

    @classmethod
    def fit(cls, values: list[Any]) -> Self:
        """Learns the spelling from the distinct tidied cells that resemble the kind."""
        return cls()

    def read_array(self, cells: NDArray[Any]) -> NDArray[Any] | None:
        """All the cells at once, if their NumPy type allows."""
        raise NotImplementedError

    def read_cell(self, value: Any) -> float:
        """One tidied cell that is not missing. Raises `Unreadable`."""
        raise NotImplementedError

    def read_distinct(self, table: Table, column: int, missing_words: tuple[str, ...]) -> Floats:
        """For each of the column's distinct values. Raises `Unreadable`."""

        def read() -> Floats:
            values = map(tidy, table.distinct(column)[0])
            return np.array(
                [nan if is_gap(v, missing_words) else self.read_cell(v) for v in values]
            )

        return table.remember((column, self, missing_words), read)

    def numbers(self, table: Table, column: int, missing_words: tuple[str, ...]) -> NDArray[Any]:
        typed = table.container.typed(column)
        if typed is not None and (numbers := self.read_array(typed)) is not None:
            return numbers
        try:
            return self.read_distinct(table, column, missing_words)[table.distinct(column)[1]]
        except Unreadable as error:
            raise self.refusal(table, column, error) from None

    def refusal(self, table: Table, column: int, error: Unreadable) -> ValueError:
        return ValueError(
            f"{table.name(column)} is read as {self.measure}s, but holds {error.value!r}, "
            f"which {error.reason}. {self.advice}."
        )
