"""The compiled rule against its NumPy twin and against finite differences."""

import os
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import expit
from sklearn.metrics import mean_tweedie_deviance

from vmse import _kernel
from vmse._networks import Architecture, Examples, Networks
from vmse._sgd import (
    Members,
    Rule,
    Trained,
    draw_bootstraps,
    draw_seeds,
    fan_in_limits,
    train_round,
)

N_ROWS = 9
# Inputs, hidden layers and outputs, on both sides of 4, 8 and 16 lanes and of 8 vectors.
SHAPES = [(3, (), 2), (15, (6,), 1), (17, (16, 5), 3), (4, (33, 17, 8), 17), (33, (131,), 5)]
RULES = [(0, 0, 1), (1.5, 0, 1), (0, 0.3, 1), (0, 0.3, 0.1), (0.5, 0.1, 3), (1.5, 0, 4)]


def train(examples, members, rule, rates, average=False):
    return train_round(examples, lambda: None, members, rule, np.array(rates), average)


def start(architecture, n_members, n_rows):
    seeds = draw_seeds(5, n_members)
    counts = draw_bootstraps(seeds, n_rows)
    return Members.start(architecture, seeds, counts, fan_in_limits(architecture))


def make_rule(n_inputs, nu, sigma, lam, **extras):
    sigmas = np.linspace(sigma, 2 * sigma, n_inputs, dtype=np.float32) if sigma else None
    return Rule(nu, lam, sigmas, np.arange(n_inputs, dtype=np.int32), **extras)


def make_data(n_inputs, n_outputs, n_rows=N_ROWS):
    rng = np.random.default_rng(n_inputs)
    Y = rng.dirichlet(np.ones(max(n_outputs, 2)), n_rows)[:, :n_outputs]
    return rng.uniform(-0.6, 0.6, (n_rows, n_inputs)).astype(np.float32), Y.astype(np.float32)


def force_layout(monkeypatch, across_members):
    monkeypatch.setattr(Architecture, "members_across_lanes", lambda *_: across_members)


def assert_follows(trained, index, expected):
    shape = trained.members.architecture
    coefs, intercepts = reference.layers_of(shape, trained.members.weights[index])
    for got, wanted in zip(coefs + intercepts, expected[0] + expected[1], strict=True):
        assert_allclose(got, wanted, atol=2e-5)
    assert_allclose(trained.mse[index], expected[2], rtol=1e-3, atol=1e-6)
    assert_allclose(trained.vse[index], expected[3], rtol=1e-2, atol=1e-6)


@cache
def case(shape, activation, output, settings):
    architecture = Architecture(*shape, activation, output)
    X, Y = make_data(shape[0], shape[2])
    members, rule, rates = (
        start(architecture, 18, N_ROWS),
        make_rule(shape[0], *settings),
        [0.01] * 3,
    )
    expected = {i: reference.train(members, i, X, Y, rule, rates) for i in (6, 17)}
    return (Examples.of(X, Y), members, rule, rates), expected


