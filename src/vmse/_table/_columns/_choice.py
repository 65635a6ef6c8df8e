"""Chooses a column's kind: by its type if that tells, and otherwise by its cells."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from vmse._networks import Floats
from vmse._table._cells import MISSING_WORDS, is_gap, plain_number, tidy
from vmse._table._columns._base import Column, MeasuredColumn, Unreadable
from vmse._table._columns._categories import CategoricalColumn, NumberedColumn
from vmse._table._columns._numbers import NumberColumn, is_respelled_number
from vmse._table._columns._times import DateColumn, DurationColumn, TimeColumn, zone_name
from vmse._table._containers import EXACT_INTEGERS
from vmse._table._reader import Selection, Table

# Where two kinds resemble as many cells, the earlier is chosen.
KINDS: tuple[type[MeasuredColumn], ...] = (TimeColumn, DurationColumn, DateColumn, NumberColumn)
MOST = 0.8  # The share of distinct values that must resemble a kind.
SAMPLE_SIZE = 100
FEW_LEVELS = 10  # So few, if they recur, are learned as well without their order.
LONG = 2**44  # From here on, a small difference could pass for a rounding error.
_PLAIN = NumberColumn()


@dataclass
class _Cells:
    """A column's distinct values in the training rows, tidied and without the missing ones."""

    values: list[Any]
    counts: list[int]
    places: bytes  # Among the whole column's distinct values, as a key.

    @classmethod
    def of(cls, table: Table, column: int, rows: Selection) -> "_Cells":
        values, places = table.distinct(column)
        tidied, is_present = table.remember((column, tidy), lambda: _tidied(values))
        counts = np.bincount(places[rows], minlength=len(values)) * is_present
        found = np.flatnonzero(counts)
        kept = [tidied[place] for place in found.tolist()]
        return cls(kept, counts[found].tolist(), found.tobytes())

    @cached_property
    def recur(self) -> bool:
        """Whether most rows share their value with another, leaving aside the commonest value."""
        return 2 * self.counts.count(1) <= sum(self.counts) - max(self.counts)

    @property
    def are_few(self) -> bool:
        return len(self.values) <= 2 or (len(self.values) <= FEW_LEVELS and self.recur)


