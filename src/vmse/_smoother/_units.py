"""The change between the user's columns and targets and the numbers that the smoother works on."""

import datetime as dt
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vmse._table._cells import is_number, microseconds
from vmse._table._columns import MeasuredColumn
from vmse._table._containers import open_column, open_container
from vmse._table._names import Names, read_columns
from vmse._table._numeric import NumberReader
from vmse._table._reader import Table

Width = float | dt.timedelta | np.timedelta64

FARTHEST = 1e100  # Squared distances stay finite.
_LONGEST_DURATION = 8e18  # In microseconds, as 64 bits count them.


@dataclass(frozen=True)
class Units:
    """How each column is read, and an affine map of it and of the target."""

    names: Names
    reader: NumberReader
    x_center: np.ndarray  # (n_features,)
    x_scale: np.ndarray  # (n_features,)
    columns: np.ndarray  # (n_features,) bool; a constant column cancels out of every average
    y_center: float
    y_scale: float
    y_min: float
    y_max: float

    def read(self, estimator: Any, X: Any) -> np.ndarray:
        if len(self.columns) == 1:
            # A lone column cannot be taken for another, so it needs no name, and a Series may
            # have any.
            container = (column := open_column(X)) or open_container(X)
            if container.shape[1] == 1 and (column or None in (self.names, container.names)):
                return read_finite(self.reader, Table(container, may_be_empty=True))
            X = container
        return read_finite(self.reader, read_columns(estimator, self.names, X))

    def to_points(self, numbers: np.ndarray) -> np.ndarray:
        kept = self.columns
        with np.errstate(over="ignore"):
            points = (numbers[:, kept] - self.x_center[kept]) / self.x_scale[kept]
        return np.ascontiguousarray(points.clip(-FARTHEST, FARTHEST))

    def for_targets(self, y: np.ndarray, weights: np.ndarray) -> "Units":
        return replace(self, **_measure_targets(y, weights))

    def y_bounds(self, clip: bool) -> tuple[float, float]:
        """The least and greatest standardised prediction."""
        low, high = self.from_y(np.array([self.y_min, self.y_max]))
        return (low, high) if clip else (-np.inf, np.inf)

    def from_y(self, y: np.ndarray) -> np.ndarray:
        return (y - self.y_center) / self.y_scale

    def to_y(self, values: np.ndarray, clip: bool) -> np.ndarray:
        with np.errstate(over="ignore"):
            y = self.y_center + self.y_scale * values
        return y.clip(self.y_min, self.y_max) if clip else y

    def to_gradient(self, values: np.ndarray, slopes: np.ndarray, clip: bool) -> np.ndarray:
        """From the slopes in the points to those of `to_y` in X. Times count seconds."""
        low, high = self.y_bounds(clip)
        gradient = np.zeros((len(values), len(self.columns)))
        gradient[:, self.columns] = slopes * ((low <= values) & (values <= high))[:, None]
        with np.errstate(over="ignore"):
            return gradient * self.y_scale / self.x_scale * np.where(are_times(self.reader), 1e6, 1)

    def check_columns(self, n_read: int, n_kept: int) -> None:
        if len(self.columns) != n_read or self.columns.sum() != n_kept:
            raise ValueError("The smoother's parts disagree about the number of columns.")

    def report_sigma(self, as_one: bool) -> Width | np.ndarray:
        """`x_scale` in a form that `read_sigma` takes."""
        timed = are_times(self.reader)
        pairs = zip(self.x_scale.tolist(), timed, strict=True)
        widths = [_as_duration(width) if is_time else width for width, is_time in pairs]
        return widths[0] if as_one else np.array(widths, object if any(timed) else float)


def are_times(reader: NumberReader) -> list[bool]:
    return [isinstance(c, MeasuredColumn) and c.measure != "number" for c in reader.columns]


def _as_duration(length: float) -> Width:
    if length < 1000:  # Python's durations hold nothing finer than a microsecond.
        return np.timedelta64(max(round(1000 * length), 1), "ns")
    return dt.timedelta(microseconds=min(length, _LONGEST_DURATION))


def read_finite(reader: NumberReader, table: Table) -> np.ndarray:
    numbers = reader.read(table)
    if not np.isfinite(numbers).all():
        row, column = np.argwhere(~np.isfinite(numbers))[0].tolist()
        problem = "NaN or another missing value" if np.isnan(numbers[row, column]) else "infinity"
        raise ValueError(
            f"{table.name(column)} contains {problem}, first in row {row}. The smoother needs a "
            "finite value in every cell."
        )
    return numbers


def read_sigma(sigma: Any, reader: NumberReader, table: Table) -> np.ndarray:
    """A width for each column, in the units of the reader's numbers."""
    given = list(sigma) if np.ndim(sigma) else [np.asarray(sigma)[()]] * table.n_columns
    widths = np.full(len(given), np.nan)
    for column, (value, is_time) in enumerate(zip(given, are_times(reader), strict=False)):
        is_duration = isinstance(value, dt.timedelta | np.timedelta64)
        if not is_duration and (not is_number(value) or isinstance(value, bool | np.bool_)):
            break
        if is_duration != is_time:
            wanted = "a duration, such as datetime.timedelta(days=7)," if is_time else "a number"
            raise ValueError(f"{table.name(column)} needs {wanted} as its sigma; got {value!r}.")
        widths[column] = microseconds(value) if is_time else value
    if len(given) != table.n_columns or not (np.isfinite(widths) & (widths > 0)).all():
        raise ValueError(
            'sigma must be "auto", a positive number or duration, or one for each of the '
            f"{table.n_columns} columns; got {sigma!r}."
        )
    return widths


def measure_units(
    names: Names, reader: NumberReader, distinct_X: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> Units:
    center = np.quantile(distinct_X, 0.5, axis=0, method="nearest")
    spread = measure_spread(distinct_X)
    columns = spread > 0
    x_scale = np.where(columns, spread, 1.0)
    columns[0] |= not columns.any()
    return Units(names, reader, center, x_scale, columns, **_measure_targets(y, weights))


def _measure_targets(y: np.ndarray, weights: np.ndarray) -> dict[str, Any]:
    center, scale = _mean_and_deviation(y, weights)
    low, high = float(y.min()), float(y.max())
    return {"y_center": center, "y_scale": scale or 1.0, "y_min": low, "y_max": high}


def measure_spread(X: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, capped so that a wild value cannot inflate it."""
    low, high = np.quantile(X, [0.05, 0.95], axis=0, method="nearest")
    deviation = np.array([_mean_and_deviation(column)[1] for column in X.T])
    return np.where(high > low, np.minimum(deviation, high / 2 - low / 2), deviation)


def _mean_and_deviation(
    values: np.ndarray, weights: np.ndarray | None = None
) -> tuple[float, float]:
    """Safe from overflow near 1e300 and from underflow near 1e-300."""
    low, high = values.min(), values.max()
    if low == high:
        return float(low), 0.0
    middle, size = low / 2 + high / 2, high / 2 - low / 2
    scaled = (values - middle) / size
    mean = np.average(scaled, weights=weights)
    variance = np.average((scaled - mean) ** 2, weights=weights)
    return float(middle + size * mean), float(size * np.sqrt(variance))