@pytest.mark.parametrize("across_members", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_weights_follow_the_reference(level, monkeypatch, across_members, shape):
    force_layout(monkeypatch, across_members)
    for mix in product(reference.ACTIVATIONS, reference.OUTPUTS, RULES):
        arguments, expected = case(shape, *mix)
        trained = train(*arguments)
        for index, wanted in expected.items():
            assert_follows(trained, index, wanted)


@pytest.mark.parametrize("across_members", [False, True])
@pytest.mark.parametrize("n_rows", [1, 2, 3, 4, 5, 6, 7, 8, 600])
def test_any_number_of_rows_follows_the_reference(level, monkeypatch, across_members, n_rows):
    force_layout(monkeypatch, across_members)
    X, Y = make_data(21, 2, n_rows)
    members = start(Architecture(21, (19,), 2, "tanh", "identity"), 3, n_rows)
    for rule in make_rule(21, 0.1, 0, 1), make_rule(21, 0.1, 0.1, 0.5):
        trained = train(Examples.of(X, Y), members, rule, [0.005] * 2)
        assert_follows(trained, 2, reference.train(members, 2, X, Y, rule, [0.005] * 2))


@pytest.mark.parametrize("hidden", [(), (20,), (32, 7)])
@pytest.mark.parametrize(("n_dense", "hats", "n_codes"), [(3, (2, 2, 1), 2), (19, (18, 5), 17)])
@pytest.mark.parametrize("settings", [(0, 0, 1), (0, 0, 0.5), (0.3, 0.05, 0.5)])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_lookups_equal_a_wide_input(level, hidden, n_dense, hats, n_codes, settings, dropout):
    rng = np.random.default_rng(0)
    shape = Architecture(n_dense, hidden, 3, "relu", "softmax", hats, n_codes, 3 * n_codes)
    codes = rng.integers(3, size=(N_ROWS, n_codes)) + 3 * np.arange(n_codes)
    X = np.hstack([rng.uniform(-0.5, 0.5, (N_ROWS, n_dense)), codes]).astype(np.float32)
    X[:2, 0] = -0.5, 0.5
    labels = rng.integers(3, size=N_ROWS)
    examples = Examples.of(X, labels[:, None])
    members = start(shape, 3, N_ROWS)
    members.term_rates[:] = rng.uniform(0, 2, members.term_rates.shape)
    rule = make_rule(n_dense, *settings, clip=0.7, damping=1.0, negligible=0.3)
    rule = replace(rule, category_dropout=dropout)

    trained = train(examples, members, rule, [0.2, 0.1, 0.1])

    for index in range(3):
        expected = reference.train(members, index, X, np.eye(3)[labels], rule, [0.2, 0.1, 0.1])
        assert_follows(trained, index, expected)
    outputs = Networks(shape, trained.averaged).predict_members(examples, np.arange(9, dtype="i4"))
    wanted = [reference.forward(shape, *expected[:2], reference.expand(shape, x)[0])[0] for x in X]
    assert_allclose(outputs[2], wanted, atol=2e-5)


@pytest.mark.parametrize("activation", ["logistic", "tanh", "relu"])
@pytest.mark.parametrize("output", ["logistic", "identity", "softmax"])
@pytest.mark.parametrize("lam", [0.3, 1.0, 3.0])
def test_the_update_is_the_gradient_with_f_of_x_held_fixed(level, activation, output, lam):
    shape = Architecture(3, (4, 3), 2, activation, output)
    X, Y = make_data(3, 2, n_rows=1)
    nu, mse, rate = (0 if output == "softmax" else 2.0), np.array([[0.1, 0.3]]), 0.5
    rule = make_rule(3, nu, 0.5, lam)
    members = replace(start(shape, 1, 1), previous_mse=mse)
    members.weights[:] *= 2
    noisy_x = X[0] + rule.sigma * reference.epoch_noise(members.seeds[0], 0, 1, range(3))[0]
    before = members.weights[0].astype(float)

    def f(weights, x):
        return reference.forward(shape, *reference.layers_of(shape, weights), x)[0]

    def cost(weights, held):
        blend = lam * f(weights, noisy_x) + (1 - lam) * f(before if held else weights, X[0])
        if output == "softmax":
            # Cross-entropy against the target that leaves this same error.
            target = Y[0] + (1 - lam) * (f(before, noisy_x) - f(before if held else weights, X[0]))
            return -lam * target @ np.log(f(weights, noisy_x))
        squares = (Y[0] - blend) ** 2
        return np.sum(squares + nu * (squares - mse[0]) ** 2)

    def descent(held):
        nudges = 1e-6 * np.eye(len(before))[shape.live]
        slopes = [(cost(before + h, held) - cost(before - h, held)) / 2e-6 for h in nudges]
        return -rate * np.array(slopes) / (lam * max(1, lam))

    update = (train(Examples.of(X, Y), members, rule, [rate]).averaged[0] - before)[shape.live]

    assert np.abs(update).max() > 1e-3
    assert_allclose(update, descent(held=True), rtol=1e-3, atol=1e-5)
    if lam != 1:
        assert not np.allclose(update, descent(held=False), rtol=1e-2, atol=1e-4)


@pytest.mark.parametrize("n_outputs", [1, 2, 3])
@pytest.mark.parametrize("hidden", [(), (32, 32), (64, 32, 16), (16, 64), (29, 31), (128, 8)])
def test_the_sizes_that_are_compiled_apart_follow_the_reference(level, hidden, n_outputs):
    output = "identity" if n_outputs == 1 else "softmax"
    shape = Architecture(5, hidden, n_outputs, "smooth_relu", output, (4, 4, 3), 2, 6)
    X, Y = random_rows(shape, N_ROWS), make_data(5, n_outputs)[1]
    members, rule = start(shape, 2, N_ROWS), Rule(clip=0.5, damping=1.0, negligible=0.1)
    trained = train(Examples.of(X, Y), members, rule, [0.1] * 2)
    assert_follows(trained, 1, reference.train(members, 1, X, Y, rule, [0.1] * 2))


@pytest.mark.parametrize("across_members", [False, True])
@pytest.mark.parametrize(("hidden", "n_outputs"), [((), 20), ((9,), 2), ((40,), 70), ((150,), 17)])
def test_rounded_steps_follow_the_reference(level, monkeypatch, across_members, hidden, n_outputs):
    force_layout(monkeypatch, across_members)
    X, Y = make_data(4, n_outputs)
    members = start(Architecture(4, hidden, n_outputs, "tanh", "softmax"), 3, N_ROWS)
    rule = Rule(least_step=2 / n_outputs)
    trained = train(Examples.of(X, Y), members, rule, [0.05] * 3)
    assert_follows(trained, 2, reference.train(members, 2, X, Y, rule, [0.05] * 3))


@pytest.mark.parametrize("across_members", [False, True])
@pytest.mark.parametrize("shape", [(3, (), 1), (5, (32, 32), 1), (17, (16, 5), 19)], ids=str)
@pytest.mark.parametrize(
    ("output", "loss"),
    [("exp", {"power": power}) for power in (1, 1.5, 2)]
    + [("identity", {"softness": 0.3}), ("logistic", {"cross_entropy": True})],
)
def test_each_loss_follows_the_reference(level, monkeypatch, across_members, shape, output, loss):
    force_layout(monkeypatch, across_members)
    X, Y = make_data(shape[0], shape[2])
    members = start(Architecture(*shape, "smooth_relu", output), 3, N_ROWS)
    rule = make_rule(shape[0], 0.2, 0.1, 0.5, clip=1.1, damping=1.0, **loss)
    trained = train(Examples.of(X, 3 * Y), members, rule, [0.02] * 3)
    assert_follows(trained, 2, reference.train(members, 2, X, 3 * Y, rule, [0.02] * 3))


@pytest.mark.parametrize("power", [1, 1.3, 2])
@pytest.mark.parametrize("z", [-2.0, 0.0, 1.5])
def test_the_exp_link_descends_half_the_deviance(level, power, z):
    shape = Architecture(1, (), 1, "relu", "exp")
    members, examples = start(shape, 1, 1), Examples.of(np.zeros((1, 1)), np.full((1, 1), 2.5))
    shape.intercepts(members.weights)[0][:] = z
    after = shape.intercepts(train(examples, members, Rule(power=power), [1.0]).averaged)[0].item()
    low, high = (mean_tweedie_deviance([2.5], [np.exp(z + h)], power=power) for h in (-1e-6, 1e-6))
    assert after - z == pytest.approx((low - high) / 4e-6, rel=1e-4)


def test_the_exp_link_stays_finite(level):
    shape = Architecture(1, (), 1, "relu", "exp")
    networks = Networks.from_layers(shape, [np.ones((1, 1, 1))], [np.zeros((1, 1))])
    z = np.array([[-3e38], [-20], [-7], [0], [11], [20], [3e38]])
    outputs = networks.predict(Examples.of(z), np.arange(7, dtype="i4"))
    assert_allclose(outputs, np.exp(z.clip(-20, 20)), rtol=1e-5)


def test_absolute_error_finds_the_median(level):
    y = np.random.default_rng(0).lognormal(size=(2001, 1))
    shape = Architecture(1, (), 1, "relu", "identity")
    members = Members.start(shape, draw_seeds(0, 1), np.ones((1, 2001), "u1"), fan_in_limits(shape))
    trained = train(Examples.of(0 * y, y), members, Rule(softness=0.01), [1e-3] * 3 + [1e-4] * 9)
    assert shape.intercepts(trained.averaged)[0].item() == pytest.approx(np.median(y), abs=0.02)


@pytest.mark.parametrize("snapshot_steps", [1, 7, 512])
def test_bounded_weights_follow_the_reference_and_stay_inside(level, snapshot_steps):
    shape = Architecture(3, (20, 7), 2, "smooth_relu", "identity", (2, 2), 1, 3)
    X, Y = random_rows(shape, 30), make_data(3, 2, 30)[1]
    rng = np.random.default_rng(0)
    bounds = rng.choice([0, 0.1, np.inf], (2, shape.n_stored)).astype("f4") * np.float32(
        [[-1], [1]]
    )
    members, rule = start(shape, 3, 30), Rule(snapshot_steps=snapshot_steps, bounds=bounds)
    trained = train(Examples.of(X, Y), members, rule, [0.05] * 3, average=True)
    assert_follows(trained, 2, reference.train(members, 2, X, Y, rule, [0.05] * 3))
    for weights in trained.averaged, trained.members.weights:
        assert_array_equal(weights, weights.clip(*bounds))


def test_bounds_are_refused_where_they_cannot_hold():
    shape, examples = Architecture(5, (7,), 2, "tanh", "identity"), Examples.of(*make_data(5, 2))
    for architecture, n_stored in (replace(shape, in_teams=True), shape.n_stored), (shape, 16):
        rule = Rule(bounds=np.zeros((2, n_stored), np.float32))
        with pytest.raises(ValueError, match="bounds"):
            train(examples, start(architecture, 1, N_ROWS), rule, [0.1])


@pytest.mark.parametrize("n_outputs", [1, 2, 20])
@pytest.mark.parametrize("hidden", [(), (32, 32), (64, 7)])
def test_thinned_steps_follow_the_reference(level, hidden, n_outputs):
    output = "identity" if n_outputs == 1 else "softmax"
    shape = Architecture(3, hidden, n_outputs, "smooth_relu", output, (2, 2), 1, 3)
    X, Y = random_rows(shape, 60), make_data(3, n_outputs, 60)[1]
    members = start(shape, 3, 60)
    rule = Rule(thinning=3.0, negligible=0.05, least_step=0.03, damping=1.0, snapshot_steps=25)
    trained = train(Examples.of(X, Y), members, rule, [0.03] * 2)
    assert_follows(trained, 1, reference.train(members, 1, X, Y, rule, [0.03] * 2))


def test_thinning_skips_small_steps_and_leaves_their_mean_alone(level):
    # Each row has a category, and so a weight, of its own, which sums that row's steps.
    targets = np.tile([-2, -0.3, 0, 0.1, 0.5, 1], 500)
    shape = Architecture(0, (), 1, "relu", "identity", (), 1, 3000)
    examples = Examples.of(np.arange(3000)[:, None], targets[:, None])
    limits = 0 * fan_in_limits(shape)
    members = Members.start(shape, draw_seeds(0, 20), np.ones((20, 3000), "u1"), limits)
    trained = train(examples, members, Rule(thinning=1.0), [1e-9])
    steps = shape.coefs(trained.averaged)[0].reshape(-1, 6) / 2e-9
    assert_allclose(steps.mean(axis=0), targets[:6], atol=0.015)
    kept = np.minimum(np.abs(targets[:6]) / np.mean(targets**2) ** 0.5, 1)
    assert_allclose((np.abs(steps) > 1e-3).mean(axis=0), kept, atol=0.05)


def test_rounding_leaves_the_mean_step_alone(level):
    targets = np.linspace(-0.15, 0.15, 20)
    examples = Examples.of(np.zeros((1000, 1)), np.tile(targets, (1000, 1)))
    shape = Architecture(1, (2,), 20, "relu", "identity")
    members = start(shape, 1, 1000)
    members.weights[:] = 0
    trained = train(examples, members, Rule(least_step=0.1), [1e-8] * 20)
    mean_steps = shape.intercepts(trained.averaged)[-1][0] / (2e-8 * 20_000)
    assert_allclose(mean_steps, targets, atol=0.002)


@pytest.mark.parametrize("lam", [1, 0.5])
def test_a_member_does_not_depend_on_those_that_train_beside_it(level, lam):
    shape = Architecture(3, (16, 8), 2, "relu", "softmax", (2, 2), 1, 3)
    examples = Examples.of(random_rows(shape, 90), make_data(3, 2, 90)[1])
    members = start(shape, 7, 90)
    for member, n_left_out in enumerate([0, 1, 30, 2, 2, 80, 11]):
        members.counts[member, :n_left_out] = 0
    extras = {"negligible": 0.2, "snapshot_steps": 15, "category_dropout": 0.2, "thinning": 2}
    rule = make_rule(3, 0.5, 0.1, lam, tol=0.002, patience=2, **extras)
    together = train(examples, members, rule, [0.05] * 8, average=True)
    for n_parts in 3, 7:
        parts = members.split(n_parts)
        apart = Trained.join([train(examples, part, rule, [0.05] * 8, True) for part in parts])
        assert_array_equal(apart.members.weights, together.members.weights)
        for got, wanted in zip(apart[1:], together[1:], strict=True):
            assert_array_equal(got, wanted)


def test_rounds_resume_exactly(level):
    X, Y = make_data(5, 2, 40)
    examples, rule = Examples.of(X, Y), make_rule(5, 1.0, 0.2, 0.5)
    members = start(Architecture(5, (7,), 2, "tanh", "identity"), 3, 40)
    halfway = train(examples, members, rule, [0.01] * 2).members
    whole = train(examples, members, rule, [0.01] * 5)
    assert_array_equal(train(examples, halfway, rule, [0.01] * 3).averaged, whole.averaged)


@pytest.mark.parametrize("across_members", [False, True])
def test_averaged_weights_are_the_mean_of_the_snapshots(level, monkeypatch, across_members):
    force_layout(monkeypatch, across_members)
    examples = Examples.of(*make_data(5, 2))
    members = start(Architecture(5, (7,), 2, "tanh", "identity"), 3, N_ROWS)
    snapshots = [train(examples, members, Rule(), [0.05] * n).averaged for n in (1, 2, 3)]
    averaged = train(examples, members, Rule(), [0.05] * 3, average=True).averaged
    assert_allclose(averaged, np.mean(snapshots, axis=0), atol=1e-6)


def test_rows_come_up_in_proportion_to_their_weight(level):
    weights = np.array([1e-4, 1.0, 3.0, 0.5, 10.0])
    examples = Examples.of(np.zeros((5, 1)), np.eye(5), weights=weights)
    shape = Architecture(1, (), 5, "relu", "identity")
    members = Members.start(
        shape, draw_seeds(0, 1), np.ones((1, 5), "u1"), 0 * fan_in_limits(shape)
    )
    # With zero weights and no learning, output k's MSE is the share of steps that saw row k.
    shares = train(examples, members, Rule(), [0.0] * 2000).mse[0].mean(axis=0)
    assert_allclose(shares, weights / weights.sum(), atol=0.005)


def test_noise_is_independent_and_normal():
    noise = np.vstack([reference.epoch_noise(1, epoch, 5000, range(4)) for epoch in range(4)])
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    neighbours = np.hstack([noise[1:], noise[:-1]])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(8)).max() < 0.03


