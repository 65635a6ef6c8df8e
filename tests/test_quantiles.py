import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FIXTURES, TABLE
from scipy import stats

import vmse

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
X = np.random.default_rng(0).uniform(-1, 1, (9000, 3))
MEAN = np.exp(1.5 * X[:, :1])
train, new = slice(4000), slice(4000, None)


def fit(inputs, y, effort="fast", **options):
    return vmse.VMSERegressor(effort, random_state=0, n_jobs=1, **options).fit(inputs, y)


def pinball(quantiles, y):
    errors = y[:, None] - quantiles
    return np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()


@pytest.mark.parametrize(
    ("law", "loss"),
    [
        (stats.norm(-MEAN, 0.2 + abs(X[:, 1:2])), "squared_error"),
        (stats.t(2, MEAN), "squared_error"),
        (stats.t(2, MEAN), "absolute_error"),
        (stats.skewnorm(20 * X[:, 1:2], MEAN), "squared_error"),
        (stats.lognorm(1.2, scale=MEAN), "squared_error"),
        (stats.gamma(1.5, scale=MEAN), "gamma"),
        (stats.poisson(MEAN), "poisson"),
        (stats.poisson(30 * MEAN), "squared_error"),
    ],
    ids=lambda value: value if isinstance(value, str) else value.dist.name,
)
def test_quantiles_come_close_to_the_true_ones(law, loss):
    y, truth = law.rvs(random_state=1)[:, 0], law.ppf(LEVELS)[new]
    model = fit(X[train], y[train], loss=loss)
    found = model.predict_quantiles(X[new], LEVELS)
    assert pinball(found, y[new]) < 1.04 * pinball(truth, y[new])
    assert (y[new] < found[:, 0]).mean() < 0.065 > (y[new] > found[:, -1]).mean()
    assert_allclose(model.predict_interval(X[new]), found[:, [0, -1]])
    if law.dist.name == "poisson":
        assert_array_equal(found, abs(found.round()))
    elif y.min() > 0:
        assert found.min() > 0


@pytest.mark.parametrize(
    ("sign", "loss"),
    [(1, "tweedie"), (1, "squared_error"), (-1, "squared_error"), (0, "squared_error")],
)
def test_a_mass_at_zero_is_met_exactly(sign, loss):
    rng, chance = np.random.default_rng(0), np.where(X[:, 0] > 0, 0.9, 0.1)
    signs = sign or rng.choice([-1, 1], 9000)
    y = signs * (rng.uniform(size=9000) < chance) * rng.gamma(3, 100, 9000)
    model = fit(X[train], y[train], loss=loss)
    seldom, often = model.predict_quantiles([[-0.5, 0, 0], [0.5, 0, 0]], [0.25, 0.75])
    assert_array_equal(seldom, 0)
    assert_allclose(often, np.quantile(y[X[:, 0] > 0], [0.25, 0.75]), 0.25)


def test_the_shapes_and_a_rows_independence_of_its_batch():
    noise = np.random.default_rng(0).normal(size=(9000, 6)) * (0.2 + abs(X[:, 1:2]))
    for n_outputs in 1, 2, 6:
        Y = (X[:, :1] + noise)[:, :n_outputs] * np.arange(1, n_outputs + 1)
        model = fit(X[train], Y[train])
        found = model.predict_quantiles(X[new], [0.9, 0.1])
        assert found.shape == (5000, n_outputs, 2)
        assert_allclose((Y[new] < found[..., 0]).mean(axis=0), 0.9, atol=0.03)
        assert np.corrcoef(np.diff(found)[:, -1, 0], -abs(X[new, 1]))[0, 1] > 0.8
        assert_array_equal(model.predict_quantiles(X[4007:4008], 0.1), found[7:8, :, 1])


@pytest.mark.parametrize("levels", [0, [0.5, 1], [], [[0.5]], "median", [np.nan], None, True])
def test_levels_must_be_shares(levels):
    with pytest.raises(ValueError, match=r"quantiles must be .* strictly between 0 and 1"):
        fit(X[:20], X[:20, 0]).predict_quantiles(X[:2], levels)


@given(
    arrays(float, st.integers(2, 70), elements=st.sampled_from([0, 1, 7, -2.5]) | st.floats(-9, 9)),
    st.sampled_from([1e-200, 1, 1e200]),
    st.sampled_from(["squared_error", "absolute_error", "tweedie"]),
)
def test_quantiles_never_cross_whatever_the_targets(y, size, loss):
    y = size * (np.append(abs(y[1:]), 1) if loss == "tweedie" else y)
    levels = [1e-12, *np.linspace(0.001, 0.999, 50), 1 - 1e-12]
    found = fit(X[: len(y)], y, loss=loss).predict_quantiles(3 * X[:20], levels)
    assert np.isfinite(found).all()
    assert (found[:, 1:] >= found[:, :-1]).all()
    assert found.min() >= 0 or y.min() < 0


@pytest.mark.parametrize("value", [0, 3, -0.7])
def test_a_constant_target_has_constant_quantiles(value):
    assert_allclose(fit(X[:200], np.full(200, value)).predict_quantiles(X[:50]), value)


def test_one_mistyped_target_leaves_the_intervals_alone():
    y = X[:200, 0] + 0.1 * np.random.default_rng(0).normal(size=200)
    widths = [np.diff(fit(X[:200], t).predict_interval(X[new])).mean() for t in (y, [1e6, *y[1:]])]
    assert widths[1] < 1.3 * widths[0]


def test_weights_say_whose_errors_count():
    is_heavy = np.arange(9000) % 2 == 0
    y = X[:, 0] + np.where(is_heavy, 1, 0.1) * np.random.default_rng(0).normal(size=9000)
    model = vmse.VMSERegressor("fast", random_state=0).fit(X, y, np.where(is_heavy, 99, 1))
    assert np.diff(model.predict_interval(X)).mean() == pytest.approx(2 * 1.645, 0.06)


def test_intervals_widen_beyond_the_training_rows():
    x = np.random.default_rng(0).uniform(size=(1000, 1))
    bounds = fit(x, 3 * x[:, 0], "standard").predict_interval([[0.5], [1.2], [2]])
    inside, near, far = np.diff(bounds)[:, 0]
    assert 10 * inside < near < far
    assert bounds[2, 0] < 6 < bounds[2, 1]


def test_intervals_widen_in_gaps_off_the_diagonal_and_for_new_levels():
    rng = np.random.default_rng(0)
    a, kind = rng.uniform(size=2000) + rng.choice([0, 3], 2000), rng.choice(["u", "v"], 2000)
    table = pd.DataFrame({"a": a, "b": a + 0.1 * rng.normal(size=2000), "kind": kind})
    model = fit(table, table.a + table.b + 2 * (kind == "u") + 0.1 * rng.normal(size=2000))
    rows = [[0.5, 0.5, "u"], [2, 2, "u"], [0.5, 3.5, "u"], [0.5, 0.5, "new"]]
    usual, *others = np.diff(model.predict_interval(pd.DataFrame(rows, columns=table.columns)))
    assert min(others) > 3 * usual


def test_a_model_of_format_1_has_quantiles():
    model = vmse.load(FIXTURES / "version-1" / "regressor.vmse")
    found = model.predict_quantiles(TABLE, [0.001, 0.1, 0.5, 0.9])
    assert_allclose(found[:, [1, 3]], model.predict_interval(TABLE, 0.8))
    assert_allclose(found[:, 2], model.predict(TABLE))
    assert (np.diff(found) > 0).all()
