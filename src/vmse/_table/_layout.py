"""What each place in an encoded row holds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Floats


@dataclass(frozen=True, eq=False)
class RowLayout:
    """What training needs to know of an encoded row."""

    sources: NDArray[np.intp]  # The table's column behind each dense input, then each category.
    noise_scales: Floats  # For each dense input, one standard deviation; 0 if it takes no noise.
    hat_levels: NDArray[np.intp]  # For each rank, decreasing.
    category_rows: NDArray[np.intp]  # For each categorical column, its number of weight rows.
    # For each dense input, a key that a number's rank, score and flag share. A date has several.
    numbers: NDArray[np.intp]
    n_sparse: int = 0  # Inputs that are kept beside the row, the most often filled first.

    @property
    def n_dense(self) -> int:
        return len(self.noise_scales)

    @property
    def score_places(self) -> NDArray[np.intp]:
        """Where the standard scores are."""
        n_ranks = len(self.hat_levels)
        return n_ranks + np.flatnonzero(self.noise_scales[n_ranks:])

    @property
    def ranked_scores(self) -> NDArray[np.intp]:
        """For each rank, the place of the same number's score."""
        places = dict(zip(self.numbers[self.score_places], self.score_places, strict=True))
        return np.array([places[key] for key in self.numbers[: len(self.hat_levels)]], np.intp)

    def hat_columns(self, n_levels: int) -> tuple[int, ...]:
        """How many ranks each of the first `n_levels` levels of hats covers."""
        counts = (int((self.hat_levels > level).sum()) for level in range(n_levels))
        return tuple(count for count in counts if count)

    def only(self, columns: Sequence[int]) -> Self:
        """Without the inputs of all other columns."""
        return self.take(np.isin(self.sources, columns))

    def take(self, is_kept: NDArray[np.bool_]) -> Self:
        """With the marked inputs alone."""
        return type(self)(
            self.sources[is_kept],
            self.noise_scales[is_kept[: self.n_dense]],
            self.hat_levels[is_kept[: len(self.hat_levels)]],
            self.category_rows[is_kept[self.n_dense :]],
            self.numbers[is_kept[: self.n_dense]],
            self.n_sparse,
        )

    def with_dense(self, n: int) -> Self:
        """With n more dense inputs, each from a column of its own."""
        new = self.sources.max(initial=-1) + 1 + np.arange(n)
        return replace(
            self,
            sources=np.insert(self.sources, self.n_dense, new),
            noise_scales=np.append(self.noise_scales, [0] * n),
            numbers=np.append(self.numbers, self.numbers.max(initial=-1) + 1 + np.arange(n)),
        )
