"""Contributions, against Shapley's formula applied to `predict`."""

import pickle
import sys
from dataclasses import replace
from itertools import product
from math import comb
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FIXTURES, TABLE
from sklearn.exceptions import NotFittedError
from test_gradients import SHAPES, random_networks

import vmse
from vmse._inspect import _shapley
from vmse._inspect._designs import least_design, regression, walk
from vmse._inspect._mixtures import Mixtures
from vmse._inspect._tally import Tally
from vmse._networks import Examples
from vmse._table._reader import Table
from vmse._training._features import Smoother

plt.switch_backend("agg")
rng = np.random.default_rng(0)
N = 500
X = pd.DataFrame(rng.normal(size=(N, 5)), columns=list("abcde")).assign(
    town=rng.choice(["Ayr", "Bath", "Cork", None], N, p=[0.6, 0.2, 0.1, 0.1]),
    day=pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=N), "D"),
    count=rng.poisson(1, N),
    constant=1.0,
)
signal = X.a * X.b * (1 + X.c) + np.maximum(X.d, X["count"]) + 2 * (X.town == "Ayr") * X.e
y = (signal + 0.5 * rng.normal(size=N)).to_numpy()
X.loc[rng.random(N) < 0.25, "e"] = np.nan
SMALL = {"max_epochs": 24, "n_estimators": 4, "random_state": 0, "n_jobs": 1}
MAKERS = {
    "regressor": lambda: vmse.VMSERegressor(**SMALL).fit(X, y),
    "two outputs": lambda: vmse.VMSERegressor(**SMALL).fit(X, np.c_[1e9 * y, X.a]),
    "counts": lambda: vmse.VMSERegressor(loss="poisson", **SMALL).fit(X, np.abs(y).round()),
    "a tail": lambda: vmse.VMSERegressor("fast", **SMALL).fit(
        X, y + 90 * (X.d > 1.2) * (X.index % 5 == 0)
    ),
    "constrained": lambda: vmse.VMSERegressor(monotonic_cst={"d": 1}, **SMALL).fit(X, y),
    "two classes": lambda: vmse.VMSEClassifier(**SMALL).fit(X, np.where(y > 2, "up", "down")),
    "an idle class": lambda: vmse.VMSEClassifier("fast", **SMALL).fit(
        X, np.digitize(y, [-1, 0, 2]), (y < -1) | (y > 0)
    ),
    "many classes": lambda: vmse.VMSEClassifier("fast", **SMALL).fit(
        X, pd.qcut(y, 17, labels=False)
    ),
}


@pytest.fixture(scope="module", params=MAKERS)
def model(request):
    return MAKERS[request.param]()


@pytest.fixture(scope="module")
def regressor():
    return MAKERS["regressor"]()


def predict(model, rows):
    return getattr(model, "predict_proba", model.predict)(rows)


def exact_values(model, row, background):
    n = row.shape[1]
    subsets = np.array(list(product([False, True], repeat=n)))
    both = pd.concat([background, row], ignore_index=True)
    sources = np.where(subsets[:, None], len(background), np.arange(len(background))[:, None])
    mixed = {name: both[name].to_numpy()[sources[..., j].ravel()] for j, name in enumerate(both)}
    predictions = predict(model, pd.DataFrame(mixed))
    worth = predictions.reshape(len(subsets), len(background), *predictions.shape[1:]).mean(axis=1)
    weights = np.array([1 / (n * comb(n - 1, min(size, n - 1))) for size in subsets.sum(axis=1)])
    return np.array([weights[~has] @ (worth[has] - worth[~has]) for has in subsets.T])


def test_values_are_within_three_percent_of_the_exact_ones(model):
    background, rows = X[:30], X[100:103]
    found = model.explain(rows, background)
    assert_allclose(found.base_values[0], predict(model, background).mean(axis=0))
    for i, values in enumerate(found.values):
        exact = exact_values(model, rows[i : i + 1], background)
        axis = None if found.are_probabilities else 0
        assert (
            np.linalg.norm(values - exact, axis=axis) < 0.03 * np.linalg.norm(exact, axis=axis)
        ).all()


def test_against_few_rows_values_are_exact(model):
    exact = exact_values(model, X[7:8], X[:2])
    assert_allclose(model.explain(X[7:8], X[:2]).values[0], exact, atol=1e-4 * abs(exact).max())


def test_values_sum_to_the_prediction_and_spare_an_unused_column(model):
    found, predictions = model.explain(X[:4]), predict(model, X[:4])
    assert found.values.shape == (4, X.shape[1], *predictions.shape[1:])
    assert_allclose(found.base_values + found.values.sum(axis=1), predictions, 1e-12, 1e-14)
    assert not found.values[:, -1].any()
    if found.are_probabilities:
        assert_allclose(found.values.sum(axis=2), 0, atol=1e-6)


