from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from vmse._estimators._base import TableEstimator
from vmse._estimators._rows import Rows
from vmse._losses import SquaredError, TargetScale
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._pickling import public
from vmse._table._targets import read_numbers, read_weights
from vmse._uncertainty import Intervals


@public
class VMSERegressor(RegressorMixin, TableEstimator):
    """A blend of bagged networks for one or several numeric targets, fitted to a raw table.

    Parameters
    ----------
    effort : {"fast", "standard", "thorough"}
        How many recipes to train, and how large and long. Most uses need no other parameter.
    n_estimators : int or "auto"
        Members for each recipe.
    hidden_layer_sizes : sequence of int or "auto"
    nu : float or "auto"
        The weight of the variance of the squared error, relative to the MSE.
    sigma : float, one float a column, or "auto"
        Noise added to numeric inputs, in standard deviations of each column.
    lam : float or "auto"
        The weight of smoothness within that noise.
    learning_rate : float or "auto"
    max_epochs : int or "auto"
        A limit: the out-of-bag loss may stop training sooner.
    bootstrap : bool
        Train members on bootstrap replicates, instead of on all folds but one.
    categorical_features : names, positions or a boolean mask
        Columns to treat as categories although they hold numbers.
    n_jobs : int or None
        Threads, counted as in joblib. It never changes the result.
    random_state : int, NumPy generator or None
    verbose : bool
        Show a progress bar with the out-of-bag loss.

    Attributes
    ----------
    oob_prediction_ : array shaped like y
        From members that did not train on the row; NaN if there is none.
    oob_score_ : float
        Its R squared.
    nu_, sigma_, lam_ : float
        As given, or as chosen out of bag.
    recipes_ : tuple of RecipeReport
        Each recipe's settings, share of the blend, best epoch and learning curve.
    n_estimators_ : int
    categories_ : dict
    """

    _model: Model[TargetScale, Intervals]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Any = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Fit to a NumPy, pandas, Polars or PyArrow table.

        Rows are sampled in proportion to `sample_weight`. Rows that share one of `groups` leave
        the bag together. `X_val` and `y_val`, if given, make the choices that out-of-bag rows
        otherwise make.
        """
        table, table_val = self._read_tables(X, y, X_val, y_val)
        y = read_numbers("y", y, table)
        weights = read_weights("sample_weight", sample_weight, len(y))
        training = Rows(table, y.reshape(len(y), -1), weights, sample_weight)
        counted = training.counted
        loss = SquaredError(training.y[counted], weights[counted])
        validation = None
        if table_val is not None:
            y_val = read_numbers("y_val", y_val, table_val).reshape(table_val.n_rows, -1)
            if y_val.shape[1] != loss.n_targets:
                raise ValueError(f"y_val must have {loss.n_targets} outputs, as y has.")
            weights_val = read_weights("sample_weight_val", sample_weight_val, table_val.n_rows)
            validation = Rows(table_val, y_val, weights_val)

        self._fit(training, validation, groups, loss, Intervals.fit)
        self.oob_prediction_ = self.oob_prediction_.reshape(y.shape)
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...
    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The prediction, shaped like y, and if asked the members' standard deviation about it.

        That spread shows where the model is unsure. It leaves out the noise in y, which
        `predict_interval` includes.
        """
        model = self._fitted
        if not return_std:
            return self._like_y(self._on_rows(X, model.predict))

        def with_spread(examples: Examples, rows: NDArray[np.int32]) -> Floats:
            members = model.ensemble.predict_members(examples, rows)
            mean = model.ensemble.predict(examples, rows)
            variance = np.zeros_like(mean)
            for share, outputs in zip(model.blend.member_shares, members, strict=True):
                variance += share * (outputs - mean) ** 2
            scale = model.calibration
            return np.stack([scale.apply(mean), scale.unit * scale.slope * variance**0.5], axis=1)

        both = self._like_y(self._on_rows(X, with_spread))
        return both[:, 0], both[:, 1]

    def predict_members(self, X: Any) -> Floats:
        """Each member's prediction: like `predict`, with one more leading axis."""
        return self._like_y(self._fitted.calibration.apply(self._member_outputs(X)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Bounds that hold about `coverage` of new targets: (rows, 2), or (rows, outputs, 2)."""
        model = self._fitted
        reach = model.calibration.unit * model.uncertainty.scores.quantile(coverage)

        def bounds(examples: Examples, rows: NDArray[np.int32]) -> Floats:
            outputs = model.ensemble.predict(examples, rows)
            middle = model.calibration.apply(outputs)
            half_width = reach * model.uncertainty.sizes(examples.inputs[rows], outputs)
            ends = np.stack([middle - half_width, middle + half_width], axis=1)
            return model.calibration.bound(ends)

        return np.moveaxis(self._like_y(self._on_rows(X, bounds)), 1, -1)

    def _check_state(self) -> None:
        super()._check_state()
        model, shape = self._model, self.oob_prediction_.shape
        if not (
            isinstance(model.calibration, TargetScale)
            and isinstance(model.uncertainty, Intervals)
            and (shape[1:] or (1,)) == (model.calibration.n_outputs,)
        ):
            raise ValueError("The regressor's parts disagree about its outputs.")

    def _like_y(self, outputs: Floats) -> Floats:
        return outputs[..., 0] if self.oob_prediction_.ndim == 1 else outputs
