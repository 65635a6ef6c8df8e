"""What the classifier and the regressor share: parameters, checks and the fit itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data
from tqdm.auto import tqdm

from vmse._checks import (
    check_count,
    check_flag,
    check_layer_sizes,
    check_number,
    check_option,
    check_sigma,
    is_auto,
)
from vmse._estimators._cells import factorize, is_missing
from vmse._estimators._encoding import Encoder
from vmse._estimators._ensemble import Ensemble
from vmse._estimators._problem import Problem
from vmse._estimators._recipes import EFFORTS, plan
from vmse._estimators._run import RecipeReport
from vmse._estimators._search import Outcome, Search
from vmse._estimators._table import Selection, Table
from vmse._members import Seed, Seeds, draw_seeds
from vmse._networks import Examples, Floats, predict_in_blocks
from vmse._workers import Workers, check_n_jobs


class Rows(NamedTuple):
    """A table with its targets, as (rows, outputs) or (rows, 1) class numbers, and weights."""

    table: Table
    targets: NDArray[Any]
    weights: Floats

    @property
    def counted(self) -> Selection:
        """The rows with any weight. The others have no influence at all."""
        return slice(None) if self.weights.all() else np.flatnonzero(self.weights)


@dataclass(frozen=True, eq=False)
class Fit:
    encoder: Encoder
    problem: Problem
    outcome: Outcome
    oob_outputs: Floats  # For all of the user's rows, with those of no weight.
    spare_seeds: Seeds


def check_weights(name: str, weights: ArrayLike | None, n_rows: int) -> Floats:
    """Finite, non-negative weights, the largest of which is 1."""
    try:
        values = np.asarray(1.0 if weights is None else weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be numbers: {error}.") from error
    if values.shape not in ((), (n_rows,)):
        raise ValueError(f"{name} must have shape ({n_rows},); got {values.shape}.")
    if not np.isfinite(values).all() or (values < 0).any():
        raise ValueError(f"{name} must be finite and not negative.")
    if not values.any():
        raise ValueError(f"{name} is zero for every row; at least one weight must be above zero.")
    return np.full(n_rows, values / values.max())


def check_length(name: str, values: NDArray[Any], table: Table) -> None:
    if values.ndim == 0 or len(values) != table.n_rows:
        raise ValueError(
            f"{name} must have one entry for each of the {table.n_rows} rows; "
            f"got shape {values.shape}."
        )


class TableEstimator(BaseEstimator):
    encoder_: Encoder
    ensemble_: Ensemble
    recipes_: tuple[RecipeReport, ...]
    nu_: float
    sigma_: float | Floats
    lam_: float
    oob_prediction_: Floats
    oob_score_: float
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    column_names_: tuple[Any, ...] | None  # Of any type, unlike `feature_names_in_`.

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
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def n_estimators_(self) -> int:
        """The members in the final blend."""
        return sum(map(len, self.ensemble_.networks))

    @property
    def categories_(self) -> dict[Any, tuple[Any, ...]]:
        """For each categorical column, the levels that have weights of their own."""
        names = self.column_names_ or range(self.n_features_in_)
        return {names[column.column]: column.levels for column in self.encoder_.categorical}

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

    def _marked_columns(self, table: Table) -> set[int]:
        marks = self.categorical_features
        if marks is None:
            return set()
        marks = [marks] if isinstance(marks, str | Integral) else list(marks)
        if marks and all(isinstance(mark, bool | np.bool_) for mark in marks):
            if len(marks) != table.n_columns:
                raise ValueError(
                    f"As a mask, categorical_features needs {table.n_columns} entries; "
                    f"got {len(marks)}."
                )
            return set(np.flatnonzero(marks).tolist())
        columns = set()
        for mark in marks:
            if isinstance(mark, Integral) and -table.n_columns <= int(mark) < table.n_columns:
                columns.add(int(mark) % table.n_columns)
            elif mark in (table.names or ()):
                columns.add((table.names or []).index(mark))
            else:
                raise ValueError(
                    f"categorical_features names {mark!r}, which is not a column of X."
                )
        return columns

    def _read_training(self, X: Any, y: Any) -> Table:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        return Table(X)

    def _read_validation(self, X_val: Any, y_val: Any, training: Table) -> Table | None:
        if (X_val is None) != (y_val is None):
            raise ValueError("X_val and y_val must be given together.")
        if X_val is None:
            return None
        table = Table(X_val)
        both_named = table.names and training.names
        if table.n_columns != training.n_columns or (both_named and table.names != training.names):
            raise ValueError(
                f"X_val must have the columns of X, {training.names or training.n_columns}; "
                f"got {table.names or table.n_columns}."
            )
        return table

    def _train(
        self, training: Rows, validation: Rows | None, groups: ArrayLike | None, n_classes: int = 0
    ) -> Fit:
        """Runs the search and changes nothing, so that a failure leaves the model as it was."""
        table, counted = training.table, training.counted
        effort = check_option("effort", self.effort, EFFORTS)
        given = self._given_settings(table.n_columns)
        check_n_jobs(self.n_jobs)
        if np.count_nonzero(training.weights) < 2:
            raise ValueError("Fitting needs at least 2 rows with a weight above 0; got 1 sample.")
        group_numbers = None if groups is None else _number_groups(groups, table, counted)

        encoder = Encoder.fit(table, self._marked_columns(table), counted)
        all_rows, examples = _encode(encoder, training, n_classes > 0)
        n_outputs = n_classes or training.targets.shape[1]
        judged = _encode(encoder, validation, n_classes > 0)[1] if validation else None
        problem = Problem(encoder.inputs, examples, n_outputs, group_numbers, judged)

        recipes = plan(effort, problem)
        *seeds, spare_seeds = (
            draw_seeds(int(root), given.get("n_estimators", 0) + 32)
            for root in draw_seeds(self.random_state, len(recipes) + 1)
        )
        bar = _progress_bar(len(recipes)) if self.verbose else None
        try:
            with Workers(self.n_jobs, problem) as workers:
                outcome = Search(problem, given, workers, bar).run(recipes, seeds)
        finally:
            if bar is not None:
                bar.close()

        oob_outputs = outcome.oob_outputs
        if examples is not all_rows:
            ensemble = outcome.ensemble
            oob_outputs = predict_in_blocks(ensemble.predict, all_rows, ensemble.cost, self.n_jobs)
            oob_outputs[counted] = outcome.oob_outputs
        return Fit(encoder, problem, outcome, oob_outputs, spare_seeds)

    def _adopt(self, fit: Fit, table: Table) -> None:
        validate_data(self, table.source, skip_check_array=True)
        self.column_names_ = None if table.names is None else tuple(table.names)
        self.encoder_, self.ensemble_ = fit.encoder, fit.outcome.ensemble
        self.recipes_ = fit.outcome.reports
        chosen = max(self.recipes_, key=lambda recipe: recipe.share)
        self.nu_, self.sigma_, self.lam_ = chosen.nu, chosen.sigma, chosen.lam

    def _on_rows(self, X: Any, task: Callable[..., NDArray[Any]], axis: int = 0) -> NDArray[Any]:
        """Encodes X and joins `task`'s results for blocks of its rows."""
        table = Table(X)
        names = None if table.names is None else tuple(table.names)
        # scikit-learn's check takes longer than predicting a row, so it only words the error.
        if names != self.column_names_ or table.n_columns != self.n_features_in_:
            validate_data(self, table.source, reset=False, skip_check_array=True)
            if names and self.column_names_ and not isinstance(self.column_names_[0], str):
                raise ValueError(
                    f"X has the columns {list(names)}, but the model was fitted with "
                    f"{list(self.column_names_)}."
                )
        examples = self.encoder_.encode(table)
        return predict_in_blocks(task, examples, self.ensemble_.cost, self.n_jobs, axis)

    def _member_outputs(self, X: Any) -> Floats:
        """Before calibration: (members, rows, outputs)."""
        self._check_fitted()
        return self._on_rows(X, self.ensemble_.predict_members, axis=1)

    def _check_networks(self, n_outputs: int, output: str) -> None:
        """Raises unless the blend, the encoder and the columns belong together."""
        check_n_jobs(self.n_jobs)
        n_names = self.n_features_in_ if self.column_names_ is None else len(self.column_names_)
        if not self.n_features_in_ == n_names == self.encoder_.n_columns or not all(
            self.encoder_.inputs.suits(networks.architecture, n_outputs, output)
            for networks in self.ensemble_.networks
        ):
            raise ValueError("The model's networks do not fit its columns or its outputs.")

    def _check_fitted(self) -> None:
        if not hasattr(self, "ensemble_"):
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )


def _check_sigma(sigma: ArrayLike, n_columns: int) -> float | Floats:
    sigmas = check_sigma(sigma, n_columns)
    return sigmas if np.ndim(sigma) else float(sigmas[0])


def _number_groups(groups: ArrayLike, table: Table, rows: Selection) -> NDArray[np.intp]:
    """Numbers the groups in order of appearance, so that their labels' type cannot matter."""
    labels = np.asarray(groups)
    check_length("groups", labels, table)
    if labels.size != len(labels):
        raise ValueError(f"groups must be one label a row; got shape {labels.shape}.")
    values, places = factorize(labels.ravel()[rows].astype(object))
    if any(map(is_missing, values)):
        raise ValueError("groups contains a missing value.")
    if len(values) < 2:
        raise ValueError("groups must hold at least 2 groups, so that one can be left out.")
    return places


def _encode(encoder: Encoder, rows: Rows, has_label: bool) -> tuple[Examples, Examples]:
    """All rows, and those that count, with their weights unless these are all equal."""
    n_targets = rows.targets.shape[1]
    examples = encoder.encode(rows.table, n_targets)
    examples.table[rows.counted, -n_targets:] = rows.targets[rows.counted].clip(-1e9, 1e9)
    weights = rows.weights if np.ptp(rows.weights[rows.counted]) else None
    examples = replace(examples, has_label=has_label, weights=weights)
    return examples, examples if rows.weights.all() else examples.take(rows.counted)


def _progress_bar(n_recipes: int) -> tqdm:
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(total=n_recipes, desc="vmse", bar_format=layout)
