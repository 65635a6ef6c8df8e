"""`train_bag` against FANN and scikit-learn's MLP, in time for each member and example.

`VMSE_SIMD` chooses the level. The machine's speed drifts, so each round times FANN and vmse in
turn, and the ratio is that of their best rounds.
"""

from time import perf_counter

import fann
import numpy as np
import pytest
from sklearn.neural_network import MLPRegressor

import vmse

N_ROWS, N_MEMBERS, RATE = 1000, 16, 0.01
TUNED_ON = [(15, 6, 1), (47, 64, 1)]
OTHERS = [(6, 10, 1), (25, 40, 1), (80, 12, 4), (12, 20, 20, 2), (120, 96, 1), (64, 128, 64, 10)]


def problem(sizes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, sizes[0]))
    n_weights = np.dot(sizes[:-1], sizes[1:])
    return X, 1.0 * (X[:, :1] + X[:, 1 : 1 + sizes[-1]] > 0), n_weights


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("sizes", TUNED_ON + OTHERS, ids=str)
def test_examples_a_second(benchmark, sizes):
    X, Y, n_weights = problem(sizes)
    library, hidden = fann.load(), sizes[1:-1]
    epochs = int(np.clip(200_000 // n_weights, 20, 200))

    def ours():
        return (
            vmse.train_bag(X, Y, N_MEMBERS, hidden, max_epochs=epochs, n_jobs=1).mse[:, -1].mean()
        )

    fann_seconds = []

    def theirs():
        start = perf_counter()
        mse = fann.train(library, X, Y, hidden, epochs, RATE)
        fann_seconds.append(perf_counter() - start)
        assert mse < 0.3

    assert ours() < 0.24
    benchmark.group = "-".join(map(str, sizes))
    benchmark.pedantic(ours, setup=theirs, rounds=5)
    start = perf_counter()
    MLPRegressor(hidden_layer_sizes=hidden, activation="logistic", solver="sgd", max_iter=10).fit(
        X, Y.squeeze()
    )
    per_example = 1e9 / (N_ROWS * epochs)
    benchmark.extra_info.update(
        mlp_ns=(perf_counter() - start) * 1e9 / (N_ROWS * 10),
        vmse_ns=benchmark.stats.stats.min * per_example / N_MEMBERS,
        fann_ns=min(fann_seconds) * per_example,
        # A forward and an update product for each weight, and a backward one above the first layer.
        multiply_adds=3 * n_weights - sizes[0] * sizes[1],
    )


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
    benchmark.pedantic(lambda: train(2), setup=time_one_thread, rounds=7)
    benchmark.extra_info["speed_up"] = min(one_thread) / benchmark.stats.stats.min
