"""A table, its names and its targets mean the same in every container."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from vmse import VMSEClassifier, VMSERegressor

N = 300  # More than the rows that are copied out of a frame at once.
rng = np.random.default_rng(0)
a, b = rng.normal(size=(2, N))


def fit(X, y=a, estimator=VMSERegressor, **arguments):
    return estimator("fast", random_state=0, n_jobs=1, max_epochs=3).fit(X, y, **arguments)


def pool(values, **options):
    return st.lists(values, min_size=1, max_size=12, **options)


SECONDS = st.integers(0, 10**9).map(lambda n: dt.timedelta(seconds=n))
MOMENTS = SECONDS.map(lambda span: dt.datetime(2000, 1, 1) + span)
POOLS = st.one_of(
    pool(st.integers(-(10**7), 10**7).map(lambda n: n / 100)),
    pool(st.integers(-(2**53), 2**53)),
    pool(st.booleans()),
    pool(MOMENTS),
    pool(MOMENTS.map(dt.datetime.date)),
    pool(MOMENTS.map(dt.datetime.time)),
    pool(SECONDS),
    pool(st.sampled_from(["Brick", "brick", " Wood", "é", "a", "A", "x, y", "True", "false", ""])),
    pool(st.sampled_from(["01", "002", "3", "40", "5.50", "2A", "1e3"])),
    pool(st.integers(0, 10**7).map(lambda n: f"${n / 100:,.2f}")),
    pool(MOMENTS.map(lambda moment: f"{moment:%d %b %Y}")),
)


@st.composite
def tables(draw):
    """Lists of Python values, by name."""
    rng, columns = np.random.default_rng(draw(st.integers(0, 99))), {}
    for name in "abcd"[: draw(st.integers(2, 4))]:
        values = draw(POOLS) + [None] * draw(st.booleans())
        columns[name] = [values[i] for i in rng.integers(len(values), size=N)]
    return columns


def as_objects(columns):
    return pd.DataFrame(columns, dtype=object)


def structured(columns):
    return pd.DataFrame(columns).to_records(index=False)


def records(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


CONTAINERS = [
    pd.DataFrame,
    as_objects,
    lambda columns: pd.DataFrame(columns).convert_dtypes(),
    lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    pl.DataFrame,
    pa.table,
    pa.RecordBatch.from_pydict,
    structured,
    records,
    dict,
]


@given(tables(), st.sampled_from(CONTAINERS))
def test_every_container_trains_the_same_model(columns, container):
    X = as_objects(columns)
    assert_array_equal(fit(container(columns)).predict(X), fit(X).predict(X))


@pytest.mark.filterwarnings("ignore:.*(matches none|valid feature names)")
@given(tables(), st.integers(0, 20), st.sampled_from([1, 2, 17, 257]))
def test_every_container_and_batch_size_gives_the_same_predictions(columns, start, n_rows):
    model, rows = fit(as_objects(columns)), slice(start, start + n_rows)
    wanted = model.predict(as_objects(columns))[rows]
    batch = {name: cells[rows] for name, cells in columns.items()}
    for container in [
        *CONTAINERS,
        lambda columns: as_objects(columns).astype("category"),
        lambda columns: as_objects(columns).to_numpy(),
        lambda columns: list(zip(*columns.values(), strict=True)),
    ]:
        assert_array_equal(model.predict(container(batch)), wanted)


@pytest.mark.filterwarnings("ignore:.*matches none")
@given(tables(), POOLS, st.randoms(), st.sampled_from([1, 2, 17, 257]))
def test_order_and_extra_columns_change_no_prediction(columns, extra, random, n_rows):
    model = fit(as_objects(columns))
    wanted = model.predict(as_objects(columns))[:n_rows]
    named = [*columns.items(), ("extra", extra * N), ("other", [2.0**60] * N)]
    batch = {name: cells[:n_rows] for name, cells in random.sample(named, len(named))}
    for container in CONTAINERS:
        assert_array_equal(model.predict(container(batch)), wanted)


@pytest.mark.filterwarnings("ignore:.*matches none")
@given(tables(), st.sampled_from([1, 3, N]))
def test_a_csv_round_trip_gives_the_same_predictions(columns, n_rows):
    X = pd.DataFrame(columns)
    model, text = fit(X), X[:n_rows].to_csv(index=False).encode()
    for reader in [
        pd.read_csv,
        lambda file: pd.read_csv(file, dtype=str, keep_default_na=False),
        lambda file: pl.read_csv(file, infer_schema_length=None),
        pyarrow.csv.read_csv,
    ]:
        got = model.predict(reader(io.BytesIO(text)))
        assert_allclose(got, model.predict(X)[:n_rows], atol=1e-6)


@pytest.mark.parametrize("levels", [[1, 2], [2**62 + 1, 2**62 + 2], [False, True]])
@pytest.mark.parametrize("beside", [None, int, bool, float, "uint64", "float32", str])
def test_a_categorical_with_gaps_is_read_alike_beside_any_column(levels, beside):
    codes = np.arange(N) % 3
    X = pd.DataFrame({"kind": pd.Categorical.from_codes(codes - 1, levels)})
    if beside:
        X["other"] = (np.arange(N) % 2).astype(beside)
    model = fit(X, codes)
    assert set(model.categories_["kind"]) == {None, *levels}
    assert_array_equal(model.predict(X[:6]), model.predict(X)[:6])


def dask_frame(columns):
    return pytest.importorskip("dask.dataframe").from_pandas(pd.DataFrame(columns), npartitions=2)


def numpy_names(columns):
    return pd.DataFrame({np.str_(name): cells for name, cells in columns.items()})


NAMED = [
    pd.DataFrame,
    pl.DataFrame,
    pa.table,
    pa.RecordBatch.from_pydict,
    structured,
    dask_frame,
    numpy_names,
]
NAMED += [records, dict]


@pytest.mark.parametrize("container", NAMED)
def test_columns_are_matched_by_name(container):
    X, swapped = container({"a": a, "b": b}), container({"b": b, "other": -a, "a": a})
    model, frame = fit(X), pd.DataFrame({"a": a, "b": b})
    assert model.feature_names_in_.tolist() == ["a", "b"]
    for batch in (swapped, frame[["b", "a"]]):
        assert_array_equal(model.predict(batch), model.predict(X))
    assert_array_equal(fit(frame).predict(swapped), model.predict(X))
    judged = (fit(X, X_val=X_val, y_val=a).predict(X) for X_val in (X, swapped))
    assert_array_equal(*judged)
    with pytest.raises(ValueError, match=r"^X lacks the column 'a'"):
        model.predict(container({"b": b, "A": a}))
    with pytest.raises(ValueError, match=r"^X_val lacks the column 'b'"):
        fit(X, X_val=container({"a": a}), y_val=a)


@pytest.mark.parametrize("names", [["a", 1], [1, "a"], [("a", 1), ("a", 2)]])
def test_names_of_any_type_work(names):
    X = pd.DataFrame(dict(zip(names, [a, b], strict=True)))
    model = fit(X)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.predict(X), model.predict(X.to_numpy()))
    assert_array_equal(model.predict(X[names[::-1]]), model.predict(X))


def test_integer_names_survive_a_csv_file():
    X = pd.DataFrame({0: a, 1: b})
    for batch in (X.rename(columns=str), X[[1, 0]].rename(columns=str)):
        assert_array_equal(fit(X).predict(batch), fit(X).predict(X))


def test_a_batch_without_the_names_of_the_fit_is_reported():
    with pytest.warns(UserWarning, match="X does not have valid feature names"):
        fit(pd.DataFrame({"a": a})).predict(a[:, None])


def gappy(*values):
    return [*values, None] * (N // 3)


WAITS = gappy(dt.timedelta(1), dt.timedelta(2))
GAPPY = {
    "list": gappy(1, 2),
    "NaN in text": ["a", "b", np.nan] * (N // 3),
    "masked": np.ma.masked_equal([1, 2, 3] * (N // 3), 3),
    "NaT": np.array(WAITS, "m8[s]"),
    "pandas durations": pd.Series(WAITS),
    "pandas dates": pd.Series(pd.to_datetime(gappy("2020", "2021"), utc=True)),
    "pandas nullable": pd.Series(gappy(1, 2), dtype="Int64"),
    "pandas text": pd.Series(gappy("a", "b"), dtype="string"),
    "pandas categorical": pd.Categorical(gappy(1, 2)),
    "pandas frame": pd.DataFrame({"y": pd.Categorical(gappy(1, 2))}),
    "polars durations": pl.Series(WAITS),
    "polars booleans": pl.Series(gappy(True, False)),
    "polars categorical": pl.Series(gappy("a", "b"), dtype=pl.Categorical),
    "polars frame": pl.DataFrame({"y": WAITS}),
    "arrow durations": pa.array(WAITS),
    "arrow dictionary": pa.chunked_array([pa.array(gappy(1, 2)).dictionary_encode()]),
    "arrow null level": pa.array(gappy("a", "b")).dictionary_encode(null_encoding="encode"),
    "arrow table": pa.table({"y": pa.array(gappy("a", "b")).dictionary_encode()}),
}


@pytest.mark.parametrize("form", GAPPY)
def test_a_missing_target_weight_or_group_is_refused(form):
    X, entries = a[:, None], GAPPY[form]
    for name, arguments in [
        ("y", {"y": entries}),
        ("y", {"y": entries, "estimator": VMSEClassifier}),
        ("y_val", {"X_val": X, "y_val": entries}),
        ("sample_weight", {"sample_weight": entries}),
        ("groups", {"groups": entries}),
    ]:
        with pytest.raises(ValueError, match=f"^{name} contains .*missing value"):
            fit(X, **arguments)
