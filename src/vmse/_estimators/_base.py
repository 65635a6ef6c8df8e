"""What the classifier and the regressor share: parameters, checks and the fit itself."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags

from vmse._checks import (
    check_count,
    check_flag,
    check_layer_sizes,
    check_number,
    check_option,
    check_sigma,
    is_auto,
)
from vmse._estimators._constraints import check_directions, read_directions
from vmse._estimators._fitting import fit_model
from vmse._estimators._inspection import Inspection
from vmse._estimators._rows import Observed, Rows
from vmse._estimators._time_limit import Sample
from vmse._inspect._importances import column_shares
from vmse._losses import Loss
from vmse._model import Model
from vmse._networks import Floats
from vmse._parallel import check_n_jobs
from vmse._pickling import Stored
from vmse._sgd import Seed, draw_seeds
from vmse._table._names import read_columns, read_validation, record_columns
from vmse._table._reader import Table
from vmse._training._deadline import Deadline
from vmse._training._efforts import EFFORTS
from vmse._training._problem import Problem
from vmse._training._protocols import RecipeReport
from vmse._training._search import Settings
from vmse._uncertainty import Evidence
from vmse._updating import Stream


class TableEstimator(Inspection, Stored, BaseEstimator):
    recipes_: tuple[RecipeReport, ...]
    oob_prediction_: Floats
    oob_score_: float
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    _model: Model[Any, Any]
    _stream: Stream | None  # Once `partial_fit` has been called.
    _target_names: tuple[str, ...]  # If y was a frame of several.
    _score_name: ClassVar[str]
    _importances: Floats | None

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
        monotonic_cst: Mapping[Any, int] | ArrayLike | None = None,
        max_time: float | None = None,
        n_jobs: int | None = -1,
        random_state: Seed = None,
        verbose: bool = False,
    ) -> None:
        self.effort = effort
        self.n_estimators = n_estimators
        self.hidden_layer_sizes = hidden_layer_sizes
        self.nu = nu
        self.sigma = sigma
        self.lam = lam
        self.learning_rate = learning_rate
        self.max_epochs = max_epochs
        self.bootstrap = bootstrap
        self.categorical_features = categorical_features
        self.monotonic_cst = monotonic_cst
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @property
    def n_estimators_(self) -> int:
        """The members in the final blend."""
        return sum(map(len, self._fitted.blend.predictors))

    @property
    def categories_(self) -> dict[Any, tuple[Any, ...]]:
        """For each categorical column, the levels that have weights of their own."""
        return self._fitted.encoder.categories

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the loss that shuffling it adds on out-of-bag rows."""
        if self._fitted and self._importances is None:
            raise AttributeError("This model was saved without importances. Fit it again.")
        return np.array(self._importances)

    @property
    def nu_(self) -> float:
        """That of the networks with the largest share."""
        return self._leading_recipe.nu

    @property
    def sigma_(self) -> float | Floats:
        """That of the networks with the largest share."""
        return self._leading_recipe.sigma

    @property
    def lam_(self) -> float:
        """That of the networks with the largest share."""
        return self._leading_recipe.lam

    @property
    def _leading_recipe(self) -> RecipeReport:
        of_networks = (recipe for recipe in self.recipes_ if recipe.best_epoch)
        return max(of_networks, key=lambda recipe: recipe.share)

    @property
    def _fitted(self) -> Model[Any, Any]:
        if not hasattr(self, "_model"):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        return self._model

    def _given_settings(self, n_columns: int) -> dict[str, Any]:
        """The checked parameters that are not "auto", under a recipe's names for them."""
        checks: dict[str, Callable[[Any], Any]] = {
            "n_estimators": lambda value: check_count("n_estimators", value),
            "hidden_layer_sizes": check_layer_sizes,
            "nu": lambda value: check_number("nu", value),
            "sigma": lambda value: _check_sigma(value, n_columns),
            "lam": lambda value: check_number("lam", value, positive=True),
            "learning_rate": lambda value: check_number("learning_rate", value, positive=True),
            "max_epochs": lambda value: check_count("max_epochs", value),
        }
        given = {"bootstrap": check_flag("bootstrap", self.bootstrap)}
        for name, check in checks.items():
            value = getattr(self, name)
            if not is_auto(value):
                given[name] = check(value)
        return given

    def _deadline(self) -> Deadline:
        if self.max_time is None:
            return Deadline()
        return Deadline.after(check_number("max_time", self.max_time, positive=True))

    def _settings(self, n_columns: int, random_state: Seed, deadline: Deadline) -> Settings:
        check_n_jobs(self.n_jobs)
        return Settings(
            check_option("effort", self.effort, EFFORTS),
            self._given_settings(n_columns),
            int(draw_seeds(random_state, 1)[0]),
            self.n_jobs,
            self.verbose,
            deadline,
        )

    def _read_tables(self, X: Any, y: Any, X_val: Any, y_val: Any) -> tuple[Table, Table | None]:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        table = Table(X)
        return table, None if X_val is None else read_validation(X_val, table)

    def _fit(
        self,
        training: Rows,
        validation: Rows | None,
        groups: ArrayLike | None,
        loss: Loss,
        fit_uncertainty: Callable[[Evidence], Any],
        deadline: Deadline,
    ) -> None:
        """Changes the estimator only at the end, so that a failure leaves it as it was."""
        settings = self._settings(training.table.n_columns, self.random_state, deadline)
        sample = Sample(training, groups, self.categorical_features, loss, settings)
        training, groups = sample.training, sample.groups
        validation = validation and sample.of_validation(validation)
        directions = read_directions(self.monotonic_cst, training.table)
        observed = Observed(training, groups, self.categorical_features, loss, directions)
        encoder, y = observed.encoder, training.y[observed.rows]
        encoder.warn_of_lost_cells(training.table)
        check_directions(directions, training.table, encoder, loss)
        observed.choose_cycles(directions, settings.seed + 3)
        encoder, judged, y_val = observed.encoder, None, y[:0]
        if validation:
            judged, y_val = validation.encode(encoder, loss), validation.y[validation.counted]
        problem = Problem(
            encoder.layout, loss, observed.examples, observed.groups, judged, directions
        )
        model, fitted, oob = fit_model(encoder, problem, y, y_val, settings, fit_uncertainty)
        score = loss.score(oob, y, observed.weights)
        oob = sample.for_each_row(observed.for_each_row(oob, model, self.n_jobs))

        record_columns(self, training.table)
        self._model, self._stream, self.recipes_ = model, None, fitted.reports
        self._importances = column_shares(
            fitted.importances, model.blend, problem.training.sparse, encoder
        )
        self.oob_prediction_, self.oob_score_ = oob, score

    def _on_rows(self, X: Any, task: Callable[..., NDArray[Any]], axis: int = 0) -> NDArray[Any]:
        table = read_columns(self, self._model.encoder.names, X)
        return self._model.on_rows(self._model.encode(table), task, self.n_jobs, axis)

    def _member_outputs(self, X: Any) -> Floats:
        """Before calibration: (members, rows, outputs)."""
        return self._on_rows(X, self._fitted.member_outputs, axis=1)

    def _score_outputs(self, y: ArrayLike, outputs: Floats) -> float:
        """As `score`, from outputs before calibration."""
        raise NotImplementedError

    def _check_state(self) -> None:
        """Raises unless what came from a file belongs together."""
        check_n_jobs(self.n_jobs)
        shape = (self.n_features_in_,)
        if shape != (self._model.encoder.n_columns,) or (
            self._importances is not None and self._importances.shape != shape
        ):
            raise ValueError("The model's parts disagree about its number of columns.")
        if self._stream is not None and not self._stream.suits(self._model):
            raise ValueError("The state of partial_fit does not fit the model.")


def _check_sigma(sigma: ArrayLike, n_columns: int) -> float | Floats:
    sigmas = check_sigma(sigma, n_columns)
    return sigmas if np.ndim(sigma) else float(sigmas[0])
