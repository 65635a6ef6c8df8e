"""`partial_fit`: what it learns from batches, what it keeps, and what it refuses."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import TABLE
from saved_models import y as y_table
from scipy import sparse
from scipy.special import expit
from sklearn.datasets import load_iris, make_blobs, make_friedman1
from sklearn.linear_model import LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

import vmse
from vmse import VMSEClassifier, VMSERegressor

X, y = make_friedman1(7000, 6, noise=2.0, random_state=0)
X, X_test, y, y_test = X[:4000], X[4000:], y[:4000], y[4000:]
classes, classes_test = np.digitize(y, [12, 17]), np.digitize(y_test, [12, 17])
KINDS = [(VMSERegressor, y), (VMSEClassifier, classes), (VMSEClassifier, y[:, None] > [12, 17])]
each_kind = pytest.mark.parametrize(("kind", "target"), KINDS, ids=["numbers", "classes", "labels"])


def fast(kind=VMSERegressor, **settings):
    return kind(**{"effort": "fast", "random_state": 0, "n_jobs": 1, **settings})


def feed(model, X, y, size, weights=None):
    declared = (
        {"classes": np.unique(y)} if isinstance(model, VMSEClassifier) and y.ndim == 1 else {}
    )
    declared = {} if hasattr(model, "classes_") else declared
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        own = None if weights is None else weights[rows]
        model.partial_fit(X[rows], y[rows], sample_weight=own, **declared)
    return model


def outputs(model, X=X_test):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def error(model, X=X_test, y=y_test):
    return root_mean_squared_error(y, model.predict(X))


def coverage(model, X=X_test, y=y_test):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def saved(model):
    vmse.save(model, file := io.BytesIO())
    return vmse.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("size", [400, 25])
def test_batches_come_near_one_fit_with_honest_intervals(size):
    model = feed(fast(), X, y, size)
    assert error(model) < 1.07 * error(fast().fit(X, y))
    assert coverage(model) == pytest.approx(0.9, abs=0.03)
    assert model.oob_score_ == pytest.approx(model.score(X_test, y_test), abs=0.05)
    assert model.feature_importances_.argmin() == 5
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize("size", [400, 25])
def test_classes_come_near_one_fit_with_honest_sets(size):
    model, whole = (
        feed(fast(VMSEClassifier), X, classes, size),
        fast(VMSEClassifier).fit(X, classes),
    )
    assert log_loss(classes_test, outputs(model)) < 1.1 * log_loss(classes_test, outputs(whole))
    is_held = model.predict_set(X_test, allow_empty=True)[np.arange(3000), classes_test]
    assert_allclose([is_held[classes_test == k].mean() for k in range(3)], 0.91, atol=0.045)


def test_single_rows_do_better_than_a_linear_model():
    scores, model, peer = (X - 0.5) * 12**0.5, fast(), SGDRegressor(random_state=0)
    feed(model, X[:250], y[:250], 1), feed(peer, scores[:250], y[:250], 1)
    assert error(model) < 1.05 * error(peer, (X_test - 0.5) * 12**0.5)
    assert coverage(model) == pytest.approx(0.9, abs=0.06)
    model = feed(fast(VMSEClassifier), X[:150], classes[:150], 1)
    peer = SGDClassifier(random_state=0).fit(scores[:150], classes[:150])
    assert (
        model.score(X_test, classes_test)
        > peer.score((X_test - 0.5) * 12**0.5, classes_test) - 0.03
    )


@each_kind
def test_a_tiny_first_batch_does_not_hold_back_a_large_one(kind, target):
    model = fast(kind)
    model.partial_fit(X[:1], target[:1], *[[0, 1, 2]] * (target is classes))
    assert np.isfinite(outputs(model)).all()
    model.partial_fit(X[1:3000], target[1:3000])
    whole = fast(kind).fit(X[:3000], target[:3000])
    assert model.score(X[3000:], target[3000:]) > whole.score(X[3000:], target[3000:]) - 0.04


@each_kind
@pytest.mark.parametrize("n_rows", [1, 300])
def test_rows_are_scored_before_they_are_learned_and_a_fit_goes_on(kind, target, n_rows):
    model = fast(kind, effort="standard", max_epochs=8, n_estimators=4).fit(X[:1000], target[:1000])
    rows, before = slice(1000, 1000 + n_rows), outputs(model)
    expected = outputs(model, X[rows])
    model.partial_fit(X[rows], target[rows])
    assert_allclose(model.oob_prediction_, expected, atol=2e-3)
    assert (
        0 < np.abs(outputs(model) - before).mean() < (0.03 if n_rows == 1 else 0.2) * before.std()
    )
    assert sum(recipe.share for recipe in model.recipes_) == pytest.approx(1)
    parts = model.explain(X_test[:2])
    assert_allclose(parts.base_values + parts.values.sum(axis=1), outputs(model, X_test[:2]))
    assert np.isfinite(model.predict_gradient(X_test[:2])).all()


@each_kind
@pytest.mark.parametrize("ends", [(300, 600, 603, 900), (1, 3, 20, 200)])
def test_neither_a_pickle_nor_a_file_nor_threads_change_what_follows(kind, target, ends):
    def run(between, n_jobs=1):
        model = fast(kind, n_jobs=n_jobs, random_state=np.random.default_rng(0))
        for start, stop in zip((0, *ends), ends, strict=False):
            model.partial_fit(X[start:stop], target[start:stop], *[[0, 1, 2]] * (target is classes))
            model = between(model)
        return outputs(model)

    plain = run(lambda model: model)
    assert_array_equal(run(lambda model: pickle.loads(pickle.dumps(model)), n_jobs=2), plain)
    assert_array_equal(run(saved), plain)


@each_kind
def test_a_loaded_fit_goes_on_as_the_fit_would(kind, target):
    model = fast(kind, random_state=None).fit(X[:300], target[:300])
    both = [own.partial_fit(X[300:600], target[300:600]) for own in (saved(model), model)]
    assert_array_equal(*map(outputs, both))


def test_fit_starts_afresh():
    model = feed(fast(), X[:600], -y[:600], 300).fit(X[:300], y[:300])
    both = [
        own.partial_fit(X[300:400], y[300:400]) for own in (model, fast().fit(X[:300], y[:300]))
    ]
    assert_array_equal(*map(outputs, both))


@pytest.mark.parametrize("size", [30, 300])
def test_a_class_may_come_late_and_the_others_are_not_forgotten(size):
    points, blobs = make_blobs(1500, centers=[[0, 0], [5, 0], [0, 5]], random_state=0)
    names, order = np.array(["a", "b", "c"])[blobs], np.argsort(blobs[:900], kind="stable")
    model = feed(fast(VMSEClassifier), points[order], names[order], size)
    assert model.score(points[900:], names[900:]) > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_a_late_class_is_learned_by_a_blend_that_smoothers_led(seed):
    flowers, species = load_iris(return_X_y=True)
    model = VMSEClassifier(random_state=seed).partial_fit(flowers[:100], species[:100], [0, 1, 2])
    assert sum(recipe.share for recipe in model.recipes_ if not recipe.best_epoch) > 0.5
    assert model.partial_fit(flowers[100:], species[100:]).score(flowers, species) > 0.93


@pytest.mark.parametrize(
    ("kind", "target"), [(VMSERegressor, np.c_[y, X[:, 0]]), KINDS[2]], ids=["numbers", "labels"]
)
def test_named_targets_may_come_in_another_order(kind, target):
    frame = pd.DataFrame(target[:600], columns=["a", "b"])

    def learned(later):
        model = fast(kind).fit(X[:200], frame[:200], X_val=X[200:400], y_val=later[200:400])
        return outputs(pickle.loads(pickle.dumps(model)).partial_fit(X[400:600], later[400:]))

    assert_array_equal(learned(frame[["b", "a"]]), learned(frame))
    assert_array_equal(learned(frame.set_axis(["c", "d"], axis=1)), learned(frame))
    with pytest.raises(ValueError, match=r"must be \['a', 'b'\], as at first; got \['b', 'c'\]"):
        learned(frame.set_axis(["b", "c"], axis=1))


def test_new_levels_columns_gaps_and_ranges_are_learned():
    rng = np.random.default_rng(0)

    def table(n_rows, is_late):
        X = pd.DataFrame({"x": rng.uniform(0, 1 + 2 * is_late, n_rows), "id": rng.random(n_rows)})
        X["id"] = "id" + X.id.astype(str).str[2:].str.translate(str.maketrans("0123", "wxyz"))
        X["town"] = rng.choice(["a", "b", "c"][: 2 + is_late], n_rows)
        X["dose"], X["kind"] = (
            is_late * rng.random(n_rows),
            rng.choice(["u", "v"][: 1 + is_late], n_rows),
        )
        X["gaps"] = np.where(rng.random(n_rows) < 0.3 * is_late, np.nan, rng.random(n_rows))
        y = np.sin(3 * X.x) + X.town.map({"a": 0, "b": 1, "c": -2}) + 2 * X.dose + (X.kind == "v")
        return X, (y + X.gaps.isna() + 0.1 * rng.normal(size=n_rows)).to_numpy(float)

    with pytest.warns(UserWarning, match="identifier"):
        model = fast().fit(*table(500, False))
    feed(model, *table(3000, True), 500)
    assert error(model, *table(1000, True)) < 0.25
    assert error(model, *table(1000, False)) < 0.25
    assert {k: sorted(v) for k, v in model.categories_.items()} == {
        "id": [], "town": ["a", "b", "c"], "kind": ["u", "v"],
    }  # fmt: skip


def towns_and_waves():
    rng = np.random.default_rng(0)
    x, town = rng.random(4000), rng.integers(6, size=4000)
    table = pd.DataFrame({"x": x, "town": np.array(list("abcdef"))[town]})
    return table, np.sin(6 * x) + 3 * town + 0.5 * rng.normal(size=4000)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_categorys_effect_does_not_fade_with_the_batches(is_sorted):
    table, target = towns_and_waves()
    order = np.argsort(table.x[:3000]) if is_sorted else np.arange(3000)
    model = feed(fast(), table.iloc[order], target[order], 100)
    assert error(model, table[3000:], target[3000:]) < 0.6
    assert coverage(model, table[3000:], target[3000:]) > 0.85


@pytest.mark.parametrize("size", [100, 300])
def test_batches_sorted_by_town_do_not_drag_the_other_towns_along(size):
    table, target = towns_and_waves()
    order = np.argsort(table.town[:3000].to_numpy(), kind="stable")
    model = feed(fast(), table.iloc[order], target[order], size)
    assert error(model, table[3000:], target[3000:]) < 1.5  # The targets' deviation is 5.2.
    assert coverage(model, table[3000:], target[3000:]) > 0.85


def test_levels_are_learned_one_row_at_a_time():
    towns = np.random.default_rng(0).choice(["a", "b", "c"], 140)
    model = feed(fast(), pd.DataFrame({"town": towns}), 10.0 * (towns == "b") + 100, 1)
    assert_allclose(model.predict(pd.DataFrame({"town": ["a", "b"]})), [100, 110], atol=1)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("spell", [str, "${:,}".format, lambda n: f"{n // 100}:{n % 100 // 2:02}"])
def test_text_of_measurements_is_learned_though_it_comes_row_by_row(spell):
    amounts = np.random.default_rng(0).integers(2400, size=400)
    amounts[:3] = 700
    rows, target = [{"text": spell(n)} for n in amounts.tolist()], amounts / 700
    model = saved(feed(fast(), rows[:40], target[:40], 1))
    assert error(model, rows[300:], target[300:]) < 0.5
    assert error(model.partial_fit(rows[40:300], target[40:300]), rows[300:], target[300:]) < 0.1


def test_digits_that_a_first_batch_had_few_of_become_numbers():
    ages = np.arange(1200) // 20 * 2
    table = pd.DataFrame({"age": ages.astype(str), "x": X[:1200, 0]})
    model = feed(fast(), table, ages / 30 + X[:1200, 0], 80)
    assert error(model, table.assign(age=(ages + 1).astype(str)), ages / 30 + X[:1200, 0]) < 0.4


def test_dates_wait_for_the_order_of_day_and_month():
    days = np.arange(2, 32).repeat(4)
    rows = [{"day": f"{day:02}/01/2024"} for day in days]
    model = feed(fast(), rows, 1.0 * days, 4)
    assert not model.categories_
    assert model.predict({"day": "2024-01-30"}) > model.predict({"day": "2024-01-15"}) + 3


def test_a_pruned_column_returns():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(5000, 60))
    target = (
        2 * wide[:, 0] + np.where(np.arange(5000) < 500, 0, wide[:, 59]) + rng.normal(size=5000) / 3
    )
    model = fast().fit(wide[:500], target[:500])
    assert model.feature_importances_[59] == 0
    assert (
        error(feed(model, wide[500:4000], target[500:4000], 500), wide[4000:], target[4000:]) < 0.55
    )


@pytest.mark.parametrize("first", [1, 400])
@pytest.mark.parametrize("loss", ["absolute_error", "poisson", "gamma", "tweedie"])
def test_every_loss_learns_its_own_centre(loss, first):
    rng, means = np.random.default_rng(0), 3 * np.exp(2 * X[:, 0] - 2 * X[:, 1])
    target = rng.exponential(means)
    if loss in ("poisson", "tweedie"):
        target = rng.poisson(means) * (1 if loss == "poisson" else rng.gamma(5, 0.2, 4000))
    model = fast(loss=loss).partial_fit(X[:first], target[:first])
    ratios = feed(model, X[first:], target[first:], 400).predict(X) / means
    ratios /= np.log(2) if loss == "absolute_error" else 1
    assert np.average(ratios, weights=means) == pytest.approx(1, abs=0.08)
    assert np.median(abs(np.log(ratios + 1e-9))) < 0.2
    assert coverage(model, X, target) > 0.86


@pytest.mark.parametrize("first", [2, 300])
@pytest.mark.parametrize("kind", [VMSERegressor, VMSEClassifier])
def test_constraints_hold_against_the_data(kind, first):
    wider = X * np.linspace(1, 2, 4000)[:, None]
    target = y + 8 * np.sin(12 * wider[:, 3])
    target = target if kind is VMSERegressor else target > 14
    model = fast(kind, monotonic_cst={3: 1, 4: -1})
    model.partial_fit(wider[:first], target[:first], *[[False, True]] * (kind is VMSEClassifier))
    feed(model, wider[first:2000], target[first:2000], 340).partial_fit(wider[-3:], target[-3:])
    for column, sign in (3, 1), (4, -1):
        grid = np.repeat(X_test[:40], 200, axis=0)
        grid[:, column] = np.tile(np.linspace(-1, 4, 200), 40)
        lines = outputs(model, grid).reshape(40, 200, -1)[..., -1]
        assert (sign * np.diff(lines) > -1e-4).all()
        assert column == 4 or np.ptp(lines, axis=1).mean() > 0.05


def test_several_outputs_keep_their_scales_and_an_easy_one_its_own_blend():
    both = np.column_stack([y + 9 * y_test[::-1].repeat(2)[:4000], 1e6 * X[:, 3], 0 * y + 0.1])
    model = fast().fit(X[:2000], both[:2000])
    assert model._model.ensemble.refits
    predicted = feed(model, X[2000:], both[2000:], 500).predict(X_test)
    assert root_mean_squared_error(1e6 * X_test[:, 3], predicted[:, 1]) < 1e4
    assert_allclose(predicted[:, 2], 0.1)


def test_a_typing_mistake_does_not_spoil_the_model():
    target = y.copy()
    target[[1500, 3995]] = 1e12
    model = feed(feed(fast(), X[:3990], target[:3990], 399), X[3990:], target[3990:], 1)
    assert error(model) < 1.1 * error(fast().fit(X, y))


def claims(usual):
    """One row in 70 costs about 900 more."""
    rng = np.random.default_rng(0)
    extra = (rng.random(4000) < 0.03 * X[:, 0]) * rng.gamma(9, 100, 4000)
    return usual * (10 + rng.normal(size=4000)) + extra


@pytest.mark.parametrize("first", [200, 2000])
@pytest.mark.parametrize(("loss", "usual"), [("squared_error", 1), ("tweedie", 0)])
def test_rare_large_targets_count_though_each_batch_has_few(loss, usual, first):
    target = claims(usual)
    model = fast(loss=loss).fit(X[:first], target[:first])
    means = [
        model.partial_fit(X[rows], target[rows]).predict(X).mean()
        for rows in np.arange(first, 4000).reshape(-1, 200)
    ]
    assert np.mean(means[-8:]) == pytest.approx(target.mean(), rel=0.2)
    assert coverage(model, X, target) > 0.75


def test_one_more_row_leaves_the_share_of_rare_large_targets():
    model = fast().fit(X, target := claims(1))
    before = model.predict(X_test)
    assert_allclose(model.partial_fit(X_test[:1], [10]).predict(X_test), before, atol=0.5)
    assert before.mean() == pytest.approx(target.mean(), rel=0.1)


def test_weights_compare_across_batches():
    shifted = y + 6 * (np.arange(4000) // 200 % 2)
    weights = np.where(shifted > y, 0.01, 1)
    assert np.mean(feed(fast(), X, shifted, 200, weights).predict(X_test) - y_test) < 0.5
    model = feed(fast(VMSEClassifier, class_weight={1: 9}), X, y > 14, 500)
    assert model.predict(X_test).mean() > (y_test > 14).mean() + 0.08


def test_rows_without_weight_have_no_influence():
    weights, spoiled = 1.0 * (np.arange(600) % 3 > 0), X[:600].copy()
    spoiled[weights == 0] = 1e6
    one, other = (feed(fast(), own, y[:600], 200, weights) for own in (X[:600], spoiled))
    assert_array_equal(outputs(one), outputs(other))


@pytest.mark.parametrize(("first", "size"), [(1000, 200), (1000, 24), (5, 200)])
def test_later_rows_move_the_forecast_on(first, size):
    rng, hours = np.random.default_rng(0), np.arange(2400)
    table = pd.DataFrame({"when": pd.date_range("2024-01-01", periods=2400, freq="h")})
    table["x"] = rng.normal(size=2400)
    target = 2 * np.sin(hours / 24 * 2 * np.pi) + table.x.to_numpy() + 5 * (hours > 1300)
    target += 0.5 * rng.normal(size=2400)
    model = fast().partial_fit(table[:first], target[:first])
    feed(model, table[first:2200], target[first:2200], size)
    assert error(model, table[2200:], target[2200:]) < 1
    assert coverage(model, table[2200:], target[2200:]) > 0.8
    assert_array_equal(saved(model).predict(table), model.predict(table))


def test_the_model_neither_grows_nor_holds_rows():
    model, sizes = fast(), []
    for start in range(0, 4000, 400):
        model.partial_fit(X[start : start + 400], y[start : start + 400])
        sizes.append(len(stored := pickle.dumps(model)))
    assert sizes[-1] < 1.05 * sizes[1]
    assert not [value for value in y[::10] if value.tobytes() in stored]
    sketch = model._stream.sketch.numbers
    assert not set(map(bytes, sketch)) & set(map(bytes, X))


def test_probabilities_stay_calibrated_when_the_noise_changes():
    rng = np.random.default_rng(0)
    truth = expit(np.where(np.arange(4000) < 400, 20, 4) * (X[:, 0] - 0.5))
    model = feed(fast(VMSEClassifier), X, rng.random(4000) < truth, 400)
    assert np.abs(outputs(model)[:, 1] - expit(4 * (X_test[:, 0] - 0.5))).mean() < 0.065


@pytest.mark.parametrize(
    ("kind", "settings", "batch", "message"),
    [
        (VMSERegressor, {}, (X[:, :3], y), "3 features"),
        (VMSERegressor, {}, (X[:0], y[:0]), "at least one row"),
        (VMSERegressor, {}, (X * np.inf, y), "infinity"),
        (VMSERegressor, {}, (X, y * np.nan), "NaN"),
        (VMSERegressor, {}, (X, X[:, :2]), "1 outputs"),
        (VMSERegressor, {}, (X, y, 0 * y), "zero for every row"),
        (VMSERegressor, {"loss": "poisson"}, (X, abs(y)), "loss has changed"),
        (VMSERegressor, {"learning_rate": 1e4}, (X, y), "diverged"),
        (VMSEClassifier, {}, (X, classes + 1), r"y holds \[3\]"),
        (VMSEClassifier, {}, (X, classes, [0, 1]), "differs from the model's"),
        (VMSEClassifier, {"class_weight": "balanced"}, (X, classes), "Give a dict"),
    ],
)
def test_a_failed_call_names_its_cause_and_changes_nothing(kind, settings, batch, message):
    model = feed(fast(kind), X[:200], (y if kind is VMSERegressor else classes)[:200], 100)
    before = pickle.dumps(model.set_params(**settings))
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*batch)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("first", [1, 600])
def test_sparse_columns_are_learned_and_may_come_late(first):
    rng = np.random.default_rng(0)
    rates = np.tile(0.25 / (1 + np.arange(500) / 10), 2)
    cells = rng.random((5000, 1000)) < rates
    cells[:1200, 500:] = False
    words = sparse.csr_array(cells.astype(float))
    target = rng.random(5000) < expit(words @ rng.normal(size=1000))
    model = fast(VMSEClassifier).partial_fit(words[:first], target[:first], [False, True])
    feed(model, words[first:3600], target[first:3600], 600)
    model = saved(model.partial_fit(words[3600:3601], target[3600:3601]))
    peer = LogisticRegression().fit(words[:3600], target[:3600])  # The true form.
    own, peers = (log_loss(target[4000:], outputs(m, words[4000:])) for m in (model, peer))
    assert own < 1.16 * peers
    assert model.feature_importances_[500:].sum() > 0.15


def test_a_sparse_column_is_constrained_from_the_start_or_refused():
    words = sparse.csr_array(1.0 * (np.random.default_rng(0).random((400, 200)) < 0.1))
    target, probes = words @ np.append(-3, np.ones(199)), np.zeros((2, 200))
    probes[1, 0] = 1
    model = fast(monotonic_cst={0: 1}).partial_fit(words[:3], target[:3])
    assert np.diff(model.partial_fit(words[3:], target[3:]).predict(probes)) > -1e-5
    model = fast().fit(words, target).set_params(monotonic_cst={0: 1})
    with pytest.raises(ValueError, match="already reads as sparse"):
        model.partial_fit(words, target)


@pytest.mark.parametrize("size", [1, 100])
def test_an_updated_model_is_plotted(size):
    model = feed(fast().fit(X[:200], y[:200]), X[200:][:size], y[200:][:size], size)
    axes = vmse.plot.learning_curves(model, Figure().add_subplot())
    assert len(axes.get_legend().get_texts()) == len(model.recipes_)
    axes = vmse.plot.score_by_members(model, X_test, y_test, Figure().add_subplot())
    assert axes.lines[0].get_ydata()[-1] == pytest.approx(model.score(X_test, y_test))


def test_a_sparse_fit_goes_on_with_honest_intervals():
    rng = np.random.default_rng(0)
    words = sparse.csr_array(1.0 * (rng.random((3000, 300)) < 0.03))
    target = words @ rng.normal(size=300) + rng.normal(size=3000)
    model = fast().fit(words[:500], target[:500])
    before = error(model, words[2020:], target[2020:])
    feed(model, words[500:2020], target[500:2020], 500)
    assert error(model, words[2020:], target[2020:]) < 0.85 * before
    assert coverage(model, words[2020:], target[2020:]) == pytest.approx(0.9, abs=0.06)


def test_a_time_limit_leaves_rows_out_only_if_it_must():
    ample, short = (fast().fit(X[:300], y[:300]).set_params(max_time=t) for t in (1e4, 1e-6))
    before = error(ample)
    for model in ample, short:
        assert error(model.partial_fit(X[300:], y[300:])) < before
    assert np.isfinite(ample.oob_prediction_).all()
    assert 0.5 < np.isnan(short.oob_prediction_).mean() < 1


@pytest.mark.parametrize("n_rows", [1, 60])
@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_a_model_of_format_1_goes_on(kind, n_rows):
    model = vmse.load(Path(__file__).parent / "data" / "version-1" / f"{kind}.vmse")
    target = y_table if kind == "regressor" else np.where(y_table > 0.5, "up", "down")
    before = model.score(TABLE, target)
    model = saved(model.partial_fit(TABLE[:n_rows], target[:n_rows]))
    assert model.score(TABLE, target) > before - 0.05
    answers = model.predict_interval(TABLE) if kind == "regressor" else model.predict_set(TABLE)
    assert answers.shape == (60, 2)
    assert np.isfinite(model.explain(TABLE[:2]).values).all()


@pytest.mark.parametrize("size", [40, 300])
def test_a_drifting_target_is_followed(size):
    drift = np.linspace(0, 30, 2400)
    model = feed(fast(), X[:2400], y[:2400] + drift, size)
    assert np.mean(model.predict(X_test) - y_test) > 22
    assert coverage(model, y=y_test + 30) > 0.7


def test_a_surrogate_keeps_its_digits():
    def f(X):
        return np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] ** 2

    model = fast(effort="standard", max_epochs=8).fit(X[:80, :3], f(X[:80]))
    before = error(model, X_test[:, :3], f(X_test))
    feed(model, X[80:240, :3], f(X[80:240]), 80).partial_fit(X[-1:, :3], f(X[-1:]))
    assert error(model, X_test[:, :3], f(X_test)) < min(before, 1e-3)


def test_a_column_may_be_empty_at_first():
    gaps = X[:2000].copy()
    gaps[:400, 3] = np.nan
    assert error(feed(fast(), gaps, y[:2000], 400)) < 1.15 * error(fast().fit(gaps, y[:2000]))


def test_a_batch_that_comes_again_is_passed_over():
    once = feed(fast(), X[:600], y[:600], 200)
    thrice = feed(feed(saved(once), X[:600], y[:600], 200), X[:600], y[:600], 200)
    assert_array_equal(thrice.predict_interval(X_test), once.predict_interval(X_test))
    assert np.isnan(thrice.oob_prediction_).all()
    assert error(feed(once, X[:600], -y[:600], 200)) > 2 * error(thrice)


@pytest.mark.parametrize("convert", [np.array, pd.DataFrame, sparse.csr_array])
def test_a_batch_that_differs_in_one_cell_is_learned(convert):
    cells, model = X[:300].copy(), fast().fit(X[:100], y[:100])
    for last in 0.25, 0.5:
        cells[-1, -1] = last
        assert np.isfinite(model.partial_fit(convert(cells), y[:300]).oob_prediction_).all()


def test_later_batches_may_lack_names_or_repeat_those_of_extra_columns():
    table = pd.DataFrame(X).add_prefix("x")
    model = fast(monotonic_cst={"x3": 1}, max_time=1e4).fit(table[:100], y[:100])
    wider = pd.concat([table, table[["x0", "x0"]].add_prefix("other")], axis=1)
    expected = saved(model).partial_fit(wider[100:2200], y[100:2200]).predict(table)
    with pytest.warns(UserWarning, match="valid feature names"):
        model.partial_fit(X[100:2200], y[100:2200])
    assert_array_equal(model.predict(table), expected)


@pytest.mark.parametrize("size", [3, 30, 70])
def test_no_made_up_row_is_a_real_one(size):
    sketch = feed(fast(), X[:size], y[:size], size)._stream.sketch.numbers
    n_whole = sum((row == X[:size]).all(axis=1).any() for row in sketch)
    assert n_whole <= (10 if size == 3 else 0)  # Among three rows, chance remakes one in 243.


@pytest.mark.parametrize("weight", [1, 1000])
def test_the_cells_of_a_lone_row_cannot_be_put_together_again(weight):
    model = fast().partial_fit(X[:100], y[:100]).partial_fit(X[100:101], y[100:101], [weight])
    is_own = model._stream.sketch.numbers == X[100]
    assert is_own.sum(axis=0).max() <= 11  # As many as any other row's.
    assert is_own.sum(axis=1).max() <= 2
    assert np.ptp(np.flatnonzero(is_own.any(axis=1))) > 800


def test_the_first_call_needs_the_classes():
    model = fast(VMSEClassifier)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, classes)
    assert vars(model) == vars(fast(VMSEClassifier))
