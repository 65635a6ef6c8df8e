"""The smoother as a scikit-learn estimator, on awkward and on bad input."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from vmse import KernelSmoother, load, save
from vmse.datasets import load_motorcycle


@parametrize_with_checks(
    [KernelSmoother(), KernelSmoother(3, 0.1, robust=True)],
    expected_failed_checks=lambda _: {"check_fit1d": "It is one column."},
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_whole_weights_equal_repeated_rows_in_any_order():
    X, y = load_motorcycle()
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 4, len(y))
    rows = rng.permutation(np.repeat(np.arange(len(y)), counts))
    weighted, repeated = KernelSmoother().fit(X, y, counts), KernelSmoother().fit(X[rows], y[rows])
    assert_array_equal(weighted.predict(X, return_std=True), repeated.predict(X, return_std=True))
    assert weighted.loo_mse_ == repeated.loo_mse_
    assert_allclose(weighted.leverages_, np.bincount(rows, repeated.leverages_, len(y)))


@pytest.mark.parametrize("factor", [1e-200, 0.37, 1000])
def test_the_scale_of_weights_does_not_matter(factor):
    X, y = load_motorcycle()
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    for base in (weights, np.ones(len(y))):
        plain, scaled = (KernelSmoother(3).fit(X, y, w) for w in (base, base * factor))
        assert_allclose(scaled.predict(X, True), plain.predict(X, True), atol=1e-8)


def test_copied_rows_do_not_make_the_fit_interpolate():
    rng = np.random.default_rng(0)
    X = rng.random((300, 1))
    y = X[:, 0] + rng.normal(size=300)
    assert KernelSmoother().fit(X, y, rng.integers(2, 50, 300)).df_ < 10


def test_repeated_yes_no_answers_count_as_separate_observations():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 12, (20_000, 1))
    chance = 0.5 + 0.3 * np.sin(2 * X[:, 0])
    model = KernelSmoother().fit(X, rng.random(20_000) < chance)
    assert_allclose(model.predict(X), chance, atol=0.04)
    assert model.noise_std_ == pytest.approx(np.sqrt(np.mean(chance * (1 - chance))), rel=0.02)


def test_a_row_of_zero_weight_has_no_influence():
    X, y = load_motorcycle()
    extra = KernelSmoother().fit(np.vstack([X, [1e9]]), np.append(y, 1e9), [1] * len(y) + [0])
    assert_array_equal(extra.predict(2 * X), KernelSmoother().fit(X, y).predict(2 * X))
    assert extra.leverages_[-1] == 0


@pytest.mark.parametrize("kind", ["heavy tails", "wild value", "distant clusters", "ties"])
def test_the_signal_survives_awkward_spacing(kind):
    rng = np.random.default_rng(0)
    x = {
        "heavy tails": rng.standard_cauchy(1000),
        "wild value": np.append(rng.normal(size=999), 1e200),
        "distant clusters": rng.normal(size=1000) + 1e6 * rng.integers(0, 2, 1000),
        "ties": rng.integers(0, 7, 1000),
    }[kind]
    model = KernelSmoother().fit(x[:, None], np.sin(x) + 0.2 * rng.normal(size=1000))
    assert np.median(np.abs(model.predict(x[:, None]) - np.sin(x))) < 0.05
    assert np.isfinite(model.predict(np.linspace(x.min(), x.max(), 50)[:, None], True)).all()


@pytest.mark.parametrize("n_columns", [1, 2, 3])
@pytest.mark.parametrize("n", [1, 2, 4])
def test_a_few_rows_give_a_bounded_fit(n, n_columns):
    rng = np.random.default_rng(0)
    X, y = rng.random((n, n_columns)), rng.random(n)
    values, std = KernelSmoother().fit(X, y).predict(rng.normal(size=(9, n_columns)), True)
    assert ((y.min() <= values) & (values <= y.max()) & np.isfinite(std)).all()


def test_constant_columns_and_targets():
    X, y = load_motorcycle()
    padded = np.hstack([np.full_like(X, 5), X])
    assert_array_equal(
        KernelSmoother().fit(padded, y).predict(padded), KernelSmoother().fit(X, y).predict(X)
    )
    assert_allclose(KernelSmoother().fit(0 * padded, y).predict(padded), y.mean())
    assert_array_equal(KernelSmoother().fit(X, 0 * y + 0.1).predict(X + 9), 0.1)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"sigma": -1}, "sigma must"),
        ({"sigma": 0}, "sigma must"),
        ({"sigma": [1, 2]}, "sigma must"),
        ({"sigma": "wide"}, "sigma must"),
        ({"lam": 0}, "lam must"),
        ({"lam": 1e7}, "lam must"),
        ({"lam": None}, "lam must"),
        ({"df": np.nan}, "df must"),
        ({"df_kind": "rank"}, "df_kind must"),
        ({"criterion": "residual"}, "needs df"),
        ({"clip": "yes"}, "clip must"),
        ({"sigma": 1, "lam": 1, "df": 3}, "at most two"),
    ],
)
def test_a_bad_parameter_is_named_and_leaves_no_fit(parameters, message):
    X, y = load_motorcycle()
    model = KernelSmoother(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("weights", [[1, -1, 1], [0, 0, 0], [1, np.nan, 1], [1, 1]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match=r"(?i)sample.weight"):
        KernelSmoother().fit([[0], [1], [2]], [0, 1, 0], weights)


def test_reordered_columns_are_matched_by_name():
    X = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"])
    model = KernelSmoother().fit(X, X["a"])
    assert_array_equal(model.predict(X[["b", "a"]]), model.predict(X))


def test_names_are_checked_in_every_container_and_after_loading(tmp_path):
    a, b = np.random.default_rng(0).random((2, 20))
    save(KernelSmoother().fit(pa.RecordBatch.from_pydict({"a": a, "b": b}), a), tmp_path / "model")
    with pytest.raises(ValueError, match="lacks the column 'a'"):
        load(tmp_path / "model").predict(pl.DataFrame({"b": b, "c": a}))


def test_a_failed_refit_leaves_the_earlier_fit():
    X, y = load_motorcycle()
    model = KernelSmoother(df=10).fit(X, y)
    wanted = model.predict(X)
    with pytest.raises(ValueError, match="cannot be reached"):
        model.fit(np.eye(3), [1, 2, 3])
    assert_array_equal(model.predict(X), wanted)


DAYS = np.arange("2024-01-01", "2024-07-19", dtype="M8[D]")
WAVE = np.sin(np.arange(200) / 15) + np.random.default_rng(0).normal(0, 0.1, 200)
SPELLINGS = {
    **{unit: pd.DataFrame({"day": DAYS.astype(f"M8[{unit}]")}) for unit in ("s", "ms", "ns")},
    "zoned": pd.DataFrame({"day": pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")}),
    "text": pd.DataFrame({"day": DAYS.astype(str)}),
    "objects": pd.DataFrame({"day": DAYS.tolist()}),
    "polars": pl.DataFrame({"day": DAYS}),
    "arrow": pa.table({"day": DAYS}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_dates_act_as_counts_of_days_in_any_unit_and_container(spelling):
    counts = np.arange(200)[:, None]
    plain, dated = KernelSmoother().fit(counts, WAVE), KernelSmoother().fit(SPELLINGS["s"], WAVE)
    assert_allclose(dated.predict(SPELLINGS[spelling]), plain.predict(counts), atol=1e-8)
    refitted = KernelSmoother().fit(SPELLINGS[spelling], WAVE)
    assert refitted.sigma_ / dt.timedelta(days=1) == pytest.approx(plain.sigma_)


@pytest.mark.parametrize("week", [dt.timedelta(7), np.timedelta64(1, "W"), pd.Timedelta("7D")])
def test_sigma_is_a_duration_for_dates_also_beside_numbers(week, tmp_path):
    dose = np.cos(np.arange(200.0))
    X, numbers = SPELLINGS["ns"].assign(dose=dose), np.column_stack([np.arange(200), dose])
    for given, plain, n_columns in (week, 7, 1), ([week, 2], [7, 2], 2):
        save(KernelSmoother(given, 0.5).fit(X.iloc[:, :n_columns], WAVE), tmp_path / "model")
        model = load(tmp_path / "model")
        wanted = KernelSmoother(plain, 0.5).fit(numbers[:, :n_columns], WAVE)
        assert_allclose(
            model.predict(X.iloc[:, :n_columns]), wanted.predict(numbers[:, :n_columns])
        )
        assert np.ravel(model.sigma_).tolist() == [dt.timedelta(7), 2.0][:n_columns]


@pytest.mark.parametrize("unit", ["ns", "h"])
def test_the_reported_settings_give_the_same_curve_again(unit):
    X = pd.DataFrame({"wait": np.arange(200).astype(f"m8[{unit}]"), "dose": np.arange(200) % 7})
    tuned = KernelSmoother().fit(X, WAVE)
    again = KernelSmoother(tuned.sigma_, tuned.lam_).fit(X, WAVE)
    assert_allclose(again.predict(X), tuned.predict(X), atol=0.01)


@pytest.mark.parametrize(
    ("sigma", "X", "message"),
    [
        (7, SPELLINGS["s"], "'day' of X needs a duration"),
        (dt.timedelta(7), pd.DataFrame({"dose": WAVE}), "'dose' of X needs a number"),
        (dt.timedelta(-7), SPELLINGS["s"], "sigma must"),
        ("auto", SPELLINGS["s"].shift(), "'day' of X contains NaN or another missing value"),
        ("auto", pd.DataFrame({"kind": ["a", "b"] * 100}), "'kind' of X holds categories"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(sigma, X, message):
    with pytest.raises(ValueError, match=message):
        KernelSmoother(sigma).fit(X, WAVE)


@pytest.mark.parametrize("n_columns", [1, 3])
def test_a_file_holds_no_workspace_and_answers_bit_for_bit(n_columns, tmp_path):
    X = np.random.default_rng(0).random((300, n_columns))
    model = KernelSmoother(0.003 if n_columns == 1 else 0.3, 1e-7).fit(X, X[:, 0])
    wanted = model.predict(3 * X - 1, return_std=True)
    save(model, tmp_path / "model")
    factor = 300**2 if n_columns > 1 else 0
    assert (tmp_path / "model").stat().st_size < 8 * (factor + 5000)
    assert_array_equal(load(tmp_path / "model").predict(3 * X - 1, return_std=True), wanted)


def test_only_documented_attributes_look_public():
    model = KernelSmoother(3, 1).fit(*load_motorcycle())
    assert all(name in KernelSmoother.__doc__ for name in vars(model) if name[0] != "_")
