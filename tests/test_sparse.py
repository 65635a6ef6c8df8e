"""Sparse X, against its dense form, linear models and known truths."""

import io
import pickle
import tracemalloc
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import vmse
from vmse._table._encoder import Encoder
from vmse._table._reader import Table

N, N_COLUMNS = 1500, 600
FAST = {"effort": "fast", "random_state": 0, "n_jobs": 1}


@cache
def table(n_rows=2 * N):
    """Counts with Zipf's frequencies. Column 0 is filled, and only columns up to 39 matter."""
    rng = np.random.default_rng(0)
    X = rng.poisson(3 / (np.arange(N_COLUMNS) + 8), (n_rows, N_COLUMNS)).astype(float)
    X[:, 0] = rng.normal(size=n_rows)
    X[::50] = 0
    truth = np.sin(2 * X[:, 0]) + X[:, 1:40] @ np.resize([0.5, -0.5], 39)
    return sparse.csr_array(X), truth + 0.3 * rng.normal(size=n_rows)


def regressor(**parameters):
    return vmse.VMSERegressor(**FAST | parameters)


@cache
def fitted():
    X, y = table()
    return regressor().fit(X[:N], y[:N])


def scrambled(X):
    """The same matrix: split into duplicates, with explicit zeros, unsorted, and in 64 bits."""
    coo, rng = sparse.coo_array(X), np.random.default_rng(0)
    rows = np.concatenate([coo.row, coo.row, np.arange(X.shape[0])])
    columns = np.concatenate([coo.col, coo.col, rng.integers(X.shape[1], size=X.shape[0])])
    values = np.concatenate([coo.data / 2, coo.data / 2, np.zeros(X.shape[0])])
    order = np.lexsort([rng.random(len(rows)), rows])
    starts = np.searchsorted(rows[order], np.arange(X.shape[0] + 1))
    return sparse.csr_array((values[order], columns[order].astype(np.int64), starts), X.shape)


def as_sparse_frame(X):
    return pd.DataFrame(X.toarray()).astype(pd.SparseDtype(float, 0.0))


SPARSE_FORMS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix, sparse.lil_array]
SPARSE_FORMS += [sparse.dok_array, sparse.bsr_array, scrambled, as_sparse_frame]


@pytest.mark.parametrize("form", SPARSE_FORMS, ids=lambda form: form.__name__)
def test_every_sparse_form_fits_and_predicts_alike(form):
    X, y = table()
    assert_array_equal(
        regressor().fit(form(X[:N]), y[:N]).predict(form(X[N:])), fitted().predict(X[N:])
    )


def test_x_is_left_as_it_was():
    X = scrambled(table()[0][:200])
    before = [part.copy() for part in (X.data, X.indices, X.indptr)]
    for part in X.data, X.indices, X.indptr:
        part.flags.writeable = False
    regressor().fit(X, table()[1][:200]).predict(X)
    for part, wanted in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert_array_equal(part, wanted)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32])
def test_any_dtype_is_read_as_its_numbers(dtype):
    X, y = table()[0][:300, 1:].astype(dtype), table()[1][:300]
    wanted = regressor().fit(X.astype(float), y).predict(X.astype(float))
    assert_array_equal(regressor().fit(X, y).predict(X), wanted)


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_narrow_matrix_is_its_dense_form(effort):
    X, y = table()[0][:200, :12].toarray(), table()[1][:200]
    X[::7, 3] = np.nan
    models = [regressor(effort=effort).fit(form(X), y) for form in (np.array, sparse.csr_array)]
    assert_array_equal(models[1].predict(sparse.csr_array(X)), models[0].predict(X))
    assert_array_equal(
        models[1].explain(sparse.csr_array(X[:2])).values, models[0].explain(X[:2]).values
    )
    assert_array_equal(*(m.predict_gradient(sparse.csr_array(X[:2])) for m in models))


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_a_model_predicts_on_the_other_form():
    X, y = table()
    dense, wanted = X[N:].toarray(), fitted().predict(X[N:])
    for form in np.array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist:
        assert_array_equal(fitted().predict(form(dense)), wanted)
    of_dense = regressor(max_epochs=2).fit(X[:200].toarray(), y[:200])
    assert_array_equal(of_dense.predict(X[N:]), of_dense.predict(dense))


