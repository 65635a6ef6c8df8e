"""What the search is given: encoded rows to learn from, and the rows that judge it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse._estimators._encoding import Inputs
from vmse._estimators._table import Selection
from vmse._networks import Examples, Floats


def residuals(examples: Examples, outputs: NDArray[Any], rows: Selection) -> NDArray[Any]:
    """Outputs minus the targets of `rows`, which for a class label are one-hot."""
    if not examples.has_label:
        return outputs - examples.table[rows, -outputs.shape[1] :]
    errors = outputs.copy()
    errors[np.arange(len(errors)), examples.table[rows, -1].astype(np.intp)] -= 1
    return errors


def row_losses(examples: Examples, outputs: NDArray[Any], rows: Selection) -> Floats:
    """The squared error summed over outputs; for classes, the Brier score."""
    errors = residuals(examples, outputs, rows)
    return np.einsum("rk,rk->r", errors, errors).astype(np.float64)


def mean_where_known(values: Floats, weights: Floats | None) -> float:
    """The weighted mean over the rows that are not NaN."""
    known = ~np.isnan(values)
    if weights is None:
        return float(values[known].mean())
    return float((values[known] * weights[known]).sum() / weights[known].sum())


@dataclass(frozen=True, eq=False)
class Problem:
    inputs: Inputs
    training: Examples  # Numeric targets are standardised.
    n_outputs: int
    groups: NDArray[np.intp] | None = None
    validation: Examples | None = None

    @property
    def judged(self) -> Examples:
        """The rows that make every choice: the user's validation set, or else the out-of-bag."""
        return self.validation or self.training

    @property
    def has_classes(self) -> bool:
        return self.training.has_label

    @cached_property
    def strata(self) -> NDArray[np.int16]:
        """The class, or a coarse first target: folds are balanced on it."""
        first_target = self.training.table[:, -1 if self.has_classes else -self.n_outputs]
        return (first_target if self.has_classes else 8 * first_target.clip(-99, 99)).astype("i2")

    @cached_property
    def prior(self) -> Floats:
        """The best output that ignores the inputs."""
        if not self.has_classes:
            return np.zeros(self.n_outputs)
        totals = np.bincount(self.training.table[:, -1].astype(np.intp), self.training.weights)
        return totals / totals.sum()

    @property
    def prior_loss(self) -> float:
        return float(1 - self.prior @ self.prior) if self.has_classes else self.n_outputs

    @cached_property
    def dense_variances(self) -> Floats:
        sample = self.training.table[:: 1 + self.training.n_rows // 2000, : self.inputs.n_dense]
        return sample.var(axis=0, dtype=np.float64)
