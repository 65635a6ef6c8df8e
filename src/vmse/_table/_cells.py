"""What a table's cells mean: missing values, numbers, times and category levels."""

import datetime as dt
import re
from collections import defaultdict
from decimal import Decimal
from itertools import count
from math import isfinite, nan
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import NDArray

from vmse._networks import Floats

MISSING_MARKS = frozenset(["", "?", "-", "na", "n/a", "nan", "null", "none"])
NUMBERS: tuple[Any, ...] = (Real, Decimal, np.bool_)
TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
# Such as 1.5, 1,234.50, $12, 7,5 %, 2024-02-01 or 01/02/2024 09:30.
LOOKS_MEASURED = re.compile(
    r"[$€£]?-?(\d{1,3}([., ]\d{3})*|\d+)([.,]\d+)?(e[-+]\d+)? ?[%€]?"
    r"|(\d{4}[/.-]\d\d?[/.-]\d\d?|\d\d?[/.-]\d\d?[/.-](\d\d){1,2})([ T].*)?"
)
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
        return float(to_microseconds(np.asarray(value)))
    if hasattr(value, "start_time"):  # A pandas Period.
        value = value.start_time
    if isinstance(value, dt.time):
        value = dt.datetime.combine(EPOCH, value.replace(tzinfo=None))
    if isinstance(value, dt.date):
        if not isinstance(value, dt.datetime):
            value = dt.datetime.combine(value, dt.time())
        value = (value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - EPOCH
    return float(value // MICROSECOND if isinstance(value, dt.timedelta) else value)


def to_microseconds(times: NDArray[Any]) -> Floats:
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


def are_levels(values: list[Any], n_rows: int, subject: str) -> bool:
    """Whether a column with these distinct values holds categories, and not numbers or times."""
    if all(isinstance(value, NUMBERS + TIMES) or is_missing(value) for value in values):
        return False
    texts = []
    for value in values:
        try:
            if isfinite(to_number(value)):
                texts.append(str(value))
        except (TypeError, ValueError):
            _refuse_if_nearly_numbers(values, value, subject)
            return True
    # Text that spells numbers or dates is read as such, unless it looks like integer codes.
    return all(text.isdigit() for text in texts) and len(texts) <= max(10, n_rows // 10)


def _refuse_if_nearly_numbers(values: list[Any], unreadable: Any, subject: str) -> None:
    """Read as categories, measurements would silently lose their order, and most their signal."""
    texts = [str(value).strip() for value in values[:: 1 + len(values) // 200]]
    alike = [text for text in texts if LOOKS_MEASURED.fullmatch(text)]
    if len(alike) >= max(20, 0.95 * len(texts)) and not all(text.isdigit() for text in alike):
        raise ValueError(
            f"{subject} looks like numbers or dates, but {unreadable!r} is neither a plain number "
            "nor an ISO date. Convert the column, or name it in categorical_features."
        )
