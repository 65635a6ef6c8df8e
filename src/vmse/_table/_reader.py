"""Reads the columns of arrays and data frames, as numbers or as category levels."""

from collections.abc import Sequence
from functools import cached_property
from math import nan
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import NDArray
from sklearn.utils import check_array

from vmse._networks import Floats
from vmse._table._cells import are_levels, factorize, to_microseconds, to_number

# Up to here, copying a frame's cells costs less than visiting its columns one by one.
FEW_ROWS = 256
Selection = NDArray[np.integer] | slice


class Table:
    """A user's X, whatever its library. Reading never changes it."""

    def __init__(self, X: Any) -> None:
        self.names: list[Any] | None = None
        self._array: NDArray[Any] | None = None
        self._is_pandas = is_pandas_dataframe(X)
        if self._is_pandas:
            self.names = X.columns.tolist()
            # pandas copies whole blocks, some hundred times as fast as narwhals visits columns.
            if len(X) <= FEW_ROWS and self.names:
                self._array = X.to_numpy()
                if self._array.dtype.kind == "f" and (np.abs(self._array) >= 2**53).any():
                    self._array = X.to_numpy(object)  # Keep long integer codes exact.
        elif nw.dependencies.is_into_dataframe(X):
            frame = nw.from_native(X, eager_only=True)
            self._frame, self.names = frame, frame.columns
            if 0 < len(frame) <= FEW_ROWS // 16:
                self._array = np.empty(frame.shape, object)
                self._array[:] = frame.rows()
        elif hasattr(X, "collect"):
            raise TypeError("X is a lazy frame; call its collect() first.")
        else:
            X = self._array = _as_array(X)
        self.source = X
        self.n_rows, self.n_columns = X.shape
        if not (self.n_rows and self.n_columns):
            raise ValueError(f"X needs at least one row and one column; got shape {X.shape}.")

    @cached_property
    def _frame(self) -> nw.DataFrame[Any]:
        return nw.from_native(self.source, eager_only=True)

    @cached_property
    def _dtypes(self) -> list[Any]:
        return self._frame.schema.dtypes()

    def name(self, column: int) -> str:
        return f"Column {self.names[column] if self.names else column!r} of X"

    def is_categorical(self, column: int, rows: Selection) -> bool:
        """Whether a column's type, or failing that its content in `rows`, makes it categories."""
        if self.names is not None:
            dtype = self._dtypes[column]
            if dtype.is_numeric() or dtype.is_temporal() or dtype == nw.Boolean:
                return False
            if dtype in (nw.Categorical, nw.Enum):
                return True
        elif self._array is not None and self._array.dtype.kind in "biufmM":
            return False
        values, places = self.levels(column)
        places = places[rows]
        values = [values[place] for place in np.flatnonzero(np.bincount(places))]
        return are_levels(values, len(places), self.name(column))

    def levels(self, column: int) -> tuple[list[Any], NDArray[np.intp]]:
        """A column's distinct values, and each row's place among them."""
        cells = self._cells(column)
        if cells.dtype.kind == "c":
            raise ValueError(f"{self.name(column)} holds complex numbers.")
        try:
            return factorize(cells)
        except TypeError as error:
            raise TypeError(
                f"{self.name(column)} holds an {error}; each cell of that argument must be a "
                "string, a number, a date or missing."
            ) from error

    def numbers(self, columns: Sequence[int]) -> Floats:
        """These columns, in increasing order, as (rows, columns) with NaN for missing values."""
        if self._array is not None and self._array.dtype.kind not in "mMc":
            whole = len(columns) == self.n_columns
            block = self._array if whole else self._array[:, columns]
            if block.dtype.kind in "biuf" or set(map(type, block.flat)) <= {float, int, bool}:
                return block.astype(np.float64, copy=False)
        numbers = np.empty((self.n_rows, len(columns)), order="F")
        for place, column in enumerate(columns):
            numbers[:, place] = self._numbers_in(column)
        return numbers

    def _cells(self, column: int) -> NDArray[Any]:
        if self._array is not None:
            return self._array[:, column]
        if self._is_pandas:
            series = self.source.iloc[:, column]
            return series.to_numpy(None if isinstance(series.dtype, np.dtype) else object)
        return np.fromiter(self._frame[:, column].to_list(), object, self.n_rows)

    def _numbers_in(self, column: int) -> NDArray[Any]:
        if self._array is None and self._is_pandas:
            series = self.source.iloc[:, column]
            if series.dtype.kind in "biuf":
                return series.to_numpy(np.float64, na_value=nan)
        if self._array is None:
            dtype = self._dtypes[column]
            if dtype.is_numeric() or dtype == nw.Boolean:
                return self._frame[:, column].cast(nw.Float64).to_numpy()
            if dtype == nw.Datetime:
                return self._frame[:, column].dt.timestamp("us").cast(nw.Float64).to_numpy()
        cells = self._cells(column)
        if cells.dtype.kind in "mM":
            return to_microseconds(cells)
        values, places = self.levels(column)
        numbers = np.empty(len(values))
        for place, value in enumerate(values):
            try:
                numbers[place] = to_number(value)
            except (TypeError, ValueError, OverflowError):
                raise ValueError(
                    f"{self.name(column)} is read as numbers, but holds {value!r}."
                ) from None
        return numbers[places]


def _as_array(X: Any) -> NDArray[Any]:
    if np.ma.is_masked(X):
        X = np.where(X.mask, None, X.data)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "SU":
        X = np.array(X, object)  # Or NumPy would turn the numbers into text.
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    return np.asarray(check_array(X, dtype=None, ensure_all_finite=False, input_name="X"))
