"""Targets with long tails, typing mistakes, one sign or many outputs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_friedman1

from vmse import VMSEClassifier, VMSERegressor
from vmse._wild import tame_range

each_effort = pytest.mark.parametrize("effort", ["fast", "standard"])


def fit(X, y, effort="standard", **settings):
    return VMSERegressor(effort, random_state=0, **settings).fit(X, y)


def rmse(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize(
    ("extra", "wanted"),
    [
        ([], (-1, 1)),
        ([2, 5, 15], (-1, 15)),
        ([2, 9, 1e9], (-1, 2)),
        ([-50, 50, 60], (-1, 1)),
        ([50] * 10, (-1, 50)),
    ],
)
def test_only_a_few_values_beyond_a_gap_are_wild(extra, wanted):
    assert tame_range(np.sort([*np.linspace(-1, 1, 99), *extra])) == wanted


@each_effort
@pytest.mark.parametrize("sign", [1, -1])
def test_rare_large_values_count_in_their_own_group_alone(effort, sign):
    rng = np.random.default_rng(1)
    X = np.column_stack([rng.integers(4, size=20_000), rng.normal(size=(20_000, 2))])
    body, is_risky = 50 + 10 * X[:, 1], X[:, 0] == 1
    claims = is_risky * (rng.uniform(size=20_000) < 0.04) * rng.gamma(4, 1500, 20_000)
    model = fit(X, body + rng.normal(size=20_000) + sign * claims, effort)
    added = model.predict(X) - body
    assert added[is_risky].mean() == pytest.approx(sign * claims[is_risky].mean(), rel=0.1)
    assert np.quantile(abs(added[~is_risky]), 0.95) < 2
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@each_effort
@pytest.mark.parametrize("factors", [[1e3], [-1e6], [10, 100, 100, 1e3, 1e4]])
def test_typing_mistakes_leave_other_rows_and_their_intervals_alone(effort, factors):
    X, y = make_friedman1(3000, noise=1.0, random_state=1)
    typed = y[:1500].copy()
    typed[: len(factors)] *= factors
    clean, slipped = (fit(X[:1500], target, effort) for target in (y[:1500], typed))
    errors, widths = zip(
        *((rmse(m.predict(X[1500:]) - y[1500:]), np.diff(m.predict_interval(X)).mean())
          for m in (clean, slipped)),
        strict=True,
    )  # fmt: skip
    assert errors[1] < 1.15 * errors[0]
    assert widths[1] < 1.2 * widths[0]


@each_effort
def test_a_few_huge_values_that_the_inputs_foretell_are_kept(effort):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    X[:, 2] = np.arange(2000) < 8
    body = 100 + 20 * X[:, 0]
    predictions = fit(X, body + rng.normal(size=2000) + 50_000 * X[:, 2], effort).predict(X)
    assert_allclose(predictions[:8], 50_100, rtol=0.25)
    assert np.quantile(abs(predictions - body), 0.99) < 3


@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_of_one_sign_keeps_it(sign):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = sign * np.maximum(X[:, 0] + rng.normal(size=1500), 0)
    model = fit(X, np.column_stack([y, X[:, 1]]), "fast")
    for answers in model.predict(3 * X), model.predict_interval(3 * X):
        assert (sign * answers[:, 0]).min() == 0
        assert answers[:, 1].min() < -2 < 2 < answers[:, 1].max()


@each_effort
@pytest.mark.parametrize("skew", [1.0, 2.0])
def test_a_trend_runs_to_the_end_of_a_skewed_column(effort, skew):
    rng = np.random.default_rng(5)
    x = np.sort(rng.lognormal(0, skew, 2000))[:, None]
    model = fit(x, 7 - 3 * x[:, 0] + rng.normal(size=2000), effort)
    assert_allclose(model.predict(x[-5:]), 7 - 3 * x[-5:, 0], rtol=0.1)


@each_effort
@pytest.mark.parametrize("n_outputs", [30, 500])
def test_many_outputs_are_learned(effort, n_outputs):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6))
    Y = np.tanh(X) @ rng.normal(size=(6, n_outputs)) + 0.1 * rng.normal(size=(1500, n_outputs))
    model = fit(X[:1000], Y[:1000], effort)
    assert model.score(X[1000:], Y[1000:]) > 0.97
    low, high = np.moveaxis(model.predict_interval(X[1000:]), -1, 0)
    assert np.mean((low <= Y[1000:]) & (Y[1000:] <= high)) == pytest.approx(0.9, abs=0.05)


@each_effort
def test_noisy_outputs_do_not_spoil_a_clean_one(effort):
    rng = np.random.default_rng(0)
    X, new = rng.uniform(size=(2, 600, 5))
    Y = np.column_stack([rng.normal(size=600), X[:, 0] * X[:, 1], rng.normal(size=600)])
    model, wanted = fit(X, Y, effort), new[:, 0] * new[:, 1]
    alone = rmse(fit(X, Y[:, 1], effort).predict(new) - wanted)
    assert rmse(model.predict(new)[:, 1] - wanted) < 1.3 * alone + 1e-7  # Rounding.
    assert model.predict(new, return_std=True)[1][:, 1].mean() < 5 * alone + 0.01
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(new), model.predict(new))


@each_effort
@pytest.mark.parametrize("rate", [0.4, 1.0])
def test_a_rate_that_kills_the_networks_is_an_error(effort, rate):
    X, y = make_friedman1(500, noise=1.0, random_state=0)
    with pytest.raises(ValueError, match=f"learning_rate={rate}"):
        fit(X, y, effort, learning_rate=rate)


def test_a_high_rate_that_works_is_no_error_even_on_noise():
    X, y = make_friedman1(500, noise=1.0, random_state=0)
    assert fit(X, y, learning_rate=0.1).oob_score_ > 0.85
    flips = np.random.default_rng(0).integers(2, size=500)
    assert VMSEClassifier(learning_rate=0.1, random_state=0).fit(X, flips).oob_score_ < 0.6
