from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from vmse._estimators._base import TableEstimator
from vmse._estimators._rows import Rows
from vmse._losses import ClassCalibration, CrossEntropy
from vmse._model import Model
from vmse._networks import Floats
from vmse._pickling import public
from vmse._sgd import Seed
from vmse._table._targets import match_labels, read_labels, read_weights
from vmse._uncertainty import Sets


@public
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
    _model: Model[ClassCalibration, Sets]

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
        table, table_val = self._read_tables(X, y, X_val, y_val)
        classes, labels = read_labels("y", y, table)
        weights = read_weights("sample_weight", sample_weight, table.n_rows)
        factors = self._class_factors(classes, np.bincount(labels, weights))
        weights = read_weights("class_weight", weights * factors[labels], table.n_rows)
        training = Rows(table, labels[:, None], weights, sample_weight)
        loss = CrossEntropy(training.y, weights)
        validation = None
        if table_val is not None:
            labels_val = match_labels(*read_labels("y_val", y_val, table_val), classes)
            weights_val = read_weights("sample_weight_val", sample_weight_val, table_val.n_rows)
            weights_val *= (factors * loss.is_trained)[labels_val]
            weights_val = read_weights("The weight of y_val", weights_val, table_val.n_rows)
            validation = Rows(table_val, labels_val[:, None], weights_val)

        self._fit(training, validation, groups, loss, Sets.fit)
        self.classes_ = classes
        return self

    def _check_state(self) -> None:
        super()._check_state()
        model, shape = self._model, self.classes_.shape
        if not (
            isinstance(model.calibration, ClassCalibration)
            and isinstance(model.uncertainty, Sets)
            and shape == model.calibration.is_trained.shape == self.oob_prediction_.shape[1:]
            and len(shape) == 1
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
        return read_weights("class_weight", factors, len(labels))

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities: (rows, classes), in the order of `classes_`."""
        return self._on_rows(X, self._fitted.predict)

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row."""
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_members(self, X: Any) -> Floats:
        """Each member's calibrated probabilities: (members, rows, classes)."""
        calibration = self._fitted.calibration
        return np.array([calibration.apply(outputs) for outputs in self._member_outputs(X)])

    def predict_set(
        self, X: Any, coverage: float = 0.9, allow_empty: bool = True
    ) -> NDArray[np.bool_]:
        """Sets that hold about `coverage` of the true classes: a (rows, classes) mask.

        A model that is right more often than `coverage` leaves the sets of its most doubtful
        rows empty. With `allow_empty=False` every set has the predicted class, and covers more.
        """
        least = self._fitted.uncertainty.least_probability(coverage)
        probabilities = self.predict_proba(X)
        if not allow_empty:
            least = np.minimum(least, probabilities.max(axis=1, keepdims=True))
        return probabilities >= least
