"""Multilabel y."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score

import vmse
import vmse.plot
from vmse._losses import Labels
from vmse._networks import Examples

rng = np.random.default_rng(0)
X = rng.normal(size=(7000, 4))
TRUTH = expit(np.column_stack([2 * X[:, 0], 2 * X[:, 1] * X[:, 2], X[:, 0] + X[:, 3] - 3]))
Y = (rng.random(TRUTH.shape) < TRUTH).astype(int)
X, X_test, Y, Y_test, TRUTH = X[:2000], X[2000:], Y[:2000], Y[2000:], TRUTH[2000:]


def fast(**settings):
    return vmse.VMSEClassifier(**{"effort": "fast", "random_state": 0, "n_jobs": 1, **settings})


@pytest.fixture(scope="module", params=["fast", "standard"])
def model(request):
    return fast(effort=request.param).fit(X, Y)


def test_each_label_gets_its_own_calibrated_probability(model):
    said = model.predict_proba(X_test)
    assert (np.abs(said - TRUTH).mean(axis=0) < [0.04, 0.06, 0.03]).all()
    assert_allclose(said.mean(axis=0), TRUTH.mean(axis=0), atol=0.02)
    assert_array_equal(model.predict(X_test), said > 0.5)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert model.predict_members(X_test[:5]).shape == (model.n_estimators_, 5, 3)


def test_the_score_counts_rows_with_every_label_right(model):
    assert model.oob_score_ == pytest.approx(accuracy_score(Y, model.oob_prediction_ > 0.5))
    assert model.oob_score_ == pytest.approx(model.score(X_test, Y_test), abs=0.04)


def test_sets_hold_their_share_of_each_label(model):
    held = (model.predict_set(X_test, 0.9, allow_empty=True) * Y_test).sum(axis=0)
    assert_allclose(held / Y_test.sum(axis=0), 0.9, atol=0.06)
    overall = model.predict_set(X_test, 0.8, allow_empty=True, per_class=False)
    assert overall[Y_test == 1].mean() == pytest.approx(0.8, abs=0.04)
    assert model.predict_set(X_test, 0.1).any(axis=1).all()


def test_contributions_and_gradients_follow_the_probabilities(model):
    rows, step = X_test[:4], 1e-3 * np.eye(4)
    parts = model.explain(rows)
    assert_allclose(parts.base_values + parts.values.sum(axis=1), model.predict_proba(rows))
    assert np.abs(parts.values[..., 0]).sum(axis=0).argmax() == 0
    rises = [model.predict_proba(rows + h) - model.predict_proba(rows - h) for h in step]
    assert_allclose(model.predict_gradient(rows), np.stack(rises, axis=2) / 2e-3, atol=0.02)


def test_it_is_saved_and_pickled(model, tmp_path):
    vmse.save(model, tmp_path / "model.vmse")
    for copy in vmse.load(tmp_path / "model.vmse"), pickle.load(io.BytesIO(pickle.dumps(model))):
        assert_array_equal(copy.predict_proba(X_test), model.predict_proba(X_test))
        assert_array_equal(copy.predict_set(X_test), model.predict_set(X_test))


@pytest.mark.parametrize(
    "container",
    [sparse.csr_matrix, sparse.coo_array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist, np.bool_],
)
def test_the_container_of_y_does_not_matter(container):
    model = fast().fit(X[:200], container(Y[:200]))
    assert_array_equal(model.oob_prediction_, fast().fit(X[:200], Y[:200]).oob_prediction_)


def test_labels_may_be_never_or_always_on():
    model = fast().fit(X, np.column_stack([Y[:, 0], 0 * Y[:, 0], 0 * Y[:, 0] + 1]))
    said = model.predict_proba(X_test)
    assert np.abs(said[:, 0] - TRUTH[:, 0]).mean() < 0.04
    assert 0 < said[:, 1].min() == said[:, 1].max() < 1e-3
    assert 1 - 1e-3 < said[:, 2].min() == said[:, 2].max() < 1
    assert model.predict_set(X_test)[:, 2].all()


def test_calibration_agrees_with_logistic_regression():
    outputs = logit(TRUTH) * [0.5, 0.7, 0.6] + [1, 0, -1]
    calibration = Labels(Y_test, np.ones(5000)).calibrate(Examples.of(X_test, Y_test), outputs)
    for own, y, said in zip(outputs.T, Y_test.T, calibration.apply(outputs).T, strict=True):
        reference = LogisticRegression(C=1e6).fit(own[:, None], y).predict_proba(own[:, None])
        assert np.abs(said - reference[:, 1]).mean() < 0.01


def test_weights_validation_rows_and_constraints_work():
    model = fast(monotonic_cst={0: 1})
    model.fit(X, Y, 1 + 9 * Y[:, 2], X_val=X_test[:500], y_val=sparse.csr_array(Y_test[:500]))
    assert (model.predict_proba(X_test + np.eye(4)[0]) >= model.predict_proba(X_test) - 1e-6).all()
    weighted = fast().fit(X, Y, 1 + 9 * Y[:, 2])
    assert weighted.predict_proba(X_test)[:, 2].mean() > 2 * Y[:, 2].mean()


@pytest.mark.parametrize(
    ("y", "settings", "extra", "message"),
    [
        (2 * Y, {}, {}, "0 or 1 in each row. It holds 2"),
        (np.where(Y, "a", "b"), {}, {}, "0 or 1"),
        (np.where(Y, np.nan, 1), {}, {}, "NaN"),
        (0 * Y, {}, {}, "the same labels"),
        (Y, {"class_weight": "balanced"}, {}, "class_weight needs one class a row"),
        (Y, {}, {"X_val": X, "y_val": Y[:, :2]}, "each of the 3 labels"),
    ],
)
def test_bad_labels_are_named(y, settings, extra, message):
    with pytest.raises(ValueError, match=message):
        fast(**settings).fit(X, y, **extra)


def test_the_plots_take_labels(model):
    assert len(vmse.plot.calibration(model, X_test, Y_test).lines) == 4
    assert vmse.plot.error_distribution({"labels": model}, X_test, sparse.csr_array(Y_test)).patches
