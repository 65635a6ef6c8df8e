"""Reads the columns of arrays and data frames, as numbers or as category levels."""

import datetime as dt
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from functools import cached_property
from itertools import count
from math import isfinite, nan
from numbers import Real
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.dependencies import get_pandas, is_pandas_dataframe
from numpy.typing import NDArray
from sklearn.utils import check_array

from vmse._networks import Floats

# Up to here, copying a frame's cells costs less than visiting its columns one by one.
FEW_ROWS = 256
MISSING_MARKS = frozenset(["", "?", "-", "na", "n/a", "nan", "null", "none"])
NUMBERS = (Real, Decimal, np.bool_)
TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
MICROSECOND = dt.timedelta(microseconds=1)


def is_missing(value: Any) -> bool:
    return value is None or value is getattr(get_pandas(), "NA", None) or bool(value != value)


def to_number(value: Any) -> float:
    """A cell as a number. Times count microseconds, dates from 1970 in UTC."""
    if isinstance(value, str):
        if value.strip().lower() in MISSING_MARKS:
            return nan
        try:
            return float(value)
        except ValueError:
            value = dt.datetime.fromisoformat(value.strip())
    if is_missing(value):
        return nan
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(_microseconds(np.asarray(value)))
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value.replace(tzinfo=None))
    if isinstance(value, dt.date):
        if not isinstance(value, dt.datetime):
            value = dt.datetime.combine(value, dt.time())
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - EPOCH
    return float(value // MICROSECOND if isinstance(value, dt.timedelta) else value)


def _microseconds(times: NDArray[Any]) -> Floats:
    ticks = times.astype(f"{times.dtype.kind}8[us]").astype(np.int64)
    return np.where(np.isnat(times), nan, ticks)


def level_key(value: Any) -> str | None:
    """What identifies a category, whatever its type: 7, 7.0 and "7" are one. None if missing."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return None
    if isinstance(value, TIMES):
        value = to_number(value)
    if isinstance(value, NUMBERS):
        return str(int(value)) if isfinite(value) and value == int(value) else repr(float(value))
    return str(value)


def factorize(cells: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values, and each cell's place among them."""
    if cells.dtype.kind in "biufmM":
        values, places = np.unique(cells, return_inverse=True)
        return (list(values) if cells.dtype.kind in "mM" else values.tolist()), places
    seen: defaultdict[Any, int] = defaultdict(count().__next__)
    places = np.fromiter(map(seen.__getitem__, cells.tolist()), np.intp, len(cells))
    return list(seen), places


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
                if self._array.dtype.kind == "f" and np.abs(self._array).max(initial=0) >= 2**53:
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

    def is_categorical(self, column: int, rows: NDArray[np.intp] | slice) -> bool:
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
        if all(isinstance(value, NUMBERS + TIMES) or is_missing(value) for value in values):
            return False
        try:
            numbers = np.array([to_number(value) for value in values])
        except (TypeError, ValueError):
            return True
        # Text that spells numbers or dates is read as such, unless it looks like integer codes.
        texts = [str(value) for value, number in zip(values, numbers, strict=True) if isfinite(number)]
        are_codes = all(text.isdigit() for text in texts)
        return are_codes and len(texts) <= max(10, len(places) // 10)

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
        if self._array is None:
            dtype = self._dtypes[column]
            if dtype.is_numeric() or dtype == nw.Boolean:
                return self._frame[:, column].cast(nw.Float64).to_numpy()
            if dtype == nw.Datetime:
                return self._frame[:, column].dt.timestamp("us").cast(nw.Float64).to_numpy()
        cells = self._cells(column)
        if cells.dtype.kind in "mM":
            return _microseconds(cells)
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
