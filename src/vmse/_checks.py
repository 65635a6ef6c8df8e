"""Checks of parameters and numeric arrays, each raising a ValueError that names its subject."""

from collections.abc import Collection, Iterable
from math import isfinite
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vmse._networks import Floats, Singles


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"{name} must be an integer of at least 1; got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, positive: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool) and isfinite(value)
    if not is_number or value < 0 or (positive and value == 0):
        bound = "above 0" if positive else "of at least 0"
        raise ValueError(f"{name} must be a finite number {bound}; got {value!r}.")
    return float(value)


def check_coverage(coverage: Any) -> float:
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must lie strictly between 0 and 1; got {coverage!r}.")
    return float(coverage)


def check_option(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}; got {value!r}.")
    return value


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_layer_sizes(value: Any) -> tuple[int, ...]:
    sizes = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(check_count("Each of hidden_layer_sizes", size) for size in sizes)


def check_sigma(sigma: ArrayLike, n_columns: int) -> Floats:
    """One standard deviation for each column."""
    values = check_numbers("sigma", sigma)
    if values.shape not in ((), (n_columns,)):
        raise ValueError(
            f"sigma must be a number or one number for each of the {n_columns} columns; "
            f"got shape {values.shape}."
        )
    if (values < 0).any():
        raise ValueError(f"sigma must not be negative; got {sigma!r}.")
    return np.full(n_columns, sigma, np.float64)


def check_numbers(name: str, values: ArrayLike) -> Singles:
    """A finite float32 array."""
    try:
        if np.iscomplexobj(values) or np.ma.is_masked(values):
            raise TypeError("it holds complex or masked values")
        with np.errstate(over="ignore"):
            array = np.asarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of real numbers: {error}.") from error
    if not np.isfinite(array).all():
        place = np.argwhere(np.atleast_1d(~np.isfinite(array)))[0]
        is_nan = np.isnan(np.atleast_1d(array)[tuple(place)])
        problem = "NaN" if is_nan else "infinity or a value too large for float32"
        raise ValueError(f"{name} contains {problem}, first at index {place.tolist()}.")
    return array
