"""The layer between the estimators and the kernel, piece by piece."""

from dataclasses import replace

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import vmse
from vmse._losses import CrossEntropy, SquaredError
from vmse._networks import Examples, Networks
from vmse._out_of_bag import Guess, average
from vmse._parallel import carry_on
from vmse._sgd import Members, draw_seeds, fan_in_limits
from vmse._table._encoder import Encoder
from vmse._table._reader import Table
from vmse._table._scales import Scales
from vmse._training import _efforts
from vmse._training._basis import rebase
from vmse._training._blend import choose_shares
from vmse._training._detail import detail_evidence
from vmse._training._folds import draw_counts
from vmse._training._judge import NO_JITTER, Jitter, Judge
from vmse._training._monotone import Ramping
from vmse._training._network_round import vmse_brackets
from vmse._training._problem import Problem
from vmse._training._pruning import narrow_examples, narrow_networks
from vmse._training._whitening import Whitening

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 4))
y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=2000)
SEEDS = draw_seeds(0, 32)


def make_problem(X=X, y=y, kind=SquaredError, marked=()):
    loss, table = kind(y[:, None], np.ones(len(y))), Table(X)
    encoder = Encoder.fit(table, marked, slice(None))
    examples = encoder.encode(table, 1)
    examples.targets[:] = loss.targets(y[:, None])
    return Problem(encoder.layout, loss, examples)


def scaled(training, new):
    scales = Scales.fit(training[:, None], slice(None))
    out = np.zeros((len(new), len(scales.sources)), np.float32)
    scales.write(new[:, None], out)
    return out.T


def test_a_column_becomes_its_rank_its_score_and_a_flag():
    column = np.where(np.arange(2000) % 10, 7 + 3 * X[:, 0], np.nan)
    present = column[~np.isnan(column)]
    rank, score, flag = scaled(column, np.append(present, np.nan))
    assert_allclose(rank[:-1], stats.rankdata(present) / len(present) - 0.5, atol=0.01)
    assert_allclose(score[:-1], stats.zscore(present), atol=1e-5)
    assert_array_equal(flag, np.arange(len(flag)) == len(present))
    assert abs(rank[-1]) < 0.01


def test_scores_level_off_beyond_the_range_and_ignore_a_wild_value():
    new = np.array([0, 1, 100, 1e300])
    clean, wild = (scaled(np.append(X[:, 0], extra), new)[1] for extra in (0, 1e12))
    assert_allclose(wild, clean, atol=0.03)
    assert clean[2] < clean[3] == pytest.approx(stats.zscore(X[:, 0]).max() + 8, abs=0.01)


def test_ranks_survive_subnormal_gaps():
    column = np.arange(50) * 5e-324
    assert np.isfinite(scaled(column, column)).all()


def test_guesses_average_by_weight_and_leave_other_rows_unknown():
    guesses = [Guess(np.array([0, 1]), np.array([[1.0], [2]])), Guess(np.array([1]), [[6.0]], 3)]
    assert_array_equal(average(guesses, (3, 1), float)[:, 0], [1, 5, np.nan])


def test_folds_are_balanced_and_the_last_two_members_are_twins():
    strata = np.repeat([0, 1], [80, 16])
    counts = draw_counts(SEEDS[:10], strata, None, bootstrap=False)
    assert_array_equal(counts[8:], counts[:2])
    assert_array_equal((counts[:8] == 0).sum(axis=0), 1)
    assert_array_equal((counts[:, strata == 1] == 0).sum(axis=1), 2)


def test_shares_go_by_precision_and_drop_what_adds_nothing():
    problem = make_problem()
    noises = np.random.default_rng(1).normal(size=(3, 2000, 1)) * [[[0.1]], [[0.2]], [[3]]]
    outputs = list(problem.training.targets + noises)
    shares = choose_shares(problem, outputs, [NO_JITTER] * 3, np.ones(3), np.full(3, 0.03))
    assert_allclose(shares, [0.8, 0.2, 0], atol=0.03)
    assert shares[2] == 0


