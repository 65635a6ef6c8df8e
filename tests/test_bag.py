import pickle

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.preprocessing import scale

import vmse
from vmse import _bag

rng = np.random.default_rng(0)
X = rng.normal(size=(120, 4))
y = 1.0 * (X[:, 0] * X[:, 1] + 0.3 * rng.normal(size=120) > 0)


def train(X=X, Y=y, **settings):
    return vmse.train_bag(X, Y, **{"max_epochs": 5, "random_state": 0, **settings})


@pytest.mark.parametrize("shape", [(120,), (120, 1), (120, 3)])
def test_results_are_shaped_like_y(shape):
    bag = train(Y=rng.uniform(size=shape), n_estimators=7)
    assert bag.predict(X).shape == bag.oob_prediction.shape == shape
    assert bag.predict_members(X).shape == (7, *shape)
    assert bag.mse.shape == bag.vse.shape == (7, 5, *shape[1:])
    assert bag.in_bag_counts.shape == (7, 120)


@pytest.mark.parametrize("hidden", [(), (6,), (90, 70)])
def test_predictions_follow_from_the_weights(level, hidden):
    bag = train(hidden_layer_sizes=hidden, activation="tanh", n_estimators=19)
    members = bag.predict_members(X)
    layers = [coef[18] for coef in bag.coefs], [intercept[18] for intercept in bag.intercepts]
    wanted = reference.forward(bag.networks.architecture, *layers, X)[0]
    assert_allclose(members[18], wanted[:, 0], atol=1e-6)
    assert_allclose(bag.predict(X), members.mean(axis=0))
    assert_array_equal(bag.predict(X[7:8]), bag.predict(X)[7:8])


def test_out_of_bag_predictions_use_only_members_that_never_saw_the_row():
    bag = train(n_estimators=3)
    wanted = np.ma.array(bag.predict_members(X), mask=bag.in_bag_counts > 0).mean(axis=0)
    assert wanted.mask.any()
    assert_allclose(bag.oob_prediction, wanted.filled(np.nan))


def test_without_bootstrap_every_member_sees_every_row():
    bag = train(bootstrap=False)
    assert (bag.in_bag_counts == 1).all()
    assert np.isnan(bag.oob_prediction).all()


def test_votes_are_a_plurality():
    bag = train(n_estimators=5)
    assert_array_equal(bag.vote(X), (bag.predict_members(X) > 0.5).sum(axis=0) >= 3)
    flowers, species = load_iris(return_X_y=True)
    bag = train(scale(flowers), np.eye(3)[species], output="softmax", max_epochs=200)
    assert (bag.vote(scale(flowers)) == species).mean() > 0.95


def test_a_tied_vote_goes_to_the_larger_average():
    bag = train(n_estimators=2, max_epochs=1)
    assert ((bag.predict_members(X) > 0.5).sum(axis=0) == 1).any()
    assert_array_equal(bag.vote(X), bag.predict(X) > 0.5)


@given(st.integers(1, 40), st.sampled_from([(3,), (80, 60)]), st.sampled_from([None, 2, 3, -1]))
def test_a_member_depends_only_on_the_seed_and_its_index(n_estimators, hidden, n_jobs):
    settings = {"hidden_layer_sizes": hidden, "nu": 1, "sigma": 0.1, "lam": 0.5, "max_epochs": 2}
    everyone = train(n_estimators=40, n_jobs=1, **settings)
    some = train(n_estimators=n_estimators, n_jobs=n_jobs, **settings)
    assert_array_equal(some.predict_members(X), everyone.predict_members(X)[:n_estimators])


def test_nu_narrows_the_spread_of_squared_errors():
    plain, vmse_cost = (train(nu=nu, max_epochs=500).predict(X) for nu in (0, 10))
    assert np.var((y - vmse_cost) ** 2) < 0.6 * np.var((y - plain) ** 2)