def test_a_rows_values_depend_on_neither_batch_nor_threads_nor_saving(model):
    together = model.explain(X[:9]).values
    twin = pickle.loads(pickle.dumps(model)).set_params(n_jobs=2)
    assert_array_equal(twin.explain(X[:9][::-1]).values[::-1], together)
    assert_array_equal(model.explain(X[5:6]).values, together[5:6])


@given(st.integers(0, N - 1), st.sets(st.sampled_from(list(X))))
def test_a_column_that_the_background_shares_gets_nothing(regressor, row, shared):
    background = X[:20].assign(**{name: [X[name][row]] * 20 for name in shared})
    values = regressor.explain(X[row : row + 1], background).values[0]
    assert not values[X.columns.isin(shared)].any()


def test_mixtures_predict_as_their_rows_do(model, level):
    fitted = pickle.loads(pickle.dumps(model))._model
    columns = np.unique(fitted.encoder.layout.sources, return_inverse=True)[1].astype(np.int32)
    design = regression(columns.max() + 1, 32)
    mixtures = Mixtures.draw(fitted.encode(Table(X[:12])), columns, design, seed=0)
    rows = Examples.of(mixtures.inputs)
    for predictor in (fitted.ensemble.predict, fitted.ensemble.predict_members):
        wanted = predictor(rows, mixtures.rows)
        assert_allclose(predictor(mixtures, mixtures.rows), wanted, atol=2e-4)


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("output", ["identity", "softmax"])
def test_the_kernel_mixes_rows_for_any_network(output):
    @given(st.integers(0, 99), *SHAPES, st.sampled_from([walk(20), least_design(20)]))
    def check(seed, hidden, n_outputs, design):
        networks, inputs = random_networks(seed, hidden, n_outputs, "smooth_relu", output)
        ends, columns = Examples.of(inputs[:4]), np.arange(20, dtype=np.int32)
        mixtures = Mixtures.draw(ends, columns, design, seed)
        wanted = networks.predict(Examples.of(mixtures.inputs), mixtures.rows)
        assert_allclose(networks.predict(mixtures, mixtures.rows), wanted, atol=1e-5)
        apart, together = np.zeros((3, 20, n_outputs)), mixtures.credit(wanted)
        networks.walker(ends, columns, design).add_credits(seed, 1 / len(networks), apart)
        assert_allclose(apart.sum(axis=1), together.sum(axis=1), atol=1e-5)
        assert np.linalg.norm(apart - together) <= 0.3 * np.linalg.norm(together) + 1e-5

    check()


DESIGNS = [least_design(n) for n in (*range(1, 13), 21, 22, 32, 48, 49, 63, 64, 65)]


@pytest.mark.parametrize("design", [*DESIGNS, regression(8, 112), regression(20, 384)])
def test_a_design_is_exact_for_pairs_and_unbiased_for_any_game(design):
    n, own = design.n_columns, np.random.default_rng(0)
    held = 1.0 * design.holds(np.arange(n))
    pairs = own.normal(size=(n, n))
    worth, opposite = (np.einsum("ci,ij,cj->c", z, pairs, z) for z in (held, 1 - held))
    found = design.credit((worth - opposite)[None, :, None]).ravel()
    assert_allclose(found, (pairs + pairs.T).sum(axis=1) / 2, atol=1e-4)
    # In Shapley's formula, the coalitions of each size give their members a weight of 1 in all.
    weights = design.credit(np.eye(design.n_pairs)[None])[0].T
    by_size = sum(
        np.bincount(z.sum(axis=1).astype(int), sign * (z * weights).sum(axis=1), n + 1)
        for z, sign in [(held, 1), (1 - held, -1)]
    )
    assert_allclose(by_size[1:], 1, atol=1e-5)


@pytest.mark.parametrize(("n_columns", "n_pairs", "most"), [(8, 128, 1), (20, 384, 4.5)])
def test_a_designs_coalitions_differ_little_from_one_to_the_next(n_columns, n_pairs, most):
    held = regression(n_columns, n_pairs).holds(np.arange(n_columns))
    assert np.diff(held, axis=0).sum(axis=1).mean() <= most


def test_the_default_background_has_each_columns_distribution_and_no_row(regressor):
    fitted = regressor._model
    inputs = fitted.encode(Table(X)).inputs
    misses = abs(fitted.summary.mean(axis=0) - inputs.mean(axis=0))
    # A date's parts cannot all be sorted at once.
    assert (misses < np.where(X.columns[fitted.encoder.layout.sources] == "day", 0.25, 0.05)).all()
    assert not (fitted.summary[:, None] == inputs).all(axis=2).any()


