"""Every predicting call takes what a service receives: dicts, any order, extra keys, or no rows."""

import json
from collections import defaultdict
from functools import cache, partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from vmse import KernelSmoother, VMSEClassifier, VMSERegressor

N = 200
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "size": rng.normal(size=N),
        "rooms": rng.integers(1, 6, N),
        "wall": rng.choice(["brick", "wood"], N),
        "sold": pd.date_range("2020", periods=N, freq="D"),
    }
)
y = X["size"] + np.sin(X.rooms) + (X.wall == "wood") + 0.1 * rng.normal(size=N)
NUMERIC, BACKGROUND = ["size", "rooms"], X[-4:]


@cache
def fitted(kind):
    settings = {"random_state": 0, "n_jobs": 1, "max_epochs": 5}
    return {
        "regressor": lambda: VMSERegressor(**settings).fit(X, y),
        "outputs": lambda: VMSERegressor("fast", **settings).fit(X, np.c_[y, -y]),
        "counts": lambda: VMSERegressor("fast", loss="poisson", **settings).fit(X, X.rooms),
        "classifier": lambda: VMSEClassifier(**settings).fit(X, np.array([*"abc"])[X.rooms % 3]),
        "smoother": lambda: KernelSmoother(1, 1).fit(X[NUMERIC], y),
        "compiled": lambda: KernelSmoother(3, 1).fit(X[NUMERIC], y).compile(0, tolerance=1),
    }[kind]()


def explained(model, X):
    found = model.explain(X, BACKGROUND)
    assert found.data.shape == found.values.shape[:2]
    return found.values, found.base_values


def rows_first(model, X):
    return model.predict_members(X).swapaxes(0, 1)


def with_std(model, X):
    return model.predict(X, return_std=True)


SHARED = ["predict", "predict_gradient"]
OF_REGRESSORS = [*SHARED, "predict_quantiles", "predict_interval", explained, rows_first, with_std]
CALLS = {
    **dict.fromkeys(["regressor", "outputs", "counts"], OF_REGRESSORS),
    "classifier": [*SHARED, "predict_proba", "predict_set", explained, rows_first],
    "smoother": [*SHARED, with_std],
    "compiled": SHARED,
}
each_call = pytest.mark.parametrize(
    ("kind", "call"), [(kind, call) for kind, calls in CALLS.items() for call in calls]
)


def answers(kind, call, X):
    model = fitted(kind)
    found = (getattr(model, call) if isinstance(call, str) else partial(call, model))(X)
    return found if isinstance(found, tuple) else (found,)


@each_call
def test_a_request_gets_the_answer_of_a_frame(kind, call):
    wanted = answers(kind, call, X[:3])
    sent = X[:3].iloc[:, ::-1].assign(tags=[["new"], [], None])
    rows = json.loads(sent.to_json(orient="records", date_format="iso", double_precision=15))
    rows = [row | {"size": size} for row, size in zip(rows, X["size"], strict=False)]
    columns = {name: cells.tolist() for name, cells in sent.items()}
    for request, n_rows in [(sent, 3), (rows, 3), (rows[0], 1), (columns, 3)]:
        for got, own in zip(answers(kind, call, request), wanted, strict=True):
            if kind == "smoother":  # Its matrix products round by the size of the batch.
                assert_allclose(got, own[:n_rows], rtol=1e-12)
            else:
                assert_array_equal(got, own[:n_rows], strict=True)
    with pytest.raises(ValueError, match="lacks the column 'rooms'"):
        answers(kind, call, sent.drop(columns="rooms").to_dict("records"))


@each_call
def test_an_empty_batch_gets_an_empty_answer(kind, call):
    wanted = answers(kind, call, X[:1])
    arrow = pa.Table.from_pandas(X)[:0]
    for empty in ([], X[:0], pd.DataFrame(), pl.from_arrow(arrow), arrow, X[:0].to_dict("list")):
        for got, own in zip(answers(kind, call, empty), wanted, strict=True):
            assert (got.shape, got.dtype) == (own[:0].shape, own.dtype)


def test_an_empty_batch_still_needs_the_columns_and_cannot_be_learned_from():
    model = fitted("regressor")
    with pytest.raises(ValueError, match="lacks the column 'wall'"):
        model.predict(X[:0].drop(columns="wall"))
    with pytest.raises(ValueError, match="background needs at least one row"):
        model.explain(X[:1], [])
    with pytest.raises(ValueError, match="X_val needs at least one row"):
        VMSERegressor().fit(X, y, X_val=[], y_val=[])
    for estimator in (VMSERegressor(), KernelSmoother()):
        with pytest.raises(ValueError, match="X needs at least one row"):
            estimator.fit([], [])
    plain = KernelSmoother(1, 1).fit(X[NUMERIC].to_numpy(), y)
    assert plain.predict(np.empty((0, 2))).shape == (0,)
    with pytest.raises(ValueError, match="X has 3 features"):
        plain.predict(np.empty((0, 3)))


