"""Lets the encoder follow the batches: new columns, new levels, and values beyond the old ones."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats
from vmse._table._cells import MISSING_WORDS
from vmse._table._columns import (
    CalendarColumn,
    CategoricalColumn,
    Column,
    DateColumn,
    NumberedColumn,
    UnusedColumn,
)
from vmse._table._columns._calendar import supported_cycles
from vmse._table._columns._categories import FEW_ROWS, IDENTIFIER_SHARE, MAX_LEVELS
from vmse._table._columns._choice import choose_column, is_open, measure_of_levels
from vmse._table._columns._spellings import Key, loose_key, tidy_key
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._table._scales import Scales
from vmse._updating._sketch import Sketch, local_days

N_SLOTS = 2**14  # For the checksums of rare levels. A later one takes an earlier one's place.
COUNT_BITS = 3
SETTLED_ROWS = 256  # Scales from so many rows are kept.


def with_kinds(encoder: Encoder, kinds: dict[int, Column]) -> Encoder:
    """With these columns read otherwise. A number that is new gives no input yet."""
    if not kinds:
        return encoder
    columns = list(encoder.columns)
    for j, kind in kinds.items():
        columns[j] = kind
    new = replace(encoder.reader, columns=tuple(columns))
    if np.array_equal(new.sources, encoder.reader.sources):
        return replace(encoder, reader=new)
    old = {key: number for number, key in enumerate(number_keys(encoder))}
    grown = replace(encoder, reader=new, scales=_idle(len(new.sources), encoder.scales))
    origins = np.array([old.get(key, -1) for key in number_keys(grown)])
    kept = np.flatnonzero(origins >= 0)
    return replace(grown, scales=grown.scales.put(kept, encoder.scales.take(origins[kept])))


def number_keys(encoder: Encoder) -> list[tuple[int, str, int]]:
    """Names for the reader's numbers that last while others come and go."""
    keys = [(j, "", 0) for j in encoder.reader.sources.tolist()]
    for (j, name), numbers in encoder.cycles.items():
        for place, number in enumerate(numbers):
            keys[number] = j, name, place
    return keys


def _idle(n_numbers: int, like: Scales) -> Scales:
    one = Scales.fit(np.zeros((1, 1)), slice(None))
    return replace(one.take(np.zeros(n_numbers, np.intp)), soft_limit=like.soft_limit)


def find_kinds(
    encoder: Encoder,
    table: Table,
    rows: NDArray[np.intp],
    marked: Collection[int],
    unused: Collection[int],
    sightings: NDArray[np.uint32],
) -> tuple[Encoder, NDArray[np.uint32]]:
    """Reads what it can of the `unused` columns, and admits the levels that have recurred."""
    kinds: dict[int, Column] = {}
    for j in unused:
        kind = choose_column(table, j, rows, j in marked)
        if not isinstance(kind, UnusedColumn):
            kinds[j] = kind
    open_columns = [*encoder.categorical, *(j for j in unused if j not in kinds)]
    if open_columns:
        sightings = sightings.copy() if len(sightings) else np.zeros(N_SLOTS, np.uint32)
    for j in open_columns:
        kind = encoder.columns[j]
        if (grown := _grown(kind, table, j, rows, j in marked, sightings)) is not kind:
            kinds[j] = grown
    return with_kinds(encoder, kinds), sightings


def _grown(
    kind: Column,
    table: Table,
    column: int,
    rows: NDArray[np.intp],
    is_marked: bool,
    sightings: NDArray[np.uint32],
) -> Column:
    """With the levels that have recurred and, since few rows cannot tell codes, their numbers."""
    known, (values, places) = kind.category, table.distinct(column)
    new = [
        (value, count)
        for value, count in zip(values, np.bincount(places[rows]).tolist(), strict=False)
        if count and not (known and known.row_of(value))
    ]
    if not new:
        return kind
    number = kind.number if isinstance(kind, NumberedColumn) else None
    if not number and is_open(table, column, is_marked):
        if not known and any(DateColumn.resembles(value) for value, _ in new):
            return kind  # Until a date shows the order of day and month.
        number = measure_of_levels([*(known.levels if known else ()), *(own for own, _ in new)])
    levels = _with_levels(known, new, column, len(rows), sightings)
    if not number or isinstance(number, DateColumn):
        return kind if levels is None else levels
    levels = levels or CategoricalColumn((None,), MISSING_WORDS, 1.0)
    if isinstance(kind, NumberedColumn):
        return kind if levels is known else replace(kind, levels=levels)
    return NumberedColumn(number, replace(levels, rare_share=1.0))  # New values are no news.


