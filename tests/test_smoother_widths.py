"""The search for a Gaussian kernel's widths and ridge."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import approx_fprime
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel

from vmse._widths import _Likelihood, gaussian_kernel, tune_widths


def ridge_error(X, y, new, truth):
    widths, ridge = tune_widths(X, y)
    factor = cho_factor(gaussian_kernel(X / widths, X / widths) + ridge * np.eye(len(y)))
    values = gaussian_kernel(new / widths, X / widths) @ cho_solve(factor, y - y.mean())
    return np.sqrt(np.mean((values + y.mean() - truth) ** 2))


def test_the_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    likelihood = _Likelihood(*rng.normal(size=(2, 40, 3)), rng.uniform(0.5, 2, 40))
    logs = np.array([0.3, -0.2, 1.0, -2.0])
    wanted = approx_fprime(logs, likelihood.loss, 1e-7)
    likelihood.loss(logs)
    assert_allclose(likelihood.derivatives()[0], wanted, rtol=1e-4)


def test_the_widths_and_noise_of_a_gaussian_process_are_recovered():
    rng = np.random.default_rng(0)
    X = rng.random((500, 4)) * [1, 1000, 1, 0]
    weights = rng.choice([0.2, 1.8], 500)
    scaled = X[:, :2] / [0.15, 500]
    covariance = gaussian_kernel(scaled, scaled) + np.diag(0.01 / weights)
    targets = np.linalg.cholesky(covariance) @ rng.normal(size=(500, 5)) * [1, 1, 1, 1e6, 0]
    widths, ridge = tune_widths(X, targets, 7 * weights)
    assert_allclose(widths[:2], [0.15, 500], rtol=0.15)
    assert widths[2:].min() > 30
    assert ridge == pytest.approx(0.01, rel=0.5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kinked", [False, True])
def test_kernel_ridge_rivals_scikit_learns_gaussian_process(kinked):
    process = GaussianProcessRegressor(
        ConstantKernel() * RBF(np.ones(10)), normalize_y=True, n_restarts_optimizer=3
    )
    ratios = []
    for seed in range(4):
        X, y = make_friedman1(1060, random_state=seed)
        y = np.abs(y - 14) if kinked else y
        values = process.set_params(random_state=0).fit(X[:60], y[:60]).predict(X[60:])
        wanted = np.sqrt(np.mean((values - y[60:]) ** 2))
        ratios.append(ridge_error(X[:60], y[:60], X[60:], y[60:]) / wanted)
    assert np.median(ratios) < 1.05


def test_the_ridge_suits_more_rows_than_were_searched():
    X = np.random.default_rng(0).random((2100, 2))
    y = np.sin(3 * X[:, 0]) * X[:, 1]
    assert ridge_error(X[100:], y[100:], X[:100], y[:100]) < 1e-6


def test_starting_widths_find_what_the_usual_starts_miss():
    X = np.random.default_rng(0).random((120, 8))
    widths, _ = tune_widths(X, np.sin(60 * X[:, 0]), start=np.array([0.03] + [50] * 7))
    assert widths[0] < 0.15
    assert widths[1:].min() > 100


@pytest.mark.parametrize("n", [1, 2, 3, 400])
def test_degenerate_rows_give_finite_answers(n):
    X = np.random.default_rng(0).random((n, 3))
    for y in np.zeros(n), np.arange(n) == 0, X[:, 0]:
        widths, ridge = tune_widths(X, 1.0 * y)
        assert np.isfinite(np.log([*widths, ridge])).all()