@pytest.mark.parametrize("hidden", [(), (20,), (32, 32), (131, 7)])
@pytest.mark.parametrize("lam", [1, 0.5])
def test_unit_dropout_follows_the_reference(level, hidden, lam):
    shape = Architecture(3, hidden, 2, "smooth_relu", "softmax", (2, 2), 1, 3)
    X, Y = random_rows(shape, 30), make_data(3, 2, 30)[1]
    members, rule = start(shape, 3, 30), Rule(lam=lam, unit_dropout=0.3, damping=1.0)
    trained = train(Examples.of(X, Y), members, rule, [0.05] * 3)
    assert_follows(trained, 1, reference.train(members, 1, X, Y, rule, [0.05] * 3))


def test_units_drop_out_independently_and_keep_their_mean():
    values = np.vstack([reference.epoch_masks(1, epoch, 300, 4, 0.2) for epoch in range(100)])
    assert_allclose((values == 0).mean(axis=0), 0.2, atol=0.01)
    assert_allclose(values.mean(axis=0), 1, atol=0.015)
    assert np.abs(np.corrcoef(values.T) - np.eye(4)).max() < 0.03


def test_categories_drop_out_independently_and_keep_their_mean():
    values = np.vstack([reference.epoch_categories(1, epoch, 5000, 4, 0.2) for epoch in range(4)])
    assert_allclose((values == 0).mean(axis=0), 0.2, atol=0.01)
    assert_allclose(values.mean(axis=0), 1, atol=0.015)
    assert np.abs(np.corrcoef(values.T) - np.eye(4)).max() < 0.03