def test_a_row_is_answered_alike_in_any_batch_and_on_any_threads():
    X, y = table()
    wanted = fitted().predict(X[:60])
    assert_array_equal([fitted().predict(X[[row]])[0] for row in range(60)], wanted)
    assert fitted().predict(X[:0]).shape == (0,)
    assert_array_equal(regressor(n_jobs=2).fit(X[:N], y[:N]).predict(X[:60]), wanted)


@given(st.integers(0, 2**32), st.floats(-250, 250))
def test_entries_are_values_over_their_columns_usual_size(seed, exponent):
    rng = np.random.default_rng(seed)
    X = rng.choice([0, 1, -2, np.nan], (30, 150), p=[0.88, 0.05, 0.04, 0.03]) * 10.0**exponent
    encoder = Encoder.fit(Table(sparse.coo_array(X)), set(), slice(None))
    encoded = encoder.encode(Table(sparse.coo_array(X))).sparse.toarray()
    wanted = []
    for column in X.T:
        values, gaps = np.nan_to_num(column), np.isnan(column)
        if np.count_nonzero(values) > 1:
            wanted.append(values / np.exp(np.log(np.abs(values[values != 0])).mean()))
        wanted += [1.0 * gaps] * int(gaps.sum() > 1)
    wanted.sort(key=np.count_nonzero, reverse=True)
    assert_allclose(encoded, np.transpose(wanted), rtol=1e-6)


def test_it_beats_ridge_through_the_filled_column():
    X, y = table()
    ridge = Ridge(10).fit(X[:N], y[:N]).score(X[N:], y[N:])
    assert fitted().score(X[N:], y[N:]) > ridge + 0.1
    assert abs(fitted().oob_score_ - fitted().score(X[N:], y[N:])) < 0.07


def test_gaps_are_learned_and_wild_values_are_tamed():
    X, y = table()[0][:N].toarray(), table()[1][:N].copy()
    X[::10, 500], y[::10] = np.nan, y[::10] + 5
    X[7, 20] = 1e300
    model, rows = regressor().fit(sparse.csr_array(X), y), np.zeros((3, N_COLUMNS))
    rows[1, 500] = rows[2, 20] = np.nan
    empty, flagged, unflagged = model.predict(sparse.csr_array(rows))
    assert 4 < flagged - empty < 6
    assert unflagged == empty
    assert model.oob_score_ > 0.7


def test_bad_input_is_named():
    X, y = table()[0][:N].tolil(), table()[1][:N]
    X[3, 77] = np.inf
    for call in lambda: regressor().fit(X, y), lambda: fitted().predict(X):
        with pytest.raises(ValueError, match="Column 77 of X contains infinity"):
            call()
    with pytest.raises(ValueError, match="X has 599 features"):
        fitted().predict(X[:, 1:])
    if (flat := sparse.coo_array(np.ones(N_COLUMNS))).ndim == 1:  # From SciPy 1.13 on.
        with pytest.raises(ValueError, match="two dimensions"):
            fitted().predict(flat)
    with pytest.raises(ValueError, match="may name at most 128"):
        regressor(monotonic_cst=[1] * N_COLUMNS).fit(X, y)
    for name in "explain", "predict_gradient":
        with pytest.raises(ValueError, match=f"{name} is not available .* as sparse"):
            getattr(fitted(), name)(X[:1])


def test_a_matrix_of_zeros_predicts_the_mean():
    X, y = sparse.csr_array((100, 1000)), np.arange(100.0)
    model = regressor().fit(X, y)
    assert_allclose(model.predict(sparse.eye_array(2, 1000)), y.mean(), atol=3)
    assert not model.feature_importances_.any()


