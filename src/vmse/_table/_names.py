"""Keeps a table's columns from being taken for others.

scikit-learn's own check misses the names of several containers. Its wording is kept, since
programs filter and test for it.
"""

import warnings
from collections import Counter
from numbers import Integral
from typing import Any

import numpy as np

from vmse._table._reader import Table

Names = tuple[Any, ...] | None
MOST_LISTED = 5


def fitted_names(table: Table) -> Names:
    """The names for a model to keep."""
    if table.names is None:
        return None
    if repeated := [name for name, n in Counter(table.names).items() if n > 1]:
        raise ValueError(f"X needs unique column names, but repeats {repeated}. Rename them.")
    return tuple(str(name) if isinstance(name, np.str_) else name for name in table.names)


def _are_text(names: Names) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)


def record_columns(estimator: Any, table: Table) -> None:
    """Sets scikit-learn's `n_features_in_` and, if all the names are text, `feature_names_in_`."""
    estimator.n_features_in_ = table.n_columns
    if _are_text(table.names):
        estimator.feature_names_in_ = np.array(fitted_names(table), object)
    else:
        vars(estimator).pop("feature_names_in_", None)


def read_columns(estimator: Any, names: Names, X: Any) -> Table:
    """X as a table, if it has the columns of the fit, whose names were `names`."""
    table = Table(X)
    if table.names != names:
        _check_names(type(estimator).__name__, names, table.names)
    if table.n_columns != estimator.n_features_in_:
        raise ValueError(
            f"X has {table.n_columns} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    return table


def _check_names(model: str, fitted: Names, given: Names) -> None:
    if fitted is None or given is None:
        if _are_text(fitted):
            message = f"X does not have valid feature names, but {model} was fitted with"
        elif _are_text(given):
            message = f"X has feature names, but {model} was fitted without"
        else:
            return
        warnings.warn(f"{message} feature names", UserWarning, stacklevel=5)
    elif list(map(str, fitted)) != list(map(str, given)):  # A CSV file turns names into text.
        if _are_text(fitted) and _are_text(given):
            raise ValueError(_difference(set(fitted), set(given)))
        raise ValueError(
            f"X has the columns {list(given)}, but the model was fitted with {list(fitted)}."
        )


def _difference(fitted: set[str], given: set[str]) -> str:
    lines = ["The feature names should match those that were passed during fit."]
    for title, names in [
        ("Feature names unseen at fit time:", given - fitted),
        ("Feature names seen at fit time, yet now missing:", fitted - given),
    ]:
        if names:
            lines += [title, *(f"- {name}" for name in sorted(names)[:MOST_LISTED])]
            lines += ["- ..."] * (len(names) > MOST_LISTED)
    if fitted == given:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"


def read_validation(X_val: Any, training: Table) -> Table:
    table = Table(X_val)
    both_named = table.names and training.names
    if table.n_columns != training.n_columns or (both_named and table.names != training.names):
        raise ValueError(
            f"X_val must have the columns of X, {training.names or training.n_columns}; "
            f"got {table.names or table.n_columns}."
        )
    return table


def marked_columns(marks: Any, table: Table) -> set[int]:
    """The positions that `categorical_features` names."""
    if marks is None:
        return set()
    marks = [marks] if isinstance(marks, str | Integral) else list(marks)
    if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
        if len(marks) != table.n_columns:
            raise ValueError(
                f"As a mask, categorical_features needs {table.n_columns} entries; "
                f"got {len(marks)}."
            )
        return set(np.flatnonzero(marks).tolist())
    return {column_position("categorical_features", mark, table) for mark in marks}


def column_position(parameter: str, key: Any, table: Table) -> int:
    """Of the column that a parameter gives by its name or its position."""
    if isinstance(key, Integral) and -table.n_columns <= int(key) < table.n_columns:
        return int(key) % table.n_columns
    if key in (table.names or ()):
        return (table.names or ()).index(key)
    raise ValueError(f"{parameter} names {key!r}, which is not a column of X.")