@given(st.integers(0, 2**32), st.integers(1, 300))
def test_a_bootstrap_draws_as_many_rows_as_there_are(seed, n_rows):
    assert (draw_bootstraps(draw_seeds(seed, 3), n_rows).sum(axis=1) == n_rows).all()


def random_rows(shape, n_rows):
    rng = np.random.default_rng(0)
    X = rng.uniform(-0.55, 0.55, (n_rows, shape.n_dense + shape.n_categorical))
    X[:, shape.n_dense :] = rng.integers(3, size=(n_rows, shape.n_categorical))
    X[:, shape.n_dense :] += 3 * np.arange(shape.n_categorical)
    return X.astype(np.float32)


PREDICTED = [
    Architecture(3, (), 2, "relu", "softmax", (2, 2, 1), 2, 6),
    Architecture(0, (5,), 1, "tanh", "logistic", (), 17, 51),
    Architecture(19, (32, 32), 1, "smooth_relu", "identity", (18, 18, 18, 18, 5, 1)),
    Architecture(5, (33, 17, 8), 15, "logistic", "softmax", (1, 0, 4, 2), 1, 3),
    Architecture(4, (20, 150), 37, "relu", "softmax"),
    Architecture(7, (1100,), 3, "cosine", "identity", (), 2, 6),
    Architecture(700, (9,), 16, "tanh", "logistic"),
]


