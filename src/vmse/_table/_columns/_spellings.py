"""When two cells are one level of a category. Each key ignores more than the one before."""

import datetime as dt
from contextlib import suppress
from math import floor, isfinite
from typing import Any

import numpy as np

from vmse._table._cells import (
    TIMES,
    TRUTH_WORDS,
    is_missing,
    is_number,
    microseconds,
    plain_number,
    tidy,
)
from vmse._table._columns._base import Unreadable
from vmse._table._columns._times import DurationColumn

Key = str | None  # None stands for a missing value.
_TRUTH_KEYS = {word: str(number) for word, number in TRUTH_WORDS.items()}
LONGEST_CODE = 3  # As in the grades a and A, the ratings Aaa and AAA, or NA for Namibia.
ENOUGH_ROWS = 20  # A spelling with so many loses little by being learned on its own.


def exact_key(value: Any) -> Key:
    """Ignores only the type: 7, 7.0 and "7" are one."""
    if isinstance(value, str):
        return value
    if is_missing(value):
        return None
    if isinstance(value, TIMES):
        value = floor(microseconds(value))
    if is_number(value):
        is_whole = isinstance(value, int) or (isfinite(value) and value == int(value))
        return str(int(value)) if is_whole else repr(float(value))
    return str(value)


def tidy_key(value: Any) -> Key:
    """Ignores what never tells levels apart: spaces, Unicode's forms, and how True is written."""
    if not isinstance(value, str | bytes):
        return exact_key(value)
    text = tidy(value)
    return _TRUTH_KEYS.get(text.lower(), text) or None


def loose_key(tidied: Key, missing_words: tuple[str, ...]) -> Key:
    """Ignores whatever a CSV reader may change: "01" is 1, and "NA" is missing."""
    if tidied is None or (folded := tidied.casefold()) in missing_words:
        return None
    if folded[0] not in "+-.0123456789":
        return folded
    number = plain_number(folded)
    if isinstance(number, float) and abs(number) < 2**23 and float(np.float32(number)) == number:
        number = float(str(np.float32(number)))  # As a column of float32 is written out.
    if number is not None:
        return exact_key(number)
    with suppress(ValueError):
        return exact_key(dt.datetime.fromisoformat(tidied))
    if ":" in tidied:
        with suppress(Unreadable):
            return exact_key(DurationColumn().read_cell(tidied))
    return folded


def stands_alone(tidied: Key, n_rows: int) -> bool:
    """Whether a spelling keeps a level of its own beside a commoner one with its loose key."""
    if tidied is None or tidied == "None" or tidied[0].isdecimal():
        return n_rows > 1
    is_code = tidied.isalnum() and len(tidied) <= LONGEST_CODE
    return n_rows > 1 if is_code else n_rows >= ENOUGH_ROWS
