from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from vmse._estimators._base import Rows, TableEstimator, check_length, check_weights
from vmse._estimators._calibration import ClassCalibration
from vmse._estimators._cells import NUMBERS, factorize, is_missing
from vmse._estimators._conformal import Scores
from vmse._estimators._problem import mean_where_known
from vmse._estimators._table import Table
from vmse._members import Seed
from vmse._networks import Examples, Floats

MAX_CLASSES = 10_000


class VMSEClassifier(ClassifierMixin, TableEstimator):
    """A blend of bagged networks for two or more classes, fitted to a raw table.

    It has the parameters and attributes of `VMSERegressor`, with these differences.

    Parameters
    ----------
    class_weight : dict, "balanced" or None
        Multiplies `sample_weight`. Probabilities then describe the reweighted classes.

    Attributes
    ----------
    classes_ : array
    oob_prediction_ : (rows, classes) array
        Calibrated probabilities from members that did not train on the row; NaN if there is none.
    oob_score_ : float
        Their accuracy.
    """

    classes_: NDArray[Any]
    calibration_: ClassCalibration
    scores_: Scores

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
        n_jobs: int | None = -1,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            effort, n_estimators=n_estimators, hidden_layer_sizes=hidden_layer_sizes, nu=nu,
            sigma=sigma, lam=lam, learning_rate=learning_rate, max_epochs=max_epochs,
            bootstrap=bootstrap, categorical_features=categorical_features, n_jobs=n_jobs,
            random_state=random_state, verbose=verbose,
        )  # fmt: skip
        self.class_weight = class_weight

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
        """Fit to a table. The arguments are those of `VMSERegressor.fit`."""
        table = self._read_training(X, y)
        classes, labels = _check_labels("y", y, table)
        weights = check_weights("sample_weight", sample_weight, table.n_rows)
        factors = self._class_factors(classes, np.bincount(labels, weights))
        weights = check_weights("class_weight", weights * factors[labels], table.n_rows)
        is_trained = np.bincount(labels, weights) > 0
        if is_trained.sum() < 2:
            raise ValueError("y holds only one class with any weight; at least 2 are needed.")
        outputs = np.cumsum(is_trained) - 1
        training = Rows(table, outputs[labels, None], weights)
        validation = None
        if (table_val := self._read_validation(X_val, y_val, table)) is not None:
            labels_val = _match_labels(*_check_labels("y_val", y_val, table_val), classes)
            weights_val = check_weights("sample_weight_val", sample_weight_val, table_val.n_rows)
            weights_val *= (factors * is_trained)[labels_val]
            weights_val = check_weights("The weight of y_val", weights_val, table_val.n_rows)
            validation = Rows(table_val, outputs[labels_val, None], weights_val)

        fit = self._train(training, validation, groups, int(is_trained.sum()))
        calibration = ClassCalibration.fit(
            fit.problem.judged, fit.outcome.judged_outputs, is_trained
        )
        oob = calibration.apply(fit.oob_outputs)
        oob[np.isnan(fit.oob_outputs[:, 0])] = np.nan
        of_truth = oob[np.arange(len(oob)), labels]
        is_right = np.where(np.isnan(of_truth), np.nan, oob.argmax(axis=1) == labels)
        scores = Scores.of(-of_truth[training.counted, None], fit.problem.training.weights)

        self._adopt(fit, table)
        self.classes_, self.calibration_, self.scores_ = classes, calibration, scores
        self.oob_prediction_, self.oob_score_ = oob, mean_where_known(is_right, weights)
        return self

    def _check_state(self) -> None:
        self._check_networks(len(self.calibration_.offsets), "softmax")
        shape = self.classes_.shape
        if not (
            shape == self.calibration_.is_trained.shape == self.oob_prediction_.shape[1:]
            and len(shape) == self.scores_.ordered.shape[1] == 1
        ):
            raise ValueError("The classifier's parts disagree about its classes.")

    def _class_factors(self, classes: NDArray[Any], totals: NDArray[Any]) -> Floats:
        given = self.class_weight
        if given is None:
            return np.ones(len(classes))
        if isinstance(given, str) and given == "balanced":
            return 1 / np.where(totals, totals, np.inf)
        if not isinstance(given, Mapping):
            raise ValueError(f"class_weight must be a dict, 'balanced' or None; got {given!r}.")
        # As in scikit-learn, a spare key is fine if every class has one: a fold may lack a class.
        labels = classes.tolist()
        unknown = [key for key in given if key not in labels]
        if unknown and not all(label in given for label in labels):
            raise ValueError(f"class_weight names {unknown}, which are not among {labels}.")
        factors = [given.get(label, 1.0) for label in labels]
        return check_weights("class_weight", factors, len(labels))

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities: (rows, classes), in the order of `classes_`."""
        self._check_fitted()

        def probabilities(examples: Examples, rows: NDArray[np.int32]) -> Floats:
            return self.calibration_.apply(self.ensemble_.predict(examples, rows))

        return self._on_rows(X, probabilities)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_members(self, X: Any) -> Floats:
        """Each member's calibrated probabilities: (members, rows, classes)."""
        return np.array([self.calibration_.apply(outputs) for outputs in self._member_outputs(X)])

    def predict_set(
        self, X: Any, coverage: float = 0.9, allow_empty: bool = True
    ) -> NDArray[np.bool_]:
        """Sets that hold about `coverage` of the true classes: a (rows, classes) mask.

        A model that is right more often than `coverage` leaves the sets of its most doubtful
        rows empty. With `allow_empty=False` every set has the predicted class, and covers more.
        """
        self._check_fitted()
        least = -self.scores_.quantile(coverage)
        probabilities = self.predict_proba(X)
        if not allow_empty:
            least = np.minimum(least, probabilities.max(axis=1, keepdims=True))
        return probabilities >= least


def _check_labels(name: str, y: Any, table: Table) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, and each row's place among them."""
    labels = np.asarray(y)
    if labels.dtype.kind == "U" and isinstance(y, list | tuple):
        labels = np.array(y, object)  # Or NumPy would turn NaN into a class called "nan".
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    check_length(name, labels, table)
    values, places = factorize(labels) if labels.dtype.kind != "c" else ([], labels)
    if any(map(is_missing, values)) or np.ma.is_masked(y):
        raise ValueError(f"{name} contains NaN or another missing value.")
    if len({isinstance(value, str) for value in values}) > 1:
        raise ValueError(f"{name} mixes text and other labels.")
    if labels.dtype.kind in "fc" or (labels.dtype == object and isinstance(values[0], NUMBERS)):
        if np.isinf(labels.astype(complex)).any():
            raise ValueError(f"{name} contains infinity.")
        labels = np.array(labels.tolist()) if labels.dtype == object else labels
        check_classification_targets(labels)
    if len(values) > MAX_CLASSES:
        raise ValueError(f"{name} has {len(values):,} classes; the limit is {MAX_CLASSES:,}.")
    classes, order = np.unique(np.array(values, labels.dtype), return_inverse=True)
    return classes, order[places]


def _match_labels(
    own_classes: NDArray[Any], places: NDArray[np.intp], classes: NDArray[Any]
) -> NDArray[np.intp]:
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    if unknown := [label for label in own_classes.tolist() if label not in numbers]:
        raise ValueError(f"y_val holds classes that y lacks: {unknown}.")
    return np.array([numbers[label] for label in own_classes.tolist()])[places]