def _with_levels(
    kind: CategoricalColumn | None,
    new: list[tuple[Any, int]],
    column: int,
    n_rows: int,
    sightings: NDArray[np.uint32],
) -> CategoricalColumn | None:
    """The `new` values that recur follow the old. `sightings` counts, but cannot spell, others."""
    words = kind.missing_words if kind else MISSING_WORDS
    counts: Counter[Key] = Counter()
    spellings: dict[Key, Any] = {}
    for value, count in new:
        key = loose_key(tidy_key(value), words)
        counts[key] += count
        spellings.setdefault(key, None if key is None else value)
    if kind is None:  # Gaps alone do not tell what the column holds.
        counts.pop(None, 0)
    n_lone = sum(n == 1 for n in counts.values())
    is_identifier = n_lone >= IDENTIFIER_SHARE * n_rows and n_rows >= SETTLED_ROWS
    admitted = []
    for key in sorted(counts, key=repr):
        if is_identifier:  # What it repeats by accident would give rows away.
            is_common = counts[key] >= FEW_ROWS
        else:
            is_common = _sight(sightings, crc32(repr((column, key)).encode()), counts[key]) > 1
        if is_common:
            admitted.append(spellings[key])
    if not (admitted := admitted[: MAX_LEVELS - len(kind.levels if kind else ())]):
        return kind
    if kind is None:
        return CategoricalColumn(tuple(admitted), words, 0.5)
    return replace(kind, levels=(*kind.levels, *admitted))


def _sight(sightings: NDArray[np.uint32], checksum: int, n_rows: int) -> int:
    """The rows that this level has had, as far as they are remembered."""
    slot, most = checksum % len(sightings), 2**COUNT_BITS - 1
    if int(sightings[slot]) >> COUNT_BITS == checksum >> COUNT_BITS:
        n_rows += int(sightings[slot]) & most
    sightings[slot] = checksum & ~most | min(n_rows, most)
    return n_rows


def rescale(
    encoder: Encoder,
    sample: Sketch,
    cells: Sketch,
    most_outside: float,
    constrained: Collection[int],
) -> Encoder:
    """Scales anew the numbers that have outgrown their scales, by a `sample` of all rows.

    `cells` are the batch's own, so that nothing rare in it is missed.
    """
    is_stale = _shares_outside(encoder, sample.reading(encoder)) > most_outside
    kinds: dict[int, Column] = {}
    for j in set(encoder.reader.sources[is_stale].tolist()).difference(constrained):
        if isinstance(kind := encoder.columns[j], DateColumn):
            instants = np.append(
                sample.numbers[:, sample.places(j)], cells.numbers[:, cells.places(j)]
            )
            days = np.unique(local_days(kind, instants[~np.isnan(instants)]))
            own = (
                kind
                if isinstance(kind, CalendarColumn)
                else CalendarColumn(kind.zone, kind.day_first)
            )
            if added := tuple(name for name in supported_cycles(days) if name not in own.cycles):
                kinds[j] = replace(own, cycles=own.cycles + added)
    encoder = with_kinds(encoder, kinds)
    scales, numbers, own_numbers = encoder.scales, sample.reading(encoder), cells.reading(encoder)
    is_idle = scales.knots[:, 0] == scales.knots[:, -1]
    is_stale = ~is_idle & (_shares_outside(encoder, numbers) > most_outside)
    if len(stale := np.flatnonzero(is_stale)):
        ends = [end.reduce(own_numbers) for end in (np.fmin, np.fmax)]
        values = np.vstack([numbers, *ends, scales.knots[:, [0, -1]].T])[:, stale]
        fitted = Scales.fit(values, slice(None))
        varies = np.flatnonzero(fitted.knots[:, 0] < fitted.knots[:, -1])
        scales = scales.put(stale[varies], fitted.take(varies))
    values = np.vstack([numbers, own_numbers])
    if len(woken := np.flatnonzero(is_idle & (np.fmin.reduce(values) < np.fmax.reduce(values)))):
        scales = scales.put(woken, Scales.fit(values[:, woken], slice(None)))
    are_gaps = np.isnan(values)
    has_missing = encoder.scales.has_missing | are_gaps.any(axis=0) & ~are_gaps.all(axis=0)
    scales = replace(scales, has_missing=has_missing)
    return encoder if scales.equals(encoder.scales) else replace(encoder, scales=scales)


def read_alike(old: Encoder, new: Encoder) -> bool:
    pairs = zip(old.reader.kinds.values(), new.reader.kinds.values(), strict=True)
    return (
        old.sparse is new.sparse
        and all(a is b or type(a) is type(b) is UnusedColumn for a, b in pairs)
        and old.scales.equals(new.scales)
    )


def _shares_outside(encoder: Encoder, numbers: Floats) -> Floats:
    least, most = encoder.scales.knots[:, [0, -1]].T
    return ((numbers < least) | (numbers > most)).mean(axis=0)
