"""The smoother at given settings, against independent references."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import softmax
from statsmodels.nonparametric.kernel_regression import KernelReg

from vmse import KernelSmoother
from vmse._smoother import _features, _system
from vmse.datasets import load_motorcycle

REFERENCE = json.loads((Path(__file__).parent / "data" / "mcycle-reference.json").read_text())


def dense_weights(X, queries, sigma, lam, weights=1.0):
    """The paper's equation 13 as a matrix from y to the values at the queries."""

    def averages(at):
        return softmax(np.log(weights) - cdist(at / sigma, X / sigma, "sqeuclidean") / 2, axis=1)

    equations = lam * np.eye(len(X)) + (1 - lam) * averages(X)
    return np.linalg.solve(equations.T, averages(queries).T).T


def wavy(n, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, n_columns))
    return X, np.sin(9 * X[:, 0]) + X[:, -1] + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize("direction", [[1.0], [0.6, 0.8]], ids=["one column", "a line in a plane"])
@pytest.mark.parametrize("case", REFERENCE["settings"], ids=lambda case: str(case["sigma"]))
def test_motorcycle_settings_match_80_digit_values(case, direction):
    X, y = load_motorcycle()
    model = KernelSmoother(case["sigma"], case["lam"]).fit(X * direction, y)
    queries = np.outer(REFERENCE["x_eval"], direction)
    assert_allclose(model.predict(queries), case["fit"], rtol=0, atol=1e-3)
    assert_allclose(model.predict(X * direction), case["fitted"], rtol=0, atol=1e-3)
    assert model.df_ == pytest.approx(case["trace_H"], abs=1e-4)
    assert model.df_variance_ == pytest.approx(case["trace_HHt"], abs=1e-4)
    assert model.mse_ == pytest.approx(case["mse"], rel=1e-5)
    # At sigma 0.25 a leverage is within 1e-10 of 1, and its row is scored against the mean.
    assert model.loo_mse_ == pytest.approx(case["loo"], rel=1e-5 if case["sigma"] > 0.25 else 0.01)


def test_sigma_3_has_the_least_residual_of_the_papers_settings():
    X, y = load_motorcycle()
    fits = [KernelSmoother(case["sigma"], case["lam"]).fit(X, y) for case in REFERENCE["settings"]]
    best = min(fits, key=lambda fit: fit.mse_)
    assert (best.sigma_, best.lam_) == (3, 0.1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("sigma", [[0.05], [0.1, 0.3]])
def test_lam_1_is_the_local_constant_fit_of_statsmodels(sigma):
    X, y = wavy(150, len(sigma))
    queries, _ = wavy(40, len(sigma), seed=1)
    expected, _ = KernelReg(y, X, "c" * len(sigma), reg_type="lc", bw=sigma).fit(queries)
    assert_allclose(KernelSmoother(sigma, 1).fit(X, y).predict(queries), expected, atol=1e-10)


def test_small_sigma_gives_bins_that_split_at_the_widest_gap():
    X = np.array([[0.0], [1], [2], [3], [8], [9], [10]])
    y = np.array([1.0, 3, 2, 6, 10, 14, 9])
    model = KernelSmoother(0.3, 1e6).fit(X, y)
    assert model.df_ == pytest.approx(2, abs=1e-3)
    assert_allclose(model.predict([[0], [2.5], [5.2], [5.8], [10]]), [3, 3, 3, 11, 11], atol=0.02)


@pytest.mark.parametrize(("sigma", "degree", "error"), [(100, 1, 0.01), (10, 2, 0.03)])
def test_large_sigma_gives_the_least_squares_polynomial(sigma, degree, error):
    X, y = wavy(60, 1)
    model = KernelSmoother(sigma, df=degree + 1, clip=False).fit(X, y)
    expected = np.polyval(np.polyfit(X[:, 0], y, degree), X[:, 0])
    assert_allclose(model.predict(X), expected, atol=error)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    n=st.integers(2, 90),
    n_columns=st.integers(1, 3),
    log_sigma=st.floats(-2.5, 1),
    log_lam=st.floats(-5, 5),
    seed=st.integers(0, 1000),
)
def test_every_output_matches_the_dense_equations(n, n_columns, log_sigma, log_lam, seed):
    rng = np.random.default_rng(seed)
    X, y = wavy(n, n_columns, seed)
    X = X.round(2)  # Makes ties.
    weights = rng.lognormal(size=n)
    sigma, lam = 10**log_sigma, 10**log_lam
    queries = rng.uniform(-0.5, 1.5, (40, n_columns))
    model = KernelSmoother(sigma, lam, clip=False).fit(X, y, weights)
    values, std = model.predict(queries, return_std=True)

    hat, outer = (dense_weights(X, at, sigma, lam, weights) for at in (X, queries))
    weights /= weights.mean()
    assert_allclose(values, outer @ y, rtol=1e-5, atol=1e-5)
    assert_allclose(std, model.noise_std_ * np.sqrt(outer**2 @ (1 / weights)), rtol=1e-4)
    assert_allclose(model.leverages_, np.diag(hat), atol=1e-7)
    assert model.df_ == pytest.approx(np.trace(hat))
    assert model.df_variance_ == pytest.approx(weights @ hat**2 @ (1 / weights))
    assert model.mse_ == pytest.approx(np.mean(weights * (y - hat @ y) ** 2), abs=1e-8)
    if np.diag(hat).max() < 0.999:
        left_out = (y - hat @ y) / (1 - np.diag(hat))
        assert model.loo_mse_ == pytest.approx(np.mean(weights * left_out**2), rel=1e-5)


