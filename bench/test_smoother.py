"""KernelSmoother against its rivals: pytest bench/test_smoother.py, on one thread.

Every timed answer is checked against the noiseless curve, and its error is kept in `extra_info`.
"""

import tracemalloc

import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from sklearn.datasets import make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from statsmodels.nonparametric.kernel_regression import KernelReg

from vmse import KernelSmoother
from vmse.datasets import load_motorcycle

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)

CURVES = {
    "sine": lambda X: np.sin(6 * X[:, 0]),
    "doppler": lambda X: 2 * np.sqrt(X[:, 0] * (1 - X[:, 0])) * np.sin(6.6 / (X[:, 0] + 0.05)),
    "surface": lambda X: np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1]),
}


def simulate(curve, n):
    """Return X, y and the noiseless values."""
    rng = np.random.default_rng(0)
    if curve == "friedman":
        X, truth = make_friedman1(n, random_state=0)
        return X, truth + rng.normal(size=n), truth
    X = rng.random((n, 2 if curve == "surface" else 1))
    if curve != "surface":
        # SciPy's spline fails on nearly tied points, so these are a jittered grid.
        X = (np.arange(n)[:, None] + X / 2) / n
    truth = CURVES[curve](X)
    # On 10,000 rows from 0 to 1, the spline's search for its penalty breaks down.
    return 100 * X, truth + 0.3 * rng.normal(size=n), truth


def vmse(X, y):
    return KernelSmoother().fit(X, y).predict(X)


def kernel_reg(X, y):
    return KernelReg(y, X, "c" * X.shape[1]).fit(X)[0]


def gcv_spline(X, y):
    return make_smoothing_spline(X[:, 0], y)(X[:, 0])


def gaussian_process(X, y):
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1])) + WhiteKernel(0.01)
    return GaussianProcessRegressor(kernel, normalize_y=True).fit(X, y).predict(X)


NAMES = {
    vmse: "vmse",
    kernel_reg: "KernelReg",
    gcv_spline: "SciPy spline",
    gaussian_process: "Gaussian process",
}


def measure(benchmark, group, model, task, truth, most_error, rounds):
    """With several rounds, check a first answer; with one, check the answer that was timed."""

    def check(values):
        benchmark.extra_info["rmse"] = error = float(np.sqrt(np.mean((values - truth) ** 2)))
        assert error < most_error

    benchmark.group, benchmark.extra_info["model"] = group, model
    if rounds > 1:
        check(task())
    check(benchmark.pedantic(task, rounds=rounds))


@pytest.mark.parametrize(
    ("curve", "n", "most_error", "method", "rounds"),
    [
        ("sine", 100, 0.15, vmse, 20),
        ("sine", 100, 0.15, kernel_reg, 3),
        ("sine", 1000, 0.06, vmse, 20),
        ("sine", 1000, 0.06, kernel_reg, 1),
        ("doppler", 1000, 0.13, vmse, 10),
        ("doppler", 1000, 0.13, kernel_reg, 1),
        ("sine", 10_000, 0.02, vmse, 10),
        ("sine", 10_000, 0.02, gcv_spline, 1),
        ("doppler", 10_000, 0.07, vmse, 5),
        ("doppler", 10_000, 0.07, gcv_spline, 1),
        ("sine", 1_000_000, 0.003, vmse, 1),
        ("doppler", 1_000_000, 0.012, vmse, 1),
        ("surface", 500, 0.12, vmse, 3),
        ("surface", 500, 0.12, kernel_reg, 1),
        ("surface", 100_000, 0.01, vmse, 1),
        ("friedman", 1000, 0.3, vmse, 1),
        ("friedman", 300, 0.6, vmse, 3),
        ("friedman", 300, 0.6, gaussian_process, 1),
    ],
)
def test_tune_and_predict(benchmark, curve, n, most_error, method, rounds):
    X, y, truth = simulate(curve, n)
    group = f"tune and predict: {curve}, {n:,} rows"
    measure(benchmark, group, NAMES[method], lambda: method(X, y), truth, most_error, rounds)


def test_tune_in_10_dimensions_under_2_gb(benchmark):
    X, y, truth = simulate("friedman", 100_000)
    tracemalloc.start()
    measure(
        benchmark,
        "tune and predict: friedman, 100,000 rows",
        "vmse",
        lambda: vmse(X, y),
        truth,
        0.1,
        1,
    )
    benchmark.extra_info["peak_bytes"] = peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e9


@pytest.mark.parametrize("form", ["closed form", "with standard errors", "compiled"])
@pytest.mark.parametrize(("curve", "most_error"), [("sine", 0.1), ("friedman", 1.5)])
def test_predict(benchmark, curve, most_error, form):
    model = KernelSmoother().fit(*simulate(curve, 400)[:2])
    X, _, truth = simulate(curve, 20_000)
    if form == "compiled":
        model = model.compile(random_state=0, n_jobs=1)
    with_std = form == "with standard errors"

    def predict():
        return model.predict(X, return_std=True)[0] if with_std else model.predict(X)

    measure(
        benchmark,
        f"predict 20,000 rows from 400: {curve}",
        f"vmse, {form}",
        predict,
        truth,
        most_error,
        2,
    )


def test_compile(benchmark):
    X, y = load_motorcycle()
    smoother = KernelSmoother(3, 0.1).fit(X, y)

    def compile_and_predict():
        return smoother.compile(random_state=0, n_jobs=1).predict(X)

    truth = smoother.predict(X)
    measure(benchmark, "compile: motorcycle", "vmse", compile_and_predict, truth, 0.04 * y.std(), 1)