def test_a_key_that_some_rows_lack_is_a_gap_in_those():
    model, rows = fitted("regressor"), X[:4].to_dict("records")
    del rows[0]["size"], rows[2]["wall"]
    rows[3] = defaultdict(float, {key: rows[3][key] for key in ["wall", "size", "sold"]})
    assert_array_equal(model.predict(rows), model.predict(pd.DataFrame(rows)))
    assert "rooms" not in rows[3]
    with pytest.raises(ValueError, match="lacks the column 'size'"):
        model.predict(rows[0])
    assert model.predict(rows[0] | {"size": None}) == model.predict(rows)[0]


def test_dicts_serve_as_training_rows_validation_rows_and_background():
    rows = X.to_dict("records")
    reordered = X.iloc[:50, ::-1].assign(price=y[:50]).to_dict("records")
    by_dicts, by_frames = (
        VMSERegressor("fast", random_state=0, max_epochs=3).fit(own, y, X_val=val, y_val=y[:50])
        for own, val in [(rows, reordered), (X, X[:50])]
    )
    assert_array_equal(by_dicts.predict(X), by_frames.predict(X))
    found, wanted = by_dicts.explain(reordered[0], reordered), by_frames.explain(X[:1], X[:50])
    assert_array_equal(found.values, wanted.values)
    assert found.feature_names == list(X)
    assert found.data[0, :3].tolist() == X.iloc[0, :3].tolist()


def test_requests_that_cannot_be_matched_are_refused():
    model, row = fitted("regressor"), X.iloc[0].to_dict()
    for request, error, message in [
        ({}, ValueError, "lacks the columns 'size', 'rooms', 'wall', 'sold'"),
        ([row, [1, 2, 3, 4]], TypeError, "mixes dicts with rows of type list"),
        (row | {"size": [1, 2]}, TypeError, "Column 'size' of X holds an unhashable"),
        (X[:2].to_dict("list") | {"size": [1]}, ValueError, "differ in length"),
        (pd.concat([X, X.wall], axis=1), ValueError, r"several columns .* \['wall'\]"),
    ]:
        with pytest.raises(error, match=message):
            model.predict(request)
    twice = pd.concat([X, y.rename("y"), y.rename("y")], axis=1)
    assert_array_equal(model.predict(twice), model.predict(X))


def test_positions_are_not_taken_for_names():
    numbers = X[NUMERIC].to_numpy()
    with pytest.raises(ValueError, match="fitted without names"):
        KernelSmoother(1, 1).fit(numbers, y).predict({"rooms": 1, "size": 2})
    with pytest.raises(ValueError, match="X has 3 features"):
        KernelSmoother(1, 1).fit(pd.DataFrame(numbers), y).predict(pd.DataFrame(np.c_[y, numbers]))


ONE_DIMENSION = [np.array, list, tuple, pd.Series, pd.Index, pd.array, pl.Series, pa.array]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ONE_DIMENSION)
@pytest.mark.parametrize("name", ["size", "sold"])
def test_the_smoother_takes_one_dimension_as_one_column(form, name):
    cells = X[name].tolist()
    by_frame, by_column = (KernelSmoother(lam=1).fit(x, y) for x in (X[[name]], form(cells)))
    wanted = by_frame.predict(X)
    for model in (by_frame, by_column):
        for x in (form(cells), X[name].rename("other"), X[[name]], X[[name]].to_numpy()):
            assert_array_equal(model.predict(x), wanted)
    assert by_column.predict(form(cells)[:0]).shape == (0,)
    assert not hasattr(by_column, "feature_names_in_")


@pytest.mark.parametrize("series", [X["size"], pl.Series("size", X["size"].to_numpy())])
def test_a_series_gives_the_smoother_its_name(series):
    model = KernelSmoother(1, 1).fit(series, y)
    assert model.feature_names_in_.tolist() == ["size"]
    assert_array_equal(model.predict(X), model.predict(series))
    with pytest.raises(ValueError, match="lacks the column 'size'"):
        model.predict(X[["rooms"]])
    with pytest.raises(ValueError, match="Reshape your data"):
        fitted("smoother").predict([1.0, 2.0])
