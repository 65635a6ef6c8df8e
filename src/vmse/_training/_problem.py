"""What every learner is given: encoded rows to learn from, and the rows that judge it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._losses import Loss
from vmse._networks import Examples, Floats
from vmse._out_of_bag import mean_where_known
from vmse._sgd import Counts
from vmse._table._layout import RowLayout
from vmse._table._reader import Selection

# More rows than these would change no choice.
JUDGED_CELLS = 1_000_000
JUDGED_ROWS = (1000, 100_000)


@dataclass(frozen=True, eq=False)
class Problem:
    layout: RowLayout
    loss: Loss
    training: Examples
    groups: NDArray[np.intp] | None = None
    validation: Examples | None = None
    directions: Mapping[int, int] = field(default_factory=dict)  # 1 or -1, by constrained column.
    output_signs: tuple[int, ...] = ()  # How outputs follow those, if not as the loss says.

    @cached_property
    def judged_rows(self) -> Selection:
        """Of the validation set, or else of the training rows."""
        n_rows = (self.validation or self.training).n_rows
        most = np.clip(JUDGED_CELLS // self.loss.n_outputs, *JUDGED_ROWS)
        if n_rows <= most:
            return slice(None)
        return np.sort(np.random.default_rng(0).choice(n_rows, most, replace=False))

    @cached_property
    def judged(self) -> Examples:
        """The rows that make every choice: the user's validation set, or else the out-of-bag."""
        examples = self.validation or self.training
        return examples if isinstance(self.judged_rows, slice) else examples.take(self.judged_rows)

    def unseen(self, counts: Counts) -> NDArray[np.bool_]:
        """Which judged rows each member has not trained on."""
        if self.validation:
            return np.ones((len(counts), self.judged.n_rows), bool)
        return counts[:, self.judged_rows] == 0

    def groups_of(self, rows: NDArray[np.intp]) -> NDArray[np.intp] | None:
        """Numbered from 0, without gaps."""
        return None if self.groups is None else np.unique(self.groups[rows], return_inverse=True)[1]

    def judge(self, outputs: NDArray[Any]) -> float:
        """The mean loss of outputs for the judged rows."""
        losses = self.loss.row_losses(outputs, self.judged.targets)
        return mean_where_known(losses, self.judged.weights)

    @cached_property
    def strata(self) -> NDArray[np.int16]:
        return self.loss.strata(self.training.targets)

    @cached_property
    def dense_variances(self) -> Floats:
        sample = self.training.table[:: 1 + self.training.n_rows // 2000, : self.layout.n_dense]
        return sample.var(axis=0, dtype=np.float64)
