"""Keeps a table's columns from being taken for others."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from vmse._table._reader import Table


def record_columns(estimator: Any, table: Table) -> None:
    """Sets scikit-learn's `n_features_in_` and `feature_names_in_`."""
    validate_data(estimator, table.source, skip_check_array=True)


def read_columns(estimator: Any, names: tuple[Any, ...] | None, X: Any) -> Table:
    """X as a table, if it has the columns of the fit, whose names were `names`."""
    table = Table(X)
    own = None if table.names is None else tuple(table.names)
    # scikit-learn's check takes longer than predicting a row, so it only words the error.
    if own != names or table.n_columns != estimator.n_features_in_:
        validate_data(estimator, table.source, reset=False, skip_check_array=True)
        if own and names and not isinstance(names[0], str):
            raise ValueError(
                f"X has the columns {list(own)}, but the model was fitted with {list(names)}."
            )
    return table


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
    columns = set()
    for mark in marks:
        if isinstance(mark, Integral) and -table.n_columns <= int(mark) < table.n_columns:
            columns.add(int(mark) % table.n_columns)
        elif mark in (table.names or ()):
            columns.add((table.names or []).index(mark))
        else:
            raise ValueError(f"categorical_features names {mark!r}, which is not a column of X.")
    return columns
