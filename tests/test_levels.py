"""Which cells are one level of a category, and the columns that teach nothing."""

import datetime as dt
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import vmse
from vmse._storage._nodes import node
from vmse._storage._tree import unpack
from vmse._table._encoder import Encoder
from vmse._table._reader import Table

pytestmark = pytest.mark.filterwarnings("error")

N = 600
rng = np.random.default_rng(0)
signal = rng.normal(size=N)


def table(cells):
    return Table(pd.DataFrame({"x": pd.Series(cells, dtype=object)}))


def encoder(cells):
    return Encoder.fit(table(cells), [0], slice(None))


def matches(trained_on, cells):
    """The level that each cell is read as."""
    fitted = encoder(trained_on)
    levels = ["unseen", *fitted.categories["x"]]
    return [levels[int(fitted.encode(table([cell])).inputs[0, 0])] for cell in cells]


def fit(X, y=signal, **settings):
    return vmse.VMSERegressor("fast", random_state=0, n_jobs=1, **settings).fit(X, y)


@pytest.mark.parametrize(
    ("level", "spellings"),
    [
        ("New York", [" new york", "NEW  YORK\t", "New\u00a0York", b"New York"]),
        ("Côte d'Or", ["Co\u0302te d\u2019Or", "CÔTE D'OR"]),
        ("01", [1, 1.0, "1", " 01", "1.0"]),
        (7, ["007", "7.0", np.float32(7)]),
        ("1.50", [1.5]),
        (0.1, [np.float32(0.1), "0.10"]),
        ("True", [True, "TRUE", "true", np.True_]),
        (False, ["False", "false"]),
        (None, ["", " ", "NA", "n/a", "NULL", "?", np.nan, pd.NA, pd.NaT]),
        ("None", [None, np.nan, "none"]),
        ("2024-01-31", [dt.date(2024, 1, 31), np.datetime64("2024-01-31T00:00")]),
        (dt.time(9, 30), ["09:30:00"]),
        (str(2**62 + 1), [2**62 + 1]),
    ],
    ids=str,
)
def test_a_level_is_found_in_any_spelling(level, spellings):
    got = matches([level, "other"] * 5, [*spellings, "new", 2**62])
    assert got == [level] * len(spellings) + ["unseen"] * 2


@pytest.mark.parametrize(
    "levels",
    [["a", "A"], ["Aaa", "AAA"], ["NA", None], ["None", None], ["01", "1"], ["1.1", "1.10"]],
)
def test_codes_that_recur_in_training_stay_apart(levels):
    assert matches(levels * 3, levels) == levels


def test_a_words_spellings_stay_apart_only_if_each_is_common():
    assert matches(["Polish", "polish"] * 20, ["Polish", "polish"]) == ["Polish", "polish"]
    walls = ["Brick", "Wood", None] * 20 + ["brick", "BRICK", "n/a", "?"] * 3 + ["Wood ", ""] * 30
    assert set(encoder(walls).categories["x"]) == {"Brick", "Wood ", None}
    assert matches(["a"] * 9 + ["A"] + ["b"] * 9, ["A"]) == ["a"]


def test_a_minus_beside_a_plus_is_no_gap():
    assert matches(["+", "-"] * 5, ["-", None]) == ["-", "unseen"]


def test_a_number_that_may_be_either_of_two_levels_is_reported():
    with pytest.warns(UserWarning, match=r"'x' of X holds 1, .* \['01', '1'\].*dtype=str"):
        encoder(["01", "1", "2A"] * 5).encode(table([1]))


def test_a_batch_that_matches_no_level_is_reported():
    fitted = encoder(["FR", "CH", None] * 50)
    for batch in ["France", "Switzerland"], ["France", None] * 9, [33, 41]:
        with pytest.warns(UserWarning, match="Column 'x' of X matches none of the levels"):
            fitted.encode(table(batch))
    for batch in ["DE"], ["DE", "IT", "FR"], [None, None], ["DE", None]:
        fitted.encode(table(batch))


def test_a_few_new_levels_are_no_news_where_many_were_rare():
    fitted = encoder([f"c{i}" for i in [*range(100), *range(30)]])
    fitted.encode(table(["new", "newer"]))
    with pytest.warns(UserWarning, match="matches none"):
        fitted.encode(table([f"new {i}" for i in range(20)]))


@pytest.mark.parametrize("others", [[], ["secret0", "secret1"], [None] * 50])
def test_an_identifier_is_named_in_a_warning_and_not_kept(others):
    X = table([f"secret{i}" for i in range(N)] + others)
    fitted = Encoder.fit(X, (), slice(None))
    with pytest.warns(UserWarning, match="Column 'x' of X is taken for an identifier"):
        fitted.warn_of_lost_cells(X)
    assert b"secret" not in pickle.dumps(fitted)


