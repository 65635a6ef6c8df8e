from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, Literal, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags

from vmse._estimators._base import TableEstimator
from vmse._estimators._rows import Rows
from vmse._estimators._updates import learn_batch, read_batch, read_own_weights
from vmse._losses import NumberCalibration, RegressionLoss
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._pickling import public
from vmse._sgd import Seed
from vmse._table._targets import in_order_of, read_numbers, read_weights, target_names
from vmse._uncertainty import Distribution, SymmetricErrors, check_levels, check_supported
from vmse._updating import Targets


@public
class VMSERegressor(RegressorMixin, TableEstimator):
    """Bagged networks and kernel smoothers for numeric targets, fitted to a raw table.

    Parameters
    ----------
    effort : {"fast", "standard", "thorough"}, default="standard"
        How many recipes to train, and how large and long. Most uses need no other parameter.
    loss : str, default="squared_error"
        "squared_error" learns the mean, and "absolute_error" the median. "poisson" (counts),
        "gamma" (costs above 0) and "tweedie" (costs that may be 0) learn the mean by its log.
    power : float, default=1.5
        For "tweedie": the variance goes as the mean to this power, from 1 to 2.
    n_estimators : int or "auto", default="auto"
        Members for each recipe of networks.
    hidden_layer_sizes : sequence of int or "auto", default="auto"
        Units in each hidden layer.
    nu : float or "auto", default="auto"
        The weight of the variance of the squared error, relative to the MSE.
    sigma : float, one float a column, or "auto", default="auto"
        Noise added to numeric inputs, in standard deviations of each column.
    lam : float or "auto", default="auto"
        The weight of smoothness within that noise.
    learning_rate : float or "auto", default="auto"
        A rate that kills the networks is an error.
    max_epochs : int or "auto", default="auto"
        A limit: the out-of-bag loss may stop training sooner.
    bootstrap : bool, default=False
        Train members on bootstrap replicates, instead of on all folds but one.
    categorical_features : names, positions or a boolean mask, default=None
        Columns to treat as categories although they hold numbers.
    monotonic_cst : dict by column name or position, or one entry a column, default=None
        1 if the prediction never falls as a column rises, -1 if it never rises, or 0.
    max_time : float, default=None
        Seconds that `fit` may take. It plans for them, so the model then depends on the machine.
    n_jobs : int or None, default=-1
        Threads, counted as in joblib. It never changes the result.
    random_state : int, NumPy generator or None, default=None
        None draws from NumPy's global generator.
    verbose : bool, default=False
        Show a progress bar with the out-of-bag loss.

    Attributes
    ----------
    oob_prediction_ : ndarray shaped like y
        From members that did not train on the row; NaN if there is none. After `partial_fit`,
        for the latest batch.
    oob_score_ : float
        Its R squared.
    feature_importances_ : ndarray of shape (columns,)
        Each column's share of the loss that shuffling it adds on out-of-bag rows.
    nu_, sigma_, lam_ : float
        Those of the networks with the largest share of the blend.
    recipes_ : tuple of RecipeReport
        Each recipe's settings, share of the blend, best epoch and learning curve.
    n_estimators_ : int
        The members in the blend.
    categories_ : dict
        For each categorical column, the levels that have weights of their own.

    Examples
    --------
    >>> import vmse
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(500, noise=1.0, random_state=0)
    >>> vmse.VMSERegressor(random_state=0).fit(X, y).oob_score_ > 0.9
    True
    """

    _model: Model[NumberCalibration, Distribution | SymmetricErrors]
    _score_name = "R²"

    def __init__(
        self,
        effort: str = "standard",
        *,
        loss: str = "squared_error",
        power: float = 1.5,
        n_estimators: int | str = "auto",
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        nu: float | str = "auto",
        sigma: ArrayLike = "auto",
        lam: float | str = "auto",
        learning_rate: float | str = "auto",
        max_epochs: int | str = "auto",
        bootstrap: bool = False,
        categorical_features: Iterable[Any] | None = None,
        monotonic_cst: Mapping[Any, int] | ArrayLike | None = None,
        max_time: float | None = None,
        n_jobs: int | None = -1,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            effort, n_estimators=n_estimators, hidden_layer_sizes=hidden_layer_sizes, nu=nu,
            sigma=sigma, lam=lam, learning_rate=learning_rate, max_epochs=max_epochs,
            bootstrap=bootstrap, categorical_features=categorical_features,
            monotonic_cst=monotonic_cst, max_time=max_time, n_jobs=n_jobs,
            random_state=random_state, verbose=verbose,
        )  # fmt: skip
        self.loss = loss
        self.power = power

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma", "tweedie")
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
        """Fit to a table.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            Numbers, dates, text and gaps, as they are.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), default=None
            Rows are sampled in proportion to it. For a rate, it is the exposure.
        groups : array of shape (rows,), default=None
            Rows that share a group leave the bag together.
        X_val, y_val, sample_weight_val : as X, y and sample_weight, default=None
            These rows make the choices that out-of-bag rows otherwise make.

        Returns
        -------
        self
            The fitted estimator.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> vmse.VMSERegressor("fast").fit(X, y, groups=X[:, 0]).n_features_in_
        10
        """
        deadline = self._deadline()
        table, table_val = self._read_tables(X, y, X_val, y_val)
        names, y = target_names(y), read_numbers("y", y, table)
        weights = read_weights("sample_weight", sample_weight, len(y))
        training = Rows(table, y.reshape(len(y), -1), weights, sample_weight)
        counted = training.counted
        chosen = RegressionLoss(self.loss, self.power)
        loss = chosen.set_up(training.y[counted], weights[counted])
        validation = None
        if table_val is not None:
            values = read_numbers("y_val", y_val, table_val).reshape(table_val.n_rows, -1)
            y_val = in_order_of(names, y_val, values)
            if y_val.shape[1] != loss.n_targets:
                raise ValueError(f"y_val must have {loss.n_targets} outputs, as y has.")
            weights_val = read_weights("sample_weight_val", sample_weight_val, table_val.n_rows)
            validation = Rows(table_val, y_val, weights_val)
            chosen.check_targets("y_val", y_val[validation.counted])

        self._fit(training, validation, groups, loss, Distribution.fit, deadline)
        self._target_names, self.oob_prediction_ = names, self.oob_prediction_.reshape(y.shape)
        return self

    def partial_fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn from one more batch of rows, also after `fit` or `load`.

        Give each row once: a call makes its own passes, and scores rows before it learns them.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the first batch.
        y : array of shape (rows,) or (rows, outputs)
        sample_weight : array of shape (rows,), default=None
            On one scale for all batches.

        Returns
        -------
        self
            The updated estimator.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import make_friedman1
        >>> X, y = make_friedman1(2500, noise=1.0, random_state=0)
        >>> model = vmse.VMSERegressor("fast", random_state=0)
        >>> for start in range(0, 2000, 500):
        ...     model = model.partial_fit(X[start : start + 500], y[start : start + 500])
        >>> model.score(X[2000:], y[2000:]) > 0.9
        True
        """
        deadline = self._deadline()
        table = read_batch(self, X, y)
        names = getattr(self, "_target_names", target_names(y))
        values = in_order_of(names, y, read_numbers("y", y, table))
        targets = values.reshape(len(values), -1)
        weights = read_own_weights(sample_weight, len(values))
        shape = getattr(self, "oob_prediction_", values).shape[1:]
        if targets.shape[1:] != (shape or (1,)):
            raise ValueError(
                f"y must have {(*shape, 1)[0]} outputs, as before; got {targets.shape[1]}."
            )
        chosen, counted = RegressionLoss(self.loss, self.power), targets[weights > 0]
        chosen.check_targets("y", counted)
        blank = Targets.of("numbers" if chosen.power is None else "amounts", 0 * targets[0])
        fit = methodcaller("fit", X, y, sample_weight) if np.ptp(counted, axis=0).all() else None
        learn_batch(self, table, targets, weights, blank, chosen, fit, deadline)
        self._target_names, self.oob_prediction_ = names, self.oob_prediction_.reshape(-1, *shape)
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...
    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """Predict the mean of y or, with the absolute error, its median.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.
        return_std : bool, default=False
            Also return the members' standard deviation. It shows where the model is unsure, and
            leaves out the noise in y, which `predict_interval` includes.

        Returns
        -------
        ndarray shaped like y, or a pair of them

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = vmse.VMSERegressor("fast").fit(X, y)
        >>> model.predict(X[:3]).shape
        (3,)
        """
        model = self._fitted
        if not return_std:
            return self._like_y(self._on_rows(X, model.predict))

        def with_spread(examples: Examples, rows: NDArray[np.int32]) -> Floats:
            members = model.member_outputs(examples, rows)
            mean = model.outputs(examples, rows)
            variance = np.zeros_like(mean)
            for share, outputs in zip(model.blend.member_shares, members, strict=True):
                variance += share * (outputs - mean) ** 2
            scale = model.calibration
            mean = scale.apply(mean)
            return np.stack([mean, scale.unit * scale.rise(mean) * variance**0.5], axis=1)

        both = self._like_y(self._on_rows(X, with_spread))
        return both[:, 0], both[:, 1]

    def predict_members(self, X: Any) -> Floats:
        """Predict with each member.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.

        Returns
        -------
        ndarray
            As from `predict`, with one more leading axis.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = vmse.VMSERegressor("fast", n_estimators=8).fit(X, y)
        >>> model.predict_members(X[:3]).shape
        (8, 3)
        """
        return self._like_y(self._fitted.calibration.apply(self._member_outputs(X)))

    def predict_quantiles(self, X: Any, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Floats:
        """Predict the values below which given shares of new targets fall.

        They never cross. They keep the sign of a target that has only one, and are whole numbers
        if it always is.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.
        quantiles : float or sequence of float, default=(0.05, 0.5, 0.95)
            Those shares, in any order, each strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, quantiles) or (rows, outputs, quantiles)
            Without the last axis if `quantiles` is one number.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = vmse.VMSERegressor("fast").fit(X, y)
        >>> model.predict_quantiles(X[:3], [0.1, 0.5, 0.9, 0.99]).shape
        (3, 4)
        """
        levels = check_levels(quantiles)
        found = self._quantiles(X, levels.ravel())
        return found if levels.ndim else found[..., 0]

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Predict bounds that hold a given share of new targets, and miss as often on each side.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.
        coverage : float, default=0.9
            That share, strictly between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, 2) or (rows, outputs, 2)
            The lower and upper bounds.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_diabetes
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = vmse.VMSERegressor("fast").fit(X, y)
        >>> low, high = model.predict_interval(X, coverage=0.8).T
        >>> bool(0.75 < ((low <= y) & (y <= high)).mean() < 0.95)
        True
        """
        coverage = check_supported(coverage, self._fitted.uncertainty.n_rows)
        return self._quantiles(X, np.array([1 - coverage, 1 + coverage]) / 2)

    def _quantiles(self, X: Any, levels: Floats) -> Floats:
        found = self._on_rows(X, partial(self._fitted.quantiles, levels=levels))
        return found[:, 0] if self.oob_prediction_.ndim == 1 else found

    def _score_outputs(self, y: ArrayLike, outputs: Floats) -> float:
        return r2_score(y, self._model.calibration.apply(outputs))

    def _check_state(self) -> None:
        super()._check_state()
        model, shape = self._model, self.oob_prediction_.shape
        if not (
            isinstance(model.calibration, NumberCalibration)
            and isinstance(model.uncertainty, Distribution | SymmetricErrors)
            and (shape[1:] or (1,)) == (model.calibration.n_outputs,)
        ):
            raise ValueError("The regressor's parts disagree about its outputs.")

    def _like_y(self, outputs: Floats) -> Floats:
        return outputs[..., 0] if self.oob_prediction_.ndim == 1 else outputs