def test_each_member_stops_on_its_own_mse(level):
    settings = {"learning_rate": 0.3, "nu": 1, "max_epochs": 300}
    bag, unstopped = train(tol=2e-3, patience=8, **settings), train(**settings)
    assert len(set(bag.n_epochs)) > 1
    for member, n_epochs in enumerate(bag.n_epochs):
        best, stale, epoch = np.inf, 0, 0
        while stale < 8:
            mse = unstopped.mse[member, epoch]
            best, stale = (mse, 0) if mse < best - 2e-3 else (best, stale + 1)
            epoch += 1
        assert n_epochs == epoch
    first = bag.n_epochs.argmin()
    cut_short = train(**{**settings, "max_epochs": bag.n_epochs[first]})
    assert_array_equal(bag.predict_members(X)[first], cut_short.predict_members(X)[first])


@pytest.mark.parametrize("hidden", [(6,), (90, 70)])
def test_a_huge_epoch_limit_costs_nothing_and_rounds_leave_no_trace(monkeypatch, hidden):
    settings = {"hidden_layer_sizes": hidden, "tol": 2e-3, "patience": 8, "learning_rate": 0.3}
    wanted = train(max_epochs=1000, nu=1, **settings)
    monkeypatch.setattr(_bag, "EPOCHS_PER_ROUND", 5)
    bag = train(max_epochs=10**15, nu=1, **settings)
    assert_array_equal(bag.mse, wanted.mse)
    assert_array_equal(bag.predict(X), wanted.predict(X))


def test_memory_layout_does_not_matter():
    frozen = np.asfortranarray(X)
    frozen.flags.writeable = False
    for same in frozen, np.repeat(X, 2, axis=1)[:, ::2], X.astype(np.float32), X.tolist():
        assert_array_equal(train(same).predict(same), train().predict(X))


def test_a_bag_survives_pickling():
    bag = train(hidden_layer_sizes=(200,))
    assert_array_equal(pickle.loads(pickle.dumps(bag)).predict(X), bag.predict(X))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"X": X[:, 0]}, "X must be 2-D"),
        ({"X": X[:0], "Y": y[:0]}, "at least one row"),
        ({"X": np.where(X > 2, np.nan, X)}, "X contains NaN"),
        ({"X": X * 1e300}, "X contains infinity or a value too large"),
        ({"X": X + 1j}, "X must be a dense array of real"),
        ({"X": [["a"]] * 120}, "X must be a dense array of real"),
        ({"Y": y[1:]}, "Y must have shape"),
        ({"Y": y * np.nan}, "Y contains NaN"),
        ({"Y": 2 * y - 1}, r"Y must lie in \[0, 1\]"),
        ({"output": "softmax"}, "a column for each class"),
        ({"output": "linear"}, "output must be one of"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"n_estimators": 0}, "n_estimators"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"hidden_layer_sizes": (10**6, 10**6)}, "hidden_layer_sizes.*limit"),
        ({"nu": -1}, "nu"),
        ({"sigma": -0.1}, "sigma"),
        ({"sigma": [0.1, 0.2]}, "sigma.*4 columns"),
        ({"lam": 0}, "lam"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"max_epochs": 1.5}, "max_epochs"),
        ({"tol": -1}, "tol"),
        ({"patience": 0}, "patience"),
        ({"bootstrap": "no"}, "bootstrap"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"random_state": "x"}, "random_state"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        train(**settings)


def test_prediction_checks_its_input():
    with pytest.raises(ValueError, match="X has 3 columns; the bag expects 4"):
        train().predict(X[:, :3])


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("hidden", [(6,), (300, 20)])
@pytest.mark.parametrize(("name", "value"), [("learning_rate", 50), ("nu", 1e6)])
def test_divergence_names_the_setting(level, activation, hidden, name, value):
    with pytest.raises(ValueError, match=f"diverged.*{name}={value}"):
        train(output="identity", activation=activation, hidden_layer_sizes=hidden, **{name: value})
