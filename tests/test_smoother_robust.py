"""The robust smoother: what it discounts, what it spares, and what follows from its fit."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import vmse
from vmse import KernelSmoother
from vmse._smoother._outliers import nearest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def one_thread():
    with threadpool_limits(1):
        yield


def spiked(n_rows, height=2.0, seed=0):
    """Sorted x, a noisy sine with 3% spikes, the sine, and which rows are spikes."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(size=n_rows))
    truth, is_spike = np.sin(7 * x), rng.permutation(n_rows) < 0.03 * n_rows
    return x, truth + 0.1 * rng.normal(size=n_rows) + height * is_spike, truth, is_spike


def robust(*arguments, **settings):
    return KernelSmoother(robust=True, **settings).fit(*arguments)


def rmse(model, X, truth):
    return np.sqrt(np.mean((model.predict(X) - truth) ** 2))


@pytest.mark.parametrize(
    ("n_rows", "height"), [(60, 2), (300, -1), (300, 1e9), (300, 1e300), (20_000, 100)]
)
def test_spikes_cost_little_more_than_their_absence(n_rows, height):
    x, y, truth, is_spike = spiked(n_rows, height)
    model, told = robust(x, y), KernelSmoother().fit(x, y, ~is_spike)
    assert not model.robust_weights_[is_spike].any()
    assert not model.leverages_[is_spike].any()
    assert model.robust_weights_[~is_spike].mean() > 0.98
    assert rmse(model, x, truth) < 1.2 * rmse(told, x, truth)
    assert model.noise_std_ == pytest.approx(told.noise_std_, rel=0.05)


def test_it_beats_lowess_at_its_best_span():
    lowess = pytest.importorskip("statsmodels.nonparametric.smoothers_lowess").lowess
    ratios = []
    for seed in range(4):
        x, y, truth, _ = spiked(300, seed=seed)
        fits = [lowess(y, x, span, delta=0.005)[:, 1] for span in (0.07, 0.1, 0.14, 0.2, 0.3)]
        best = np.sqrt(np.mean((fits - truth) ** 2, axis=1).min())
        ratios.append(rmse(robust(x, y), x, truth) / best)
    assert np.mean(ratios) < 1


def test_it_is_the_plain_fit_with_the_reported_weights():
    x, y, *_ = spiked(200)
    weights = np.random.default_rng(1).uniform(0.5, 2, 200)
    model = robust(x, y, weights)
    plain = KernelSmoother(model.sigma_, model.lam_).fit(x, y, weights * model.robust_weights_)
    assert plain.robust_weights_ is None
    assert_allclose(model.predict(x, True), plain.predict(x, True), atol=1e-6)
    assert_allclose(model.predict_gradient(x), plain.predict_gradient(x), atol=1e-4)
    assert_allclose(model.leverages_, plain.leverages_, atol=1e-6)


@pytest.mark.parametrize(
    "curve",
    [
        lambda x: 0 * x,
        lambda x: 2 * x,
        lambda x: np.exp(8 * x),
        np.sqrt,
        lambda x: np.abs(2.5 * x % 1 - 0.5),
        lambda x: x + (x > 0.55),
        lambda x: np.exp(-(((x - 0.5) / 0.02) ** 2)),
    ],
)
def test_noise_free_rows_are_kept_and_a_spike_among_them_is_not(curve):
    x = np.linspace(0, 1, 120)
    y = curve(x)
    assert robust(x, y).robust_weights_.min() > 0.5
    y[30] += 1 + np.ptp(y)
    assert np.flatnonzero(robust(x, y).robust_weights_ < 0.5).tolist() == [30]


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_a_spike_on_a_constant_is_found_in_any_unit(unit):
    y = unit * np.where(np.arange(30) == 15, 9, 1)
    assert_array_equal(robust(np.arange(30), y).predict([15]), unit)


def test_a_narrow_peak_survives_among_spikes():
    x = np.linspace(0, 1, 400)
    _, y, truth, is_spike = spiked(400)
    peak = 3 * np.exp(-(((x - 0.5) / 0.008) ** 2))
    model = robust(x, y - truth + peak)
    assert model.robust_weights_[(peak > 0.3) & ~is_spike].min() > 0.5
    assert model.predict([0.5])[0] > 2.5
    assert model.robust_weights_[is_spike & (peak < 0.01)].max() < 0.5


