"""Tables as people have them."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from vmse import VMSERegressor

N = 600
rng = np.random.default_rng(0)
signal, other = rng.uniform(-1, 1, (2, N))
colours = rng.choice(["red", "green", "blue"], N)
by_colour = np.select([colours == "red", colours == "green"], [1.0, -1.0])
gaps = rng.uniform(size=N) < 0.15
y = signal + by_colour


def fit(X, target=y, **settings):
    return VMSERegressor("fast", random_state=0, n_jobs=1, **settings).fit(X, target)


def with_gaps(values):
    return [None if gap else value for gap, value in zip(gaps, values, strict=True)]


MIXED = {
    "number": with_gaps(signal.tolist()),
    "count": with_gaps((10 * other).astype(int).tolist()),
    "flag": with_gaps((other > 0).tolist()),
    "colour": with_gaps(colours.tolist()),
    "day": with_gaps([dt.date(2020, 1, 1) + dt.timedelta(days=i) for i in range(N)]),
    "moment": with_gaps([dt.datetime(2020, 1, 1) + dt.timedelta(seconds=x) for x in 99 * signal]),
    "wait": with_gaps([dt.timedelta(minutes=i % 50) for i in range(N)]),
    "clock": with_gaps([dt.time(i % 24, 30) for i in range(N)]),
    "price": with_gaps([Decimal(f"{i / 4:.2f}") for i in range(N)]),
}
FORMS = {
    "pandas": lambda: pd.DataFrame(MIXED),
    "nullable": lambda: pd.DataFrame(MIXED).convert_dtypes(),
    "arrow-backed": lambda: pa.table(MIXED).to_pandas(types_mapper=pd.ArrowDtype),
    "category": lambda: pd.DataFrame(MIXED).astype({"colour": "category"}),
    "zoned": lambda: pd.DataFrame(MIXED).assign(
        moment=lambda d: d.moment.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    ),
    "polars": lambda: pl.DataFrame(MIXED),
    "polars-enum": lambda: pl.DataFrame(MIXED).cast({"colour": pl.Enum(["red", "green", "blue"])}),
    "pyarrow": lambda: pa.table(MIXED),
    "objects": lambda: pd.DataFrame(MIXED, dtype=object).to_numpy(),
    "lists": lambda: [list(row) for row in zip(*MIXED.values(), strict=True)],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_library_gives_the_same_model_for_any_number_of_rows(form):
    wanted = fit(FORMS["pandas"]()).predict(FORMS["pandas"]())
    table = FORMS[form]()
    model = fit(table)
    assert [set(levels) for levels in model.categories_.values()] == [{*colours, None}]
    for n_rows in 1, 12, 100, N:
        assert_array_equal(model.predict(table[:n_rows]), wanted[:n_rows])


def test_memory_layout_and_dtype_do_not_matter(tmp_path):
    X = np.round(100 * np.column_stack([signal, other, by_colour]))
    np.save(tmp_path / "X.npy", X)
    wanted, original = fit(X).predict(X), X.copy()
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    memmap = np.load(tmp_path / "X.npy", mmap_mode="r")
    for same in (
        memmap,
        np.asfortranarray(X),
        strided,
        X.astype("f4"),
        X.astype("i1"),
        X.astype(">f8"),
    ):
        assert_array_equal(fit(same).predict(same), wanted)
    assert_array_equal(X, original)


def test_missingness_can_be_the_signal():
    X = np.where(gaps, np.nan, signal)[:, None]
    assert fit(X, 1.0 * gaps).oob_score_ > 0.95
    masked = np.ma.array(signal[:, None], mask=gaps)
    assert_array_equal(fit(masked, 1.0 * gaps).predict(masked), fit(X, 1.0 * gaps).predict(X))


def test_a_gap_first_seen_at_prediction_counts_as_the_median():
    model = fit(signal[:, None], signal)
    assert model.predict([[np.nan]]) == model.predict([[np.sort(signal)[N // 2]]])


def test_useless_columns_do_no_harm():
    plain = pd.DataFrame({"signal": signal, "colour": colours})
    padded = plain.assign(constant=7, empty=np.nan, nothing=None, id=[f"u{i}" for i in range(N)])
    assert_array_equal(fit(padded).predict(padded), fit(plain).predict(plain))


def test_a_few_useful_columns_are_found_among_hundreds():
    X = np.random.default_rng(1).normal(size=(N, 300))
    assert fit(X, np.cos(2 * X[:, 7]) + np.abs(X[:, 99])).oob_score_ > 0.8
    assert abs(fit(X, y).oob_score_) < 0.03


def test_a_table_of_constants_predicts_the_mean():
    assert_allclose(fit(np.ones((N, 2))).predict(np.zeros((1, 2))), y.mean(), atol=0.05)


def test_only_categories():
    model = fit(pd.DataFrame({"colour": colours}), by_colour)
    asked = pd.DataFrame({"colour": ["red", "green", "blue"]})
    assert_allclose(model.predict(asked), [1, -1, 0], atol=0.03)


def test_an_unseen_category_is_a_rare_one():
    names = np.where(gaps, [f"rare {i}" for i in range(N)], colours)
    model = fit(pd.DataFrame({"name": names}), np.where(gaps, 5, by_colour))
    unseen, rare, _ = model.predict(pd.DataFrame({"name": ["new", names[gaps][0], "red"]}))
    assert unseen == rare == pytest.approx(5, abs=0.2)


def test_a_column_of_many_levels_is_learned():
    rng = np.random.default_rng(1)
    shops, size = rng.integers(500, size=3000), rng.normal(size=3000)
    sales = 2 * np.sin(2 * size) + rng.normal(size=500)[shops] + 0.5 * rng.normal(size=3000)
    model = VMSERegressor(categorical_features=[0], random_state=0)
    assert model.fit(np.column_stack([shops, size]), sales).oob_score_ > 0.8  # 0.62 without it.


def test_categories_match_by_value():
    codes = rng.integers(40, size=N) + 2**60
    effect = rng.normal(size=40)[codes - 2**60]
    table = pd.DataFrame({"code": codes, "other": other})
    model = fit(table, effect, categorical_features=["code"])
    assert model.oob_score_ > 0.9
    backwards = pd.CategoricalDtype(np.unique(codes)[::-1])
    for dtype in "Int64", str, object, backwards:
        for rows in slice(3), slice(None):
            same = table.astype({"code": dtype})[rows]
            assert_array_equal(model.predict(same), model.predict(table[rows]))
            assert_array_equal(model.predict(same), model.predict(table)[rows])


@pytest.mark.parametrize("marks", [[1], [-1], [False, True], np.array([1])])
def test_integer_codes_can_be_marked(marks):
    model = fit(np.column_stack([signal, by_colour]), categorical_features=marks)
    assert sorted(model.categories_[1]) == [-1, 0, 1]


def test_numbers_and_dates_written_as_text_are_read_as_such():
    days = pd.Series(pd.to_datetime(MIXED["day"]))
    clean = pd.DataFrame({"number": np.where(gaps, np.nan, signal), "day": days})
    text = pd.DataFrame(
        {"number": np.where(gaps, "?", signal), "day": days.dt.strftime("%Y-%m-%d")}
    )
    for same in text, clean.assign(day=days.dt.to_period("D")):
        assert_array_equal(fit(same).predict(same), fit(clean).predict(clean))


@pytest.mark.parametrize(
    "column",
    [
        1e300 * signal,
        1.7e308 * signal,
        1e-300 * signal,
        (1_700_000_000 + np.round(100 * signal).astype(int)) * 10**9,
        pd.to_datetime(1_700_000_000 + np.round(100 * signal), unit="s").to_numpy(),
        np.where(np.arange(N) == 5, 1e300, signal),
        np.exp(100 * signal),
    ],
    ids=["huge", "largest", "tiny", "nanoseconds", "datetime64", "outlier", "heavy-tailed"],
)
def test_the_signal_survives_any_scale(column):
    assert fit(column[:, None], signal).oob_score_ > 0.95


@given(arrays(float, (12, 2), elements=st.floats(allow_infinity=False)))
def test_any_finite_or_missing_values_give_finite_predictions(X):
    assert np.isfinite(fit(X[:8], y[:8]).predict(X)).all()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_wrong_columns_are_named(library):
    model = fit(library({"a": signal, "b": other}))
    for columns, message in [("a", "missing:\n- b"), ("ac", "fit time:\n- c")]:
        with pytest.raises(ValueError, match=message):
            model.predict(library(dict.fromkeys(columns, signal)))


def test_integer_names_are_matched_too():
    table = pd.DataFrame({0: signal, 1: other})
    model = fit(table)
    assert_array_equal(model.predict(table[[1, 0]]), model.predict(table))


def test_bad_cells_name_their_column():
    table = pd.DataFrame({"a": signal, "b": other})
    with pytest.raises(ValueError, match="Column 'b' of X contains infinity"):
        fit(table.assign(b=np.where(gaps, np.inf, other)))
    with pytest.raises(ValueError, match="Column 'b' of X contains infinity"):
        fit(table).predict(table.assign(b=-np.inf))
    with pytest.raises(ValueError, match="Column 'a' of X is read as numbers, but holds 'many'"):
        fit(table).predict(table.assign(a="many"))
    with pytest.raises(TypeError, match="Column 'b' of X holds an unhashable"):
        fit(table.assign(b=[[1]] * N))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (pd.DataFrame({"a": []}), ValueError, "at least one row"),
        (signal, ValueError, "Expected 2D array"),
        (signal[:5, None], ValueError, "y must have one entry for each of the 5 rows"),
        (sparse.eye(N, dtype=complex), ValueError, "Complex data not supported"),
        (pd.DataFrame({"a": signal + 1j}), ValueError, "Column 'a'"),
        (pd.DataFrame(np.ones((N, 2)), columns=["a", "a"]), ValueError, "unique column names"),
        (pl.LazyFrame({"a": signal}), TypeError, "collect"),
    ],
)
def test_what_is_not_a_table_is_refused(X, error, message):
    with pytest.raises(error, match=message):
        fit(X)
