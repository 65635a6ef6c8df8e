"""Additive members that share one row order, each in a lane of its own."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from test_kernel import assert_follows, make_data, make_rule, random_rows, start, train

import vmse
from vmse import _kernel
from vmse._networks import Architecture, Examples
from vmse._sgd import Rule, Trained, train_round
from vmse._training import _network_learner, _network_round

N_ROWS, N_MEMBERS, N_FOLDS = 40, 18, 8
SHAPE = Architecture(3, (), 2, "relu", "identity", (2, 2, 1), 2, 6)
RULE = Rule(nu=0.2, clip=0.7, damping=1.0, snapshot_steps=7)
RATES = [0.05, 0.03, 0.03]


def pack_of(shape):
    members = start(shape, N_MEMBERS, N_ROWS)
    members.counts[:] = np.arange(N_ROWS) % N_FOLDS != np.arange(N_MEMBERS)[:, None] % N_FOLDS
    members.counts[-1, :11] = 0
    members.term_rates[:] = np.random.default_rng(0).uniform(0, 2, members.term_rates.shape)
    return replace(members, pack_seed=2**63 + 5)


def table_for(shape):
    return random_rows(shape, N_ROWS), make_data(3, shape.n_outputs, N_ROWS)[1]


@pytest.mark.parametrize(
    ("n_dense", "hats", "n_codes"), [(3, (), 0), (0, (), 2), (3, (2, 2, 1), 2), (19, (18, 5), 17)]
)
@pytest.mark.parametrize(
    ("output", "n_outputs", "loss"),
    [
        ("identity", 1, {}),
        ("identity", 4, {"softness": 0.3}),
        ("exp", 1, {"power": 1.5}),
        ("logistic", 3, {"cross_entropy": True}),
        ("softmax", 2, {}),
        ("softmax", 5, {"least_step": 0.2}),
    ],
)
def test_a_pack_follows_the_reference(level, n_dense, hats, n_codes, output, n_outputs, loss):
    shape = Architecture(n_dense, (), n_outputs, "relu", output, hats, n_codes, 3 * n_codes)
    (X, Y), members, rule = table_for(shape), pack_of(shape), replace(RULE, **loss)
    examples = Examples.of(X, Y)
    if output == "softmax":
        examples, Y = Examples.of(X, Y.argmax(axis=1)[:, None]), np.eye(n_outputs)[Y.argmax(axis=1)]
    trained = train(examples, members, rule, RATES)
    for index in 7, 17:
        assert_follows(trained, index, reference.train(members, index, X, Y, rule, RATES))


def test_a_pack_visits_rows_by_their_weight(level):
    (X, Y), members = table_for(SHAPE), pack_of(SHAPE)
    visits = np.tile([2, 0, 1, 0, 2], N_ROWS // 5)
    trained = train(Examples.of(X, Y, 0.25 * visits), members, RULE, RATES)
    assert_follows(trained, 17, reference.train(members, 17, X, Y, RULE, RATES, visits=visits))


@pytest.mark.parametrize("weights", [None, np.linspace(0.1, 3, N_ROWS)], ids=["even", "weighted"])
def test_a_left_out_row_has_no_effect_at_all(level, weights):
    (X, Y), members = table_for(SHAPE), pack_of(SHAPE)
    before = train(Examples.of(X, Y, weights), members, RULE, RATES, average=True)
    fold = slice(3, None, N_FOLDS)
    X[fold], Y[fold] = X[::N_FOLDS], -1000
    X[fold, 2] = 1000
    after = train(Examples.of(X, Y, weights), members, RULE, RATES, average=True)
    assert_array_equal(after.members.weights[fold], before.members.weights[fold])
    for got, wanted in zip(after[1:], before[1:], strict=True):
        assert_array_equal(got[fold], wanted[fold])
    assert not np.array_equal(after.averaged[2], before.averaged[2])


def test_a_member_learns_the_same_in_any_part_and_lane(level):
    examples, members = Examples.of(*table_for(SHAPE)), pack_of(SHAPE)
    together = train(examples, members, RULE, RATES, average=True)
    parts = members.split(N_MEMBERS)
    assert len(parts) == -(-N_MEMBERS // _kernel.core.N_LANES)
    apart = Trained.join([train(examples, part, RULE, RATES, True) for part in parts])
    assert apart.members.pack_seed == members.pack_seed
    assert_array_equal(apart.averaged, together.averaged)
    backwards = replace(members, **{name: a[::-1].copy() for name, a in members._arrays.items()})
    assert_array_equal(train(examples, backwards, RULE, RATES, True).averaged[::-1], apart.averaged)


def test_a_pack_averages_its_snapshots(level):
    examples, members = Examples.of(*table_for(SHAPE)), pack_of(SHAPE)
    snapshots = [train(examples, members, Rule(), RATES[:n]).averaged for n in (1, 2, 3)]
    averaged = train(examples, members, Rule(), RATES, average=True).averaged
    assert_allclose(averaged, np.mean(snapshots, axis=0), atol=1e-6)


def test_what_a_pack_cannot_do_is_refused():
    examples, members = Examples.of(*table_for(SHAPE)), pack_of(SHAPE)
    bounds = np.zeros((2, SHAPE.n_stored), np.float32)
    rules = make_rule(3, 0, 0.1, 1), Rule(category_dropout=0.1), Rule(bounds=bounds)
    for arguments in (
        *((examples, members, rule) for rule in (*rules, Rule(thinning=1), Rule(negligible=0.1))),
        (examples, replace(members, counts=2 * members.counts), RULE),
        (examples, pack_of(replace(SHAPE, hidden_layer_sizes=(4,))), RULE),
    ):
        with pytest.raises(ValueError, match="as a pack"):
            train(*arguments, RATES)


@pytest.fixture
def packed(monkeypatch):
    """Whether each round of additive members was a pack's. Tables of 200 rows may have packs."""
    seen = set()

    def spy(examples, poll, members, *arguments, **options):
        if not members.architecture.hidden_layer_sizes:
            seen.add(members.pack_seed is not None)
        return train_round(examples, poll, members, *arguments, **options)

    monkeypatch.setattr(_network_round, "train_round", spy)
    monkeypatch.setattr(_network_learner, "LEAST_PACKED_ROWS", 200)
    return seen


def fit(n_rows=200, first_weight=1, n_jobs=1, **settings):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(n_rows, 3)), np.append(first_weight, np.ones(n_rows - 1))
    y = X[:, 0] + X[:, 1] ** 2 + rng.normal(size=n_rows) > 1
    model = vmse.VMSEClassifier(max_epochs=3, random_state=0, n_jobs=n_jobs, **settings)
    return model.fit(X, y, sample_weight=weights).predict_proba(X)


@pytest.mark.parametrize(
    "settings",
    [{"n_rows": 199}, {"first_weight": 500}, {"bootstrap": True}, {"sigma": 0.1}, {"nu": 0.5}],
    ids=str,
)
def test_the_estimators_use_no_pack_where_it_does_not_suit(packed, settings):
    fit(**settings)
    assert packed == {False}


@pytest.mark.parametrize("first_weight", [1, 3])
def test_threads_change_nothing_in_the_estimators_packs(level, packed, first_weight):
    assert_array_equal(fit(first_weight=first_weight, n_jobs=3), fit(first_weight=first_weight))
    assert packed == {True}
