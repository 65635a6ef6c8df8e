"""The kernel's speed, in time for each member and example, and in multiply-adds a nanosecond.

`train_bag` runs against FANN and scikit-learn's MLP. The machine's speed drifts, so each round
times FANN and vmse in turn, and the ratio is that of their best rounds. Networks shaped like the
estimators' run alone. `VMSE_SIMD` chooses the level.
"""

from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import fann
import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

import vmse
from vmse._networks import Architecture, Examples, Networks
from vmse._parallel import carry_on
from vmse._sgd import Members, Rule, draw_seeds, fan_in_limits, train_round

N_ROWS, RATE = 1000, 0.01
TUNED_ON = [(15, 6, 1), (47, 64, 1)]
OTHERS = [(6, 10, 1), (25, 40, 1), (80, 12, 4), (12, 20, 20, 2), (120, 96, 1), (64, 128, 64, 10)]
SMALL = [(15, 6, 1), (6, 10, 1), (25, 40, 1), (12, 20, 20, 2)]  # These gain from more members.
N_FOLDS, N_CATEGORIES = 4, 8


class Table(NamedTuple):
    """A table, and a network of the kind that the estimators give it."""

    n_rows: int
    n_numeric: int
    n_categorical: int
    hat_levels: int
    hidden_layer_sizes: tuple[int, ...]
    n_classes: int = 0
    sigma: float = 0.0
    is_pack: bool = False

    def __str__(self):
        sizes = "-".join(map(str, (*self.hidden_layer_sizes, self.n_classes or 1)))
        sizes += ", as a pack" * self.is_pack
        return f"{self.n_numeric}+{self.n_categorical} columns, {self.hat_levels} levels, {sizes}"


TABLES = [
    Table(400, 5, 0, 5, (32, 32), sigma=0.05),
    Table(4000, 10, 0, 0, (32, 32)),
    Table(4000, 10, 0, 6, (32, 32, 32)),
    Table(4000, 6, 4, 6, (32, 32), n_classes=2, sigma=0.05),
    Table(4000, 12, 3, 5, ()),
    Table(4000, 55, 0, 6, (32, 32, 32), n_classes=2),
    Table(8000, 20, 8, 6, (64, 32), n_classes=2, sigma=0.05),
    Table(3000, 20, 0, 0, (128, 128), n_classes=600),
]
PACKS = [Table(4000, 12, 3, 5, (), is_pack=True), Table(8000, 20, 8, 7, (), 2, is_pack=True)]


def step_cost(architecture):
    """A forward and an update product for each weight, and a backward one above the first layer."""
    return 3 * architecture.cost - architecture.n_terms * architecture.layer_sizes[0]


def record(benchmark, name, n_examples, multiply_adds):
    """Records the time for each member and example, as `name`, and the rate of multiply-adds."""
    ns = benchmark.stats.stats.min * 1e9 / n_examples
    benchmark.extra_info.update(
        {name: ns, "multiply_adds": multiply_adds, "multiply_adds_per_ns": multiply_adds / ns}
    )