@pytest.mark.parametrize(
    ("sigma", "lam"), [(0.001, 1e6), (0.002, 0.1), (0.01, 1e-9), (0.05, 1e-4), (0.3, 1e-8)]
)
def test_one_long_column_matches_the_dense_equations_in_gaps_and_beyond(sigma, lam):
    X, y = wavy(1200, 1)
    X[X > 0.6] += 0.5
    queries = np.concatenate([X[:100], np.linspace(-2, 3.5, 200)[:, None]])
    values, std = KernelSmoother(sigma, lam, clip=False).fit(X, y).predict(queries, return_std=True)
    outer = dense_weights(X, queries, sigma, lam)
    assert_allclose(values, outer @ y, rtol=1e-3, atol=1e-4)
    ratios = std / np.linalg.norm(outer, axis=1)
    assert_allclose(ratios, ratios[0], rtol=1e-3)


@pytest.mark.parametrize(
    ("n_columns", "sigma", "lam"), [(2, 0.2, 1e-3), (2, 0.2, 50), (5, 3, 1e-6)]
)
def test_low_rank_fits_are_within_a_thousandth_of_exact(monkeypatch, n_columns, sigma, lam):
    monkeypatch.setattr(_system, "rank_limit", lambda n_points: 220)
    monkeypatch.setattr(_system, "_MOST_KEPT_VALUES", (0, 0))
    X, y = wavy(1200, n_columns)
    queries = np.concatenate([X[:200], wavy(200, n_columns, seed=1)[0]])
    model = KernelSmoother(sigma, lam, clip=False).fit(X, y)
    assert not model._curve.features.is_exact
    expected = dense_weights(X, queries, sigma, lam) @ y
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-3 * y.std())


@pytest.mark.parametrize(("sigma", "lam"), [(0.01, 1), (0.3, 1e-9), (0.15, 1e-4)])
def test_too_low_a_rank_is_an_error(monkeypatch, sigma, lam):
    monkeypatch.setattr(_system, "rank_limit", lambda n_points: 100)
    with pytest.raises(ValueError, match="sigma is too small"):
        KernelSmoother(sigma, lam).fit(*wavy(600, 2))


def test_too_many_windows_is_an_error():
    with pytest.raises(ValueError, match="sigma is too small"):
        KernelSmoother(1e-9, 1).fit(*wavy(_features._MOST_WINDOWS, 1))


def test_default_predictions_are_the_exact_ones_moved_into_the_range_of_y():
    X, y = load_motorcycle()
    queries = np.concatenate([np.linspace(-50, 150, 201), [-1e300, 1e20, 1e300]])[:, None]
    exact, exact_std = KernelSmoother(21, 1e-10, clip=False).fit(X, y).predict(queries, True)
    values, std = KernelSmoother(21, 1e-10).fit(X, y).predict(queries, return_std=True)
    assert np.abs(exact).max() > 1e6
    assert_allclose(values, exact.clip(y.min(), y.max()))
    assert_allclose(std, np.hypot(exact_std, exact - values))


@pytest.mark.parametrize("n_columns", [1, 2])
def test_the_band_reaches_a_trend_that_clipping_cut_short(n_columns):
    rng = np.random.default_rng(0)
    X, new = rng.random((200, n_columns)), np.outer([-1, -0.2, 1.2, 3], np.ones(n_columns))
    y = X.sum(axis=1) + 0.001 * rng.normal(size=200)
    values, std = KernelSmoother().fit(X, y).predict(new, return_std=True)
    assert_allclose(values, [y.min(), y.min(), y.max(), y.max()])
    assert_allclose(std, np.abs(new.sum(axis=1) - values), rtol=0.1)


def test_bands_cover_a_smooth_curve_at_their_nominal_rate():
    rng = np.random.default_rng(0)
    X = np.linspace(0, 1, 200)[:, None]
    truth = np.sin(6 * X[:, 0])
    covered = []
    for _ in range(100):
        model = KernelSmoother(0.3, 1e-5).fit(X, truth + 0.3 * rng.normal(size=200))
        values, std = model.predict(X, return_std=True)
        covered.append(np.abs(values - truth) < 1.96 * std)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.02)


def test_prediction_builds_no_rows_by_rows_array():
    X, y = wavy(50_000, 1)
    model = KernelSmoother(0.05, 0.1).fit(X, y)
    tracemalloc.start()
    values = model.predict(4 * X - 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    assert_allclose(values[:5], [model.predict(4 * row[None] - 2)[0] for row in X[:5]], atol=1e-10)