def test_copies_are_found_and_different_rows_are_not():
    X, y = table()[0][:400, 1:], np.random.default_rng(0).normal(size=400)
    rows = np.tile(np.flatnonzero(np.diff(X.indptr)), 4)
    assert regressor().fit(X[rows], y[rows]).oob_score_ < 0.05
    assert len(np.unique(regressor().fit(X, y > 0).oob_prediction_)) > 380


def test_groups_keep_their_rows_together():
    rng = np.random.default_rng(0)
    groups = np.arange(200).repeat(5)
    X, y = OneHotEncoder().fit_transform(groups[:, None]), rng.normal(size=200)[groups]
    y += 0.1 * rng.normal(size=len(y))
    assert regressor().fit(X, y).oob_score_ > 0.8
    assert regressor().fit(X, y, groups=groups).oob_score_ < 0.05


def test_weights_count_and_rows_without_any_do_not():
    X, y = table()
    weights = 1.0 * (np.arange(2 * N) < N)
    model = regressor().fit(X, np.where(weights, y, 99), sample_weight=weights)
    assert_array_equal(model.predict(X), fitted().predict(X))
    assert_array_equal(model.oob_prediction_[N:], fitted().predict(X[N:]))
    model = regressor().fit(X, np.where(weights, y, -y), sample_weight=weights + 0.01)
    assert model.score(X[N:], y[N:]) > 0.6


def test_intervals_cover_and_follow_a_sparse_column():
    X, y = table(6000)
    is_noisy = X[:, [1]].toarray()[:, 0] > 0
    y = y + 3 * is_noisy * np.random.default_rng(1).normal(size=len(y))
    for validation in {}, {"X_val": X[3000:4000].toarray(), "y_val": y[3000:4000]}:
        model = regressor().fit(X[:3000], y[:3000], **validation)
        low, high = model.predict_quantiles(X[4000:], [0.05, 0.95]).T
        assert 0.87 < np.mean((low <= y[4000:]) & (y[4000:] <= high)) < 0.94
        widths = high - low
        assert widths[is_noisy[4000:]].mean() > 1.5 * widths[~is_noisy[4000:]].mean()


def test_classes_and_their_sets():
    X, y = table()
    labels = np.digitize(y, [-0.7, 0.7])
    model = vmse.VMSEClassifier(**FAST).fit(X[:N], labels[:N])
    peer = LogisticRegression(C=0.3).fit(X[:N], labels[:N])
    assert model.score(X[N:], labels[N:]) > peer.score(X[N:], labels[N:])
    assert 0.87 < model.predict_set(X[N:], 0.9)[np.arange(N), labels[N:]].mean() < 0.96


def test_importances_find_the_columns_that_matter():
    importances = fitted().feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances.argmax() == 0
    assert (np.argsort(-importances)[:30] < 40).all()


def test_a_constraint_holds_on_a_seldom_filled_column():
    X, y = table()
    model, rows = regressor(monotonic_cst={2: 1, 3: 1}).fit(X[:N], y[:N]), X[:100].toarray()
    for column in 2, 3:
        steps = np.arange(N_COLUMNS) == column
        assert (model.predict(rows + steps) >= model.predict(rows) - 1e-5).all()
    assert model.score(X[N:], y[N:]) > 0.6


def test_a_tail_and_an_easy_output_are_learned_from_sparse_columns():
    (X, y), rng = table(6000), np.random.default_rng(1)
    is_risky = X[:, [50]].toarray()[:, 0] > 0
    costs = y + 100 * is_risky * (rng.random(len(y)) < 0.2)
    predictions = regressor().fit(X, costs).predict(X)
    assert predictions[is_risky].mean() == pytest.approx(costs[is_risky].mean(), rel=0.3)
    Y = np.column_stack([X[:, [5]].toarray()[:, 0], rng.normal(size=len(y))])
    model = regressor().fit(X[:N], Y[:N])
    assert r2_score(Y[N:, 0], model.predict(X[N:])[:, 0]) > 0.97


