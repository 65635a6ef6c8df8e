"""The scikit-learn estimator."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from vmse._checks import check_flag, check_number, check_option, is_auto
from vmse._networks import Floats
from vmse._pickling import Stored, public
from vmse._sgd import Seed
from vmse._smoother._compile import compile_curve
from vmse._smoother._compiled import CompiledSmoother
from vmse._smoother._curve import Curve
from vmse._smoother._sample import Sample, collect_observations, label_runs
from vmse._smoother._search import Request, resolve
from vmse._smoother._solve import Fit, solve
from vmse._smoother._system import LAM_RANGE
from vmse._smoother._units import Units, measure_units

_LEAST_RESIDUAL_DF = 1e-3


@public
class KernelSmoother(Stored, RegressorMixin, BaseEstimator):
    """Gaussian kernel smoother whose complexity is set apart from its scale of locality.

    This is the function that training with perturbed inputs converges to (Grandvalet, Canu and
    Boucheron). Give at most two of `sigma`, `lam` and `df`; the rest is found from the data.

    Parameters
    ----------
    sigma : "auto", float or array of shape (n_features,)
        The kernel's standard deviation, in the units of X. "auto" chooses one multiple of
        each column's spread.
    lam : "auto" or float from 1e-10 to 1e6
        Larger is smoother. 1 gives the Nadaraya-Watson average.
    df : float or None
        The degrees of freedom to reach.
    df_kind : "trace" or "variance"
        Whether `df` is a target for `df_` or for `df_variance_`.
    criterion : "loo" or "residual"
        What an open sigma minimises. "residual", the paper's procedure, needs `df`.
    clip : bool
        Keep predictions within the range of y. The exact curve can reach huge values away
        from the data.

    Attributes
    ----------
    sigma_ : float or ndarray of shape (n_features,)
        A float if there is one column or `sigma` was a number.
    lam_ : float
    df_, df_variance_ : float
        tr(H) and tr(H Hᵀ), where H maps y to the fitted values.
    leverages_ : ndarray of shape (n_samples,)
        The diagonal of H.
    mse_, loo_mse_ : float
        The mean squared residual, and the leave-one-out score mean((r / (1 - h))²).
    noise_std_ : float
        The estimated standard deviation of y about the curve, for a row of average weight.
    """

    sigma_: float | Floats
    lam_: float
    df_: float
    df_variance_: float
    leverages_: Floats
    mse_: float
    loo_mse_: float
    noise_std_: float
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    curve_: Curve
    units_: Units

    def __init__(
        self,
        sigma: str | ArrayLike = "auto",
        lam: str | float = "auto",
        df: float | None = None,
        *,
        df_kind: str = "trace",
        criterion: str = "loo",
        clip: bool = True,
    ) -> None:
        self.sigma = sigma
        self.lam = lam
        self.df = df
        self.df_kind = df_kind
        self.criterion = criterion
        self.clip = clip

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the smoother. A whole-number weight acts as that many copies of its row."""
        previous = vars(self).copy()
        try:
            inputs, targets = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
            self._fit(inputs, targets, sample_weight)
        except BaseException:
            # Validation has already recorded the new columns; leave no half-fitted estimator.
            self.__dict__ = previous
            raise
        return self

    def _fit(self, X: np.ndarray, y: np.ndarray, sample_weight: ArrayLike | None) -> None:
        request, given_sigma = self._request(X.shape[1])
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        weights = _check_weights(sample_weight, X)
        used = weights > 0
        rows, point_starts, point_of_row = collect_observations(X[used], y[used], weights[used])

        units = measure_units(rows.points[point_starts], rows.means, rows.weights)
        if given_sigma is not None:
            units = replace(units, x_scale=np.broadcast_to(given_sigma, X.shape[1]).copy())
        unit_weight = rows.weights.sum() / rows.count_observations()
        rows = rows._replace(
            points=units.to_points(rows.points),
            weights=rows.weights / unit_weight,
            means=(rows.means - units.y_center) / units.y_scale,
            left_out=rows.left_out / unit_weight,
        )
        system, lam = resolve(rows.merge(point_starts), request)
        fit = solve(system, lam)

        self.curve_ = fit.curve
        self.units_ = replace(units, x_scale=units.x_scale * system.sigma)
        scale = self.units_.x_scale
        one_sigma = len(scale) == 1 or (given_sigma is not None and given_sigma.ndim == 0)
        self.sigma_ = float(scale[0]) if one_sigma else scale.copy()
        self.lam_, self.df_, self.df_variance_ = lam, fit.df, fit.df_variance
        self.leverages_ = np.zeros(len(y))
        self.leverages_[used] = fit.influence[point_of_row] * (weights[used] / unit_weight)
        self._record_errors(rows, label_runs(point_starts, len(rows.weights)), fit)

    def _record_errors(self, rows: Sample, point_of_row: np.ndarray, fit: Fit) -> None:
        fitted, scale = fit.fitted[point_of_row], self.units_.y_scale
        count = rows.count_observations()
        residual_sum = float(rows.squared_error(fitted))
        loo_sum = float(rows.squared_error(fitted, fit.influence[point_of_row]))
        self.mse_ = residual_sum / count * scale * scale
        self.loo_mse_ = loo_sum / count * scale * scale
        residual_df = count - 2 * fit.df + fit.df_variance
        # A curve through every point leaves no residuals to measure the noise by.
        noise = residual_sum / residual_df if residual_df > _LEAST_RESIDUAL_DF else loo_sum / count
        self.noise_std_ = float(np.sqrt(noise)) * scale

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the curve at X and, with `return_std`, a pair of it and its standard errors.

        The errors assume independent noise of constant variance (over the weight, if rows were
        weighted). They leave out the smoother's bias and the noise of a new observation.
        """
        check_is_fitted(self)
        return self._evaluate(validate_data(self, X, dtype=np.float64, reset=False), return_std)

    def _evaluate(self, X: np.ndarray, return_std: bool) -> Any:
        units = self.units_
        results = self.curve_.evaluate(units.to_points(X), with_variance=bool(return_std))
        prediction = units.to_y(results[0], self.clip)
        if not return_std:
            return prediction
        std = self.noise_std_ * np.sqrt(results[1])
        return prediction, np.minimum(std, units.y_max - units.y_min) if self.clip else std

    def compile(
        self, random_state: Seed = None, *, tolerance: float = 0.04, n_jobs: int | None = -1
    ) -> CompiledSmoother:
        """Train networks that give this curve at a size and cost free of the number of rows.

        They learn from the data by the perturbed-input rule or, where that falls short, from the
        closed form's values. If their root mean square distance from it exceeds `tolerance`, in
        standard deviations of y, this raises ValueError. `n_jobs` never changes the result.
        """
        check_is_fitted(self)
        tolerance = check_number("tolerance", tolerance, positive=True)
        bounds = self.units_.y_bounds(self.clip)
        error, networks, inputs, source = compile_curve(
            self.curve_, bounds, tolerance, random_state, n_jobs
        )
        names = getattr(self, "feature_names_in_", None)
        return CompiledSmoother(networks, inputs, self.units_, self.clip, error, source, names)

    def _check_state(self) -> None:
        check_flag("clip", self.clip)
        check_number("noise_std_", self.noise_std_)
        columns = self.units_.columns
        if len(columns) != self.n_features_in_ or columns.sum() != self.curve_.points.shape[1]:
            raise ValueError("The smoother's parts disagree about the number of columns.")

    def _request(self, n_features: int) -> tuple[Request, np.ndarray | None]:
        check_option("df_kind", self.df_kind, ("trace", "variance"))
        check_option("criterion", self.criterion, ("loo", "residual"))
        check_flag("clip", self.clip)
        sigma = None if is_auto(self.sigma) else _check_sigma(self.sigma, n_features)
        lam = None if is_auto(self.lam) else _check_lam(self.lam)
        df = None if self.df is None else check_number("df", self.df)
        if sigma is not None and lam is not None and df is not None:
            raise ValueError("Give at most two of sigma, lam and df: any two fix the third.")
        if self.criterion == "residual" and df is None:
            raise ValueError('criterion="residual" needs df: residuals only compare at equal df.')
        # A given sigma becomes the unit of X.
        unit_sigma = None if sigma is None else 1.0
        return Request(unit_sigma, lam, df, self.df_kind, self.criterion == "loo"), sigma


def _check_sigma(sigma: Any, n_features: int) -> np.ndarray:
    values = np.asarray(sigma)
    if not (
        values.dtype.kind in "iuf"
        and values.shape in ((), (n_features,))
        and (np.isfinite(values) & (values > 0)).all()
    ):
        raise ValueError(
            f'sigma must be "auto", a positive number, or one for each of the {n_features} '
            f"columns; got {sigma!r}."
        )
    return values.astype(np.float64)


def _check_lam(lam: Any) -> float:
    low, high = LAM_RANGE
    if not (isinstance(lam, Real) and low <= float(lam) <= high):
        raise ValueError(f'lam must be "auto" or a number from {low:g} to {high:g}; got {lam!r}.')
    return float(lam)


def _check_weights(sample_weight: ArrayLike | None, X: np.ndarray) -> np.ndarray:
    weights = _check_sample_weight(sample_weight, X, dtype=np.float64, ensure_non_negative=True)
    if not weights.any():
        raise ValueError("sample_weight must not be all zero.")
    # Equal weights of any size are no weights.
    return np.sign(weights) if weights[weights > 0].min() == weights.max() else weights
