import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification

from vmse import VMSEClassifier, VMSERegressor
from vmse._uncertainty._line import Line

rng = np.random.default_rng(0)
X = rng.uniform(-1, 1, (9000, 3))
# The noise follows a column that says nothing about the mean.
noise = 0.1 + 0.9 * np.abs(X[:, 1])
y = np.sin(3 * X[:, 0]) + noise * rng.normal(size=9000)
train, new = slice(3000), slice(3000, None)


def covers(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_intervals_cover_and_follow_the_noise(effort):
    model = VMSERegressor(effort, random_state=0).fit(X[train], y[train])
    for coverage in 0.5, 0.9, 0.99:
        bounds = model.predict_interval(X[new], coverage)
        assert covers(bounds, y[new]).mean() == pytest.approx(coverage, abs=0.035)
    bounds = model.predict_interval(X[new])
    assert np.corrcoef(np.diff(bounds)[:, 0], noise[new])[0, 1] > 0.9
    for rows in noise[new] < 0.3, noise[new] > 0.8:
        assert covers(bounds, y[new])[rows].mean() == pytest.approx(
            0.9, abs=0.06 if effort == "standard" else 0.08
        )
    assert_array_equal(model.predict_interval(X[3000:3001]), bounds[:1])


def test_each_output_has_its_own_interval():
    Y = np.column_stack([y, 1000 * rng.normal(size=9000)])
    bounds = VMSERegressor("fast", random_state=0).fit(X[train], Y[train]).predict_interval(X[new])
    assert bounds.shape == (6000, 2, 2)
    assert covers(bounds, Y[new]).mean(axis=0) == pytest.approx([0.9, 0.9], abs=0.03)


def test_sets_cover_and_grow_with_the_coverage():
    inputs, labels = make_classification(6000, n_informative=5, n_classes=4, random_state=0)
    model = VMSEClassifier(random_state=0).fit(inputs[train], labels[train])
    for per_class in False, True:
        small, large = (model.predict_set(inputs[new], c, True, per_class) for c in (0.6, 0.95))
        assert large[np.arange(3000), labels[new]].mean() == pytest.approx(0.96, abs=0.02)
        assert small[np.arange(3000), labels[new]].mean() == pytest.approx(0.6, abs=0.04)
        assert (small <= large).all()
        assert not small.any(axis=1).all()
    never_empty = model.predict_set(inputs[new], 0.6)
    assert never_empty[np.arange(3000), model.predict(inputs[new])].all()


def test_sets_cover_a_rare_class():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(60_000, 4))
    labels = (inputs[:, 0] + rng.logistic(size=60_000) > 5).astype(int)
    model = VMSEClassifier("fast", random_state=0).fit(inputs[:10_000], labels[:10_000])
    rare = inputs[10_000:][labels[10_000:] == 1]
    assert 0.85 < model.predict_set(rare)[:, 1].mean() < 0.97
    assert model.predict_set(rare, per_class=False)[:, 1].mean() < 0.2
    assert model.predict_set(inputs[10_000:])[:, 1].mean() < 0.8


@pytest.mark.parametrize("n_rare", [1, 6])
def test_classes_with_few_rows_share_a_threshold(n_rare):
    rng = np.random.default_rng(0)
    centres = 4 * rng.normal(size=(6, 5))
    labels = np.repeat(range(6), [300, 300, n_rare, n_rare, n_rare, 20])
    inputs = centres[labels] + rng.normal(size=(len(labels), 5))
    model = VMSEClassifier(random_state=0).fit(inputs, labels, sample_weight=labels < 5)
    new_labels = np.arange(1000) % 5
    sets = model.predict_set(centres[new_labels] + rng.normal(size=(1000, 5)))
    assert sets[np.arange(1000), new_labels].mean() > (0.85 if n_rare > 1 else 0.6)
    assert not sets[:, 5].any()


def test_a_validation_set_sets_the_intervals_and_the_sets():
    noisier = y + 2 * np.random.default_rng(1).normal(size=9000)
    held, last = slice(3000, 4000), slice(4000, None)
    model = VMSERegressor("fast", random_state=0)
    model.fit(X[train], y[train], X_val=X[held], y_val=noisier[held])
    assert covers(model.predict_interval(X[last]), noisier[last]).mean() == pytest.approx(0.9, 0.04)
    model = VMSEClassifier("fast", random_state=0)
    model.fit(X[train], y[train] > 0, X_val=X[held], y_val=noisier[held] > 0)
    sets = model.predict_set(X[last])
    assert sets[np.arange(5000), 1 * (noisier[last] > 0)].mean() == pytest.approx(0.9, 0.04)


def test_the_quantile_is_the_conformal_one():
    values = np.random.default_rng(0).exponential(size=999)
    line = Line.of_errors(values, np.ones(999))
    for level in 0.01, 0.1, 0.5, 0.9, 0.99:
        share = np.sum(values <= line.at(level)) / 1000
        assert share == pytest.approx(level, abs=0.04 * (level * (1 - level)) ** 0.5)
    assert values.max() <= line.at(0.999) < 1.15 * values.max() < line.at(0.99999)
    assert not np.isin(line.values, values).any()
    weighted = Line.of_errors(np.arange(100.0), np.repeat([9.0, 1.0], 50))
    assert weighted.at(0.45) == pytest.approx(24.5, abs=0.1)


def test_too_few_rows_for_the_coverage_is_a_clear_error():
    model = VMSERegressor("fast").fit(X[:18], y[:18])
    assert model.predict_interval(X[:5], 0.9).shape == (5, 2)
    with pytest.raises(ValueError, match=r"needs at least 19 out-of-bag rows.* has 18"):
        model.predict_interval(X, 0.95)
    with pytest.raises(ValueError, match="needs at least 99"):
        VMSEClassifier("fast").fit(X[:18], y[:18] > 0).predict_set(X, 0.99)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "most"])
def test_coverage_must_be_a_share(coverage):
    with pytest.raises(ValueError, match="coverage must lie strictly between 0 and 1"):
        VMSERegressor("fast").fit(X[:50], y[:50]).predict_interval(X, coverage)


def test_the_members_disagree_more_away_from_the_data():
    model = VMSERegressor(random_state=0).fit(X[train], y[train])
    near, far = (model.predict(scale * X[new], return_std=True)[1].mean() for scale in (1, 8))
    assert far > 2 * near


def test_memory_is_linear_in_the_rows():
    inputs = rng.normal(size=(150_000, 2))
    tracemalloc.start()
    model = VMSERegressor("fast", max_epochs=1).fit(inputs, inputs[:, 0])
    model.predict_interval(inputs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(inputs)