@pytest.mark.parametrize("shape", PREDICTED, ids=lambda shape: str(shape.layer_sizes))
def test_predictions_follow_the_reference_whatever_the_batch(level, shape):
    X, rows = random_rows(shape, 205), np.arange(205, dtype="i4")[::-1].copy()
    examples, networks = Examples.of(X), Networks(shape, start(shape, 3, 1).weights)
    layers = reference.layers_of(shape, networks.weights[2])
    passes = [reference.forward(shape, *layers, reference.expand(shape, x)[0]) for x in X[rows]]

    outputs = networks.predict_members(examples, rows)

    assert_allclose(outputs[2], [output for output, _, _ in passes], atol=1e-5)
    means = networks.predict(examples, rows)
    assert_allclose(means, outputs.mean(axis=0), atol=1e-12)
    for part in [slice(i, i + 1) for i in range(17)] + [slice(3, 3), slice(5, 16), slice(7, 130)]:
        assert_array_equal(networks.predict(examples, rows[part]), means[part])
        assert_array_equal(networks.member(1).predict(examples, rows[part]), outputs[1, part])
    if shape.hidden_layer_sizes:
        hidden = np.split(networks.hidden(examples, rows), 3, axis=1)[2]
        assert_allclose(hidden, [inputs[-1] for _, inputs, _ in passes], atol=1e-5)


