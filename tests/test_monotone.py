import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import vmse

ROUNDING = 1e-5  # Of the target's spread.


def contrary_table(seed, n_rows=500):
    """Its truth goes up and down, so only the constraint can make a model monotone."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "up": rng.lognormal(size=n_rows),
            "down": rng.normal(size=n_rows),
            "flag": rng.integers(2, size=n_rows).astype(float),
            "free": rng.uniform(-1, 1, n_rows),
            "kind": rng.choice(list("abc"), n_rows),
        }
    )
    y = np.sin(3 * X.up) + np.log(X.up) - X.down * (1 + 2 * X.free) + X.flag * (X.kind == "a") * -1
    X.loc[rng.random(n_rows) < 0.05, "up"] = np.nan
    return X, y.to_numpy() + 0.2 * rng.normal(size=n_rows)


def least_rise(predict, X, column, values):
    """Over a sweep of one column through `values`, from each of some rows."""
    rows = X.iloc[np.arange(20).repeat(len(values))].copy()
    rows[column] = np.tile(values, 20)
    return np.diff(predict(rows).reshape(20, len(values), -1), axis=1).min()


SWEEP = np.unique([*np.linspace(-4, 8, 150), *np.outer([-1, 1], [30, 1e3, 1e9, 1e300]).ravel()])
SIGNS = {"up": 1, "down": -1, "flag": 1}


def assert_obeys(predict, X, spread=1.0):
    for column, sign in SIGNS.items():
        assert least_rise(predict, X, column, SWEEP[::sign]) >= -ROUNDING * spread


@settings(max_examples=6)
@given(st.integers(0, 10**6), st.sampled_from(["fast", "standard"]), st.booleans())
def test_no_row_breaches_a_constraint(seed, effort, has_classes):
    X, y = contrary_table(seed)
    kind = vmse.VMSEClassifier if has_classes else vmse.VMSERegressor
    model = kind(effort, monotonic_cst=SIGNS, random_state=seed)
    model.fit(X, y > 0 if has_classes else y)
    X["free"] *= 10 ** (seed % 3)
    assert_obeys((lambda X: model.predict_proba(X)[:, 1]) if has_classes else model.predict, X)


def test_rare_large_values_and_several_outputs_obey():
    X, y = contrary_table(0, 4000)
    is_large = (np.random.default_rng(0).random(4000) < 0.3) & (X.down.abs() > 2)
    y = np.column_stack([y + 300 * is_large * np.sign(X.free), -X.down])
    model = vmse.VMSERegressor("fast", monotonic_cst=SIGNS, random_state=0).fit(X, y)
    assert model._model.ensemble.tail is not None
    assert_obeys(model.predict, X, y.std())


def test_numbers_among_words_obey():
    rng = np.random.default_rng(0)
    grade = rng.integers(20, size=2000)
    X = pd.DataFrame({"grade": np.where(grade, grade.astype(str), "none given")})
    model = vmse.VMSERegressor("fast", monotonic_cst=[1], random_state=0).fit(X, grade % 3 + grade)
    rises = np.diff(model.predict(pd.DataFrame({"grade": np.arange(1, 20).astype(str)})))
    assert rises.min() >= -ROUNDING
    assert rises.sum() > 12


def test_a_date_obeys_through_its_daily_cycle():
    hours = np.arange(3000)
    X = pd.DataFrame({"when": pd.Timestamp("2020-01-01") + pd.to_timedelta(hours, "h")})
    y = hours / 1000 + np.sin(hours * np.pi / 12)
    model = vmse.VMSERegressor("fast", monotonic_cst={"when": 1}, random_state=0).fit(X, y)
    later = X.assign(when=X.when + pd.Timedelta(days=60))
    assert np.diff(model.predict(later)).min() >= -ROUNDING
    assert np.ptp(model.predict(X)) > 2


def test_steps_and_both_curvatures_are_learned():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (4000, 4))
    truth = (X[:, 0] > 0.3) + np.tanh(4 * X[:, 1]) * (1 + X[:, 2] ** 2) + np.sin(5 * X[:, 3])
    y = truth + 0.3 * rng.normal(size=4000)
    model = vmse.VMSERegressor(monotonic_cst={0: 1, 1: 1}, random_state=0).fit(X[:3000], y[:3000])
    assert np.std(model.predict(X[3000:]) - truth[3000:]) < 0.13


def test_every_spelling_gives_one_model():
    X, y = contrary_table(1, 100)
    spellings = SIGNS, [1, -1, 1, 0, 0], {0: 1, 1: -1, -3: 1}, np.array([1.0, -1, 1, 0, 0])
    first, *others = (
        vmse.VMSERegressor("fast", monotonic_cst=signs, random_state=0).fit(X, y).predict(X)
        for signs in spellings
    )
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_constraints_survive_a_file(tmp_path):
    X, y = contrary_table(1, 100)
    model = vmse.VMSERegressor("fast", monotonic_cst=SIGNS).fit(X, y)
    vmse.save(model, tmp_path / "model.vmse")
    loaded = vmse.load(tmp_path / "model.vmse")
    assert loaded.monotonic_cst == SIGNS
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("signs", "message"),
    [
        ({"kind": 1}, "'kind'.*categories"),
        ({"absent": 1}, "'absent', which is not a column"),
        ({"up": 2}, "-1, 0 or 1 for .*'up'"),
        ({"up": "increasing"}, "-1, 0 or 1"),
        ({"up": 1, 0: -1}, "twice"),
        ([1, 0], "each of the 5 columns"),
        (pd.Series([1, 0, 0, 0, 0], list("abcde")), "a dict"),
        (1, "each of the 5 columns"),
    ],
)
def test_bad_constraints_are_named(signs, message):
    with pytest.raises(ValueError, match=message):
        vmse.VMSERegressor("fast", monotonic_cst=signs).fit(*contrary_table(0, 50))


def test_three_classes_are_refused():
    X, _ = contrary_table(0, 60)
    with pytest.raises(ValueError, match="two classes, but y has 3"):
        vmse.VMSEClassifier("fast", monotonic_cst=SIGNS).fit(X, np.arange(60) % 3)
