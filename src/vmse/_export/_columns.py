"""From the graph's inputs, one for each column, to encoded rows."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from vmse._export import _dates, _levels, _text
from vmse._export._graph import TEXT, Graph, Value, concatenate
from vmse._export._idioms import count_below, pick, refusing, zeros
from vmse._table._columns import (
    CalendarColumn,
    CategoricalColumn,
    Column,
    DateColumn,
    DurationColumn,
    NumberColumn,
    NumberedColumn,
    TimeColumn,
    UntypedColumn,
    UnusedColumn,
)
from vmse._table._containers import EXACT_INTEGERS
from vmse._table._encoder import Encoder
from vmse._table._names import Names
from vmse._table._numeric import NumberReader
from vmse._table._scales import Scales

SECONDS = {
    DateColumn: "Seconds since 1970 in UTC",
    CalendarColumn: "Seconds since 1970 in UTC",
    TimeColumn: "Seconds since midnight",
    DurationColumn: "Seconds",
}


class Input(NamedTuple):
    cells: Value  # (rows, 1)
    kind: Column
    subject: str  # For messages.


def declare_inputs(graph: Graph, names: Names, reader: NumberReader) -> list[Input]:
    """Call it first, while every name is free."""
    texts = list(map(str, names or (f"x{j}" for j in range(len(reader.columns)))))
    if unfit := [text for text, n in Counter(texts).items() if n > 1 or not text]:
        raise ValueError(f"ONNX needs names that are distinct, non-empty text; got {unfit[0]!r}.")
    inputs = []
    for name, kind in zip(texts, reader.columns, strict=True):
        subject = f"Column {name!r}"
        dtype, description = _form(kind, subject)
        description += '; "" if missing.' if dtype == TEXT else "; NaN if missing."
        inputs.append(Input(graph.input(name, dtype, 1, description), kind, subject))
    return inputs


def _form(kind: Column, subject: str) -> tuple[Any, str]:
    """The input's type, and what it holds."""
    if isinstance(kind, UnusedColumn):
        return TEXT if kind.was_categorical else np.float64, "Never read"
    if isinstance(kind, CategoricalColumn | NumberedColumn):
        is_number = isinstance(kind, CategoricalColumn) and _levels.takes_numbers(kind)
        return np.float64 if is_number else TEXT, "A category"
    if isinstance(kind, CalendarColumn) and _dates.takes_text(kind):
        return TEXT, "A date with its offset, such as 2024-01-31T09:30:00+01:00"
    if type(kind) in SECONDS:
        return np.float64, SECONDS[type(kind)]
    if isinstance(kind, NumberColumn) and abs(kind.origin) >= EXACT_INTEGERS:
        if abs(kind.origin) >= 2**63:
            raise ValueError(f"{subject} holds integers beyond 64 bits, which ONNX cannot read.")
        return TEXT, "The digits of an integer that a double would round"
    if isinstance(kind, NumberColumn | UntypedColumn):
        unit = getattr(kind, "unit", "")
        return np.float64, f"A number, without its {unit!r}" if unit else "A number"
    raise ValueError(f"{subject} is a {type(kind).__name__}, which has no form in ONNX.")


def read_numbers(inputs: list[Input], missing_words: tuple[str, ...]) -> Value:
    """As `NumberReader.read`."""
    return concatenate([_numbers(own, missing_words) for own in inputs if own.kind.n_numbers], 1)


def _numbers(own: Input, missing_words: tuple[str, ...]) -> Value:
    cells, kind, subject = own
    if type(kind) in SECONDS and cells.dtype != TEXT:
        cells *= 1e6
        cells = cells if isinstance(kind, DurationColumn) else cells.op("Round")
    if isinstance(kind, CalendarColumn) and kind.cycles:
        return _dates.calendar_numbers(cells.reshape(-1), kind, subject)
    if isinstance(kind, NumberedColumn):
        numbers = _levels.numbered_numbers(cells.reshape(-1), kind, missing_words, subject)
        return numbers.expand_dims(1)
    if not (isinstance(kind, NumberColumn) and kind.origin):
        return cells
    if cells.dtype != TEXT:
        return cells - kind.origin
    is_whole = _text.matches(cells, r"[-+]?\d{1,19}")
    whole = cells.where(is_whole, "0").astype(np.int64)
    # In two parts, so that no difference overflows.
    high, low = (whole / 2**32).astype(np.float64), (whole - whole / 2**32 * 2**32)
    numbers = (high - kind.origin // 2**32) * 2**32 + (low - kind.origin % 2**32).astype(np.float64)
    gaps = "(?i)" + "|".join(map(_text.literal, ("", *missing_words)))
    is_bad = ~(is_whole | _text.matches(cells, gaps))
    return refusing(numbers.where(is_whole, np.nan), is_bad, f"{subject} needs an integer's digits")


def encode(inputs: list[Input], encoder: Encoder, dtype: Any) -> Value:
    """As `Encoder.encode`."""
    parts = []
    if len(encoder.scales.sources):
        numbers = read_numbers(inputs, encoder.reader.missing_words)
        numbers = refusing(numbers, numbers.op("IsInf"), "A column contains infinity")
        parts += _scale(numbers, encoder.scales)
    first_row = 0
    for j, column in encoder.categorical.items():
        rows = _levels.level_rows(inputs[j].cells.reshape(-1), column)
        parts.append((rows + first_row).expand_dims(1))
        first_row += len(column.levels) + 1
    return concatenate([part.astype(dtype) for part in parts or [zeros(inputs[0].cells, 1)]], 1)


def _scale(numbers: Value, scales: Scales) -> list[Value]:
    """In the steps of `scale_columns`, so that it rounds alike."""
    is_missing = numbers.op("IsNaN")
    filled = numbers.like(scales.moments[:, 3]).where(is_missing, numbers)
    ranked, scored, flagged = scales.parts
    parts = []
    if len(ranked):
        values = filled.take(ranked, 1)
        knots, ranks = scales.knots[ranked].T, scales.ranks[ranked].T
        at = count_below(knots[1:-1], values)
        gaps = np.diff(0.5 * knots, axis=0)
        gap = pick(np.where(gaps > 0, gaps, 1), at)
        part = (values * 0.5 - pick(0.5 * knots, at)).at_least(0).at_most(gap) / gap
        parts.append(pick(ranks, at) + part * pick(np.diff(ranks, axis=0) * (gaps > 0), at))
    if len(scored):
        unit, middle, spread, _, least, most = scales.moments[scored].T
        scores = ((filled.take(scored, 1) / unit - middle) / spread).clip(-1e9, 1e9)
        beyond = scores - scores.at_least(least).at_most(most)
        bend = (beyond * scales.soft_limit**-2 * beyond + 1).op("Sqrt")
        parts.append(scores + (beyond / bend - beyond))
    return [*parts, is_missing.take(flagged, 1)] if len(flagged) else parts
