"""Columns whose levels each get a row of weights."""

import warnings
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from math import isfinite, nan
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._table._cells import is_gap, tidy
from vmse._table._columns._base import Column, MeasuredColumn, Unreadable, UnusedColumn
from vmse._table._columns._numbers import is_respelled_number
from vmse._table._columns._spellings import Key, exact_key, loose_key, stands_alone, tidy_key
from vmse._table._reader import Selection, Table
from vmse._table._scales import MOST_ODD_ROWS

MAX_LEVELS = 250_000  # A column's rarer levels share one weight row.
FEW_ROWS = 5
IDENTIFIER_SHARE = 0.9  # Of a column's values, those that are too rare to learn.
UNLIKELY = 0.05


@dataclass(frozen=True, eq=False)
class CategoricalColumn(Column):
    """Level i has weight row i + 1. Row 0 serves every rare or unseen level."""

    levels: tuple[Any, ...]  # The commonest first. None stands for a missing value.
    missing_words: tuple[str, ...]
    rare_share: float  # Of the training rows that had a value.

    def __post_init__(self) -> None:
        if not self.levels or not 0 <= self.rare_share <= 1:
            raise ValueError("A categorical column needs levels, and a share of rare ones.")

    @property
    def category(self) -> Self:
        return self

    @classmethod
    def fit(
        cls, table: Table, column: int, rows: Selection, missing_words: tuple[str, ...]
    ) -> Self | UnusedColumn:
        values, places = table.distinct(column)
        if any(isinstance(value, complex) for value in values):
            raise ValueError(f"{table.name(column)} holds complex numbers.")
        keys = table.remember((column, tidy_key), lambda: list(map(tidy_key, values)))
        if "+" in keys:  # Then "-" is a sign.
            missing_words = tuple(word for word in missing_words if word != "-")
        found = np.bincount(places[rows], minlength=len(values))
        counts: Counter[Key] = Counter()
        for key, n in zip(keys, found.tolist(), strict=True):
            if n:
                counts[key] = counts.get(key, 0) + n
        n_rows, n_present = counts.total(), counts.total() - counts[None]
        if 1 < max(counts.values()) < n_rows:
            loose = table.remember(
                (column, loose_key), lambda: {key: loose_key(key, missing_words) for key in keys}
            )
            _join_spellings(counts, loose)

        # What an identifier repeats by accident teaches nothing, and would give rows away.
        n_lone = sum(n == 1 for key, n in counts.items() if key is not None)
        least = FEW_ROWS if n_lone >= IDENTIFIER_SHARE * n_present > 0 else 2
        common = _by_count([key for key, n in counts.items() if n >= least], counts)[:MAX_LEVELS]
        n_others = n_rows - (counts[common[0]] if common else 0)
        if not common or n_others <= 1 or n_others <= min(MOST_ODD_ROWS, n_rows // 200):
            return UnusedColumn(was_categorical=True, is_identifier=not common)
        spellings = _usual_spellings(values, keys, found, set(common))
        n_rare = n_rows - sum(counts[key] for key in common)
        rare_share = min(1.0, n_rare / max(n_present, 1))
        return cls(tuple(spellings[key] for key in common), missing_words, rare_share)

    @property
    def is_identifier(self) -> bool:
        return self.rare_share >= IDENTIFIER_SHARE

    @cached_property
    def _exact_rows(self) -> dict[Key, int]:
        return {exact_key(level): row for row, level in enumerate(self.levels, start=1)}

    @cached_property
    def near_rows(self) -> tuple[dict[Key, int], dict[Key, list[int]]]:
        """By tidy key, and by loose key with the commonest level first."""
        tidied: dict[Key, int] = {}
        loose: dict[Key, list[int]] = {}
        for row, level in enumerate(self.levels, start=1):
            tidied.setdefault(key := tidy_key(level), row)
            loose.setdefault(loose_key(key, self.missing_words), []).append(row)
        return tidied, loose

    @cached_property
    def _merged_by_csv(self) -> dict[int, list[Any]]:
        """For the rows of levels such as "01" and "1", all the levels that spell that number."""
        groups = (rows for key, rows in self.near_rows[1].items() if key and len(rows) > 1)
        spelled = ({row: self.levels[row - 1] for row in rows} for rows in groups)
        return {
            row: list(levels.values())
            for levels in spelled
            if all(isinstance(level, str) for level in levels.values())
            for row in levels
        }

    @cached_property
    def _is_text(self) -> bool:
        return any(isinstance(level, str) for level in self.levels)

    def row_of(self, value: Any) -> int:
        if row := self._exact_rows.get(exact_key(value)):
            return row
        tidied, loose = self.near_rows
        key = tidy_key(value)
        return tidied.get(key) or loose.get(loose_key(key, self.missing_words), [0])[0]

    def rows(self, table: Table, column: int, first_row: int) -> NDArray[np.intp]:
        """Each cell's weight row, where the column's own rows start at `first_row`."""
        values, places = table.distinct(column)
        rows = list(map(self.row_of, values))
        if self._is_text and not all(type(value) is str for value in values):
            self._warn_of_merged_levels(table.name(column), values, rows)
        found = np.array([first_row + row for row in rows])[places]
        if table.n_rows > 1 and 0 in rows and np.count_nonzero(found == first_row) > 1:
            self._warn_if_none_match(table.name(column), values, rows)
        return found

    def _warn_of_merged_levels(self, subject: str, values: list[Any], rows: list[int]) -> None:
        for value, row in zip(values, rows, strict=True) if self._merged_by_csv else ():
            if row in self._merged_by_csv and not isinstance(value, str):
                warnings.warn(
                    f"{subject} holds {value!r}, which may stand for any of its levels "
                    f"{self._merged_by_csv[row]} and is read as {self.levels[row - 1]!r}. Give "
                    "the column as text, as pandas.read_csv does with dtype=str.",
                    stacklevel=2,
                )
                return

    def _warn_if_none_match(self, subject: str, values: list[Any], rows: list[int]) -> None:
        matched = (value for value, row in zip(values, rows, strict=True) if row)
        if not all(is_gap(tidy(value), self.missing_words) for value in matched):
            return
        # Where training had many rare levels, a few unseen ones are no news.
        if self.rare_share ** rows.count(0) < UNLIKELY:
            warnings.warn(
                f"{subject} matches none of the levels that it had in training: it holds "
                f"{values[rows.index(0)]!r}, and they are such as {self.levels[0]!r}. These rows "
                "are predicted as for an unseen level. Spell the values as in training.",
                stacklevel=2,
            )


def _by_count(keys: list[Key], counts: Counter[Key]) -> list[Key]:
    """Ordered by content alone, so that neither dtype nor row order can change the model."""
    return sorted(keys, key=lambda key: (-counts[key], key is None, key or ""))


def _join_spellings(counts: Counter[Key], loose: dict[Key, Key]) -> None:
    """Rare spellings count towards the commonest like them. Common ones may truly differ."""
    sizes = Counter(map(loose.__getitem__, counts))
    if len(sizes) == len(counts):
        return
    leaders: dict[Key, Key] = {}
    for key in _by_count([key for key in counts if sizes[loose[key]] > 1], counts):
        leader = leaders.setdefault(loose[key], key)
        if key != leader and not stands_alone(key, counts[key]):
            counts[leader] += counts.pop(key)


def _usual_spellings(
    values: list[Any], keys: list[Key], counts: NDArray[np.intp], wanted: set[Key]
) -> dict[Key, Any]:
    spellings: dict[Key, Any] = {None: None}
    for place in np.argsort(-counts, kind="stable").tolist():
        if keys[place] in wanted:
            spellings.setdefault(keys[place], values[place])
    return spellings


@dataclass(frozen=True, eq=False)
class NumberedColumn(Column):
    """Read both as a level and as a number, for text that may be either: postcodes, or ages.

    A cell that is no number is a level alone.
    """

    number: MeasuredColumn
    levels: CategoricalColumn

    n_numbers = 1

    @property
    def category(self) -> CategoricalColumn:
        return self.levels

    def read_cell(self, value: Any, missing_words: tuple[str, ...]) -> float:
        value = tidy(value)
        try:
            number = nan if is_gap(value, missing_words) else self.number.read_cell(value)
        except Unreadable:
            is_respelled = isinstance(value, str) and is_respelled_number(value)
            if is_respelled and not self.levels.row_of(value):
                raise
            return nan
        return number if isfinite(number) else nan

    def numbers(self, table: Table, column: int, missing_words: tuple[str, ...]) -> NDArray[Any]:
        values, places = table.distinct(column)
        try:
            return table.remember(
                (column, NumberedColumn, self.number),
                lambda: np.array([self.read_cell(value, missing_words) for value in values]),
            )[places]
        except Unreadable as error:
            raise self.number.refusal(table, column, error) from None
