"""Which values a target takes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vmse._networks import Floats
from vmse._wild import FEW

COMMON_SHARE = 0.03
DOMINANCE = 3  # Between the ends, a mass has so many times the rows of any other value.


@dataclass(frozen=True)
class Support:
    is_whole: bool
    mass: float  # A value with a probability of its own, such as a cost of 0; or NaN.
    floor: float  # A least value that many rows share; or minus infinity.
    ceiling: float

    def __post_init__(self) -> None:
        if np.isinf(self.mass) or not self.floor <= self.ceiling:
            raise ValueError("A target's range is inconsistent.")

    @classmethod
    def of(cls, y: Floats, may_have_mass: bool) -> Self:
        values, counts = np.unique(y, return_counts=True)
        is_whole = bool((values == values.round()).all() and abs(values).max() < 2**50)
        is_common = counts >= max(FEW, COMMON_SHARE * len(y))
        ends = np.where(is_common[[0, -1]], values[[0, -1]], [-np.inf, np.inf])
        mass = np.nan
        if may_have_mass and is_common.any() and len(y) - counts.max() >= 2:
            is_common[1:-1] &= counts[1:-1] > DOMINANCE * np.sort(counts)[-2]
            mass = values[np.argmax(counts * is_common)] if is_common.any() else mass
        return cls(is_whole, float(mass), *ends.tolist())

    def spread(self, y: Floats, rng: np.random.Generator) -> Floats:
        """Whole numbers, each spread over the values that round to it."""
        if not self.is_whole:
            return y
        return np.where(y == self.mass, y, y + rng.uniform(-0.5, 0.5, len(y)))
