import datetime as dt
import pickle
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import vmse
from vmse._table._columns import CalendarColumn
from vmse._table._encoder import Encoder
from vmse._table._reader import Table

HOURS = pd.date_range("2024-02-20", periods=24 * 75, freq="h", tz="Europe/Paris")
DAYS = pd.date_range("2015", periods=2500)


def fit(X, y, effort="fast", kind=vmse.VMSERegressor, **options):
    return kind(effort, random_state=0, n_jobs=1).fit(X, y, **options)


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def noise(n, size=1.0):
    return size * np.random.default_rng(0).normal(size=n)


def cycles(dates):
    (kind,) = Encoder.fit(Table(pd.DataFrame({"when": dates})), set(), slice(None)).columns
    return getattr(kind, "cycles", ())


def test_a_date_yields_the_cycles_that_the_data_can_support():
    assert cycles(HOURS[:20]) == ()
    assert cycles(HOURS[:100]) == ("hour",)
    assert cycles(HOURS) == ("hour", "weekday")
    assert cycles(DAYS[:200]) == cycles(DAYS[:200].tz_localize("Europe/Paris")) == ("weekday",)
    assert cycles(DAYS) == ("weekday", "season")
    assert cycles(DAYS[::7]) == cycles(pd.period_range("2015", periods=60, freq="M")) == ("season",)
    assert cycles(pd.date_range("1950", periods=60, freq="YE")) == ()
    assert cycles([pd.Timestamp("1900"), *DAYS[:200]]) == ("weekday",)


def test_cycles_that_the_target_ignores_are_dropped():
    days = np.random.default_rng(1).uniform(0, 200, 900)
    X = pd.DataFrame({"when": pd.Timestamp("2015") + pd.to_timedelta(days, "D")})
    y = np.sin(days / 30) + (X.when.dt.day_of_week == 2) + noise(900, 0.3)
    assert list(fit(X, y)._model.encoder.cycles) == [(0, "weekday")]


@given(
    st.lists(st.datetimes(dt.datetime(1920, 1, 1), dt.datetime(2100, 1, 1)), min_size=1),
    st.sampled_from(["Europe/Paris", "Australia/Lord_Howe", "America/St_Johns", "UTC"]),
)
def test_the_cycles_follow_the_zones_clocks(moments, zone):
    changes = pd.date_range("2024-03-30", "2024-04-08", freq="397min").to_pydatetime().tolist()
    moments = [m.replace(tzinfo=dt.UTC, microsecond=0) for m in moments + changes]
    column = CalendarColumn(zone, None, ("hour", "weekday", "season"))
    found = column.numbers(Table([[moment] for moment in moments]), 0, ())
    local = [moment.astimezone(ZoneInfo(zone)) for moment in moments]
    assert_allclose(found[:, 1], [m.hour + m.minute / 60 + m.second / 3600 for m in local])
    assert_array_equal(found[:, 2], [m.weekday() for m in local])
    assert_allclose(
        366 * found[:, 3] + 1, [m.replace(year=2024).timetuple().tm_yday for m in local]
    )


@pytest.mark.parametrize("as_text", [False, True])
def test_a_daily_cycle_carries_on_through_a_change_of_the_clocks(as_text):
    y = np.asarray(5.0 * (HOURS.hour == 8) + 2 * (HOURS.day_of_week == 6)) + noise(1800, 0.1)
    X = pd.DataFrame({"when": HOURS.astype(str) if as_text else HOURS})
    cut = 1200 if as_text else 900  # Text shows only its offsets, which change at row 962.
    model = fit(X[:cut], y[:cut])
    assert rmse(model, X[cut:], y[cut:]) < 0.25
    wanted = model.predict(X[850:1250])
    table = pd.DataFrame({"when": HOURS[850:1250]})
    for same in table, pl.from_pandas(table), pa.Table.from_pandas(table), table.astype(str):
        assert_array_equal(model.predict(same), wanted)
    assert model.predict(table[-1:]) == wanted[-1]


def test_a_season_carries_on_after_and_before_the_training_period():
    y = np.sin(DAYS.day_of_year.to_numpy() / 58.1) + noise(2500, 0.2)
    X = pd.DataFrame({"day": DAYS.date})
    model = fit(X[500:2000], y[500:2000])
    for rows in slice(500), slice(2000, None):
        assert rmse(model, X[rows], y[rows]) < 0.24
        assert 0.85 < coverage(model, X[rows], y[rows]) < 0.97


@pytest.mark.parametrize(("drift", "swing"), [(1, 0), (0, 1)])
def test_a_lone_year_starts_over_only_if_it_is_a_season(drift, swing):
    years = np.arange(2700) / (6 * 365)
    X = pd.DataFrame({"when": pd.Timestamp("2020-03-01") + pd.to_timedelta(365 * years, "D")})
    truth = drift * years + swing * np.sin(2 * np.pi * years)
    model = fit(X[:2190], (truth + noise(2700, 0.4))[:2190])
    assert rmse(model, X[2190:], truth[2190:]) < 0.3


@pytest.fixture(scope="module")
def shocks():
    """Each day has an effect of its own, which says nothing of the next."""
    rng = np.random.default_rng(0)
    day, effects = np.repeat(range(150), 30), rng.normal(size=150)
    effects[99] = 3
    X = pd.DataFrame({"day": DAYS[day], "x": rng.normal(size=4500)})
    y = X.x.to_numpy() + effects[day] + rng.normal(0, 0.2, 4500)
    return X, y, fit(X[:3000:2], y[:3000:2], "standard")


