from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from vmse._checks import check_flag
from vmse._estimators._base import TableEstimator
from vmse._estimators._classes import (
    class_factors,
    declared_classes,
    is_multilabel,
    places_among,
    read_flags,
)
from vmse._estimators._rows import Rows
from vmse._estimators._updates import learn_batch, read_batch, read_own_weights
from vmse._losses import ClassCalibration, CrossEntropy, LabelCalibration, Labels, Loss
from vmse._model import Model
from vmse._networks import Examples, Floats
from vmse._pickling import public
from vmse._sgd import Seed
from vmse._table._reader import Table
from vmse._table._targets import in_order_of, match_labels, read_labels, read_weights, target_names
from vmse._uncertainty import Sets
from vmse._updating import Targets


@public
class VMSEClassifier(ClassifierMixin, TableEstimator):
    """Bagged networks and kernel smoothers for classes or labels, fitted to a raw table.

    Parameters
    ----------
    effort : {"fast", "standard", "thorough"}, default="standard"
        How many recipes to train, and how large and long. Most uses need no other parameter.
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
    class_weight : dict, "balanced" or None, default=None
        Multiplies `sample_weight`. Probabilities then describe the reweighted classes. It is
        not for multilabel y.
    monotonic_cst : dict by column name or position, or one entry a column, default=None
        For two classes: 1 if the second never grows less likely as a column rises, -1 if never
        more likely, or 0. With multilabel y it holds for every label.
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
    classes_ : ndarray of shape (classes,)
        With multilabel y, the positions of its columns.
    oob_prediction_ : ndarray of shape (rows, classes)
        Calibrated probabilities from members that did not train on the row; NaN if there is none.
        After `partial_fit`, for the latest batch.
    oob_score_ : float
        Their accuracy. With multilabel y, a row counts if all its labels are right.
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
    >>> from sklearn.datasets import load_wine
    >>> vmse.VMSEClassifier(random_state=0).fit(*load_wine(return_X_y=True)).oob_score_ > 0.95
    True
    """

    classes_: NDArray[Any]
    _model: Model[ClassCalibration | LabelCalibration, Sets]
    _score_name = "Accuracy"

    def __init__(
        self,
        effort: str = "standard",
        *,
        n_estimators: int | str = "auto",
        hidden_layer_sizes: Sequence[int] | int | str = "auto",
        nu: float | str = "auto",
        sigma: ArrayLike = "auto",
        lam: float | str = "auto",
        learning_rate: float | str = "auto",
        max_epochs: int | str = "auto",
        bootstrap: bool = False,
        categorical_features: Iterable[Any] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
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
        self.class_weight = class_weight

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = self.class_weight is None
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
        y : array of shape (rows,) or (rows, labels)
            Classes of any one type. Or multilabel: a column of 0 and 1 for each label, dense or
            sparse.
        sample_weight : array of shape (rows,), default=None
            Rows are sampled in proportion to it.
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
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> vmse.VMSEClassifier("fast").fit(X, y).classes_
        array([0, 1, 2])
        """
        deadline = self._deadline()
        table, table_val = self._read_tables(X, y, X_val, y_val)
        weights = read_weights("sample_weight", sample_weight, table.n_rows)
        validation = None
        if table_val is not None:
            weights_val = read_weights("sample_weight_val", sample_weight_val, table_val.n_rows)
        loss: Loss
        if is_multilabel(y):
            flags = self._read_flags(y, table)
            if not (flags[weights > 0] != flags[weights.argmax()]).any():
                raise ValueError("Every row of y with any weight has the same labels.")
            classes, loss = np.arange(flags.shape[1]), Labels(flags, weights)
            training = Rows(table, flags, weights, sample_weight)
            if table_val is not None:
                flags_val = read_flags("y_val", y_val, table_val, len(classes))
                flags_val = in_order_of(target_names(y), y_val, flags_val)
                validation = Rows(table_val, flags_val, weights_val)
        else:
            classes, labels = read_labels("y", y, table)
            factors = class_factors(self.class_weight, classes, np.bincount(labels, weights))
            weights = read_weights("class_weight", weights * factors[labels], table.n_rows)
            training = Rows(table, labels[:, None], weights, sample_weight)
            loss = CrossEntropy(training.y, weights)
            if table_val is not None:
                labels_val = match_labels(*read_labels("y_val", y_val, table_val), classes)
                weights_val *= (factors * loss.is_trained)[labels_val]
                weights_val = read_weights("The weight of y_val", weights_val, table_val.n_rows)
                validation = Rows(table_val, labels_val[:, None], weights_val)

        self._fit(training, validation, groups, loss, Sets.fit, deadline)
        self.classes_, self._target_names = classes, target_names(y)
        return self

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Learn from one more batch of rows, also after `fit` or `load`.

        Give each row once: a call makes its own passes, and scores rows before it learns them.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the first batch.
        y : array of shape (rows,) or (rows, labels)
        classes : array of shape (classes,), default=None
            All that will ever come. The first call needs them, unless y is multilabel.
        sample_weight : array of shape (rows,), default=None
            On one scale for all batches.

        Returns
        -------
        self
            The updated estimator.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = vmse.VMSEClassifier("fast", random_state=0)
        >>> model = model.partial_fit(X[:100], y[:100], classes=[0, 1, 2])
        >>> model.partial_fit(X[100:], y[100:]).predict(X[[0, -1]])
        array([0, 2])
        """
        deadline = self._deadline()
        table, known = read_batch(self, X, y), getattr(self, "classes_", None)
        weights = read_own_weights(sample_weight, table.n_rows)
        has_labels, names = is_multilabel(y), getattr(self, "_target_names", target_names(y))
        if known is not None:
            has_labels = isinstance(self._model.calibration, LabelCalibration)
        targets: NDArray[Any]
        if has_labels:
            targets = self._read_flags(y, table, None if known is None else len(known))
            targets = in_order_of(names, y, targets)
            known = declared_classes(classes, np.arange(targets.shape[1]))
        else:
            known = declared_classes(classes, known)
            targets = places_among(known, y, table)[:, None]
            if isinstance(self.class_weight, str) and self.class_weight == "balanced":
                raise ValueError(
                    'partial_fit cannot know what class_weight="balanced" means for rows that are '
                    "yet to come. Give a dict, as from sklearn.utils.compute_class_weight."
                )
            weights *= class_factors(self.class_weight, known, np.ones(len(known)))[targets[:, 0]]
            read_weights("class_weight", weights, table.n_rows)

        def fit(estimator: Self) -> None:
            y: NDArray[Any] = targets
            training = Rows(table, y, weights / weights.max(), sample_weight)
            loss = Labels(y, weights) if has_labels else CrossEntropy(y, weights, len(known))
            estimator._fit(training, None, None, loss, Sets.fit, deadline)

        varies = (targets[weights > 0] != targets[weights.argmax()]).any()
        blank = Targets.of("labels" if has_labels else "classes", np.zeros(len(known)))
        learn_batch(self, table, targets, weights, blank, None, fit if varies else None, deadline)
        self.classes_, self._target_names = known, names
        return self

    def _read_flags(self, y: Any, table: Table, n_labels: int | None = None) -> NDArray[np.bool_]:
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs one class a row, but y has a column for each label. "
                "Use sample_weight, or your own thresholds on predict_proba."
            )
        return read_flags("y", y, table, n_labels)

    def _decide(self, probabilities: Floats) -> NDArray[Any]:
        if isinstance(self._model.calibration, LabelCalibration):
            return (probabilities > 0.5).astype(np.int64)
        return self.classes_[probabilities.argmax(axis=1)]

    def _score_outputs(self, y: ArrayLike, outputs: Floats) -> float:
        return accuracy_score(y, self._decide(self._model.calibration.apply(outputs)))

    def _check_state(self) -> None:
        super()._check_state()
        model, shape = self._model, self.classes_.shape
        if not (
            isinstance(model.calibration, ClassCalibration | LabelCalibration)
            and isinstance(model.uncertainty, Sets)
            and shape == model.calibration.is_trained.shape == self.oob_prediction_.shape[1:]
            and len(shape) == 1
            and model.uncertainty.has_classes(shape[0])
        ):
            raise ValueError("The classifier's parts disagree about its classes.")

    def predict_proba(self, X: Any) -> Floats:
        """Predict calibrated probabilities.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`. With multilabel y, each label has its own probability.

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = vmse.VMSEClassifier("fast", random_state=0).fit(X, y)
        >>> model.predict_proba(X[:1]).round()
        array([[1., 0., 0.]])
        """
        return self._on_rows(X, self._fitted.predict)

    def predict(self, X: Any) -> NDArray[Any]:
        """Predict the most probable class, or the labels that are more likely than not.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.

        Returns
        -------
        ndarray of shape (rows,), or of 0 and 1 with shape (rows, labels)

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = vmse.VMSEClassifier("fast", random_state=0).fit(X, y)
        >>> model.predict(X[[0, -1]])
        array([0, 2])
        """
        return self._decide(self.predict_proba(X))

    def predict_members(self, X: Any) -> Floats:
        """Predict calibrated probabilities with each member.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.

        Returns
        -------
        ndarray of shape (members, rows, classes)

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = vmse.VMSEClassifier("fast", n_estimators=8).fit(X, y)
        >>> model.predict_members(X[:5]).shape
        (8, 5, 3)
        """
        calibration = self._fitted.calibration
        return np.array([calibration.apply(outputs) for outputs in self._member_outputs(X)])

    def predict_set(
        self, X: Any, coverage: float = 0.9, allow_empty: bool = False, per_class: bool = True
    ) -> NDArray[np.bool_]:
        """Predict sets that hold a given share of the true classes, or of the labels that are on.

        Parameters
        ----------
        X : array, list of rows, or pandas, Polars or PyArrow table
            With the columns of the fit.
        coverage : float, default=0.9
            That share, strictly between 0 and 1.
        allow_empty : bool, default=False
            If False, every set has the predicted class, and so sets may cover more than was asked.
        per_class : bool, default=True
            Hold that share of each class, however rare. If False, sets are smaller, and hold it
            only of all rows together.

        Returns
        -------
        boolean ndarray of shape (rows, classes)

        Examples
        --------
        >>> import vmse
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> model = vmse.VMSEClassifier("fast", random_state=0).fit(X, y)
        >>> model.predict_set(X[:1])
        array([[ True, False, False]])
        """
        allow_empty = check_flag("allow_empty", allow_empty)
        per_class = check_flag("per_class", per_class)
        model = self._fitted
        later = (model.forecast and model.forecast.uncertainty) or model.uncertainty
        within, beyond = (
            own.least_probabilities(coverage, per_class) for own in (model.uncertainty, later)
        )

        def sets(examples: Examples, rows: NDArray[np.int32]) -> NDArray[np.bool_]:
            probabilities = model.predict(examples, rows)
            least = np.where(model.is_outside(examples, rows)[:, None], beyond, within)
            if not allow_empty:
                least = np.minimum(least, probabilities.max(axis=1, keepdims=True))
            return probabilities >= least

        return self._on_rows(X, sets)