def test_the_default_background_follows_the_weights():
    x = np.arange(200.0)[:, None]
    model = vmse.VMSERegressor("fast", random_state=0).fit(x, x[:, 0], 1 + 8 * (x[:, 0] >= 100))
    assert model.explain(x[:1]).base_values[0] == pytest.approx(139.5, abs=2)


def test_a_wide_table_gets_the_values_of_its_additive_truth():
    wide, slopes = rng.normal(size=(3000, 120)), np.append([4, -3, 2], rng.normal(size=117) / 4)
    model = vmse.VMSERegressor("fast", random_state=0).fit(wide, wide @ slopes)
    truth = (wide[:3] - wide[:40].mean(axis=0)) * slopes
    values = model.explain(wide[:3], wide[:40]).values
    assert np.linalg.norm(values - truth) < 0.25 * np.linalg.norm(truth)


def test_a_long_background_is_sampled_but_gives_the_base_value(regressor):
    found = regressor.explain(X[:1], pd.concat([X[:100]] * 60))
    short = regressor.explain(X[:1], X[:100])
    assert_allclose(found.base_values, short.base_values)
    assert np.linalg.norm(found.values - short.values) < 0.04 * np.linalg.norm(short.values)


def test_a_surrogate_gets_the_values_of_its_function():
    points = np.random.default_rng(1).uniform(size=(200, 3))
    model = vmse.VMSERegressor(random_state=0).fit(
        points, points[:, 0] * points[:, 1] + points[:, 2]
    )
    values = model.explain([[0.9, 0.7, 0.2]], [[0.1, 0.3, 0.6]]).values
    assert_allclose(values, [[0.8 * 0.5, 0.4 * 0.5, -0.4]], atol=1e-4)


def test_a_table_of_categories_alone_is_explained_and_has_no_gradient():
    levels = pd.DataFrame(np.random.default_rng(1).choice(["a", "b"], (300, 2)))
    model = vmse.VMSERegressor(**SMALL).fit(levels, 3.0 * (levels[0] == "a"))
    assert_allclose(model.explain([["a", "a"]], [["b", "b"]]).values, [[3, 0]], atol=0.05)
    assert np.isnan(model.predict_gradient(levels)).all()


def test_a_table_with_nothing_to_learn_gets_zeros():
    model = vmse.VMSERegressor("fast").fit(np.ones((30, 2)), y[:30])
    assert_array_equal(model.explain(np.zeros((1, 2))).values, [[0, 0]])
    assert_array_equal(model.predict_gradient(np.zeros((1, 2))), [[0, 0]])


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_a_model_of_format_1_is_explained(kind):
    model = vmse.load(FIXTURES / "version-1" / f"{kind}.vmse")
    found, predictions = model.explain(TABLE), predict(model, TABLE)
    assert_allclose(found.base_values + found.values.sum(axis=1), predictions, atol=1e-12)
    assert abs(found.base_values[0] - predictions.mean(axis=0)).max() < 0.3 * predictions.std()


def test_the_result_keeps_cells_and_names(regressor):
    found = regressor.explain(X[:3])
    assert found.feature_names == list(X)
    assert found.data[:, 5:8].tolist() == X.iloc[:3, 5:8].to_numpy().tolist()
    assert_array_equal(regressor.explain(pl.from_pandas(X[:3])).values, found.values)
    assert_array_equal(found[-1].values, found.values[2:])
    assert len(found[[True, False, True]]) == 2
    numbers = X.iloc[:, :5].to_numpy()
    found = vmse.VMSERegressor("fast").fit(numbers, y).explain(numbers[:3])
    assert_array_equal(found.data, numbers[:3], strict=True)
    assert found.feature_names[:2] == ["x0", "x1"]


