"""The scikit-learn estimator."""

from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, column_or_1d

from vmse._checks import check_flag, check_number, check_option, is_auto
from vmse._networks import Floats
from vmse._pickling import Stored, public
from vmse._sgd import Seed
from vmse._smoother._compile import compile_curve
from vmse._smoother._compiled import CompiledSmoother
from vmse._smoother._copies import label_near_copies
from vmse._smoother._curve import Curve
from vmse._smoother._fit import Fit
from vmse._smoother._robust import fit_robustly, standardise_robustly
from vmse._smoother._sample import collect_rows, merge_copies
from vmse._smoother._search import Request
from vmse._smoother._system import LAM_RANGE
from vmse._smoother._units import Units, Width, measure_units, read_finite, read_sigma
from vmse._table._containers import open_column
from vmse._table._names import fitted_names, record_columns
from vmse._table._numeric import NumberReader
from vmse._table._reader import Table
from vmse._table._targets import read_numbers

_LEAST_RESIDUAL_DF = 1e-3


@public
class KernelSmoother(Stored, RegressorMixin, BaseEstimator):
    """Gaussian kernel smoother whose complexity is set apart from its scale of locality.

    This is the function that training with perturbed inputs converges to (Grandvalet, Canu and
    Boucheron). Give at most two of `sigma`, `lam` and `df`; the rest is found from the data.

    Parameters
    ----------
    sigma : "auto", float, duration or array of shape (n_features,), default="auto"
        The kernel's standard deviation, in the units of X: a duration for a column of dates,
        times or durations. "auto" chooses a width for each column.
    lam : "auto" or float from 1e-10 to 1e6, default="auto"
        Larger is smoother. 1 gives the Nadaraya-Watson average.
    df : float or None, default=None
        The degrees of freedom to reach.
    df_kind : {"trace", "variance"}, default="trace"
        Whether `df` is a target for `df_` or for `df_variance_`.
    criterion : {"loo", "residual"}, default="loo"
        What an open sigma minimises. "residual", the paper's procedure, needs `df`.
    clip : bool, default=True
        Keep predictions within the range of y. The exact curve can reach huge values away
        from the data.
    robust : bool, default=False
        Discount rows whose y lies far from the curve when their neighbours' do not. Open settings,
        errors and the range of y then come from the rows that remain.

    Attributes
    ----------
    sigma_ : float, duration or ndarray of shape (n_features,)
        One value if there is one column or `sigma` was one value. A column that does not matter
        gets a width far beyond its range.
    lam_ : float
    df_, df_variance_ : float
        tr(H) and tr(H Hᵀ), where H maps y to the fitted values.
    leverages_ : ndarray of shape (n_samples,)
        The diagonal of H.
    robust_weights_ : ndarray of shape (n_samples,) or None
        The factor on each row's weight, from 1 for an ordinary row to 0 for an outlier. None
        unless `robust`.
    mse_, loo_mse_ : float
        The mean squared residual, and the leave-one-out score mean((r / (1 - h))²).
    noise_std_ : float
        The estimated standard deviation of y about the curve, for a row of average weight.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if all the columns' names are text.

    Examples
    --------
    >>> import vmse
    >>> X, y = vmse.datasets.load_motorcycle()
    >>> smoother = vmse.KernelSmoother(sigma=3, lam=0.1).fit(X, y)
    >>> round(smoother.df_, 1)
    13.2
    >>> y[40] = 500
    >>> vmse.KernelSmoother(robust=True).fit(X, y).robust_weights_[39:42]
    array([1., 0., 1.])
    """

    sigma_: Width | NDArray[Any]
    lam_: float
    df_: float
    df_variance_: float
    leverages_: Floats
    robust_weights_: Floats | None
    mse_: float
    loo_mse_: float
    noise_std_: float
    n_features_in_: int
    feature_names_in_: NDArray[np.object_]
    _curve: Curve
    _units: Units

    def __init__(
        self,
        sigma: Any = "auto",
        lam: str | float = "auto",
        df: float | None = None,
        *,
        df_kind: str = "trace",
        criterion: str = "loo",
        clip: bool = True,
        robust: bool = False,
    ) -> None:
        self.sigma = sigma
        self.lam = lam
        self.df = df
        self.df_kind = df_kind
        self.criterion = criterion
        self.clip = clip
        self.robust = robust

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the smoother, and find the settings that were left open.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
            Numbers, dates, times or durations, with none missing. A Series, or anything else of
            one dimension, is one column.
        y : array of shape (n_samples,)
        sample_weight : array of shape (n_samples,), default=None
            A whole-number weight acts as that many copies of its row.

        Returns
        -------
        self

        Examples
        --------
        >>> import numpy as np, vmse
        >>> days = np.arange("2024-01", "2024-04", dtype="datetime64[D]")[:, None]
        >>> week = np.timedelta64(7, "D")
        >>> vmse.KernelSmoother(sigma=week).fit(days, np.sin(np.arange(91) / 15)).sigma_
        datetime.timedelta(days=7)
        """
        request = self._request()
        if y is None:
            raise ValueError("KernelSmoother requires y to be passed, but the target y is None.")
        table = Table(open_column(X) or X)
        names, reader = fitted_names(table), NumberReader.fit(table)
        numbers = read_finite(reader, table)
        targets = read_numbers("y", y, table)
        targets = column_or_1d(targets, warn=True)
        weights = _check_weights(sample_weight, numbers)
        given_sigma = None if request.sigma is None else read_sigma(self.sigma, reader, table)
        used = weights > 0
        collected = collect_rows(numbers[used], targets[used], weights[used])

        rows, point_starts, _ = collected
        units = measure_units(names, reader, rows.points[point_starts], rows.means, rows.weights)
        if request.is_open:
            standardise = standardise_robustly if self.robust else units.from_y
            labels = label_near_copies(units.to_points(rows.points), standardise(rows.means))
            collected = collected if labels is None else merge_copies(collected, labels)
        if given_sigma is not None:
            units = replace(units, x_scale=given_sigma)
        rows, point_starts, place_of_row = collected
        if self.robust:
            fit, trust = fit_robustly(collected, units, request)
        else:
            fit, trust = Fit.of(rows, point_starts, units, request), np.ones(len(rows.weights))

        record_columns(self, table)
        self._curve, self._units, solved = fit.curve, fit.units, fit.solved
        is_one = numbers.shape[1] == 1 or (given_sigma is not None and np.ndim(self.sigma) == 0)
        self.sigma_ = self._units.report_sigma(is_one)
        self.lam_, self.df_, self.df_variance_ = solved.lam, solved.df, solved.df_variance
        influence = np.zeros(len(trust))
        influence[trust > 0] = fit.influence * trust[trust > 0]
        self.leverages_ = weights / fit.unit_weight
        self.leverages_[used] *= influence[place_of_row]
        self.robust_weights_ = None
        if self.robust:
            self.robust_weights_ = np.ones(len(weights))
            self.robust_weights_[used] = trust[place_of_row]
        self._record_errors(fit)
        return self

    def _record_errors(self, fit: Fit) -> None:
        rows, solved, fitted, scale = fit.rows, fit.solved, fit.fitted, fit.units.y_scale
        count = rows.count_observations()
        residual_sum = float(rows.squared_error(fitted))
        loo_sum = float(rows.squared_error(fitted, fit.influence))
        self.mse_ = residual_sum / count * scale * scale
        self.loo_mse_ = loo_sum / count * scale * scale
        residual_df = count - 2 * solved.df + solved.df_variance
        # A curve through every point leaves no residuals to measure the noise by.
        noise = residual_sum / residual_df if residual_df > _LEAST_RESIDUAL_DF else loo_sum / count
        self.noise_std_ = float(np.sqrt(noise)) * scale

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Evaluate the curve.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)
        return_std : bool, default=False
            Also return standard errors. They assume independent noise of constant variance (over
            the weight, if rows were weighted), and include how far `clip` moved a value. They
            leave out the smoother's bias and the noise of a new observation.

        Returns
        -------
        values : ndarray of shape (n_samples,)
        std : ndarray of shape (n_samples,)
            Only with `return_std`.

        Examples
        --------
        >>> import vmse
        >>> smoother = vmse.KernelSmoother(3, 0.1).fit(*vmse.datasets.load_motorcycle())
        >>> values, std = smoother.predict([[20], [30]], return_std=True)
        >>> values.round(), std.round()
        (array([-109.,   27.]), array([6., 7.]))
        """
        check_is_fitted(self)
        return self._evaluate(self._units.read(self, X), return_std)

    def _evaluate(self, numbers: np.ndarray, return_std: bool) -> Any:
        units = self._units
        results = self._curve.evaluate(units.to_points(numbers), with_variance=bool(return_std))
        values = units.to_y(results[0], self.clip)
        if not return_std:
            return values
        moved = results[0] - results[0].clip(*units.y_bounds(self.clip))
        with np.errstate(over="ignore"):
            return values, np.hypot(self.noise_std_ * np.sqrt(results[1]), units.y_scale * moved)

    def predict_gradient(self, X: Any) -> Floats:
        """Differentiate the curve in each column, in the units of X and y.

        Parameters
        ----------
        X : array or data frame of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            Dates, times and durations count seconds. It is 0 where `clip` holds the prediction.

        Examples
        --------
        >>> import vmse
        >>> smoother = vmse.KernelSmoother(3, 0.1).fit(*vmse.datasets.load_motorcycle())
        >>> smoother.predict_gradient([[17], [26]]).round()
        array([[-17.],
               [ 21.]])
        """
        check_is_fitted(self)
        units = self._units
        results = self._curve.evaluate(units.to_points(units.read(self, X)), with_slopes=True)
        return units.to_gradient(results[0], results[1:].T, self.clip)

    def compile(
        self, random_state: Seed = None, *, tolerance: float = 0.04, n_jobs: int | None = -1
    ) -> CompiledSmoother:
        """Train networks that give this curve at a size and cost free of the number of rows.

        They learn from the data by the perturbed-input rule or, where that falls short, from the
        closed form's values.

        Parameters
        ----------
        random_state : int, Generator, RandomState or None, default=None
        tolerance : float, default=0.04
            The most root mean square distance from the closed form, in standard deviations of y.
            Networks that miss it raise ValueError.
        n_jobs : int or None, default=-1
            The number of threads. It never changes the result.

        Returns
        -------
        CompiledSmoother

        Examples
        --------
        >>> import vmse
        >>> smoother = vmse.KernelSmoother(3, 1).fit(*vmse.datasets.load_motorcycle())
        >>> smoother.compile(random_state=0).trained_on_
        'data'
        """
        check_is_fitted(self)
        tolerance = check_number("tolerance", tolerance, positive=True)
        bounds = self._units.y_bounds(self.clip)
        attempt = compile_curve(self._curve, bounds, tolerance, random_state, n_jobs)
        compiled = CompiledSmoother()
        compiled.error_, compiled._networks, compiled._input_map, compiled.trained_on_ = attempt
        compiled._units, compiled._clip = self._units, bool(self.clip)
        for name in vars(self).keys() & {"n_features_in_", "feature_names_in_"}:
            setattr(compiled, name, getattr(self, name))
        return compiled

    def _check_state(self) -> None:
        check_flag("clip", self.clip)
        check_number("noise_std_", self.noise_std_)
        self._units.check_columns(self.n_features_in_, self._curve.points.shape[1])

    def _request(self) -> Request:
        check_option("df_kind", self.df_kind, ("trace", "variance"))
        check_option("criterion", self.criterion, ("loo", "residual"))
        check_flag("clip", self.clip)
        check_flag("robust", self.robust)
        sigma = None if is_auto(self.sigma) else 1.0  # A given sigma becomes the unit of X.
        lam = None if is_auto(self.lam) else _check_lam(self.lam)
        df = None if self.df is None else check_number("df", self.df)
        if sigma is not None and lam is not None and df is not None:
            raise ValueError("Give at most two of sigma, lam and df: any two fix the third.")
        if self.criterion == "residual" and df is None:
            raise ValueError('criterion="residual" needs df: residuals only compare at equal df.')
        return Request(sigma, lam, df, self.df_kind, self.criterion == "loo")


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