def test_the_logistic_is_accurate_and_bounded(level):
    shape = Architecture(1, (), 1, "relu", "logistic")
    networks = Networks.from_layers(shape, [np.ones((1, 1, 1))], [np.zeros((1, 1))])
    z = np.append(np.linspace(-40, 40, 100_003), [-3e38, 3e38]).astype(np.float32)[:, None]
    values = networks.predict(Examples.of(z), np.arange(len(z), dtype="i4"))
    assert_allclose(values, expit(z.astype(float)), rtol=0, atol=3e-7)
    assert 0 < values.min() < values.max() <= 1


def test_the_cosine_is_accurate_and_bounded(level):
    shape = Architecture(1, (1,), 1, "cosine", "identity")
    networks = Networks.from_layers(shape, [np.ones((1, 1, 1))] * 2, [np.zeros((1, 1))] * 2)
    sizes = np.concatenate([np.linspace(0, 1000, 100_003), np.geomspace(1e3, 3e38, 5000)])
    z = np.concatenate([sizes, -sizes]).astype(np.float32)
    values = networks.hidden(Examples.of(z[:, None]), np.arange(len(z), dtype="i4"))[:, 0]
    near = np.abs(z) < 2**22
    assert_allclose(values[near], np.cos(2 * np.pi * z[near].astype(float)), rtol=0, atol=3e-6)
    assert np.abs(values).max() < 1 + 3e-6
    with pytest.raises(ValueError, match="only predict"):
        train(Examples.of(*make_data(1, 1)), start(shape, 1, N_ROWS), Rule(), [0.1])