def test_copies_of_rows_count_once_when_left_out():
    X = table([f"u{i}" for i in range(50)] * 2)
    Encoder.fit(X, (), slice(None)).warn_of_lost_cells(X)
    with pytest.warns(UserWarning, match="identifier"):
        Encoder.fit(X, (), np.arange(50)).warn_of_lost_cells(X)


@pytest.mark.parametrize(
    "idle",
    [
        [np.nan] * N,
        [None] * N,
        [7] * N,
        ["same"] * N,
        ["$1,5 or so"] * N,
        ["01/02/2024"] * N,
        [pd.Timestamp("2020")] * N,
        ["odd"] + ["same"] * (N - 1),
        ["odd"] * 3 + ["same"] * (N - 3),
        pd.Categorical([None] + [1] * (N - 1)),
    ],
    ids=lambda cells: repr(cells[0]),
)
def test_a_column_that_taught_nothing_can_neither_raise_nor_move_a_prediction(idle):
    X = pd.DataFrame({"idle": idle, "signal": signal})
    model, wanted = fit(X), fit(X[["signal"]]).predict(X[["signal"]])
    for cell in np.inf, -1e300, "text", "odd", None, pd.Timestamp("1999"), [1], 1j:
        for n_rows in 1, N:
            batch = X[:n_rows].assign(idle=[cell] * n_rows)
            assert_array_equal(model.predict(batch), wanted[:n_rows])


def test_infinity_in_an_otherwise_constant_column_is_refused_at_fit():
    with pytest.raises(ValueError, match="Column 'x' of X contains infinity"):
        fit(pd.DataFrame({"x": [np.inf] + [0] * (N - 1)}))


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_that_an_encoder_does_without_are_never_read(library):
    columns = {
        "a": signal,
        "b": rng.choice(["x", "y"], N),
        "c": np.where(signal > 1, np.nan, signal**2),
        "d": rng.choice(["p", "q", "r"], N),
        "e": rng.integers(5, size=N),
    }
    narrow = Encoder.fit(Table(library(columns)), (), slice(None)).without([0, 1])
    kept = Table(library({name: columns[name] for name in "cde"}))
    wanted = Encoder.fit(kept, (), slice(None)).encode(kept).inputs
    spoiled = library({**columns, "a": ["text"] * N, "b": [[1]] * N})
    assert set(narrow.layout.sources) == {2, 3, 4}
    for n_rows in 1, N:
        assert_array_equal(narrow.encode(Table(spoiled[:n_rows])).inputs, wanted[:n_rows])


@pytest.mark.parametrize("form", ["{}", "0{}"])
def test_digit_codes_given_as_text_are_learned(form):
    codes, which = rng.choice(np.arange(1000, 9999), 300, False), rng.integers(300, size=2000)
    y = rng.normal(size=300)[which] + rng.normal(0, 0.2, 2000)
    X = pd.DataFrame({"postcode": [form.format(code) for code in codes[which]]})
    model = vmse.VMSERegressor(random_state=0).fit(X, y)
    assert model.oob_score_ > 0.8
    assert_array_equal(model.predict(X.astype(int)), model.predict(X))


def test_sixty_thousand_levels_each_get_their_weights():
    X = Table(pd.DataFrame({"x": pd.Categorical(np.arange(120_000) // 2)}))
    rows = Encoder.fit(X, (), slice(None)).encode(X).inputs[:, 0]
    assert_array_equal(np.bincount(rows.astype(int)), [0] + [2] * 60_000)


def test_levels_of_format_1_stay_apart():
    levels = ("Brick", "brick", " Brick", "", None, "NA", "01", 1, "True")
    scales = node("NumericColumns", columns=(), moments=np.zeros((0, 4)))
    scales.fields |= {key: np.zeros((0, 64)) for key in ("knots", "ranks")}
    scales.fields["has_missing"] = np.zeros(0, bool)
    column = node("CategoricalColumn", column=0, levels=levels)
    old = unpack(1, node("Encoder", numeric=scales, categorical=(column,)))
    assert_array_equal(old.encode(table(levels)).inputs[:, 0], np.arange(len(levels)) + 1)


def test_numeric_columns_of_format_1_take_numbers_and_dates_alike():
    model = vmse.load(Path(__file__).parent / "data" / "version-1" / "regressor.vmse")
    days = dt.date(2020, 1, 9), "2020-01-09", np.datetime64("2020-01-09"), 1_578_528_000e6
    rows = [pd.DataFrame({"size": ["?"], "colour": ["red"], "day": [day]}) for day in days]
    assert len({model.predict(row)[0] for row in rows}) == 1
