"""Reads what comes beside X, one entry a row: targets, labels, weights and groups."""

from typing import Any

import numpy as np
from narwhals.dependencies import is_pandas_dataframe
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import check_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from vmse._networks import Floats
from vmse._table._cells import NUMBERS, factorize, is_missing
from vmse._table._reader import Selection, Table

LEAST_OTHERS = 50  # Rows outside the largest group, or else a tenth of all.
MAX_CLASSES = 10_000


def _has_gaps(entries: Any) -> bool:
    """Asks the container where it can, since conversion may turn its gaps into values."""
    if is_pandas_dataframe(entries) and entries.isna().to_numpy().any():
        return True
    if hasattr(entries, "to_pylist"):  # PyArrow
        if hasattr(entries, "columns"):
            return any(map(_has_gaps, entries.columns))
        if entries.null_count or hasattr(entries.type, "index_type"):
            return None in entries.to_pylist()
    if np.ma.is_masked(entries):
        return True
    array = _as_array(entries)
    if array.dtype.kind in "fmM":
        return bool(np.isnan(array).any())
    return array.dtype.kind in "OT" and any(
        is_missing(entry) for entry in array.flat if type(entry) is not str and np.ndim(entry) == 0
    )


def _refuse_gaps(name: str, entries: Any) -> None:
    if _has_gaps(entries):
        raise ValueError(
            f"{name} contains NaN or another missing value. Fill it in, or leave out its row."
        )


def _as_array(entries: Any) -> NDArray[Any]:
    array = np.asarray(entries)
    if array.dtype.kind in "SU" and isinstance(entries, list | tuple):
        return np.array(entries, object)  # Or NumPy would turn NaN into the text "nan".
    return array


def read_weights(name: str, weights: ArrayLike | None, n_rows: int) -> Floats:
    """Finite, non-negative weights, the largest of which is 1."""
    if weights is not None:
        _refuse_gaps(name, weights)
    try:
        values = np.asarray(1.0 if weights is None else weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}.") from error
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"{name} must have shape ({n_rows},); got {values.shape}.")
    if not np.isfinite(values).all() or (values < 0).any():
        raise ValueError(f"{name} must be finite and not negative.")
    if not values.any():
        raise ValueError(f"{name} is zero for every row; at least one weight must be above zero.")
    return np.full(n_rows, values / values.max())


def _check_length(name: str, values: NDArray[Any], table: Table) -> None:
    if values.ndim == 0 or len(values) != table.n_rows:
        raise ValueError(
            f"{name} must have one entry for each of the {table.n_rows} rows; "
            f"got shape {values.shape}."
        )


def read_groups(groups: ArrayLike, table: Table, rows: Selection) -> NDArray[np.intp]:
    """Numbers the groups in order of appearance, so that their labels' type cannot matter."""
    labels = _as_array(groups)
    _check_length("groups", labels, table)
    if labels.size != len(labels):
        raise ValueError(f"groups must be one label a row; got shape {labels.shape}.")
    if _has_gaps(groups):
        raise ValueError("groups contains a missing value. Give every row a group.")
    values, places = factorize(labels.ravel()[rows].astype(object))
    if len(values) < 2:
        raise ValueError("groups must hold at least 2 groups, so that one can be left out.")
    # Members that leave that group out would learn nothing, and yet steer the whole fit.
    n_others = len(places) - np.bincount(places).max()
    if n_others < min(LEAST_OTHERS, len(places) // 10):
        raise ValueError(
            f"groups puts all but {n_others} of the rows in one group, which leaves too few to "
            "learn from when it is left out. Split that group, or fit without groups."
        )
    return places


def read_numbers(name: str, y: Any, table: Table) -> Floats:
    _refuse_gaps(name, y)
    try:
        values = check_array(
            y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, with none missing: {error}") from error
    _check_length(name, values, table)
    if not np.isfinite(values).all():
        raise ValueError(f"{name} contains {'infinity' if np.isinf(values).any() else 'NaN'}.")
    return values


def target_names(y: Any) -> tuple[str, ...]:
    """Of a frame with several targets, if they tell its columns apart."""
    names = tuple(map(str, getattr(y, "column_names", getattr(y, "columns", ()))))
    return names if len(set(names)) == len(names) > 1 else ()


def in_order_of(fitted: tuple[str, ...], y: Any, values: NDArray[Any]) -> NDArray[Any]:
    """A later `y`'s values, with the targets in their first order. Other names go by position."""
    given = target_names(y)
    if given and set(given) == set(fitted):
        return values[:, [given.index(name) for name in fitted]]
    if any(name in fitted and name != first for name, first in zip(given, fitted, strict=False)):
        raise ValueError(f"The targets must be {list(fitted)}, as at first; got {list(given)}.")
    return values


def read_labels(name: str, y: Any, table: Table) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each row's place among them."""
    _refuse_gaps(name, y)
    labels = _as_array(y)
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    _check_length(name, labels, table)
    values, places = factorize(labels) if labels.dtype.kind != "c" else ([], labels)
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError(f"{name} mixes text and other labels.")
    if labels.dtype.kind in "fc" or (labels.dtype == object and isinstance(values[0], NUMBERS)):
        if np.isinf(labels.astype(complex)).any():
            raise ValueError(f"{name} contains infinity.")
        labels = np.array(labels.tolist()) if labels.dtype == object else labels
        check_classification_targets(labels)
    if len(values) > MAX_CLASSES:
        raise ValueError(f"{name} has {len(values):,} classes; the limit is {MAX_CLASSES:,}.")
    classes, order = np.unique(np.array(values, labels.dtype), return_inverse=True)
    return classes, order[places]


def match_labels(
    own_classes: NDArray[Any], places: NDArray[np.intp], classes: NDArray[Any]
) -> NDArray[np.intp]:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    if unknown := [label for label in own_classes.tolist() if label not in numbers]:
        raise ValueError(f"y_val holds classes that y lacks: {unknown}.")
    return np.array([numbers[label] for label in own_classes.tolist()])[places]
