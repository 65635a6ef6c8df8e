"""What `explain` returns, and how it is put together."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vmse._inspect._background import guess_summary
from vmse._inspect._shapley import Shapley
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._parallel import Poll, Workers
from vmse._table._encoder import Encoder
from vmse._table._reader import Table

ROWS_A_JOB = 4


@dataclass(frozen=True, eq=False)
class Explanation:
    """Each column's contribution to each row's prediction. `explain` returns it.

    Indexing it with a position, slice or mask selects rows, and keeps their axis.

    Attributes
    ----------
    values : ndarray of shape (rows, columns) or (rows, columns, outputs)
        Summed over the columns and added to `base_values`, they give the prediction.
    base_values : ndarray of shape (rows,) or (rows, outputs)
        The mean prediction for the background.
    data : ndarray of shape (rows, columns)
        The cells of X: floats if all are numbers, and otherwise objects.
    feature_names : list of str
        The columns' names, or else x0, x1 and so on.
    output_names : list or None
        The classes, or the positions of several outputs.
    are_probabilities : bool
        Whether the outputs are classes.

    Examples
    --------
    >>> import vmse
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> vmse.VMSEClassifier("fast").fit(X, y).explain(X[:5]).values.shape
    (5, 4, 3)
    """

    values: Floats
    base_values: Floats
    data: NDArray[Any]
    feature_names: list[str]
    output_names: list[Any] | None
    are_probabilities: bool

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, tuple):
            raise TypeError(
                "An Explanation is indexed by rows alone. Index its values or its to_shap()."
            )
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self, values=self.values[rows], base_values=self.base_values[rows], data=self.data[rows]
        )

    def _for_output(self, output: Any) -> Self:
        """For one class or output, or with None for all."""
        names = self.output_names
        if output is None:
            return self
        if names is None:
            raise ValueError(f"The explanation has one output, so output={output!r} must be None.")
        if output not in names:
            raise ValueError(f"output must be one of {names}; got {output!r}.")
        k = names.index(output)
        values, base_values = self.values[..., k], self.base_values[:, k]
        return replace(self, values=values, base_values=base_values, output_names=None)

    def to_shap(self, output: Any = None) -> Any:
        """Convert for the plots of the `shap` package, which must be installed.

        Parameters
        ----------
        output : class or position, default=None
            Keep only this class or output, as most of those plots need. None keeps all.

        Returns
        -------
        shap.Explanation

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> explanation = vmse.VMSEClassifier("fast").fit(X, y).explain(X[:20])
        >>> import shap  # doctest: +SKIP
        >>> shap.plots.beeswarm(explanation.to_shap(output=2))  # doctest: +SKIP
        """
        import shap

        own = self._for_output(output)
        names = own.output_names and [str(name) for name in own.output_names]
        return shap.Explanation(
            own.values, own.base_values, own.data, feature_names=own.feature_names,
            output_names=names,
        )  # fmt: skip


def explain(
    model: Model[Any, Any],
    table: Table,
    background: Examples | None,
    classes: NDArray[np.bool_] | None,
    n_jobs: int | None,
) -> Explanation:
    """With an axis of outputs, however few there are."""
    if background is None:
        summary = model.summary
        background = Examples.of(guess_summary(model.encoder) if summary is None else summary)
    examples = model.encode(table)
    base = model.on_rows(background, model.predict, n_jobs).mean(axis=0)
    gaps = model.on_rows(examples, model.predict, n_jobs) - base
    shapley = Shapley(model, background, classes)
    values = np.zeros((table.n_rows, table.n_columns, len(base)))

    def fill(_shared: None, poll: Poll, first: int) -> None:
        for row in range(first, min(first + ROWS_A_JOB, table.n_rows)):
            values[row, shapley.used] = shapley.values(examples.inputs[row], gaps[row], poll)

    with Workers(n_jobs, None, local=True) as workers:
        workers.map(partial(fill, first=first) for first in range(0, table.n_rows, ROWS_A_JOB))
    return Explanation(
        values, np.tile(base, (table.n_rows, 1)), _cells(table), column_names(model.encoder),
        list(range(len(base))), classes is not None,
    )  # fmt: skip


def column_names(encoder: Encoder) -> list[str]:
    return [str(name) for name in encoder.names or (f"x{j}" for j in range(encoder.n_columns))]


def _cells(table: Table) -> NDArray[Any]:
    container, columns = table.container, []
    for j in range(table.n_columns):
        cells = container.typed(j)
        if cells is None or cells.dtype.kind not in "iuf":
            cells = container.cells(j)
        # As objects, NumPy's nanoseconds would turn into integers.
        columns.append(
            cells.astype(f"{cells.dtype.kind}8[us]") if cells.dtype.kind in "mM" else cells
        )
    are_numbers = all(cells.dtype.kind in "biuf" for cells in columns)
    return np.stack([cells.astype(float if are_numbers else object) for cells in columns], axis=1)