def problem(sizes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, sizes[0]))
    n_weights = np.dot(sizes[:-1], sizes[1:])
    return X, 1.0 * (X[:, :1] + X[:, 1 : 1 + sizes[-1]] > 0), n_weights


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("sizes", "n_members"),
    [(sizes, 16) for sizes in TUNED_ON + OTHERS] + [(sizes, 64) for sizes in SMALL],
    ids=str,
)
def test_examples_a_second(benchmark, sizes, n_members):
    X, Y, n_weights = problem(sizes)
    library, hidden = fann.load(), sizes[1:-1]
    epochs = int(np.clip(200_000 // n_weights, 20, 200))

    def ours():
        return (
            vmse.train_bag(X, Y, n_members, hidden, max_epochs=epochs, n_jobs=1).mse[:, -1].mean()
        )

    fann_seconds = []

    def theirs():
        start = perf_counter()
        mse = fann.train(library, X, Y, hidden, epochs, RATE)
        fann_seconds.append(perf_counter() - start)
        assert mse < 0.3

    assert ours() < 0.24
    benchmark.group = "-".join(map(str, sizes)) + f", {n_members} members" * (n_members != 16)
    benchmark.pedantic(ours, setup=theirs, rounds=5)
    start = perf_counter()
    MLPRegressor(hidden_layer_sizes=hidden, activation="logistic", solver="sgd", max_iter=10).fit(
        X, Y.squeeze()
    )
    benchmark.extra_info.update(
        mlp_ns=(perf_counter() - start) * 1e9 / (N_ROWS * 10),
        fann_ns=min(fann_seconds) * 1e9 / (N_ROWS * epochs),
    )
    architecture = Architecture(sizes[0], hidden, sizes[-1], "logistic", "logistic")
    record(benchmark, "vmse_ns", N_ROWS * epochs * n_members, step_cost(architecture))


@pytest.mark.parametrize("sizes", TUNED_ON, ids=str)
def test_two_threads(benchmark, sizes):
    X, Y, n_weights = problem(sizes)
    epochs, one_thread = int(np.clip(200_000 // n_weights, 20, 500)), []

    def train(n_jobs):
        return vmse.train_bag(
            X, Y, 64, sizes[1:-1], max_epochs=epochs, n_jobs=n_jobs, random_state=0
        )

    def time_one_thread():
        start = perf_counter()
        train(1)
        one_thread.append(perf_counter() - start)

    assert np.array_equal(train(1).predict_members(X), train(2).predict_members(X))
    benchmark.group = "-".join(map(str, sizes))
    benchmark.pedantic(lambda: train(2), setup=time_one_thread, rounds=5)
    benchmark.extra_info["speed_up"] = min(one_thread) / benchmark.stats.stats.min


def examples_of(table):
    """Ranks, scores, category codes, and a target that follows the numeric columns."""
    rng = np.random.default_rng(0)
    ranks = rng.uniform(-0.5, 0.5, (table.n_rows, table.n_numeric))
    codes = rng.integers(N_CATEGORIES, size=(table.n_rows, table.n_categorical))
    codes += N_CATEGORIES * np.arange(table.n_categorical)
    scores = ranks @ rng.normal(size=(table.n_numeric, table.n_classes or 1))
    scores += 0.3 * scores.std() * rng.normal(size=scores.shape)
    targets = scores.argmax(axis=1)[:, None] if table.n_classes else scores / scores.std()
    return Examples.of(np.hstack([ranks, 3 * ranks, codes]), targets)


def members_for(table):
    """Two for each fold."""
    architecture = Architecture(
        2 * table.n_numeric,
        table.hidden_layer_sizes,
        table.n_classes or 1,
        "smooth_relu",
        "softmax" if table.n_classes else "identity",
        (table.n_numeric,) * table.hat_levels,
        table.n_categorical,
        N_CATEGORIES * table.n_categorical,
    )
    folds = np.arange(N_FOLDS).repeat(2)
    counts = (np.arange(table.n_rows) % N_FOLDS != folds[:, None]).astype(np.uint8)
    seeds = draw_seeds(0, len(folds))
    members = Members.start(architecture, seeds, counts, fan_in_limits(architecture))
    return replace(members, pack_seed=0 if table.is_pack else None)


@pytest.mark.parametrize("table", TABLES + PACKS, ids=str)
def test_a_round_of_the_estimators_networks(benchmark, table):
    examples, members = examples_of(table), members_for(table)
    architecture, rates = members.architecture, np.full(max(4000 // table.n_rows, 2), RATE)
    n_dense = architecture.n_dense
    rule = Rule(
        sigma=np.full(n_dense, table.sigma, np.float32) if table.sigma else None,
        noise_sources=np.arange(n_dense, dtype=np.int32) % table.n_numeric,
        clip=4.0,
        damping=1.0,
        negligible=0.02 * (table.n_classes == 2 and not table.is_pack),
        least_step=0.03 * (table.n_classes > 16),
        snapshot_steps=max(table.n_rows // 16, 8 * architecture.n_stored // architecture.cost),
    )
    benchmark.group = f"train {table}"
    arguments = (examples, carry_on, members, rule, rates, True)
    assert not benchmark.pedantic(train_round, arguments, rounds=5).diverged(10)
    # Skipped updates count as done.
    record(benchmark, "train_ns", members.counts.sum() * len(rates), step_cost(architecture))


def time_prediction(benchmark, networks, examples, n_rows):
    rows = np.arange(n_rows, dtype=np.int32)
    benchmark.pedantic(networks.predict, (examples, rows), rounds=10, warmup_rounds=1)
    # Counted as in training, though prediction reads only two rows for all of a rank's hats.
    record(benchmark, "predict_ns", len(networks) * n_rows, networks.architecture.cost)


@pytest.mark.parametrize("table", TABLES, ids=str)
@pytest.mark.parametrize("is_batch", [True, False], ids=["batch", "one row"])
def test_prediction_by_the_estimators_networks(benchmark, table, is_batch):
    members = members_for(table)
    benchmark.group = f"predict {'a batch' if is_batch else 'one row'} of {table}"
    networks = Networks(members.architecture, members.weights)
    time_prediction(benchmark, networks, examples_of(table), table.n_rows if is_batch else 1)


@pytest.mark.parametrize("n_units", [1024, 8192])
def test_prediction_by_cosine_units(benchmark, n_units):
    table = Table(N_ROWS, 10, 3, 0, (n_units,))
    architecture = replace(members_for(table).architecture, activation="cosine")
    weights = np.random.default_rng(0).normal(size=(1, architecture.n_stored)).astype(np.float32)
    benchmark.group = f"predict a batch of {table}, cosine"
    time_prediction(benchmark, Networks(architecture, weights), examples_of(table), N_ROWS)
