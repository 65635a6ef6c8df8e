"""Reads what only a classifier takes: a table of labels, and `class_weight`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from vmse._networks import Floats
from vmse._table._reader import Table
from vmse._table._targets import MAX_CLASSES, match_labels, read_labels, read_numbers, read_weights


def is_multilabel(y: Any) -> bool:
    """Whether y has several columns."""
    shape = y.shape if hasattr(y, "shape") else np.asarray(y, object).shape
    return len(shape) == 2 and shape[1] > 1


def read_flags(name: str, y: Any, table: Table, n_labels: int | None = None) -> NDArray[np.bool_]:
    """A multilabel y, as (rows, labels)."""
    if n_labels is not None and not (is_multilabel(y) and np.shape(y)[1] == n_labels):
        raise ValueError(f"{name} must have a column for each of the {n_labels} labels.")
    if (width := np.shape(y)[1]) > MAX_CLASSES:
        raise ValueError(f"{name} has {width:,} labels; the limit is {MAX_CLASSES:,}.")
    try:
        values = read_numbers(name, y.toarray() if issparse(y) else y, table)
        if len(others := values[(values != 0) & (values != 1)]):
            raise ValueError(f"It holds {others[0]:g}.")
    except ValueError as error:
        raise ValueError(
            f"{name} has several columns, so each must be a label that is 0 or 1 in each row. "
            f"{error} For several targets with classes of their own, use MultiOutputClassifier."
        ) from error
    return values == 1


def declared_classes(given: Any, known: NDArray[Any] | None) -> NDArray[Any]:
    """Sorted, from the `classes` of a call to `partial_fit` and any that are `known` already."""
    if given is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        return known
    listed = given if hasattr(given, "shape") else list(given)
    if np.ndim(listed) != 1 or len(listed) < 2:
        raise ValueError(f"classes must be a list of at least 2 classes; got {given!r}.")
    classes = read_labels("classes", listed, Table(np.zeros((len(listed), 1))))[0]
    if known is not None and classes.tolist() != known.tolist():
        raise ValueError(f"classes={classes.tolist()} differs from the model's, {known.tolist()}.")
    return classes if known is None else known


def places_among(classes: NDArray[Any], y: Any, table: Table) -> NDArray[np.intp]:
    own, places = read_labels("y", y, table)
    if unknown := sorted(set(own.tolist()) - set(classes.tolist())):
        raise ValueError(
            f"y holds {unknown}, which are not among the model's classes. Declare every class on "
            "the first call to partial_fit."
        )
    return match_labels(own, places, classes)


def class_factors(given: Any, classes: NDArray[Any], totals: NDArray[Any]) -> Floats:
    """From `class_weight`, and each class's total sample weight."""
    if given is None:
        return np.ones(len(classes))
    if isinstance(given, str) and given == "balanced":
        return 1 / np.where(totals, totals, np.inf)
    if not isinstance(given, Mapping):
        raise ValueError(f"class_weight must be a dict, 'balanced' or None; got {given!r}.")
    # As in scikit-learn, a spare key is fine if every class has one: a fold may lack a class.
    labels = classes.tolist()
    unknown = [key for key in given if key not in labels]
    if unknown and not all(label in given for label in labels):
        raise ValueError(f"class_weight names {unknown}, which are not among {labels}.")
    factors = [given.get(label, 1.0) for label in labels]
    return read_weights("class_weight", factors, len(labels))