@pytest.mark.parametrize(("losses", "expected"), [([1, 1], [0.5, 0.5]), ([1, 1.1], [0.758, 0.242])])
def test_recipes_that_the_rows_cannot_tell_apart_share_by_their_own_losses(losses, expected):
    problem = make_problem()
    noises = np.random.default_rng(1).normal(size=(3, 2000, 1))
    outputs = list(0.5 * (problem.training.targets + noises[0]) + 0.005 * noises[1:])
    shares = choose_shares(problem, outputs, [NO_JITTER] * 2, np.array(losses), np.full(2, 0.03))
    assert_allclose(shares, expected, atol=0.02)


def test_a_recipe_that_only_amends_another_takes_no_share_from_it():
    problem = make_problem()
    targets = problem.training.targets
    missed = 0.05 * np.random.default_rng(1).normal(size=(2000, 1))
    outputs, losses = [targets - missed, 2 * missed], np.array([0.0025, 1])
    shares = choose_shares(problem, outputs, [NO_JITTER] * 2, losses, np.full(2, 0.03))
    assert_array_equal(shares, [1, 0])


def test_factors_for_classes_maximise_the_likelihood():
    labels = 1 * (rng.uniform(size=2000) < special.expit(X[:, 0] + 0.5 * X[:, 1]))
    problem = make_problem(y=labels, kind=CrossEntropy)
    loss = problem.loss
    outputs = [loss.baseline + X[:, [j]] * [-0.5, 0.5] for j in range(2)]

    def cost(factors):
        logits = loss.baseline[1] - loss.baseline[0] + X[:, :2] @ factors
        return np.logaddexp(0, np.where(labels, -logits, logits)).sum()

    found, _ = Judge(loss, problem.training, outputs).best_factors()
    assert_allclose(found, optimize.minimize(cost, [1, 1]).x, atol=0.05)


def test_the_judge_sees_through_jitter():
    problem = make_problem()
    own = np.random.default_rng(2)
    bag = 0.5 * problem.training.targets + 0.5 * own.normal(size=(2000, 1))
    jitter = Jitter(np.arange(500), 0.4 * own.normal(size=(500, 1)))
    member = bag + 0.4 * own.normal(size=(2000, 1))
    wanted, plain, seen = (
        Judge(problem.loss, problem.training, [outputs], [sample]).best_factors()[1]
        for outputs, sample in [(bag, NO_JITTER), (member, NO_JITTER), (member, jitter)]
    )
    assert plain > wanted + 0.08
    assert seen == pytest.approx(wanted, abs=0.03)


def test_a_few_spikes_do_not_pass_for_jitter():
    problem = make_problem()
    outputs = problem.training.targets + 0.5
    spikes = Jitter(np.arange(500), 3.0 * (np.arange(500) < 4)[:, None])
    _, loss = Judge(problem.loss, problem.training, [outputs], [spikes]).best_factors(
        np.ones(1), (1, 1)
    )
    assert loss == pytest.approx(0.25)


def test_refocusing_shrinks_columns_as_a_group_lasso_and_slows_idle_ones():
    learner = _efforts.DEEP.start(make_problem(), SEEDS, 1)
    members = learner.parts[0].members
    first = members.architecture.blocks[0].of(members.weights)
    of_row = np.repeat(learner.terms.columns, learner.terms.n_rows)
    first[:] = np.array([1, 0.5, 0.1, 0.01])[of_row, None]
    before, sizes = first.copy(), np.sqrt(learner.terms.relevance(first))[0]
    pull, priors = sizes[2] / 2, np.ones((len(members), 4))
    rates = learner.terms.refocus(members, members.weights.copy(), priors, 1.0, pull).term_rates
    assert_allclose(sizes / sizes[0], [1, 0.5, 0.1, 0.01], rtol=0.05)
    kept = np.array([0.95, 0.9, 0.5, 0.1])
    assert_allclose(first, before * kept[of_row, None], rtol=0.01)
    assert_allclose(rates[0, :4] / rates[0, 0], sizes / sizes[0], rtol=1e-5)