def test_the_kernel_refuses_arrays_that_do_not_fit():
    shape = Architecture(5, (40,), 2, "tanh", "identity")
    networks = Networks(shape, start(shape, 1, N_ROWS).weights)
    with pytest.raises(ValueError, match="examples"):
        networks.predict(Examples.zeros(3, 4), np.arange(3, dtype="i4"))
    with pytest.raises(ValueError, match="rows"):
        networks.predict(Examples.zeros(3, 5), np.arange(4, dtype="i4"))


def import_with(level, prelude=""):
    code = f"import sys, types\n{prelude}\nimport vmse\nprint(vmse.simd_level())"
    environment = {**os.environ, "VMSE_SIMD": level}
    return subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )


def test_the_level_can_be_forced(level):
    assert import_with(level).stdout.strip() == level


def test_the_default_is_the_widest_level():
    assert import_with("").stdout.strip() == _kernel.available_levels()[-1]


def test_an_impossible_level_is_a_clear_error():
    assert "VMSE_SIMD='mmx' is not a CPU level" in import_with("mmx").stderr
    detector = "types.SimpleNamespace(runnable_levels=lambda: ['baseline'])"
    old_cpu = f"sys.modules['vmse._kernel._cpu'] = {detector}"
    assert "VMSE_SIMD='avx2' cannot run on this CPU" in import_with("avx2", old_cpu).stderr


@pytest.mark.parametrize(
    ("platform", "avx2_flags"),
    [
        ("linux-x86_64", "-mavx2 -mfma"),
        ("freebsd-14.1-RELEASE-amd64", "-mavx2 -mfma"),
        ("macosx-10.9-x86_64", "-Xarch_x86_64 -mavx2 -Xarch_x86_64 -mfma"),
        ("macosx-10.9-universal2", "-Xarch_x86_64 -mavx2 -Xarch_x86_64 -mfma"),
        ("macosx-11.0-arm64", ""),
        ("linux-aarch64", ""),
        ("win-amd64", ""),
        ("mingw_x86_64", ""),
    ],
)
def test_each_platform_builds_the_levels_that_it_can_run(platform, avx2_flags):
    pytest.importorskip("Cython")
    pytest.importorskip("setuptools")
    script = Path(__file__).parents[1] / "setup.py"
    if not script.exists():
        pytest.skip("needs the source tree")
    levels = runpy.run_path(str(script))["wide_levels"](platform)
    assert " ".join(levels.get(_kernel.MODULES["avx2"], [])) == avx2_flags
    assert (_kernel.MODULES["avx512"] in levels) == bool(avx2_flags)
