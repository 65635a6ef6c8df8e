"""Finds a category's weight row, and the number in a column that is read as both.

The tables of spellings are filled by asking the column itself, so the graph cannot disagree with
it about a spelling that it knows.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from math import nan
from typing import Any

import numpy as np

from vmse._export import _text
from vmse._export._graph import TEXT, Value
from vmse._export._idioms import NOT_FOUND, amend, look_up, refusing
from vmse._table._cells import TRUTH_WORDS, is_number, plain_number, tidy
from vmse._table._columns import CategoricalColumn, NumberColumn, NumberedColumn
from vmse._table._columns._spellings import exact_key, loose_key, tidy_key
from vmse._table._containers import EXACT_INTEGERS

MOST_WORDS = 12  # Later words' spaces must be as in training.
MOST_GROUPS = 6  # Of thousands.
UNIT_FORMS = ("{}1", "-{}1", "1{}", "-1{}", "1 {}", "-1 {}")


def takes_numbers(column: CategoricalColumn) -> bool:
    """Whether a double can stand for each level."""
    present = [level for level in column.levels if level is not None]
    return bool(present) and all(is_number(x) and abs(x) < EXACT_INTEGERS for x in present)


def level_rows(cells: Value, column: CategoricalColumn) -> Value:
    if cells.dtype != TEXT:
        numbers = _with_singles(float(level) for level in column.levels if level is not None)
        rows = look_up(cells, {number: column.row_of(number) for number in numbers}, 0)
        return rows.where(~cells.op("IsNaN"), column.row_of(None))
    spellings = _spellings(column)
    rows = look_up(cells, {text: column.row_of(text) for text in spellings})
    return amend(rows, rows < 0, lambda places: _near_rows(cells[places], column, spellings))


def _spellings(column: CategoricalColumn) -> list[str]:
    """How each level is written as text. The empty text is a missing value."""

    def spell(level: Any) -> Iterator[Any]:
        yield from (exact_key(level), str(level))
        if isinstance(level, bytes):
            yield tidy(level)
        if hasattr(level, "isoformat"):
            yield level.isoformat()

    texts = (text for level in column.levels if level is not None for text in spell(level))
    # UTF-8 has no form for a lone surrogate.
    return [text for text in dict.fromkeys(["", *texts]) if not re.search("[\ud800-\udfff]", text)]


def _with_singles(numbers: Iterable[float]) -> list[float]:
    """Also as a column of float32 holds them."""
    doubles = np.fromiter(numbers, float)
    return np.union1d(doubles, doubles.astype(np.float32)).tolist()


def _near_rows(cells: Value, column: CategoricalColumn, spellings: list[str]) -> Value:
    """As the column does: without stray spaces, then without case, and then as a number."""
    forms = (unicodedata.normalize(form, text) for text in spellings for form in ("NFC", "NFD"))
    texts = list(dict.fromkeys([*map(tidy, spellings), *(" ".join(x.split()) for x in forms)]))
    tidied = _text.tidy(cells, min(max(text.count(" ") for text in texts) + 1, MOST_WORDS))
    rows = look_up(tidied, {text: column.row_of(f" {text} ") for text in texts})

    commonest = {key: own[0] for key, own in column.near_rows[1].items()}

    def loose_row(text: str) -> int:
        return commonest.get(loose_key(tidy_key(text), column.missing_words), 0)

    cases = (case for text in texts for case in (text, text.lower(), text.upper(), text.title()))
    folded = {x.encode().lower().decode(): loose_row(x) for x in (*cases, *column.missing_words)}
    folded |= {word: column.row_of(f" {word} ") for word in TRUTH_WORDS}
    rows = rows.where(rows > NOT_FOUND, look_up(_text.lower(tidied), folded))

    read = (plain_number(key) for key in commonest if key)
    numbers = _with_singles(x for x in read if x is not None and abs(x) < EXACT_INTEGERS)
    if not numbers:
        return rows.at_least(0)
    by_number = look_up(_text.read_number(tidied), {x: loose_row(repr(x)) for x in numbers}, 0)
    return rows.where(rows > NOT_FOUND, by_number)


def numbered_numbers(
    cells: Value, column: NumberedColumn, missing_words: tuple[str, ...], subject: str
) -> Value:
    """NaN for a word."""
    texts = [text for text in _spellings(column.levels) if not text or column.levels.row_of(text)]
    texts = list(dict.fromkeys([*texts, "True", "true", "TRUE", "False", "false", "FALSE"]))
    places = look_up(cells, {text: place for place, text in enumerate(texts)})
    known = cells.graph.constant([*(column.read_cell(x, missing_words) for x in texts), nan])
    return amend(
        known[places],
        places < 0,
        lambda others: _new_numbers(_text.tidy(cells[others], 3), column, texts, subject),
    )


def _new_numbers(cells: Value, column: NumberedColumn, texts: list[str], subject: str) -> Value:
    kind = column.number
    if kind == NumberColumn():
        numbers = _text.read_number(cells)
        # As in vmse, $5 or 1,200 is taken neither for a number nor for a word.
        doubtful = r"[-+]?(\p{Sc} ?\d[\d.,]*|\d[\d.,]* ?[%\p{Sc}]|\d+(,\d+)+(\.\d+)?)"
    elif isinstance(kind, NumberColumn):
        numbers, doubtful = _read_amounts(cells, kind, texts), r".*\d.*"
    else:
        is_clock, doubtful = _text.matches(cells, _text.CLOCK), r".*\d.*"
        numbers = _text.read_clock(cells.where(is_clock, "0:0")).where(is_clock, nan)
    is_bad = numbers.op("IsNaN") & _text.matches(cells, doubtful)
    return refusing(numbers, is_bad, f"{subject} holds a new value that is not written as others")


def _read_amounts(cells: Value, kind: NumberColumn, texts: list[str]) -> Value:
    """NaN unless its marks, and the text around its digits, are as in a level or the unit."""
    point, gap = _text.literal(kind.decimal), _text.literal(kind.thousands)
    digits = rf"(\d{{1,18}}|[1-9]\d?\d?({gap}\d{{3}}){{1,5}})({point}\d{{1,18}})?"
    texts = [*texts, *(form.format(kind.unit) for form in UNIT_FORMS)]
    shapes = (re.fullmatch(r"(\D*)\d(?:[\d.,' ]*\d)?(\D*)", tidy(text)) for text in texts)
    numbers = cells.graph.constant(nan).op("Expand", cells.n_rows)
    for before, after in dict.fromkeys(shape.groups() for shape in shapes if shape):
        try:
            sign = kind.read_cell(f"{before}1{after}")
        except ValueError:
            continue
        if abs(sign) == 1:
            is_like = _text.matches(cells, _text.literal(before) + digits + _text.literal(after))
            bare = cells.where(is_like, f"{before}1{after}")
            for old, most in (before, 1), (kind.thousands, MOST_GROUPS):
                bare = _text.replace(bare, old, "", most) if old else bare
            if rest := after.replace(kind.thousands, ""):
                bare = _text.split(bare, rest, 2)[0][0]
            found = _text.read_number(_text.replace(bare, kind.decimal, "."))
            numbers = (found * sign).where(is_like, numbers)
    return numbers