@pytest.mark.parametrize("effort", _efforts.EFFORTS)
def test_a_plan_widens_with_the_rows_while_its_work_grows_more_slowly(effort):
    problems = [make_problem(np.tile(X, (n, 1)), np.tile(y, n)) for n in (5, 50)]
    small, large = (_efforts.plan(effort, problem, {}).networks for problem in problems)
    works = [sum(r.work(p) for r in plan) for plan, p in zip((small, large), problems, strict=True)]
    assert works[0] < works[1] < 7 * works[0]
    assert large[0].hidden_layer_sizes >= small[0].hidden_layer_sizes
    assert large[0].max_epochs < small[0].max_epochs


@pytest.mark.parametrize(
    ("errors", "best_epoch", "last_epoch"),
    [([5, 4, 3, 4, 4, 4, 1, 1], 3, 8), ([5, 4, 5, 5, 3, 4, 4, 4, 1], 6, 15)],
)
def test_training_keeps_its_best_checkpoint_and_stops_after_its_patience(
    errors, best_epoch, last_epoch
):
    problem = make_problem()
    learner = replace(_efforts.SMOOTH, n_estimators=4, patience=3).start(problem, SEEDS, 1)
    noise = np.random.default_rng(3).normal(size=(2000, 1))
    for size in errors:
        for job in learner.next_jobs():
            guesses = [Guess(np.arange(2000), problem.training.targets + 0.1 * size * noise)]
            learner.record([job(problem, carry_on)._replace(guesses=guesses)])
            learner.consider_stopping(np.inf)
    assert (learner.best_epoch, learner.epoch) == (best_epoch, last_epoch)


@pytest.mark.parametrize(
    ("errors", "shares"),
    [
        ([5, 4, 3.99, 3, 3, 3, 3], [1, 1, 1, 1 / 2, 1 / 2, 1 / 4, 1 / 4]),
        ([11, 11, 11, 5], [1, 1, 1, 1]),  # Nothing is learned yet, so nothing has stalled.
    ],
)
def test_a_round_that_gains_little_halves_the_rate(errors, shares):
    problem = make_problem()
    learner = replace(_efforts.SMOOTH, n_estimators=4).start(problem, SEEDS, 1)
    noise, rates = np.random.default_rng(3).normal(size=(2000, 1)), []
    for size in errors:
        (job,) = learner.next_jobs()
        rates.append(job.keywords["rates"][0])
        guesses = [Guess(np.arange(2000), problem.training.targets + 0.1 * size * noise)]
        learner.record([job(problem, carry_on)._replace(guesses=guesses)])
    assert_allclose(np.divide(rates, rates[0]), shares)


def test_rows_are_sampled_by_the_vmse_bracket():
    problem = make_problem(X[:80], y[:80])
    learner = replace(_efforts.QUICK, max_epochs=5).train_alone(problem, SEEDS)
    networks, architecture = learner.networks, learner.architecture
    brackets = vmse_brackets(problem, networks, learner.counts, 0.4, carry_on)
    for weights, own, found in zip(networks.weights, learner.counts > 0, brackets, strict=True):
        layers = reference.layers_of(architecture, weights)
        inputs = [reference.expand(architecture, row)[0] for row in problem.training.inputs[own]]
        outputs = [reference.forward(architecture, *layers, row)[0] for row in inputs]
        squares = (outputs - problem.training.targets[own])[:, 0] ** 2
        assert_allclose(found[own], 1 + 0.8 * (squares / squares.mean() - 1), rtol=1e-3)


def test_narrowed_networks_ignore_exactly_the_dropped_columns():
    table = np.column_stack([X[:, :3], rng.integers(5, size=(2000, 2))])
    problem = make_problem(table, y + table[:, 4], marked={3, 4})
    networks = _efforts.QUICK.train_alone(problem, SEEDS).networks
    rows, kept = np.arange(2000, dtype="i4"), [0, 1, 4]
    narrow = narrow_examples(problem.training, problem.layout, kept)
    found = narrow_networks(networks, problem, kept).predict(narrow, rows)
    assert np.std(found - networks.predict(problem.training, rows)) < 0.03
    encoder = Encoder.fit(Table(table), {3, 4}, slice(None)).without([2, 3])
    assert_array_equal(narrow.inputs, encoder.encode(Table(table)).inputs)