def test_uneven_noise_and_rounded_targets_are_not_outliers():
    assert robust(*vmse.datasets.load_motorcycle()).robust_weights_.min() > 0.5
    rng = np.random.default_rng(0)
    counts = rng.poisson(0.3, 500)
    assert robust(rng.uniform(size=500), counts).robust_weights_.mean() > 0.98


def test_whole_weights_equal_repeated_rows_with_ties_in_any_order():
    x, y, _, is_spike = spiked(300)
    rng = np.random.default_rng(0)
    x, counts = x.round(2), rng.integers(0, 4, 300)
    rows = rng.permutation(np.repeat(np.arange(300), counts))
    weighted, repeated = robust(x, y, counts), robust(x[rows], y[rows])
    assert_array_equal(weighted.predict(x), repeated.predict(x))
    assert_array_equal(weighted.robust_weights_[rows], repeated.robust_weights_)
    assert not repeated.robust_weights_[is_spike[rows]].any()


@pytest.mark.parametrize("n_columns", [2, 5])
def test_several_columns(n_columns):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(200, n_columns))
    truth, is_spike = np.sin(4 * X[:, 0]) + X[:, 1] ** 2, np.arange(200) < 6
    y = truth + 0.05 * rng.normal(size=200) + is_spike
    model = robust(X, y)
    assert not model.robust_weights_[is_spike].any()
    assert rmse(model, X, truth) < 1.25 * rmse(KernelSmoother().fit(X, y, ~is_spike), X, truth)


@pytest.mark.parametrize("settings", [{"sigma": 0.1}, {"lam": 1}, {"df": 8}])
def test_given_settings_are_kept(settings):
    x, y, _, is_spike = spiked(100)
    model = robust(x, y, **settings)
    assert not model.robust_weights_[is_spike].any()
    for name, value in settings.items():
        assert getattr(model, f"{name}_") == pytest.approx(value)


def test_it_is_saved_and_pickled(tmp_path):
    x, y, *_ = spiked(100)
    model = robust(x, y)
    vmse.save(model, tmp_path / "model")
    for copy in (vmse.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.robust
        assert_array_equal(copy.robust_weights_, model.robust_weights_)
        assert_allclose(copy.predict(x, True), model.predict(x, True))


@pytest.mark.parametrize("dated", [False, True])
def test_one_dimension_serves_in_gradients_networks_and_plots(dated):
    figure = pytest.importorskip("matplotlib.figure")
    x, y, truth, is_spike = spiked(100)
    if dated:
        x = np.datetime64("2024", "us") + (x * 1e13).astype("timedelta64[us]")
    model = robust(x, y, lam=1)
    compiled = model.compile(0, tolerance=0.2, n_jobs=1)
    assert rmse(compiled, x, truth) < 0.15
    for column in (x, x.tolist(), pd.Series(x), pl.Series(x)):
        for call in (model.predict_gradient, compiled.predict, compiled.predict_gradient):
            assert_array_equal(call(column), call(x[:, None]))
        ax = vmse.plot.smoother(model, column, y, ax=figure.Figure().subplots())
        (marks,) = (dots for dots in ax.collections if dots.get_label() == "Outliers")
        assert_array_equal(marks.get_offsets()[:, 1], y[is_spike])
    ax = vmse.plot.smoother(model, x[::-1], y[::-1] + 1, ax=figure.Figure().subplots())
    assert "Outliers" not in ax.get_legend_handles_labels()[1]


def test_neighbours_in_one_column_are_the_nearest_in_order():
    among = np.array([1, 2, 4, 5, 8, 9])
    found = nearest(np.zeros((11, 1)), np.array([0, 1, 4, 6, 9, 10]), among, 3)
    assert found.tolist() == [[1, 2, 4], [2, 4, 5], [2, 5, 1], [5, 8, 4], [8, 5, 4], [9, 8, 5]]


def test_robust_must_be_a_flag():
    with pytest.raises(ValueError, match="robust"):
        KernelSmoother(robust="yes").fit([1, 2, 3], [1, 2, 3])
