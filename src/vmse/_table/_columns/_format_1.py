"""The numeric column of format 1, which did not record whether it held numbers or times."""

import datetime as dt
from dataclasses import dataclass
from math import floor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._table._cells import TIMES, TRUTH_WORDS, microseconds, to_microseconds
from vmse._table._columns._base import MeasuredColumn, Unreadable


@dataclass(frozen=True)
class UntypedColumn(MeasuredColumn):
    measure = "number"
    advice = "Correct or blank that cell"

    @property
    def is_plain(self) -> bool:
        return True

    def read_array(self, cells: NDArray[Any]) -> NDArray[Any]:
        return np.floor(to_microseconds(cells)) if cells.dtype.kind in "mM" else cells

    def read_cell(self, value: Any) -> float:
        if isinstance(value, TIMES) or hasattr(value, "start_time"):
            return float(floor(microseconds(value)))
        try:
            return float(TRUTH_WORDS.get(str(value).lower(), value))
        except (TypeError, ValueError, OverflowError):
            try:
                return microseconds(dt.datetime.fromisoformat(value))
            except (TypeError, ValueError):
                raise Unreadable(value, "is neither a plain number nor an ISO date") from None
