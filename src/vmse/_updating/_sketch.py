"""Cells like those of the earlier rows. They place the scales, and stand in for those rows.

Each column is shuffled by itself within groups of similar rows, so that no row stays whole.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Singles
from vmse._table._columns import CalendarColumn, Column, DateColumn, NumberedColumn
from vmse._table._columns._calendar import CYCLES, DAY, zone_offsets
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._table._scaling import KNOTS
from vmse._updating._neighbours import GROUP_ROWS, group_rows

MOST_CELLS, ROWS = 2**15, (128, 1024)


@dataclass(frozen=True, eq=False)
class Sketch:
    """Cells of X as they are before any scale: a batch's own, or made-up ones."""

    columns: NDArray[np.int64]  # Of X.
    numbers: Floats  # (rows, columns). A date has its instant, and NaN is missing or none.
    levels: NDArray[np.int32]  # As `numbers`. 0 is rare, or none.

    def __post_init__(self) -> None:
        if not (
            self.numbers.shape == self.levels.shape == (len(self.numbers), *self.columns.shape)
            and self.levels.ndim == 2
            and self.levels.min(initial=0) >= 0
        ):
            raise ValueError("The sketch of earlier rows is inconsistent.")

    def __len__(self) -> int:
        return len(self.numbers)

    def suits(self, encoder: Encoder) -> bool:
        sizes = [len(kind.levels) for kind in encoder.categorical.values()]
        return bool(
            len(self)
            and np.isin([*encoder.reader.sources, *encoder.categorical], self.columns).all()
            and (self.levels[:, self.places(list(encoder.categorical))] <= sizes).all()
        )

    @classmethod
    def read(cls, encoder: Encoder, table: Table, columns: NDArray[np.int64]) -> Self:
        shape = table.n_rows, len(columns)
        cells = cls(columns, np.full(shape, np.nan), np.zeros(shape, np.int32))
        read, firsts = np.unique(encoder.reader.sources, return_index=True)
        cells.numbers[:, cells.places(read)] = encoder.reader.read(table)[:, firsts]
        if (is_infinite := np.isinf(cells.numbers).any(axis=0)).any():
            raise table.infinity_in(columns[is_infinite.argmax()])
        for j, kind in encoder.categorical.items():
            cells.levels[:, cells.places(j)] = kind.rows(table, j, 0)
        return cells

    @classmethod
    def blank(cls, columns: NDArray[np.int64]) -> Self:
        shape = int(np.clip(MOST_CELLS // max(len(columns), 1), *ROWS)), len(columns)
        return cls(columns, np.full(shape, np.nan), np.zeros(shape, np.int32))

    @classmethod
    def guess(
        cls,
        encoder: Encoder,
        summary: Singles,
        columns: NDArray[np.int64],
        rng: np.random.Generator,
    ) -> Self:
        """From what a fit keeps, which tells nothing of how columns go together."""
        cells, layout, scales = cls.blank(columns), encoder.layout, encoder.scales
        for j, number in zip(*np.unique(encoder.reader.sources, return_index=True), strict=True):
            own = summary[rng.integers(len(summary), size=len(cells))]
            knots = np.unique(scales.knots[number])
            places = np.flatnonzero(scales.sources == number)
            values = np.full(len(cells), knots[0])
            if len(knots) == KNOTS:
                values = _between(knots, rng.uniform(0, KNOTS - 1, len(cells)))
            elif len(knots) > 1:
                unit, mean, deviation = scales.moments[number, :3]
                scores = own[:, places[-1 - scales.has_missing[number]]]
                nearest = np.interp(scores, (knots / unit - mean) / deviation, range(len(knots)))
                values = knots[nearest.round().astype(np.intp)]
            if scales.has_missing[number]:
                values[own[:, places[-1]] > 0] = np.nan
            cells.numbers[:, cells.places(j)] = values
        codes = summary[:, layout.n_dense :] - (
            np.cumsum(layout.category_rows) - layout.category_rows
        )
        codes = rng.permuted(np.resize(codes, (len(cells), codes.shape[1])), axis=0)
        cells.levels[:, cells.places(list(encoder.categorical))] = codes
        return cells

    def places(self, columns: object) -> NDArray[np.intp]:
        return np.searchsorted(self.columns, np.asarray(columns, np.int64))

    def take(self, rows: NDArray[np.intp] | slice) -> Self:
        return replace(self, numbers=self.numbers[rows], levels=self.levels[rows])

    def join(self, other: Self) -> Self:
        numbers, levels = (self.numbers, other.numbers), (self.levels, other.levels)
        return replace(self, numbers=np.vstack(numbers), levels=np.vstack(levels))

    def filled(self, cells: Self, columns: list[int], vary: bool, rng: np.random.Generator) -> Self:
        """With numbers like those of `cells` in those of these columns that had none.

        Unless they may `vary`, they were left out for being constant.
        """
        places = self.places(columns)
        was_blank, is_blank = (
            np.isnan(own.numbers[:, places]).all(axis=0) for own in (self, cells)
        )
        if not len(places := places[was_blank & ~is_blank]):
            return self
        numbers, new = self.numbers.copy(), cells.numbers[:, places]
        drawn = rng.permuted(np.resize(new, (len(self), len(places))), axis=0)
        numbers[:, places] = drawn if vary else np.nanquantile(new, 0.5, axis=0, method="lower")
        return replace(self, numbers=numbers)

    def numbered(self, old: Encoder, new: Encoder) -> Self:
        """With the numbers that levels spell, in the columns that were levels alone."""
        numbers, words = self.numbers, new.reader.missing_words
        for j in old.categorical:
            if isinstance(kind := new.columns[j], NumberedColumn) and not old.columns[j].n_numbers:
                spelled = [kind.read_cell(level, words) for level in (None, *kind.levels.levels)]
                numbers, place = numbers.copy(), self.places(j)
                numbers[:, place] = np.take(spelled, self.levels[:, place])
        return replace(self, numbers=numbers)

    def reading(self, encoder: Encoder) -> Floats:
        """As the encoder's reader would give it."""
        sources = encoder.reader.sources
        numbers = self.numbers[:, self.places(sources)]
        for j in {column for column, _ in encoder.cycles}:
            numbers[:, sources == j] = numbers_of(
                encoder.columns[j], self.numbers[:, self.places(j)]
            )
        return numbers

    def encode(self, encoder: Encoder) -> Examples:
        """A level that this encoder has not met is rare."""
        layout = encoder.layout
        examples = Examples.zeros(len(self), len(layout.sources))
        encoder.scales.write(self.reading(encoder), examples.values)
        levels, sizes = self.levels[:, self.places(list(encoder.categorical))], layout.category_rows
        examples.inputs[:, layout.n_dense :] = levels * (levels < sizes) + np.cumsum(sizes) - sizes
        return examples

    def with_batch(
        self,
        cells: Self,
        points: Singles,
        weights: Floats,
        share: float,
        rng: np.random.Generator,
    ) -> Self:
        """With this share of its rows made from `cells`, which are alike if their `points` are."""
        n_new = min(int(share * len(self) + rng.random()), len(self))
        if not n_new:
            return self
        columns = np.arange(len(self.columns))
        if len(cells) >= GROUP_ROWS:
            sample = rng.permutation(len(cells))[: max(4 * n_new, GROUP_ROWS)]
            groups = sample[group_rows(points[sample], rng)]
            totals = weights[groups].sum(axis=1)
            groups = groups[rng.choice(len(groups), n_new, p=totals / totals.sum())]
            # A made-up row takes each column from another row of its group.
            sources = rng.permuted(groups, axis=1)[:, rng.permutation(columns) % groups.shape[1]]
            places = rng.permutation(len(self))[:n_new, None]
        else:  # Too few to hide among each other, so each cell goes to a place of its own.
            sources = rng.integers(len(cells), size=(n_new, len(columns)))
            every = np.tile(np.arange(len(self))[:, None], len(columns))
            places = rng.permuted(every, axis=0)[:n_new]
        numbers, levels = self.numbers.copy(), self.levels.copy()
        numbers[places, columns] = cells.numbers[sources, columns]
        levels[places, columns] = cells.levels[sources, columns]
        return replace(self, numbers=numbers, levels=levels)


def numbers_of(kind: Column, firsts: Floats) -> Floats:
    """All of a column's numbers, (rows, numbers), from the first."""
    if not isinstance(kind, CalendarColumn):
        return firsts[:, None]
    parts = (part for name in kind.cycles for part in CYCLES[name][1](local_days(kind, firsts)))
    return np.column_stack([firsts, *parts]) + 0 * firsts[:, None]


def local_days(kind: DateColumn, instants: Floats) -> Floats:
    return np.nan_to_num(instants + zone_offsets(kind.tzinfo, instants)) / DAY


def _between(knots: Floats, places: Floats) -> Floats:
    """Whole numbers, or days, stay whole."""
    values = np.interp(places, range(len(knots)), knots / 2) * 2
    if (knots % 1).any() or np.abs(knots).max() >= 2**53:
        return values
    step = np.gcd.reduce(np.diff(knots).astype(np.int64))
    return knots[0] + np.round((values - knots[0]) / step) * step
