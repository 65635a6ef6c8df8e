"""What every learner is given: encoded rows to learn from, and the rows that judge it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._losses import Loss
from vmse._networks import Examples, Floats
from vmse._out_of_bag import mean_where_known
from vmse._table._layout import RowLayout


@dataclass(frozen=True, eq=False)
class Problem:
    layout: RowLayout
    loss: Loss
    training: Examples
    groups: NDArray[np.intp] | None = None
    validation: Examples | None = None

    @property
    def judged(self) -> Examples:
        """The rows that make every choice: the user's validation set, or else the out-of-bag."""
        return self.validation or self.training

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
