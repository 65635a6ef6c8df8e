"""Rows that are reached from background rows by swapping in another row's columns, one by one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Networks


@dataclass(frozen=True, eq=False)
class Route:
    """For each walk, the column that each step swaps in, or back out. It ends where it began."""

    swaps: NDArray[np.int32]  # (walks, steps)
    n_columns: int

    @classmethod
    def round_trips(cls, n_walks: int, n_columns: int, seed: int) -> Self:
        """In and then out in one random order, which shares out any pair's effect exactly."""
        orders = np.tile(np.arange(n_columns, dtype=np.int32), (n_walks, 1))
        return cls(np.tile(np.random.default_rng(seed).permuted(orders, axis=1), 2), n_columns)

    @classmethod
    def tours(cls, n_walks: int, n_columns: int) -> Self:
        """Through every subset of the columns, as a Gray code."""
        codes = gray_codes(n_columns)
        swaps = np.frexp(codes ^ np.roll(codes, -1))[1] - 1
        return cls(np.tile(swaps.astype(np.int32), (n_walks, 1)), n_columns)

    def are_swapped(self, columns: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Before each step: (walks, steps, these columns)."""
        is_next = self.swaps[..., None] == columns
        return np.logical_xor.accumulate(is_next, axis=1) ^ is_next


def gray_codes(n_columns: int) -> NDArray[np.int64]:
    numbers = np.arange(2**n_columns, dtype=np.int64)
    return numbers ^ numbers >> 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Walks(Examples):
    """The row before each step of each walk. Predict all of them at once.

    Any predictor can read them as `inputs`. Networks and smoothers follow the swaps instead.
    """

    are_chained: ClassVar[bool] = True

    ends: Examples  # Where each walk starts, and then the row whose columns are swapped in.
    columns: NDArray[np.int32]  # The column behind each input, numbered as in `route`.
    route: Route
    _sums: dict[Networks, Floats] = field(default_factory=dict)

    @classmethod
    def along(cls, route: Route, ends: Examples, columns: NDArray[np.int32]) -> Self:
        return cls(ends.values, route.swaps.size, ends=ends, columns=columns, route=route)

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
        mixed = np.where(self.route.are_swapped(self.columns[places]), ends[-1], ends[:-1, None])
        return mixed.reshape(len(rows), -1)

    def add_outputs_of(
        self, networks: Networks, rows: NDArray[np.int32], share: float, out: Floats
    ) -> None:
        if len(out) == 1:
            out += share * self.sum_of_members(networks)
        else:
            self._follow(networks, share, out)

    def sum_of_members(self, networks: Networks) -> Floats:
        if networks not in self._sums:
            out = np.zeros((1, self.n_rows, networks.architecture.n_outputs))
            self._follow(networks, 1.0, out)
            self._sums[networks] = out[0]
        return self._sums[networks]

    def _follow(self, networks: Networks, share: float, out: Floats) -> None:
        swaps = self.route.swaps
        networks.walker(self.ends, self.columns, swaps.shape[1]).add_outputs(swaps, share, out)