@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_wide_model_reads_only_the_columns_that_it_needs(effort):
    inputs = np.random.default_rng(4).normal(size=(1500, 120))
    target = 2 * inputs[:, 7] + np.abs(inputs[:, 90]) + 0.1 * inputs[:, 0] * X[:1500, 0]
    model = vmse.VMSERegressor(effort, random_state=0).fit(inputs[:800], target[:800])
    assert model.score(inputs[800:], target[800:]) > 0.97
    assert len(set(model._model.encoder.layout.sources)) <= 16
    spoiled = np.full_like(inputs, np.inf)
    used = model._model.encoder.layout.sources
    spoiled[:, used] = inputs[:, used]
    assert_array_equal(model.predict_interval(spoiled), model.predict_interval(inputs))


@pytest.mark.parametrize("kind", [Whitening(), Ramping(0), Ramping(3), Ramping(9)])
def test_folding_a_basis_keeps_the_outputs(kind):
    problem = replace(make_problem(marked=[3], X=X.round(1)), directions={0: 1, 1: -1})
    recipe = _efforts.DEEP.with_settings({"hat_levels": getattr(kind, "hat_levels", 4)})
    basis, own = rebase(problem, kind)
    architecture = recipe.architecture(own)
    counts = np.ones((3, 1), np.uint8)
    weights = Members.start(
        architecture, draw_seeds(0, 3), counts, fan_in_limits(architecture, 3)
    ).weights
    if (bounds := basis.bounds(architecture)) is not None:
        weights = weights.clip(*bounds)
    networks, rows = Networks(architecture, weights), np.arange(len(X), dtype=np.int32)
    folded = basis.fold(networks, recipe.architecture(problem))
    np.testing.assert_allclose(
        folded.predict_members(Examples.of(problem.training.inputs), rows),
        networks.predict_members(own.training, rows),
        atol=1e-4,
    )


def test_detail_is_found_at_its_column_and_scale():
    own = np.random.default_rng(0)
    ranks = own.uniform(-0.5, 0.5, (20_000, 3))
    residuals = 0.3 * np.sin(2 * np.pi * 32 * ranks[:, [1]]) + own.normal(size=(20_000, 1))
    evidence = detail_evidence(ranks, residuals, np.ones(20_000))
    assert evidence[1, 5] == 1
    assert evidence[1, :3].max() < 0.5
    assert evidence[[0, 2]].mean() < 0.1


@pytest.mark.parametrize("n_idle", [2, 58])
def test_a_small_difference_between_like_columns_is_learned_and_not_pruned(n_idle):
    own = np.random.default_rng(0)
    start, step = own.uniform(size=3000), own.normal(size=3000)
    table = np.c_[start, start + 0.01 * step, own.normal(size=(3000, n_idle))]
    target = step + 0.3 * table[:, 2] + 0.2 * own.normal(size=3000)
    model = vmse.VMSERegressor(random_state=0).fit(table[:2000], target[:2000])
    assert model.score(table[2000:], target[2000:]) > 0.85


@pytest.mark.parametrize("seed", [0, 2, 6])  # In these, some columns look useful by luck.
def test_scouting_a_wide_table_of_noise_does_not_flatter_the_score(seed):
    own = np.random.default_rng(seed)
    model = vmse.VMSERegressor(random_state=0).fit(
        own.normal(size=(150, 200)), own.normal(size=150)
    )
    assert model.oob_score_ < 0.06


@pytest.mark.parametrize("sizes", [(), (1,)])
def test_every_recipe_and_smoother_works_with_the_least_layers(sizes):
    table = np.random.default_rng(0).normal(size=(400, 3))
    model = vmse.VMSERegressor(hidden_layer_sizes=sizes, max_epochs=20, random_state=0)
    assert model.fit(table, table[:, 0] + np.sin(table[:, 1])).oob_score_ > 0.95
