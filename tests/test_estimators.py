"""The estimators as scikit-learn objects: their contract, their choices and their options."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine, make_friedman1
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from vmse import VMSEClassifier, VMSERegressor

X, y = make_friedman1(900, noise=1.0, random_state=0)
X, X_test, y, y_test = X[:400], X[400:], y[:400], y[400:]
KINDS = [(VMSERegressor, y), (VMSEClassifier, np.digitize(y, [12, 17]))]
each_kind = pytest.mark.parametrize(("kind", "target"), KINDS, ids=["regressor", "classifier"])


def fast(kind=VMSERegressor, **settings):
    return kind(**{"effort": "fast", "random_state": 0, "n_jobs": 1, **settings})


def outputs(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


@parametrize_with_checks(
    [VMSERegressor(n_jobs=1), VMSEClassifier(n_jobs=1), fast(), fast(VMSEClassifier)],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{form}_data": "Rows are sampled at random."
        for form in ("dense", "sparse")
    },
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("effort", ["fast", "standard", "thorough"])
def test_it_beats_a_linear_model_and_knows_its_own_score(effort):
    model = VMSERegressor(effort, random_state=0).fit(X, y)
    score = model.score(X_test, y_test)
    assert score > Ridge().fit(X, y).score(X_test, y_test) + 0.08
    assert model.oob_score_ == pytest.approx(r2_score(y, model.oob_prediction_))
    assert model.oob_score_ == pytest.approx(score, abs=0.05)
    assert sum(recipe.share for recipe in model.recipes_) == pytest.approx(1)
    for recipe in model.recipes_:
        assert recipe.best_epoch == recipe.epochs[recipe.oob_loss.argmin()]


@each_kind
@pytest.mark.parametrize("settings", [{}, {"nu": 0.5, "sigma": 0.1, "bootstrap": True}])
def test_threads_never_change_the_model(kind, target, settings):
    one, three = (
        kind(n_jobs=n_jobs, max_epochs=12, random_state=0, **settings).fit(X, target)
        for n_jobs in (1, 3)
    )
    many_rows = np.tile(X_test, (20, 1))
    assert_array_equal(outputs(one, many_rows), outputs(three, many_rows))
    assert_array_equal(one.oob_prediction_, three.oob_prediction_)


@pytest.mark.parametrize("kind", [VMSERegressor, VMSEClassifier])
def test_a_row_is_predicted_alike_in_any_company(level, kind):
    model = fast(kind).fit(X, np.round(y))
    alone = np.concatenate([outputs(model, X_test[i : i + 1]) for i in range(40)])
    assert_array_equal(alone, outputs(model, X_test)[:40])


@each_kind
def test_many_threads_can_share_a_pickled_model(kind, target):
    model = fast(kind).fit(X, target)
    copy = pickle.loads(pickle.dumps(model))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda shift: outputs(copy, X_test + shift), range(16)))
    for shift, answer in enumerate(answers):
        assert_array_equal(answer, outputs(model, X_test + shift))


def test_it_works_in_a_parallel_grid_search():
    pipeline = make_pipeline(StandardScaler(), fast(VMSEClassifier, n_jobs=-1))
    grid = {"vmseclassifier__max_epochs": [1, 20]}
    search = GridSearchCV(pipeline, grid, cv=3, n_jobs=2, scoring="neg_log_loss")
    search.fit(*load_wine(return_X_y=True))
    assert search.best_params_ == {"vmseclassifier__max_epochs": 20}


def test_metadata_is_routed():
    weights, groups = 1.0 * (y > 10), np.arange(400) // 4
    with sklearn.config_context(enable_metadata_routing=True):
        model = fast().set_fit_request(sample_weight=True, groups=True)
        routed = make_pipeline(model).fit(X, y, sample_weight=weights, groups=groups)
        direct = fast().fit(X, y, weights, groups=groups)
        assert_array_equal(routed.predict(X), direct.predict(X))
        assert cross_val_score(model, X, y, cv=GroupKFold(2), params={"groups": groups}).min() > 0.5


def test_given_settings_are_used_as_given():
    sigma = np.linspace(0, 0.2, 10)
    model = VMSERegressor(
        n_estimators=5, hidden_layer_sizes=(9, 7), nu=0.2, sigma=sigma, lam=2.0, max_epochs=7
    ).fit(X, y)
    assert (model.nu_, model.lam_) == (0.2, 2.0)
    assert_array_equal(model.sigma_, sigma)
    for recipe in (recipe for recipe in model.recipes_ if recipe.best_epoch):
        assert (recipe.n_estimators, recipe.hidden_layer_sizes) == (5, (9, 7))
        assert recipe.epochs[-1] <= 7


def test_sigma_blurs_only_its_own_column():
    sigma = np.where(np.arange(10) == 3, 5.0, 0.0)
    model = fast(sigma=sigma, lam=1.0).fit(X, y)

    def effect(column):
        shifted = X_test.copy()
        shifted[:, column] += 0.1
        return np.mean(model.predict(shifted) - model.predict(X_test))

    assert abs(effect(3)) < 0.25  # Unblurred, it is 1.
    assert effect(4) == pytest.approx(0.5, abs=0.2)


def test_vmse_is_chosen_without_noise_and_lowers_the_largest_error():
    U = np.random.default_rng(0).uniform(size=(4000, 4))
    cone = np.linalg.norm(U - 0.5, axis=1)
    auto, plain = (
        VMSERegressor(nu=nu, random_state=0).fit(U[:1000], cone[:1000]) for nu in ("auto", 0)
    )
    assert auto.nu_ > 0
    assert np.abs(auto.predict(U) - cone).max() < 0.9 * np.abs(plain.predict(U) - cone).max()
    assert VMSERegressor(random_state=0).fit(X, y + 3 * y_test[:400]).nu_ == 0


def test_training_outlasts_the_plateau_of_a_pure_interaction():
    inputs = np.random.default_rng(0).uniform(-1, 1, (1000, 6))
    parity = inputs[:, :3].prod(axis=1) > 0
    assert VMSEClassifier(random_state=0).fit(inputs, parity).oob_score_ > 0.85


def test_no_hidden_layer_gives_an_additive_model():
    assert fast(hidden_layer_sizes=()).fit(X, y).score(X_test, y_test) > 0.75


def test_training_stops_early_on_pure_noise():
    model = VMSERegressor(random_state=0).fit(X, y_test[:400])
    assert max(recipe.epochs[-1] for recipe in model.recipes_) < 64
    assert model.predict(X_test).std() < 0.25 * y.std()


@pytest.mark.parametrize("bootstrap", [False, True])
def test_groups_leave_the_bag_together(bootstrap):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 10)
    fingerprints, luck = rng.normal(size=(60, 5))[groups], rng.normal(size=60)[groups]
    fingerprints += 1e-3 * rng.normal(size=fingerprints.shape)
    model = fast(bootstrap=bootstrap, n_estimators=8)
    assert model.fit(fingerprints, luck).oob_score_ > 0.8
    assert model.fit(fingerprints, luck, groups=groups.astype(str)).oob_score_ < 0.2


@each_kind
def test_a_validation_set_makes_the_choices(kind, target):
    agrees = fast(kind).fit(X, target, X_val=X[:99], y_val=target[:99])
    disagrees = fast(kind).fit(X, target, X_val=X[:99], y_val=target[99:198])
    assert agrees.recipes_[0].best_epoch > disagrees.recipes_[0].best_epoch
    assert np.isfinite(agrees.oob_prediction_).all()


def test_several_outputs_keep_their_own_scales():
    Y = np.column_stack([y, 1e6 * X[:, 3], np.full(400, 0.1)])
    prediction = fast().fit(X, Y).predict(X_test)
    assert r2_score(y_test, prediction[:, 0]) > 0.75
    assert r2_score(1e6 * X_test[:, 3], prediction[:, 1]) > 0.95
    assert (prediction[:, 2] == 0.1).all()


@pytest.mark.parametrize("nu", [0, 1, 10, 100])
def test_probabilities_are_calibrated_for_any_nu(nu):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(8000, 3))
    truth = 1 / (1 + np.exp(1 - 2 * inputs[:, 0]))
    labels = rng.uniform(size=8000) < truth
    model = VMSEClassifier(nu=nu, random_state=0).fit(inputs[:4000], labels[:4000])
    assert np.abs(model.predict_proba(inputs[4000:])[:, 1] - truth[4000:]).mean() < 0.04


@each_kind
@pytest.mark.parametrize(("name", "value"), [("learning_rate", 1e4), ("lam", 1e30)])
def test_divergence_names_the_setting_or_stays_finite(kind, target, name, value):
    model = fast(kind, sigma=0.5, **{name: value})
    if name == "lam":
        assert np.isfinite(outputs(model.fit(X, target), X)).all()
        return
    with pytest.raises(ValueError, match=f"diverged with {name}=10000"):
        model.fit(X, target)
    assert not [key for key in vars(model) if key.endswith("_")]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("effort", "max"),
        ("n_estimators", 0),
        ("hidden_layer_sizes", "wide"),
        ("nu", -1),
        ("sigma", -0.1),
        ("sigma", [0.1, 0.2]),
        ("sigma", "big"),
        ("lam", 0),
        ("learning_rate", 0),
        ("max_epochs", 2.5),
        ("bootstrap", "folds"),
        ("categorical_features", ["colour"]),
        ("categorical_features", [10]),
        ("categorical_features", [True, False]),
        ("class_weight", "even"),
        ("class_weight", {"a": 1}),
        ("class_weight", {0: -1}),
        ("n_jobs", 0),
        ("random_state", -1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        fast(VMSEClassifier, **{name: value}).fit(X, KINDS[1][1])


def test_a_failed_fit_leaves_the_fitted_model_whole():
    model = fast().fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(np.full((400, 2), np.inf), y)
    assert_array_equal(model.predict(X), before)


def test_members_average_to_the_prediction():
    model = fast(n_estimators=4).fit(X, y - y.mean())  # Or else members would be held above 0.
    members = model.predict_members(X_test)
    mean, spread = model.predict(X_test, return_std=True)
    assert_array_equal(mean, model.predict(X_test))
    assert_allclose(mean, members.mean(axis=0))
    assert_allclose(spread, members.std(axis=0))


def test_verbose_shows_the_loss_and_changes_nothing(capsys):
    quiet = fast().fit(X, y)
    assert capsys.readouterr().err == ""
    assert_array_equal(fast(verbose=True).fit(X, y).predict(X), quiet.predict(X))
    last_line = capsys.readouterr().err.split("\r")[-1]
    assert "100%" in last_line
    assert f"oob_loss={quiet.recipes_[0].oob_loss.min():.4g}" in last_line


def test_no_seed_follows_numpys_global_one():
    def after_seeding(seed):
        np.random.seed(seed)  # noqa: NPY002
        return fast(random_state=None).fit(X, y).predict(X)

    assert_array_equal(after_seeding(0), after_seeding(0))
    assert (after_seeding(0) != after_seeding(1)).any()


def test_many_classes_take_little_more_memory_than_their_probabilities():
    labels = np.arange(4000) % 2000
    inputs = np.random.default_rng(0).normal(size=(4000, 3))
    tracemalloc.start()
    model = VMSEClassifier(max_epochs=1, n_estimators=4).fit(inputs, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * model.oob_prediction_.nbytes
