"""Rows that take some columns from the explained row, and the rest from a background row."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vmse._inspect._designs import Design
from vmse._networks import Examples, Floats, Networks, Singles


@dataclass(frozen=True, eq=False, kw_only=True)
class Mixtures(Examples):
    """For each start, the design's coalitions and then their opposites. Predict all at once.

    Any predictor can read them as `inputs`. Networks and smoothers have quicker ways.
    """

    are_chained: ClassVar[bool] = True

    ends: Examples  # The starts, and then the row whose columns a coalition takes.
    columns: NDArray[np.int32]  # The column behind each input, numbered from 0.
    design: Design
    orders: NDArray[np.int32]  # (starts, places): the column in each of the design's places.
    _sums: dict[Networks, Singles] = field(default_factory=dict)

    @classmethod
    def draw(cls, ends: Examples, columns: NDArray[np.int32], design: Design, seed: int) -> Self:
        orders = np.tile(np.arange(design.n_columns, dtype=np.int32), (ends.n_rows - 1, 1))
        orders = np.random.default_rng(seed).permuted(orders, axis=1)
        n_rows = 2 * len(orders) * design.n_pairs
        return cls(ends.values, n_rows, ends=ends, columns=columns, design=design, orders=orders)

    @property
    def rows(self) -> NDArray[np.int32]:
        return np.arange(self.n_rows, dtype=np.int32)

    @cached_property
    def inputs(self) -> NDArray[Any]:
        return self.measure(np.asarray, np.arange(len(self.columns)), self.rows)

    def measure(
        self, function: Callable[..., Floats], places: NDArray[np.integer], rows: NDArray[np.int32]
    ) -> Floats:
        ends = function(self.ends.inputs)
        held = self.design.holds(self.orders.argsort()[:, self.columns[places]]).swapaxes(0, 1)
        mixed = np.where(np.stack([held, ~held], axis=1), ends[-1], ends[:-1, None, None])
        return mixed.reshape(len(rows), len(places))

    def add_outputs_of(
        self, networks: Networks, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        if len(out) > 1:
            networks.add_outputs(Examples.of(self.inputs), rows, share, out)
            return
        if networks not in self._sums:
            walker = networks.walker(self.ends, self.columns, self.design)
            self._sums[networks] = walker.sum_members(self.orders).reshape(-1, self.n_rows)
        np.add(out[0].T, share * self._sums[networks], out=out[0].T)

    def credit(self, values: Floats) -> Floats:
        """From a value for each row to the columns' credits: (starts, columns, outputs)."""
        sides = values.reshape(len(self.orders), 2, self.design.n_pairs, -1)
        by_place = self.design.credit(sides[:, 0] - sides[:, 1])
        credits = np.empty_like(by_place)
        credits[np.arange(len(credits))[:, None], self.orders] = by_place
        return credits
