"""What single cells hold, whatever column they are in: gaps, text, numbers and times."""

import datetime as dt
import unicodedata
from collections import defaultdict
from decimal import Decimal
from itertools import count
from math import nan
from numbers import Real
from typing import Any

import numpy as np
from narwhals.dependencies import get_pandas
from numpy.typing import NDArray

from vmse._networks import Floats

# In lower case. A fitted model keeps its own copy.
MISSING_WORDS = (
    *("", "?", "-", "--", ".", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "none"),
    *("missing", "<na>", "(null)", "\\n", "#n/a", "#na", "#null!", "#div/0!", "#value!"),
)
TRUTH_WORDS = {"true": 1, "false": 0}
NUMBERS: tuple[Any, ...] = (Real, Decimal, np.bool_)
TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
MICROSECOND = dt.timedelta(microseconds=1)
# Typographic quotes and dashes, and marks that have no width.
_PLAIN_MARKS = str.maketrans(
    "\u2018\u2019\u201c\u201d\u2010\u2013\u2014\u2212", "''\"\"----", "\u200b\ufeff"
)


def is_missing(value: Any) -> bool:
    if value is None or value is np.ma.masked or value is getattr(get_pandas(), "NA", None):
        return True
    return bool(value != value)


def is_number(value: Any) -> bool:
    """NumPy counts its durations among the integers."""
    return isinstance(value, NUMBERS) and not isinstance(value, np.timedelta64)


def tidy(value: Any) -> Any:
    """Text without the differences that a reader cannot see. Other values are left alone."""
    if not isinstance(value, str):
        return tidy(value.decode(errors="surrogateescape")) if isinstance(value, bytes) else value
    if not value.isascii():
        value = unicodedata.normalize("NFKC", value).translate(_PLAIN_MARKS)
    return " ".join(value.split())


def is_gap(tidied: Any, missing_words: tuple[str, ...]) -> bool:
    return tidied.lower() in missing_words if isinstance(tidied, str) else is_missing(tidied)


def plain_number(text: str) -> int | float | None:
    """What text such as 7, -1.5e3 or True stands for. Integers keep every digit."""
    if "_" in text:  # Python would read the code 1_2 as 12.
        return None
    try:
        return int(text) if len(text) < 300 and text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return TRUTH_WORDS.get(text.lower())


def microseconds(value: Any) -> float:
    """A duration's length, a time's since midnight, or a date's since 1970 in UTC."""
    if hasattr(value, "to_timedelta64") and value.nanoseconds:
        value = value.to_timedelta64()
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
    return float(value // MICROSECOND)


def to_microseconds(times: NDArray[Any]) -> Floats:
    """As `microseconds`. Durations keep their fractions, which float64 has no room for in dates."""
    whole = times.astype(f"{times.dtype.kind}8[us]")
    ticks = np.where(np.isnat(times), nan, whole.astype(np.int64))
    if times.dtype == "m8[ns]":
        ticks += (times - whole) / np.timedelta64(1, "us")
    return ticks


def factorize(cells: NDArray[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct values, and each cell's place among them."""
    if cells.dtype.kind in "biufmM" and (len(cells) > 1 or cells.dtype.kind in "mM"):
        values, places = np.unique(cells, return_inverse=True)
        return (list(values) if cells.dtype.kind in "mM" else values.tolist()), places
    seen: defaultdict[Any, int] = defaultdict(count().__next__)
    places = np.fromiter(map(seen.__getitem__, cells.tolist()), np.intp, len(cells))
    return list(seen), places