def test_one_class_goes_to_shap(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", SimpleNamespace(Explanation=lambda *a, **k: (a, k)))
    found = MAKERS["two classes"]().explain(X[:3])
    (values, base_values, _), names = found.to_shap("up")
    assert_array_equal(values, found.values[..., 1])
    assert_array_equal(base_values, found.base_values[:, 1])
    assert names == {"feature_names": list(X), "output_names": None}
    with pytest.raises(ValueError, match=r"one of \['down', 'up'\]"):
        found.to_shap("sideways")


def test_bad_input_is_named(regressor):
    with pytest.raises(NotFittedError):
        vmse.VMSERegressor().explain(X)
    with pytest.raises(ValueError, match=r"(?s)background.*now missing:\n- a"):
        regressor.explain(X[:1], X.drop(columns="a"))
    with pytest.raises(ValueError, match=r"background.*at least one row"):
        regressor.explain(X[:1], X[:0])
    with pytest.raises(ValueError, match=r"background.*'a'.*infinity"):
        regressor.explain(X[:1], X.assign(a=np.inf))
    with pytest.raises(ValueError, match="disagree"):
        replace(regressor._model, summary=regressor._model.summary[:, 1:])


def test_importances_are_drawn_from_the_largest_down(regressor):
    ax, sizes = vmse.plot.importances(regressor, max_columns=3), regressor.feature_importances_
    ordered = np.sort(sizes)[::-1]
    assert_allclose([bar.get_width() for bar in ax.patches], [*ordered[:3], ordered[3:].sum()])
    assert ax.get_yticklabels()[0].get_text() == X.columns[sizes.argmax()]
    plt.close("all")


def test_the_waterfall_runs_from_the_base_value_to_the_prediction(model):
    found = model.explain(X[:2])
    ax = vmse.plot.contributions(found, row=1, max_columns=4)
    ax.figure.canvas.draw()
    predictions = np.atleast_1d(predict(model, X[:2])[1])
    k = predictions.argmax() if found.are_probabilities else 0
    first, *_, last = ax.patches
    assert first.get_x() == pytest.approx(np.atleast_1d(found.base_values[1])[k])
    assert last.get_x() + last.get_width() == pytest.approx(predictions[k])
    assert abs(first.get_width()) == pytest.approx(abs(found.values[1]).reshape(9, -1)[:, k].max())
    assert ax.get_yticklabels()[-1].get_text() == "5 other columns"
    plt.close("all")


@pytest.mark.parametrize("shift", [1000, 0], ids=["proportional", "often held at 0"])
def test_networks_alone_give_the_exact_values_of_ten_columns(shift):
    own = np.random.default_rng(2)
    rows = pd.DataFrame(own.normal(size=(600, 10)))
    target = np.maximum(shift + rows.sum(axis=1) + rows[0] * rows[1] * rows[2], 0)
    model = vmse.VMSERegressor("fast", **SMALL).fit(rows, target)
    exact = exact_values(model, rows[50:51], rows[:30])
    found = model.explain(rows[50:51], rows[:30]).values[0]
    assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact)


@pytest.fixture(scope="module")
def tangled():
    """A classifier of twelve columns that act together, and its rows."""
    rows = pd.DataFrame(np.random.default_rng(3).normal(size=(1500, 12)))
    labels = rows.abs().sum(axis=1) + rows[0] * rows[1] > 10
    return vmse.VMSEClassifier("fast", **SMALL).fit(rows, labels), rows


def test_a_few_background_rows_that_hold_all_the_error_are_found(tangled):
    model, rows = tangled
    row, far = 0.1 * rows[:1], 2 * rows[1:3]
    exact = exact_values(model, row, far) * 2 / 100
    for first in range(0, 100, 20):
        background = pd.concat([row] * first + [far] + [row] * (98 - first))
        found = model.explain(row, background).values[0]
        assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact)


def test_a_row_that_needs_more_than_the_limit_gets_all_of_it(tangled, monkeypatch):
    (model, rows), counts, draw = tangled, [], Mixtures.draw

    def counted(ends, columns, design, seed):
        counts.append(2 * design.n_pairs * (ends.n_rows - 1))
        return draw(ends, columns, design, seed)

    monkeypatch.setattr(Mixtures, "draw", counted)
    monkeypatch.setattr(_shapley, "TOLERANCE", 1e-6)
    model.explain(rows[:1], rows[1:101])
    assert 0.5 < sum(counts) / _shapley.MOST_MIXTURES < 1.3


def test_a_smoother_is_sampled_as_closely_as_networks():
    points = pd.DataFrame(np.random.default_rng(4).uniform(-1, 1, (300, 12)))
    target = np.sin(2 * (points[0] + points[1] + points[2])) + points.mean(axis=1)
    model = vmse.VMSERegressor(**SMALL).fit(points, target)
    assert any(isinstance(own, Smoother) for own in model._model.blend.predictors)
    exact = exact_values(model, points[:1], points[1:21])
    found = model.explain(points[:1], points[1:21]).values[0]
    assert np.linalg.norm(found - exact) < 0.03 * np.linalg.norm(exact)


def test_refining_walks_does_not_lose_their_rare_large_credits():
    own = np.random.default_rng(5)

    def sample(starts, design, stage):
        credits = np.zeros((len(starts), 1, 60, 1))
        credits[own.random(len(starts)) < 0.1, 0, :2, 0] = 10, -10
        yield credits

    tally = Tally(sample, np.arange(4000), walk(60), share_unit=True)
    assert tally.refine(tally.work_for(3))[0, 0, 0] == pytest.approx(1, abs=0.1)
