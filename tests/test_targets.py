"""Targets and weights."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

from vmse import VMSEClassifier, VMSERegressor

N = 600
rng = np.random.default_rng(0)
X = rng.normal(size=(N, 3))
y = X[:, 0] + 0.3 * rng.normal(size=N)
labels = (y > 0).astype(int)


def regressor(**settings):
    return VMSERegressor("fast", random_state=0, n_jobs=1, **settings)


def classifier(**settings):
    return VMSEClassifier("fast", random_state=0, n_jobs=1, **settings)


WORDS = np.array(["no", "yes"])[labels]


@pytest.mark.parametrize(
    "same",
    [
        WORDS,
        WORDS.tolist(),
        labels > 0,
        labels.astype(float),
        labels.astype(object),
        pd.Series(WORDS, dtype="category"),
        pd.Series(WORDS, dtype="string"),
        pd.Series(labels, dtype="boolean"),
        pl.Series(WORDS),
        pa.chunked_array([WORDS]),
    ],
    ids=lambda same: f"{type(same).__name__}-{getattr(same, 'dtype', '')}",
)
def test_the_type_of_labels_does_not_matter(same):
    model, plain = classifier().fit(X, same), classifier().fit(X, labels)
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert_array_equal(model.predict(X) == np.asarray(same), plain.predict(X) == labels)


@pytest.mark.parametrize("bootstrap", [False, True])
def test_tiny_classes_keep_their_columns(bootstrap):
    names = np.where(labels, "d", "b")
    names[:3] = "a", "c", "c"
    model = classifier(bootstrap=bootstrap).fit(X, names)
    assert model.classes_.tolist() == ["a", "b", "c", "d"]
    assert_allclose(model.predict_proba([[-2, 0, 0], [2, 0, 0]]), np.eye(4)[[1, 3]], atol=0.05)


def test_too_little_to_learn_from_is_refused():
    with pytest.raises(ValueError, match="only one class"):
        classifier().fit(X, np.zeros(N))
    with pytest.raises(ValueError, match="at least 2 rows"):
        regressor().fit(X[:1], y[:1])
    with pytest.raises(ValueError, match="at least 2 groups"):
        regressor().fit(X, y, groups=np.zeros(N))
    with pytest.raises(ValueError, match="all but 3 of the rows in one group"):
        regressor().fit(X, y, groups=np.minimum(np.arange(N), 3))


@pytest.mark.parametrize("n_rows", [2, 3, 5])
@pytest.mark.parametrize("settings", [{}, {"bootstrap": True}, {"n_estimators": 1}])
def test_a_few_rows_fit(n_rows, settings):
    for seed in range(5):
        for kind in VMSERegressor, VMSEClassifier:
            target = 10 + np.arange(n_rows) % 2
            model = kind(random_state=seed, n_jobs=1, **settings).fit(X[:n_rows], target)
            if kind is VMSERegressor:
                assert np.abs(model.predict(X[:n_rows]) - 10.5).max() < 1.2
            else:
                assert_allclose(model.predict_proba(X).sum(axis=1), 1)
                # So few rows justify no certainty.
                assert 0.02 < model.predict_proba(X)[:, 1].mean() < 0.98


@pytest.mark.parametrize("constant", [0.0, 0.1, -1e300])
def test_a_constant_is_predicted_exactly(constant):
    model = regressor().fit(X, np.full(N, constant))
    assert (model.predict(X) == constant).all()
    assert (model.predict_interval(X) == constant).all()


@pytest.mark.parametrize("unit", [2.0**-1000, 2.0**1000])
def test_the_unit_of_y_does_not_matter(unit):
    scaled, plain = regressor().fit(X, unit * y), regressor().fit(X, y)
    assert_array_equal(scaled.predict_interval(X), unit * plain.predict_interval(X))
    assert scaled.oob_score_ == plain.oob_score_


def test_a_skewed_target_keeps_its_mean():
    rng = np.random.default_rng(1)
    inputs = rng.normal(size=(20_000, 2))
    claims = (rng.uniform(size=20_000) < 0.02) * rng.lognormal(inputs[:, 0] / 2)
    assert regressor().fit(inputs, claims).predict(inputs).mean() == pytest.approx(
        claims.mean(), 0.05
    )


@pytest.mark.parametrize(
    ("make", "target", "junk"), [(regressor, y, 1e300), (classifier, labels, 7)]
)
def test_a_row_of_zero_weight_has_no_influence(make, target, junk):
    weights = rng.uniform(size=N) * (np.arange(N) % 3 > 0)
    kept = weights > 0
    table = pd.DataFrame(np.where(kept[:, None], X, [1e9, np.nan, 0])).add_prefix("x")
    table["kind"] = np.where(kept, WORDS, "junk")
    groups = np.arange(N) // 2
    weighted = make().fit(table, np.where(kept, target, junk), weights, groups=groups)
    cut = make().fit(table[kept], target[kept], weights[kept], groups=groups[kept])
    assert_array_equal(weighted.predict(table), cut.predict(table))
    assert weighted.oob_score_ == pytest.approx(cut.oob_score_, abs=1e-12)
    assert np.isfinite(weighted.oob_prediction_).all()


def test_equal_weights_are_no_weights():
    weighted = regressor().fit(X, y, np.full(N, 7.0))
    assert_array_equal(weighted.predict(X), regressor().fit(X, y).predict(X))


def test_weights_of_any_size_decide_between_conflicting_rows():
    is_heavy = np.arange(N) % 2 == 0
    model = regressor().fit(X, np.where(is_heavy, y, -y), np.where(is_heavy, 1e3, 1e-4))
    assert r2_score(X[:, 0], model.predict(X)) > 0.95


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_rare_class_gets_its_true_probability(effort):
    rng = np.random.default_rng(3)
    inputs = rng.normal(size=(30_000, 3))
    truth = 1 / (1 + np.exp(6 - inputs[:, 0]))
    is_rare = rng.uniform(size=30_000) < truth
    found = VMSEClassifier(effort, random_state=0).fit(inputs, is_rare).predict_proba(inputs)[:, 1]
    assert found.mean() == pytest.approx(is_rare.mean(), rel=0.2)
    assert np.corrcoef(np.log(found), np.log(truth))[0, 1] > 0.75


def test_class_weight_shifts_the_probabilities():
    rare = np.arange(N) % 10 == 0
    for class_weight, wanted in [(None, 0.1), ("balanced", 0.5), ({True: 3}, 0.25)]:
        model = classifier(class_weight=class_weight).fit(np.ones((N, 1)), rare)
        assert model.predict_proba([[1]])[0, 1] == pytest.approx(wanted, abs=0.03)


def test_a_row_that_is_never_out_of_bag_is_nan_and_not_scored():
    model = regressor(n_estimators=2, bootstrap=True).fit(X, y)
    known = ~np.isnan(model.oob_prediction_)
    assert known.mean() == pytest.approx(1 - (1 - np.exp(-1)) ** 2, abs=0.06)
    assert model.oob_score_ == pytest.approx(r2_score(y[known], model.oob_prediction_[known]))
    model = classifier(n_estimators=2, bootstrap=True).fit(X, labels)
    known = ~np.isnan(model.oob_prediction_).all(axis=1)
    assert model.oob_score_ == np.mean(model.oob_prediction_[known].argmax(1) == labels[known])


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_coin_flips_are_seen_for_what_they_are(effort):
    rng = np.random.default_rng(2)
    inputs, flips = rng.normal(size=(2000, 10)), rng.integers(2, size=2000)
    model = VMSEClassifier(effort, random_state=0).fit(inputs, flips)
    assert model.oob_score_ == pytest.approx(0.5, abs=0.04)
    assert np.abs(model.predict_proba(inputs) - 0.5).mean() < 0.04


@pytest.mark.parametrize(
    ("make", "arguments", "message"),
    [
        (regressor, {"y": np.where(labels, np.nan, y)}, "y contains NaN"),
        (regressor, {"y": np.where(labels, np.inf, y)}, "y contains infinity"),
        (regressor, {"y": WORDS}, "y must be numbers"),
        (classifier, {"y": np.where(labels, None, WORDS)}, "y contains NaN or another missing"),
        (classifier, {"y": np.where(labels, np.inf, 0)}, "y contains infinity"),
        (classifier, {"y": [np.nan, *WORDS[1:]]}, "y contains NaN or another missing"),
        (classifier, {"y": y}, "Unknown label type"),
        (classifier, {"y": np.array([1, "a"] * (N // 2), object)}, "y mixes text"),
        (regressor, {"sample_weight": -np.ones(N)}, "sample_weight must be finite and not neg"),
        (regressor, {"sample_weight": np.ones(5)}, "sample_weight must have shape"),
        (regressor, {"groups": np.arange(5)}, "groups must have one entry"),
        (regressor, {"groups": np.where(labels, np.nan, y)}, "groups contains a missing"),
        (regressor, {"X_val": X}, "X_val and y_val must be given together"),
        (regressor, {"X_val": X[:, :2], "y_val": y}, "X_val must have the columns"),
        (regressor, {"X_val": X, "y_val": X}, "y_val must have 1 outputs"),
        (classifier, {"X_val": X, "y_val": labels + 1}, r"y_val holds classes that y lacks: \[2\]"),
    ],
)
def test_a_bad_argument_is_named(make, arguments, message):
    with pytest.raises(ValueError, match=message):
        make().fit(**{"X": X, "y": labels, **arguments})
