"""Finds the columns of the fit in a later table, by their names.

scikit-learn's own check wants them in order, and misses the names of several containers. Its
wording is kept, since programs filter and test for it.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from vmse._table._containers import Array, Container, Records, open_container
from vmse._table._reader import Table

Names = tuple[Any, ...] | None
MOST_NAMED = 30
MOST_LISTED = 5  # As scikit-learn does.


def fitted_names(table: Table) -> Names:
    """The names for a model to keep."""
    if table.names is None:
        return None
    if repeated := [name for name, n in Counter(table.names).items() if n > 1]:
        raise ValueError(f"X needs unique column names, but repeats {repeated}. Rename them.")
    return tuple(str(name) if isinstance(name, np.str_) else name for name in table.names)


def _are_text(names: Sequence[Any] | None) -> bool:
    return names is not None and all(isinstance(name, str) for name in names)


def record_columns(estimator: Any, table: Table) -> None:
    """Sets scikit-learn's `n_features_in_` and, if all the names are text, `feature_names_in_`."""
    estimator.n_features_in_ = table.n_columns
    if _are_text(table.names):
        estimator.feature_names_in_ = np.array(fitted_names(table), object)
    else:
        vars(estimator).pop("feature_names_in_", None)


def read_columns(estimator: Any, names: Names, X: Any) -> Table:
    """The columns of the fit, whose names were `names`, from an X that may have no rows."""
    container, model = open_container(X), type(estimator).__name__
    n_columns = estimator.n_features_in_
    if container.shape == (0, 0):
        container = Array(np.empty((0, n_columns)), names)
    container = _match_names("X", container, names)
    if (names is None) != (container.names is None):
        _warn_of_lone_names(model, names, container.names)
    if container.shape[1] != n_columns:
        raise ValueError(
            f"X has {container.shape[1]} features, but {model} is expecting {n_columns} features "
            "as input."
        )
    return Table(container, may_be_empty=True)


def read_validation(X_val: Any, training: Table) -> Table:
    container = open_container(X_val)
    if not container.shape[0]:
        raise ValueError("X_val needs at least one row.")
    table = Table(_match_names("X_val", container, fitted_names(training)))
    if table.n_columns != training.n_columns:
        raise ValueError(
            f"X_val must have the columns of X, {training.names or training.n_columns}; "
            f"got {table.names or table.n_columns}."
        )
    return table


def _match_names(subject: str, container: Container, fitted: Names) -> Container:
    """With the fit's columns alone and in their order, if both have names."""
    if fitted is None and isinstance(container, Records):
        raise ValueError(
            f"{subject} gives its columns by name, but the model was fitted without names. Pass "
            "each row as a list, or fit on a table with names."
        )
    if fitted is None or container.names is None or (given := tuple(container.names)) == fitted:
        return container
    if _are_positions(fitted) and _are_positions(given):
        return container  # These are no names, and cannot tell which column is the extra one.
    places = {name: place for place, name in enumerate(given)}
    if not all(map(places.__contains__, fitted)):  # CSV and JSON turn names into text.
        by_text = {str(name): place for name, place in places.items()}
        places = {name: by_text[str(name)] for name in fitted if str(name) in by_text} | places
        if missing := [name for name in fitted if name not in places]:
            raise ValueError(_describe_missing(subject, missing, fitted, given))
    columns = [places[name] for name in fitted]
    if len(set(given)) < len(given):
        counts = Counter(given)
        if repeated := [given[column] for column in columns if counts[given[column]] > 1]:
            raise ValueError(f"{subject} has several columns for each of the names {repeated}.")
    return container.take(columns)


def _are_positions(names: tuple[Any, ...]) -> bool:
    return all(type(name) is int and name == place for place, name in enumerate(names))


def _describe_missing(
    subject: str, missing: list[Any], fitted: tuple[Any, ...], given: tuple[Any, ...]
) -> str:
    known = set(map(str, fitted))
    lines = [
        f"{subject} lacks the column{'s' * (len(missing) > 1)} "
        f"{', '.join(map(repr, missing[:MOST_NAMED]))}{', ...' * (len(missing) > MOST_NAMED)}. "
        "The feature names should match those that were passed during fit."
    ]
    for title, names in [
        ("Feature names unseen at fit time:", set(map(str, given)) - known),
        ("Feature names seen at fit time, yet now missing:", set(map(str, missing))),
    ]:
        if names:
            lines += [title, *(f"- {name}" for name in sorted(names)[:MOST_LISTED])]
            lines += ["- ..."] * (len(names) > MOST_LISTED)
    return "\n".join(lines) + "\n"


def _warn_of_lone_names(model: str, fitted: Names, given: Sequence[Any] | None) -> None:
    if _are_text(fitted):
        message = f"X does not have valid feature names, but {model} was fitted with"
    elif _are_text(given):
        message = f"X has feature names, but {model} was fitted without"
    else:
        return
    warnings.warn(f"{message} feature names", UserWarning, stacklevel=5)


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