def _likely_kind(table: Table, column: int, rows: Selection) -> type[MeasuredColumn] | None:
    """Judged by a sample of the distinct values, so that a common word counts once."""
    values, places = table.distinct(column)
    found = np.flatnonzero(np.bincount(places[rows]))
    sample = [tidy(values[place]) for place in found[:: 1 + len(found) // SAMPLE_SIZE]]
    sample = [value for value in sample if not is_gap(value, MISSING_WORDS)]
    shares = [kind.share_of(sample) for kind in KINDS] if sample else [0]
    return KINDS[np.argmax(shares)] if max(shares) >= MOST else None


def _tidied(values: list[Any]) -> tuple[list[Any], Any]:
    tidied = list(map(tidy, values))
    return tidied, np.array([not is_gap(value, MISSING_WORDS) for value in tidied])


def choose_column(table: Table, column: int, rows: Selection, is_marked: bool) -> Column:
    if not is_marked and (declared := _declared(table, column)):
        return declared
    if is_open(table, column, is_marked) and (kind := _likely_kind(table, column, rows)):
        cells = _Cells.of(table, column, rows)
        try:
            return _by_cells(table, column, rows, cells, kind)
        except Unreadable as error:
            if not cells.are_few or (kind is DateColumn and len(cells.values) > 2):
                other_fix = "; or name it in categorical_features"
                raise _refusal(table, column, kind, error, other_fix) from None
    return CategoricalColumn.fit(table, column, rows, MISSING_WORDS)


def measure_of_levels(levels: list[Any]) -> MeasuredColumn | None:
    """The kind that reads all these spellings, if they are text that may be more than levels."""
    texts = []
    for text in map(tidy, levels):
        if not is_gap(text, MISSING_WORDS):
            if not (isinstance(text, str) and any(kind.resembles(text) for kind in KINDS)):
                return None  # At once, since there may be very many.
            texts.append(text)
    for kind in KINDS:
        if texts and all(map(kind.resembles, texts)):
            with suppress(Unreadable):
                fitted = kind.fit(texts)
                if np.isfinite([fitted.read_cell(text) for text in texts]).all():
                    return fitted
    return None


def choose_measured_column(table: Table, column: int) -> MeasuredColumn:
    """For a model that takes no categories."""
    if declared := _declared(table, column):
        return declared
    cells = _Cells.of(table, column, slice(None))
    if not cells.values:
        return _PLAIN
    kind = _likely_kind(table, column, slice(None))
    if not (kind and is_open(table, column, False)):
        raise ValueError(
            f"{table.name(column)} holds categories, such as {cells.values[0]!r}, but this model "
            "takes only numbers, dates, times and durations. Convert the column or leave it out."
        )
    try:
        return _fit(table, column, cells, kind)
    except Unreadable as error:
        raise _refusal(table, column, kind, error) from None


def _refusal(
    table: Table, column: int, kind: type[MeasuredColumn], error: Unreadable, other_fix: str = ""
) -> ValueError:
    return ValueError(
        f"{table.name(column)} looks like {kind.measure}s, but holds {error.value!r}, which "
        f"{error.reason}. {kind.advice}{other_fix}."
    )


def _declared(table: Table, column: int) -> MeasuredColumn | None:
    dtype = table.container.dtypes[column]
    if dtype.is_numeric() or dtype == nw.Boolean:
        return _PLAIN
    if dtype == nw.Datetime or dtype == nw.Date:
        return DateColumn(zone_name(getattr(dtype, "time_zone", None)))
    if dtype == nw.Duration:
        return DurationColumn()
    return TimeColumn() if dtype == nw.Time else None


def is_open(table: Table, column: int, is_marked: bool) -> bool:
    """Whether the user has left it open if this column holds categories."""
    return not (is_marked or table.container.dtypes[column] in (nw.Categorical, nw.Enum))


def _fit(table: Table, column: int, cells: _Cells, kind: type[MeasuredColumn]) -> MeasuredColumn:
    """Raises `Unreadable` unless every cell can be read."""
    fitted = table.remember((column, kind.fit, cells.places), lambda: kind.fit(cells.values))
    try:
        fitted.read_distinct(table, column, MISSING_WORDS)
    except Unreadable:
        for value in cells.values:  # The other rows have no say in the choice.
            fitted.read_cell(value)
    return fitted


def _by_cells(
    table: Table, column: int, rows: Selection, cells: _Cells, kind: type[MeasuredColumn]
) -> Column:
    texts = [value for value in cells.values if isinstance(value, str)]
    if kind is NumberColumn and texts and (cells.recur or cells.are_few):
        words = [text for text in texts if plain_number(text) is None]
        are_strays = len(cells.values) - len(words) >= MOST * len(cells.values)
        if words and are_strays and not any(map(is_respelled_number, words)):
            return _numbered(table, column, rows, _PLAIN)
        if not words and len(texts) == len(cells.values) and all(map(str.isalnum, texts)):
            return _numbered(table, column, rows, None if cells.are_few else _PLAIN)
    fitted = _fit(table, column, cells, kind)
    # Such as 3G, 4G and 5G, where a later cell may well be a word.
    is_doubtful = texts and cells.are_few and kind is not DateColumn and fitted != _PLAIN
    return _numbered(table, column, rows, fitted) if is_doubtful else fitted


def _numbered(table: Table, column: int, rows: Selection, number: MeasuredColumn | None) -> Column:
    levels = CategoricalColumn.fit(table, column, rows, MISSING_WORDS)
    if number and isinstance(levels, CategoricalColumn):
        return NumberedColumn(number, levels)
    return levels


def with_origin(kind: Column, table: Table, column: int, rows: Selection, read: Floats) -> Column:
    """Gives an origin to integers that lie so close together that float64 blurs them."""
    if not isinstance(kind, NumberColumn):
        return kind
    finite = np.sort(read[np.isfinite(read)])
    if not len(finite):
        return kind
    low, middle, high = finite[[len(finite) // 4, len(finite) // 2, 3 * len(finite) // 4]]
    if not LONG <= abs(middle) <= 2.0**128 or high / 2 - low / 2 > abs(middle) * 2**-24:
        return kind
    values = _Cells.of(table, column, rows).values
    are_rounded = abs(middle) >= EXACT_INTEGERS and all(isinstance(v, float) for v in values)
    return kind if are_rounded else replace(kind, origin=int(middle))