def test_saving_changes_nothing():
    X, file = table()[0], io.BytesIO()
    vmse.save(fitted(), file)
    file.seek(0)
    for model in vmse.load(file), pickle.loads(pickle.dumps(fitted())):
        assert_array_equal(model.predict_interval(X), fitted().predict_interval(X))
        assert_array_equal(model.feature_importances_, fitted().feature_importances_)


def test_a_million_columns_cost_little():
    (X, y), file = table(), io.BytesIO()
    wide = sparse.csr_array((X.data, 1700 * X.indices, X.indptr), (2 * N, 2**20))
    tracemalloc.start()
    model = regressor().fit(wide[:N], y[:N])
    predictions, peak = model.predict(wide[N:]), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    vmse.save(model, file)
    assert_array_equal(predictions, fitted().predict(X[N:]))
    assert peak < 100e6
    assert len(file.getvalue()) < 1e6


def test_a_one_hot_pipeline_finds_an_interaction():
    rng = np.random.default_rng(0)
    levels = {"a": 4, "b": 4, "shop": 300}
    X = pd.DataFrame({name: rng.integers(n, size=4000) for name, n in levels.items()})
    X["size"] = rng.normal(size=4000)
    logits = 3 * ((X.a + X.b) % 2 - 0.5) + rng.normal(size=300)[X.shop] + X["size"]
    y = rng.random(4000) < expit(logits)
    columns = make_column_transformer((OneHotEncoder(), list(levels)), remainder="passthrough")
    model = make_pipeline(columns, vmse.VMSEClassifier(random_state=0, n_jobs=1))
    scores = model.fit(X[:3000], y[:3000]).predict_proba(X[3000:])[:, 1]
    assert roc_auc_score(y[3000:], scores) > roc_auc_score(y[3000:], logits[3000:]) - 0.05


def test_a_text_pipeline_keeps_up_with_logistic_regression():
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 0.4, (2, 3000)) / np.arange(3, 3003)
    y = rng.integers(2, size=2000)
    words = [rng.choice(3000, (len(y), 20), p=own / own.sum()) for own in shares]
    texts = [" ".join(f"w{word}" for word in row) for row in np.where(y[:, None], *words)]
    ours, theirs = (
        roc_auc_score(y[N:], pipeline.fit(texts[:N], y[:N]).predict_proba(texts[N:])[:, 1])
        for model in (vmse.VMSEClassifier(**FAST), LogisticRegression())
        for pipeline in [make_pipeline(TfidfVectorizer(), model)]
    )
    assert ours > theirs - 0.015


def test_a_frame_mixes_sparse_columns_with_any_others():
    rng = np.random.default_rng(0)
    shops, walls = rng.integers(200, size=N), rng.choice(["brick", "wood"], N)
    X = pd.get_dummies(pd.DataFrame({"shop": shops}), columns=["shop"], sparse=True)
    X = X.assign(wall=walls, when=pd.date_range("2024-01-01", periods=N, freq="h"))
    y = rng.normal(size=200)[shops] + (walls == "wood") + 0.1 * rng.normal(size=N)
    model = regressor().fit(X, y)
    assert model.oob_score_ > 0.85
    assert list(model.categories_) == ["wall"]
    assert_array_equal(model.predict(X.iloc[:, ::-1]), model.predict(X))
    assert_array_equal(model.predict(X[:3].to_dict("records")), model.predict(X)[:3])


def test_a_time_limit_samples_sparse_rows():
    X, y = table(6000)
    model = regressor(effort="standard", max_time=1e-3).fit(X, y)
    assert 100 < np.isfinite(model.oob_prediction_).sum() < len(y)
    assert np.corrcoef(model.predict(X), y)[0, 1] > 0.3
