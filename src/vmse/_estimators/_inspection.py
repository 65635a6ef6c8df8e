"""The estimators' methods that look into a fitted model."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from sklearn.base import is_classifier

from vmse._inspect._explanation import Explanation, explain
from vmse._inspect._gradient import differentiate
from vmse._model import Model
from vmse._networks import Floats
from vmse._table._names import read_columns


class Inspection:
    n_jobs: int | None
    oob_prediction_: Floats
    classes_: NDArray[Any]

    @property
    def _fitted(self) -> Model[Any, Any]:
        raise NotImplementedError

    def explain(self, X: Any, background: Any = None) -> Explanation:
        """Share each prediction among the columns, by their Shapley values.

        A regressor explains `predict`, and a classifier `predict_proba`.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.
        background : as X, default=None
            The rows to compare with. Beyond a hundred or so, time grows with their number. None
            uses each column's quantiles in training, as if the columns were independent.

        Returns
        -------
        Explanation
            Its `values` are (rows, columns), or (rows, columns, outputs) for classes or a 2-D y.

        Examples
        --------
        >>> import numpy as np, vmse
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = vmse.VMSERegressor("fast").fit(X, y)
        >>> parts = model.explain(X[:3])
        >>> np.allclose(parts.base_values + parts.values.sum(axis=1), model.predict(X[:3]))
        True
        """
        model = self._fitted
        model.encoder.refuse_sparse("explain")
        table = read_columns(self, model.encoder.names, X)
        if background is not None:
            try:
                background = model.encode(read_columns(self, model.encoder.names, background))
            except ValueError as error:
                raise ValueError(f"background cannot be read as an X: {error}") from error
            if not background.n_rows:
                raise ValueError("background needs at least one row.")
        classes = model.calibration.is_trained if is_classifier(self) else None
        found = explain(model, table, background, classes, self.n_jobs)
        if is_classifier(self):
            return replace(found, output_names=self.classes_.tolist())
        return found._for_output(0) if self.oob_prediction_.ndim == 1 else found

    def predict_gradient(self, X: Any) -> Floats:
        """Differentiate the prediction in each column, in the units of X and y.

        A regressor differentiates `predict`, and a classifier `predict_proba`.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.

        Returns
        -------
        ndarray of shape (rows, columns), or (rows, outputs, columns) for classes or a 2-D y
            NaN for categories, dates and missing cells, and 0 for a column that the model never
            reads. Times and durations count seconds.

        Examples
        --------
        >>> import numpy as np, vmse
        >>> X = np.random.default_rng(0).uniform(size=(200, 2))
        >>> model = vmse.VMSERegressor(random_state=0).fit(X, X[:, 0] ** 2 - 3 * X[:, 1])
        >>> model.predict_gradient([[0.5, 0.5]]).round(2)
        array([[ 1., -3.]])
        """
        model = self._fitted
        model.encoder.refuse_sparse("predict_gradient")
        table, shape = read_columns(self, model.encoder.names, X), self.oob_prediction_.shape[1:]
        slopes = differentiate(model, table, shape[0] if shape else 1, self.n_jobs)
        return slopes if shape else slopes[:, 0]
