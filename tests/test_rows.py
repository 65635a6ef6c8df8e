"""Copies of rows, real repeats, and tallies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vmse import VMSEClassifier, VMSERegressor

rng = np.random.default_rng(0)
X = rng.normal(size=(4000, 6))
y = X[:, 0] + rng.normal(size=4000)


def fit(X, y, kind=VMSERegressor, **arguments):
    return kind(random_state=0).fit(X, y, **arguments)


@pytest.mark.parametrize("n_columns", [1, 6])
@pytest.mark.parametrize("n_copies", [2, 5])
def test_a_table_written_several_times_is_the_same_table(n_columns, n_copies):
    rows, inputs = np.tile(np.arange(500), n_copies), X[:, :n_columns]
    once, copied = fit(inputs[:500], y[:500]), fit(inputs[rows], y[rows])
    assert_allclose(copied.predict_interval(inputs), once.predict_interval(inputs), atol=0.02)
    assert_allclose(copied.oob_prediction_, once.oob_prediction_[rows], atol=0.02)


@pytest.mark.filterwarnings("ignore:.*identifier")
def test_a_bad_join_does_not_make_an_identifier_the_answer():
    table = pd.DataFrame(X).add_prefix("x").assign(id=[f"row {i}" for i in range(4000)])
    rows = rng.permutation(np.repeat(np.arange(700), rng.integers(1, 6, 700)))
    model = fit(table.iloc[rows], y[rows])
    assert not model.categories_.get("id")
    assert model.oob_score_ == pytest.approx(model.score(table[700:], y[700:]), abs=0.08)
    low, high = model.predict_interval(table[700:]).T
    assert np.mean((low <= y[700:]) & (y[700:] <= high)) > 0.86


@pytest.mark.parametrize("rounded", [False, True])
def test_oversampling_acts_as_a_class_weight(rounded):
    inputs, is_rare = (2 * X).round() if rounded else X, y > 2
    rows = np.repeat(np.arange(1500), np.where(is_rare[:1500], 10, 1))
    oversampled = fit(inputs[rows], is_rare[rows], VMSEClassifier)
    weights = np.where(is_rare[1500:], 10, 1)
    held_out = oversampled.score(inputs[1500:], is_rare[1500:], weights)
    assert oversampled.oob_score_ == pytest.approx(held_out, abs=0.05)
    assert held_out > 0.75


def test_copies_in_different_groups_still_leave_together():
    rows = np.tile(np.arange(400), 2)
    assert fit(X[rows], y[rows], groups=np.arange(800) // 4).oob_score_ < 0.6


@pytest.mark.parametrize("n_attributes", [0, 8])
def test_repeats_of_few_distinct_rows_are_real_observations(n_attributes):
    rates, product = rng.uniform(0.05, 0.95, 40), rng.integers(40, size=8000)
    catalogue = pd.DataFrame(rng.normal(size=(40, n_attributes))).add_prefix("x")
    catalogue["name"] = [f"product {i}" for i in range(40)]
    sold = rng.uniform(size=8000) < rates[product]
    model = fit(catalogue.iloc[product], sold, VMSEClassifier)
    assert np.abs(model.predict_proba(catalogue)[:, 1] - rates).mean() < 0.04
    assert model.oob_score_ == pytest.approx(np.maximum(rates, 1 - rates).mean(), abs=0.03)


@pytest.mark.parametrize("total", [1, 400, 10**6])
@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_tallies_give_the_tallied_rates(total, effort):
    rates = np.array([0.8, 0.1, 0.55, 0.3, 0.95])
    towns = pd.DataFrame({"town": list("abcde") * 2})
    model = VMSEClassifier(effort, random_state=0)
    model.fit(towns, np.repeat([1, 0], 5), total * np.append(rates, 1 - rates))
    assert_allclose(model.predict_proba(towns[:5])[:, 1], rates, atol=0.06)
    assert model.oob_prediction_.shape == (10, 2)


def test_tallied_counts_give_their_means():
    sizes, counts = np.divmod(np.arange(20), 5)
    tallies = np.random.default_rng(1).integers(1, 300, 20)
    means = np.bincount(sizes, tallies * counts) / np.bincount(sizes, tallies)
    model = fit(sizes[:, None], counts, sample_weight=tallies)
    assert_allclose(model.predict(np.arange(4)[:, None]), means, atol=0.15)


def test_soft_labels_leave_the_bag_together():
    shares = 1 / (1 + np.exp(-2 * X[:600, 0]))
    weights, labels = np.append(shares, 1 - shares), np.repeat([1, 0], 600)
    model = fit(np.tile(X[:600], (2, 1)), labels, VMSEClassifier, sample_weight=weights)
    assert np.abs(model.predict_proba(X)[:, 1] - 1 / (1 + np.exp(-2 * X[:, 0]))).mean() < 0.03


@pytest.mark.parametrize(
    "column",
    [
        np.where(np.arange(600) == 7, 5.0, 0.0),
        np.where(np.arange(600) < 2, X[:600, 1], np.nan),
        np.where(np.arange(600) == 7, np.nan, 3.0),
        np.where(X[:600, 1] > 0, 0.3, 0.1 + 0.2),
    ],
    ids=["one odd row", "nearly empty", "one gap", "rounding"],
)
def test_a_nearly_constant_column_moves_no_prediction(column):
    model = VMSERegressor("fast", random_state=0).fit(
        np.column_stack([X[:600, 0], column]), y[:600]
    )
    wanted = model.predict(np.column_stack([X[:600, 0], column]))
    assert_array_equal(model.predict(X[:600, :2] * [1, 1e6]), wanted)


def test_a_few_copies_give_no_level_a_place():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.normal(size=300), "kind": ["lone", *rng.choice(["a", "b"], 299)]}
    )
    for copied in 0, 1:
        rows = [*range(300), copied]
        model = VMSERegressor("fast", random_state=0).fit(table.iloc[rows], table.x[rows])
        assert set(model.categories_["kind"]) == {"a", "b"}
        assert model.oob_prediction_[-1] == model.oob_prediction_[copied]
