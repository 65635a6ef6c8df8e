"""A smoother's random frequencies, as a seed and a few small tables.

Files hold these in place of the frequencies, so what `frequencies` computes is part of the file
format and may never change. It uses no generator or function of NumPy's that a release or a
platform could alter: only integers, sums that are exact, and single rounded products.
"""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats

LARGEST_INTEGER = 2**15 - 1
MOST_QUANTILES, N_SCALES = 4096, 256
MOST_CELLS = 2**26


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Each coordinate deals the same `quantiles` to the features, in an order of its own."""

    seed: int
    n_features: int
    quantiles: NDArray[np.int16] = field(repr=False)
    mix: NDArray[np.int16] = field(repr=False)  # (coordinates, coordinates), applied to the draws.
    gains: Floats  # For each coordinate, after the mix.
    scales: Floats = field(repr=False)  # For each of as many equal runs of features.
    # (picks, coordinates), cumulative. With any picks, a feature keeps only the draws they choose.
    chances: Floats = field(repr=False)

    def __post_init__(self) -> None:
        n = self.gains.size
        if not (
            0 <= self.seed < 2**64
            and self.n_features > 0
            and self.quantiles.shape == (min(self.n_features, MOST_QUANTILES),)
            and self.scales.shape in [(1,), (N_SCALES,)]
            and (self.mix.shape, self.gains.shape, self.chances.shape[1:]) == ((n, n), (n,), (n,))
            and (n + 1 + len(self.chances)) * self.n_features <= MOST_CELLS
        ):
            raise ValueError("The smoother's spectrum is inconsistent.")

    @classmethod
    def of(
        cls,
        seed: int,
        n_features: int,
        quantiles: Floats,
        mix: Floats,
        scales: Floats | None = None,
        chances: Floats | None = None,
    ) -> Self:
        """Rounds the quantiles, and each row of the mix, to 16 bits."""
        step = np.abs(quantiles).max() / LARGEST_INTEGER
        steps = np.abs(mix).max(axis=1, initial=1e-200) / LARGEST_INTEGER
        return cls(
            seed,
            n_features,
            np.rint(quantiles / step).astype(np.int16),
            np.rint(mix / steps[:, None]).astype(np.int16),
            step * steps,
            np.ones(1) if scales is None else scales,
            np.zeros((0, len(mix))) if chances is None else chances.cumsum(axis=1),
        )

    def spread(self, table: NDArray[Any]) -> NDArray[Any]:
        """The table's entries in equal runs, one entry for each feature."""
        middles = 2 * np.arange(self.n_features, dtype=np.int64) + 1
        return table[middles * len(table) // (2 * self.n_features)]

    def frequencies(self) -> Floats:
        """(coordinates + 1, features); the last row has the phases."""
        n, features = len(self.gains), np.arange(self.n_features)
        bits = _splitmix(self.seed, (n + 1 + len(self.chances), self.n_features))
        # Sorting by the high bits shuffles the quantiles in the low ones.
        keys = bits[:n] << np.uint64(16) | self.spread(self.quantiles).view(np.uint16)
        draws = np.sort(keys).astype(np.uint16).view(np.int16).astype(np.float64)
        phases, *picks = (bits[n:] >> np.uint64(11)) * 2.0**-53
        if picks:
            is_kept = np.zeros((n + 1, self.n_features), bool)  # The last row is for no choice.
            for chances, pick in zip(self.chances, picks, strict=True):
                is_kept[np.searchsorted(chances, pick, "right"), features] = True
            draws *= is_kept[:n]
        # Whole numbers below 2**53 add exactly in any order, and + 0 makes every zero positive.
        mixed = self.mix.astype(np.float64) @ draws + 0.0
        return np.vstack([mixed * self.gains[:, None] * self.spread(self.scales), phases])


def _splitmix(seed: int, shape: tuple[int, int]) -> NDArray[np.uint64]:
    """The first numbers of the generator SplitMix64."""
    z = np.arange(1, shape[0] * shape[1] + 1, dtype=np.uint64)
    z *= np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64(seed)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    return z.reshape(shape)
