"""Settings that the smoother finds for itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error as rmse

from vmse import KernelSmoother
from vmse._smoother import _sample, _system
from vmse.datasets import load_motorcycle

CURVES = {
    "sine": lambda x: np.sin(6 * x),
    "step": lambda x: 1.0 * (x > 0.4),
    "doppler": lambda x: 2 * np.sqrt(x * (1 - x)) * np.sin(6.6 / (x + 0.05)),
    "ripple on a trend": lambda x: 3 * x + np.sin(300 * x),
}


def noisy(curve, n, n_columns=1):
    rng = np.random.default_rng(0)
    X = rng.random((n, n_columns))
    return X, CURVES[curve](X[:, 0]) + 0.3 * rng.normal(size=n)


@pytest.mark.parametrize(("df_kind", "attribute"), [("trace", "df_"), ("variance", "df_variance_")])
@pytest.mark.parametrize("given", [{}, {"sigma": 3}, {"sigma": 0.3}, {"lam": 1}, {"lam": 1e-6}])
def test_a_target_df_is_reached(given, df_kind, attribute):
    model = KernelSmoother(df=12, df_kind=df_kind, **given).fit(*load_motorcycle())
    assert getattr(model, attribute) == pytest.approx(12, abs=1e-4)
    assert all(getattr(model, f"{name}_") == value for name, value in given.items())


@pytest.mark.parametrize(("n", "n_columns", "df"), [(5000, 1, 150), (200, 3, 30)])
def test_a_target_df_is_reached_on_larger_data(n, n_columns, df):
    assert KernelSmoother(df=df).fit(*noisy("sine", n, n_columns)).df_ == pytest.approx(df)


@pytest.mark.parametrize(
    ("given", "reachable"),
    [
        ({"sigma": 21, "df": 30}, r"1 to 10\.30"),
        ({"sigma": 0.25, "df": 3}, r"10\.196\d* to 94"),
        ({"df": 100}, "1 to 94"),
        ({"lam": 1, "df": 0.5}, "1 to 94"),
    ],
)
def test_an_unreachable_df_gives_the_reachable_range(given, reachable):
    with pytest.raises(ValueError, match=f"reachable range is {reachable}"):
        KernelSmoother(**given).fit(*load_motorcycle())


def test_the_residual_criterion_beats_other_scales_at_equal_df():
    X, y = load_motorcycle()
    best = KernelSmoother(df=10, df_kind="variance", criterion="residual").fit(X, y)
    for sigma in (0.8, 3, 5, 7, 15):
        assert best.mse_ <= KernelSmoother(sigma, df=10, df_kind="variance").fit(X, y).mse_


@pytest.mark.parametrize("curve", CURVES)
def test_self_tuning_rivals_a_grid_search(curve):
    X, y = noisy(curve, 800)
    grid = [KernelSmoother(sigma).fit(X, y).loo_mse_ for sigma in np.geomspace(0.002, 1, 10)]
    assert KernelSmoother().fit(X, y).loo_mse_ < 1.02 * min(grid)


@pytest.mark.parametrize(
    ("given", "name", "grid"),
    [
        ({"sigma": 3}, "lam", np.geomspace(1e-3, 10, 15)),
        ({"sigma": 0.3}, "lam", np.geomspace(0.1, 1e3, 15)),
        ({"lam": 1}, "sigma", np.geomspace(0.3, 5, 15)),
    ],
)
def test_one_open_setting_minimises_leave_one_out(given, name, grid):
    X, y = load_motorcycle()
    scores = [KernelSmoother(**given, **{name: value}).fit(X, y).loo_mse_ for value in grid]
    assert KernelSmoother(**given).fit(X, y).loo_mse_ < 1.002 * min(scores)


@pytest.mark.parametrize(("n", "n_columns", "error"), [(100_000, 1, 0.03), (4000, 2, 0.03)])
def test_large_data_is_tuned_well(n, n_columns, error):
    curve = "doppler" if n_columns == 1 else "sine"
    X, y = noisy(curve, n, n_columns)
    assert rmse(KernelSmoother().fit(X, y).predict(X), CURVES[curve](X[:, 0])) < error


def test_the_curve_does_not_jump_where_the_method_changes(monkeypatch):
    monkeypatch.setattr(_system, "rank_limit", lambda n_points: 400)
    monkeypatch.setattr(_sample, "_MOST_SCATTERED_POINTS", 400)
    X, y = noisy("sine", 401, 3)
    weights = np.append(np.ones(400), 1e-9)
    below, above = KernelSmoother().fit(X[:400], y[:400]), KernelSmoother().fit(X, y, weights)
    assert_allclose(above.predict(X), below.predict(X), atol=0.03)


def test_tuning_widens_sigma_to_stay_within_the_rank_limit(monkeypatch):
    monkeypatch.setattr(_system, "rank_limit", lambda n_points: 150)
    monkeypatch.setattr(_sample, "_MOST_SCATTERED_POINTS", 300)
    X, y = noisy("sine", 1000, 3)
    assert rmse(KernelSmoother().fit(X, y).predict(X), np.sin(6 * X[:, 0])) < 0.12


@pytest.mark.parametrize(
    ("scale", "shift"), [([1e-300], 0), ([1e300], 0), ([1e12], 1.7e18), ([1e-4, 1e5], 7)]
)
def test_automatic_choices_ignore_the_units_of_x(scale, shift):
    X, y = noisy("step", 150, len(scale))
    plain, scaled = KernelSmoother().fit(X, y), KernelSmoother().fit(X * scale + shift, y)
    assert_allclose(scaled.sigma_, plain.sigma_ * np.squeeze(scale), rtol=1e-5)
    assert_allclose(scaled.predict(X * scale + shift), plain.predict(X), atol=1e-5)


@pytest.mark.parametrize("scale", [1e-300, 1e300])
def test_automatic_choices_ignore_the_units_of_y(scale):
    X, y = noisy("step", 150)
    expected = KernelSmoother().fit(X, y).predict(X, return_std=True)
    assert_allclose(np.divide(KernelSmoother().fit(X, y * scale).predict(X, True), scale), expected)


def test_the_default_fit_does_not_ring_beyond_the_rows():
    X, y = load_motorcycle()
    assert np.abs(KernelSmoother().fit(X, y).predict([[1], [59]])).max() < 20
    swings = []
    for seed in range(20):
        kept = np.random.default_rng(seed).random(len(y)) < 0.8
        beyond = [X[kept].min(axis=0) - 1.4, X[kept].max(axis=0) + 1.4]
        swings.append(np.abs(KernelSmoother().fit(X[kept], y[kept]).predict(beyond)).max())
    assert np.median(swings) < 15


@pytest.mark.parametrize("curve", ["sine", "ripple on a trend"])
def test_a_small_lam_is_still_taken_where_it_pays(curve):
    X = np.random.default_rng(0).random((1100, 1))
    y = CURVES[curve](X[:, 0])
    assert rmse(KernelSmoother(clip=False).fit(X[100:], y[100:]).predict(X[:100]), y[:100]) < 1e-4


@pytest.mark.parametrize("n_copies", [2, 6])
@pytest.mark.parametrize(
    ("x_jitter", "y_jitter"), [(1e-13, 0), (1e-7, 0), (1e-4, 1e-4), (3e-3, 0), (0, 1e-5)]
)
@pytest.mark.parametrize("n_columns", [1, 2, 5])
def test_near_copies_count_as_one_row(n_columns, x_jitter, y_jitter, n_copies):
    X, y = noisy("sine", 120, n_columns)
    rng = np.random.default_rng(1)
    copies, targets = np.tile(X, (n_copies, 1)), np.tile(y, n_copies)
    model = KernelSmoother().fit(rng.normal(copies, x_jitter), rng.normal(targets, y_jitter))
    plain = KernelSmoother().fit(X, y)
    assert rmse(model.predict(X), plain.predict(X)) < 0.04
    assert model.noise_std_ == pytest.approx(plain.noise_std_, rel=0.05)
    assert model.leverages_.sum() == pytest.approx(model.df_)


@pytest.mark.parametrize("n_columns", [1, 3])
def test_near_copies_of_a_few_rows_do_not_roughen_the_curve(n_columns):
    X, y = noisy("sine", 100, n_columns)
    model = KernelSmoother().fit(np.vstack([X, X[:15] + 1e-6]), np.append(y, y[:15]))
    assert model.df_ < 12


def test_oversampling_some_rows_of_many_does_not_roughen_the_curve():
    X, y = noisy("sine", 20_000)
    rows = np.concatenate([np.arange(len(y)), *[np.flatnonzero(X[:, 0] > 0.7)] * 5])
    jitter = np.random.default_rng(1).normal(0, 1e-6, (len(rows), 1))
    assert KernelSmoother().fit(X[rows] + jitter, y[rows]).df_ < 15


@pytest.mark.parametrize("kind", ["replicates", "yes or no", "staircase"])
def test_rows_that_only_resemble_copies_keep_their_say(kind):
    rng = np.random.default_rng(0)
    level = np.repeat(np.arange(25), 40)
    truth = rng.uniform(0.1, 0.9, 25)[level]
    x, y, error = {
        "replicates": (rng.normal(level, 1e-4), rng.normal(truth, 0.02), 0.005),
        "yes or no": (rng.normal(level, 1e-4), rng.random(1000) < truth, 0.08),
        "staircase": (np.arange(1000), truth, 0.02),
    }[kind]
    assert np.abs(KernelSmoother().fit(x[:, None], y).predict(x[:, None]) - truth).mean() < error


@pytest.mark.parametrize(("noise", "error"), [(0, 0.03), (1, 0.55)])
def test_each_column_gets_its_own_width(noise, error):
    X, truth = make_friedman1(1300, random_state=0)
    y = np.random.default_rng(0).normal(truth[:300], noise)
    model = KernelSmoother(clip=False).fit(X[:300], y)
    assert model.sigma_[5:].min() > 10 * model.sigma_[:2].max()
    assert rmse(model.predict(X[300:]), truth[300:]) < error


@pytest.mark.parametrize("given", [{"lam": 1}, {"df": 12}])
def test_an_idle_column_is_widened_when_another_setting_is_given(given):
    sigma = KernelSmoother(**given).fit(*noisy("sine", 200, 3)).sigma_
    assert sigma[1:].min() > 3 * sigma[0]


@pytest.mark.parametrize("given", [{}, {"lam": 1e6}])
def test_the_search_goes_on_where_every_wide_kernel_sees_only_noise(given):
    X = np.random.default_rng(0).random((400, 3))
    truth = np.sin(12 * X).prod(axis=1)
    assert rmse(KernelSmoother(**given).fit(X, truth).predict(X), truth) < 0.6 * truth.std()
