from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import Tags, check_array

from vmse._estimators._base import Rows, TableEstimator, check_length, check_weights
from vmse._estimators._calibration import TargetScale
from vmse._estimators._conformal import NoiseModel, Scores
from vmse._estimators._table import Table
from vmse._networks import Examples, Floats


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

    scale_: TargetScale
    noise_: NoiseModel | None
    scores_: Scores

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
        table = self._read_training(X, y)
        y = _check_targets("y", y, table)
        targets = y.reshape(len(y), -1)
        training = Rows(table, targets, check_weights("sample_weight", sample_weight, len(y)))
        counted = training.counted
        scale = TargetScale.fit(targets[counted], training.weights[counted])
        training = training._replace(targets=scale.standardise(targets))
        validation = None
        if (table_val := self._read_validation(X_val, y_val, table)) is not None:
            targets_val = _check_targets("y_val", y_val, table_val).reshape(table_val.n_rows, -1)
            if targets_val.shape[1] != targets.shape[1]:
                raise ValueError(f"y_val must have {targets.shape[1]} outputs, as y has.")
            weights_val = check_weights("sample_weight_val", sample_weight_val, table_val.n_rows)
            validation = Rows(table_val, scale.standardise(targets_val), weights_val)

        fit = self._train(training, validation, groups)
        corrected = scale.corrected(fit.problem.judged, fit.outcome.judged_outputs)
        oob_prediction = corrected.apply(fit.oob_outputs)
        errors = (targets / scale.unit - oob_prediction / scale.unit)[counted]
        noise, sizes = NoiseModel.fit(
            fit.problem, fit.outcome.oob_outputs, np.abs(errors), fit.spare_seeds
        )
        scores = Scores.of(np.abs(errors) / sizes, fit.problem.training.weights)
        score = _r_squared(targets[counted] / scale.unit, errors, training.weights[counted])

        self._adopt(fit, table)
        self.scale_, self.noise_, self.scores_ = corrected, noise, scores
        self.oob_prediction_, self.oob_score_ = oob_prediction.reshape(y.shape), score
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
        self._check_fitted()
        if not return_std:
            return self._like_y(self.scale_.apply(self._on_rows(X, self.ensemble_.predict)))

        def with_spread(examples: Examples, rows: NDArray[np.int32]) -> Floats:
            members = self.ensemble_.predict_members(examples, rows)
            mean = self.ensemble_.predict(examples, rows)
            variance = np.zeros_like(mean)
            for share, outputs in zip(self.ensemble_.member_shares, members, strict=True):
                variance += share * (outputs - mean) ** 2
            spread = self.scale_.unit * self.scale_.slope * np.sqrt(variance)
            return np.stack([self.scale_.apply(mean), spread], axis=1)

        both = self._like_y(self._on_rows(X, with_spread))
        return both[:, 0], both[:, 1]

    def predict_members(self, X: Any) -> Floats:
        """Each member's prediction: like `predict`, with one more leading axis."""
        return self._like_y(self.scale_.apply(self._member_outputs(X)))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Bounds that hold about `coverage` of new targets: (rows, 2), or (rows, outputs, 2)."""
        self._check_fitted()
        reach = self.scale_.unit * self.scores_.quantile(coverage)

        def bounds(examples: Examples, rows: NDArray[np.int32]) -> Floats:
            outputs = self.ensemble_.predict(examples, rows)
            middle = self.scale_.apply(outputs)
            half_width = reach
            if self.noise_ is not None:
                half_width = reach * self.noise_.predict(examples.table[rows], outputs)
            return np.stack([middle - half_width, middle + half_width], axis=1)

        return np.moveaxis(self._like_y(self._on_rows(X, bounds)), 1, -1)

    def _check_state(self) -> None:
        n_outputs = len(self.scale_.unit)
        self._check_networks(n_outputs, "identity")
        shape = self.ensemble_.networks[0].architecture
        is_consistent = all(
            map(shape.has_outputs_like, (self.scores_.ordered, self.oob_prediction_))
        )
        if self.noise_ is not None:
            inputs = self.encoder_.inputs.with_dense(n_outputs)
            is_consistent &= inputs.suits(self.noise_.networks.architecture, n_outputs, "identity")
        if not is_consistent:
            raise ValueError("The regressor's parts disagree about its inputs or outputs.")

    def _like_y(self, outputs: Floats) -> Floats:
        return outputs[..., 0] if self.oob_prediction_.ndim == 1 else outputs


def _check_targets(name: str, y: Any, table: Table) -> Floats:
    try:
        values = check_array(
            y, ensure_2d=False, dtype=np.float64, ensure_all_finite=False, input_name=name
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers, with none missing: {error}") from error
    check_length(name, values, table)
    if not np.isfinite(values).all() or np.ma.is_masked(y):
        raise ValueError(f"{name} contains {'infinity' if np.isinf(values).any() else 'NaN'}.")
    return values


def _r_squared(y: Floats, errors: Floats, weights: Floats) -> float:
    """As scikit-learn's, which takes longer to check its input than a fast fit can spare."""
    known = ~np.isnan(errors[:, 0])
    y, errors, weights = y[known] - y[known][0], errors[known], weights[known]
    total = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
    unexplained = np.average(errors**2, 0, weights)
    return float(
        np.mean(np.where(total, 1 - unexplained / np.where(total, total, 1), unexplained == 0))
    )