def test_later_rows_do_not_lean_on_memorised_dates_and_earlier_ones_still_do(shocks):
    X, y, model = shocks
    assert rmse(model, X[1:3000:2], y[1:3000:2]) < 0.3
    assert np.diff(model.predict_interval(X[1:3000:2])).mean() < 1.1
    assert rmse(model, X[3000:], y[3000:]) < 1.12 * np.std((y - X.x)[3000:])
    assert 0.82 < coverage(model, X[3000:], y[3000:]) < 0.99


def test_every_method_gives_later_rows_the_same_forecast(shocks, tmp_path):
    X, _, model = shocks
    rows = X[2970:3060:15]
    wanted = model.predict(rows)
    assert_allclose(model.predict(rows, return_std=True)[0], wanted)
    assert_allclose(model._model.blend.member_shares @ model.predict_members(rows), wanted)
    parts = model.explain(rows)
    assert_allclose(parts.base_values + parts.values.sum(axis=1), wanted)
    rise = model.predict(rows.assign(x=rows.x + 1e-3)) - model.predict(rows.assign(x=rows.x - 1e-3))
    assert_allclose(model.predict_gradient(rows)[:, 1], rise / 2e-3, atol=0.05)
    vmse.save(model, tmp_path / "model")
    for copy in vmse.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_quantiles(rows), model.predict_quantiles(rows))
    assert_array_equal(model.predict_quantiles(rows[-1:]), model.predict_quantiles(rows)[-1:])


@pytest.mark.parametrize("n_days", [150, 450, 1500])
def test_a_steady_trend_carries_on(n_days):
    n_rows = n_days * 5 // 4
    X = pd.DataFrame({"day": DAYS[:n_rows], "row": np.arange(n_rows)})
    y = 10 * np.arange(n_rows) / n_days + noise(n_rows, 0.2)
    model = fit(X[:n_days], y[:n_days])
    assert rmse(model, X[n_days:], y[n_days:]) < 0.8  # The last level would be 1.45 off.
    assert coverage(model, X[n_days:], y[n_days:]) > 0.75


def test_a_random_walks_intervals_grow_with_the_horizon():
    X, y = pd.DataFrame({"day": DAYS}), np.cumsum(noise(2500))
    model = fit(X[:1000], y[:1000])
    widths = np.diff(model.predict_interval(X.iloc[[900, 1005, 1200, 2400]]))[:, 0]
    assert (np.diff(widths) > 0).all()
    assert widths[2] > 3 * widths[0]


def test_a_date_of_birth_is_not_the_clock_and_missing_dates_are_not_later():
    rng = np.random.default_rng(0)
    born = pd.Timestamp("1950") + pd.to_timedelta(rng.integers(20_000, size=1800), "D")
    X = pd.DataFrame({"born": born, "when": HOURS, "sent": HOURS + pd.Timedelta("30h")})
    y = born.year.to_numpy() / 10 + (HOURS.hour < 12) + np.cumsum(noise(1800, 0.01))
    X.loc[::50, "when"] = pd.NaT
    order = rng.permutation(1400)
    model = fit(X.iloc[order], y[order])
    assert rmse(model, X[1400:].dropna(), y[1400:][X.when[1400:].notna()]) < 0.35
    fitted = model._model
    is_outside = fitted.is_outside(fitted.encode(Table(X)), np.arange(1800))
    assert_array_equal(is_outside, (X.index >= 1400) & X.when.notna())


def test_later_validation_rows_set_the_later_intervals_alone():
    X, y = pd.DataFrame({"when": HOURS}), np.asarray(HOURS.hour / 6) + noise(1800, 0.1)
    y[1000:] += noise(800)
    model = fit(X[:1000], y[:1000], X_val=X[1000:1400], y_val=y[1000:1400])
    assert coverage(model, X[1400:], y[1400:]) == pytest.approx(0.91, abs=0.05)
    assert_array_equal(model.predict(X[:1000]), fit(X[:1000], y[:1000]).predict(X[:1000]))


def test_a_classifiers_later_sets_cover(shocks):
    X, y, _ = shocks
    model = fit(X[:3000], y[:3000] > 0, kind=vmse.VMSEClassifier)
    assert model.predict_set(X[3000:])[np.arange(1500), 1 * (y[3000:] > 0)].mean() > 0.85


def test_counts_of_several_outputs_with_groups_and_weights_are_forecast():
    rng = np.random.default_rng(0)
    means = np.outer(1 + 4 * (HOURS.hour > 11), [0.3, 9]) * np.linspace(1, 1.5, 1800)[:, None]
    X, Y = pd.DataFrame({"when": HOURS}), rng.poisson(means)
    model = vmse.VMSERegressor("fast", loss="poisson", random_state=0)
    model.fit(X[:1500], Y[:1500], rng.uniform(size=1500), groups=np.arange(1500) // 5)
    assert_allclose(model.predict(X[1500:]).mean(axis=0), means[1500:].mean(axis=0), 0.2)
    bounds = model.predict_interval(X[1500:])
    assert_array_equal(bounds, abs(bounds.round()))


def test_a_constrained_date_stays_monotone():
    X, y = pd.DataFrame({"when": HOURS}), np.arange(1800) / 100 + np.sin(HOURS.hour.to_numpy())
    model = vmse.VMSERegressor("fast", monotonic_cst={"when": 1}, random_state=0)
    assert np.diff(model.fit(X[:1200], y[:1200]).predict(X)).min() > -1e-5


@given(st.integers(2, 90), st.integers(1, 12), st.sampled_from(["s", "h", "D", "200D"]))
def test_small_tables_of_dates_give_finite_forecasts(n_rows, n_alike, step):
    dates = pd.date_range("2020", periods=120, freq=step)[np.arange(120) // n_alike]
    X, y = pd.DataFrame({"when": dates}), np.cumsum(noise(120))
    assert np.isfinite(fit(X[:n_rows], y[:n_rows]).predict_quantiles(X)).all()
