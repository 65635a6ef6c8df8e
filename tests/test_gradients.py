"""Gradients against central differences, and optimising on a surrogate."""

import datetime as dt
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from saved_models import FIXTURES, TABLE
from scipy.optimize import minimize

import vmse
from vmse import _kernel
from vmse._inspect._gradient import Directions, Moving
from vmse._networks import Architecture, Examples, Networks, aligned_zeros

rng = np.random.default_rng(0)
N = 400
X = pd.DataFrame(
    {
        "plain": rng.normal(size=N),
        "huge": 1e12 * rng.lognormal(size=N),
        "count": rng.poisson(2, N).astype(float),
        "flag": 1.0 * (rng.random(N) < 0.3),
        "gaps": np.where(rng.random(N) < 0.2, np.nan, 1e-9 * rng.random(N)),
        "wait": pd.to_timedelta(rng.uniform(0, 9000, N), "s"),
        "town": rng.choice(["Ayr", "Bath"], N),
        "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=N), "D"),
        "constant": 1.0,
    }
)
seconds = X.wait.dt.total_seconds()
y = X.plain * X["count"] + np.log(X.huge / 1e12) + X.flag + 2e9 * X.gaps.fillna(0) + seconds / 3000
y = y.to_numpy() + rng.normal(size=N)
STEPS = {"plain": 1e-3, "huge": 1e9, "count": 1e-3, "flag": 1e-3, "gaps": 3e-13, "wait": 3.0}
SMALL = {"max_epochs": 24, "n_estimators": 4, "random_state": 0, "n_jobs": 1}
MAKERS = {
    "regressor": lambda: vmse.VMSERegressor(**SMALL).fit(X, y),
    "a refit and a bound": lambda: vmse.VMSERegressor("fast", **SMALL).fit(
        X, np.c_[rng.normal(size=N) + y / 9, np.maximum(X.plain, 0)]
    ),
    "counts": lambda: vmse.VMSERegressor(loss="poisson", **SMALL).fit(X, np.abs(y).round()),
    "a median": lambda: vmse.VMSERegressor("fast", loss="absolute_error", **SMALL).fit(X, y),
    "constrained": lambda: vmse.VMSERegressor(monotonic_cst={"huge": 1}, **SMALL).fit(X, y),
    "two classes": lambda: vmse.VMSEClassifier(**SMALL).fit(X, y > 2),
    "an idle class": lambda: vmse.VMSEClassifier("fast", **SMALL).fit(
        X, np.digitize(y, [0, 1, 3]), (y < 0) | (y > 1)
    ),
}


@pytest.fixture(scope="module", params=MAKERS)
def model(request):
    return MAKERS[request.param]()


def differences(model, rows, name, step):
    predict = getattr(model, "predict_proba", model.predict)
    move = dt.timedelta(seconds=step) if rows[name].dtype.kind in "mM" else step
    above, below = (predict(rows.assign(**{name: rows[name] + m})) for m in (move, -move))
    return (above - below) / (2 * step)


def assert_mostly_close(found, wanted):
    """A difference may straddle a kink, and float32 rounds it."""
    assert np.nanquantile(abs(found - wanted), 0.85) <= 0.01 * np.sqrt(np.nanmean(found**2))


def test_gradients_agree_with_central_differences(model):
    gradient = model.predict_gradient(X)
    for j, (name, step) in enumerate(STEPS.items()):
        assert_mostly_close(gradient[..., j], differences(model, X, name, step))


def test_they_follow_the_soft_limit_far_outside_the_data(model):
    rows = X.assign(plain=np.linspace(6, 25, N))
    gradient = model.predict_gradient(rows)[..., 0]
    assert_allclose(
        gradient, differences(model, rows, "plain", 0.02), 0.03, 0.03 * abs(gradient).max()
    )


def test_what_has_no_derivative_is_nan_and_what_is_unused_is_zero(model):
    gradient = np.moveaxis(model.predict_gradient(X), -1, 1).reshape(N, X.shape[1], -1)
    is_nan = X.isna().assign(town=True, day=True).to_numpy()
    assert_array_equal(np.isnan(gradient), np.broadcast_to(is_nan[..., None], gradient.shape))
    assert not gradient[:, -1].any()


def test_a_rows_gradient_depends_on_neither_batch_nor_threads(model):
    many = (
        pickle.loads(pickle.dumps(model)).set_params(n_jobs=2).predict_gradient(pd.concat([X] * 25))
    )
    assert_array_equal(many[-N:], model.predict_gradient(X))
    assert_array_equal(many[53:54], model.predict_gradient(X[53:54]))


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_a_model_of_format_1_has_gradients(kind):
    model, rows = vmse.load(FIXTURES / "version-1" / f"{kind}.vmse"), TABLE.dropna(subset="size")
    assert_mostly_close(model.predict_gradient(rows)[..., 0], differences(model, rows, "size", 0.1))


def random_networks(seed, hidden, n_outputs, activation, output):
    own = np.random.default_rng(seed)
    architecture = Architecture(19, hidden, n_outputs, activation, output, (18, 5, 2), 1, 3)
    weights = aligned_zeros(3, architecture.n_stored)
    weights[:, architecture.live] = own.normal(0, 0.15, (3, len(architecture.live)))
    # No rank is near the edge of a cell.
    ranks = (own.integers(8, size=(53, 19)) + own.uniform(0.2, 0.8, (53, 19))) / 8 - 0.5
    return Networks(architecture, weights), np.c_[ranks, own.integers(3, size=53)]


SHAPES = (
    st.lists(st.sampled_from([3, 16, 40]), max_size=3).map(tuple),
    st.sampled_from([1, 2, 5, 18]),
)


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize("output", ["identity", "softmax", "logistic", "exp"])
def test_the_kernel_differentiates_any_network(output):
    @given(st.integers(0, 99), *SHAPES, st.sampled_from(["smooth_relu", "tanh"]))
    def check(seed, hidden, n_outputs, activation):
        networks, inputs = random_networks(seed, hidden, n_outputs, activation, output)
        rows, direction = np.arange(53, dtype=np.int32), np.append(np.sin(np.arange(19) + seed), 0)
        out, slopes = np.zeros((53, n_outputs)), np.zeros((53, n_outputs, 19))
        networks.add_slopes(Examples.of(inputs), rows, 1 / 3, out, slopes)
        below, at, above = (
            networks.predict(Examples.of(inputs + step * direction), rows)
            for step in (-1e-3, 0, 1e-3)
        )
        assert_allclose(out, at, 1e-5, 1e-6)
        assert_allclose(slopes @ direction[:19], (above - below) / 2e-3, 0.01, 3e-3 * abs(at).max())

        # Fewer directions than outputs are carried up, and more have the outputs carried down.
        places = np.int32([[0, 18], [17, 18], [18, 18]])
        directions = Directions(places, np.float32(np.cos(np.arange(53 * 6)).reshape(53, 3, 2)))
        moving, along = (
            Moving(Examples.of(inputs).values, 53, directions=directions),
            slopes[..., :3] * 0,
        )
        networks.add_slopes(moving, rows, 1 / 3, out, along)
        assert_allclose(along, directions.follow(slopes, rows), atol=1e-5 * (1 + abs(slopes).max()))

    check()


@given(st.integers(0, 99), *SHAPES, st.sampled_from(["smooth_relu", "relu"]))
def test_networks_in_float64_agree_with_float32(seed, hidden, n_outputs, activation):
    networks, inputs = random_networks(seed, hidden, n_outputs, activation, "identity")
    precise, rows = Examples.zeros(*inputs.shape, dtype=np.float64), np.arange(53, dtype=np.int32)
    precise.inputs[:] = inputs
    wanted = networks.predict_members(Examples.of(inputs), rows)
    assert_allclose(networks.predict_members(precise, rows), wanted, atol=1e-5)


@pytest.mark.usefixtures("level")
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-3), (np.float64, 1e-11)])
@pytest.mark.parametrize("are_chained", [False, True])
def test_the_kernel_sums_waves_and_their_slopes(dtype, tolerance, are_chained):
    frequencies, heads = rng.normal(size=(4, 301)).astype(dtype), rng.normal(size=(2, 3, 301))
    points, heads = rng.choice([0, 0.3, -1.7], (150, 3)), heads.astype(dtype)
    leaves, found = (points[:, 0] > 0).astype(np.int32), np.empty((150, 3, 4))
    _kernel.core.WaveSums(frequencies, heads).evaluate(points, leaves, are_chained, found)
    angles = 2 * np.pi * (points @ frequencies[:3] + frequencies[3])
    slopes = np.einsum("rf,rkf,cf->rkc", -np.sin(angles), heads[leaves], frequencies[:3])
    assert_allclose(
        found[..., 0], np.einsum("rf,rkf->rk", np.cos(angles), heads[leaves]), 0, tolerance
    )
    assert_allclose(found[..., 1:] / (2 * np.pi), slopes, 0, tolerance)


@pytest.mark.parametrize("noise", [0, 0.03])
def test_scipy_finds_the_bottom_of_a_bowl(noise):
    own = np.random.default_rng(0)
    points, centre = own.uniform(-1, 1, (500, 5)), own.uniform(-0.4, 0.4, 5)
    heights = np.sum((points - centre) ** 2, axis=1) + noise * own.normal(size=500)
    model = vmse.VMSERegressor(random_state=0).fit(points, heights)
    for gradient in (None, lambda x: model.predict_gradient([x])[0]):
        found = minimize(lambda x: model.predict([x])[0], np.full(5, 0.7), jac=gradient)
        assert np.sum((found.x - centre) ** 2) < 0.002


@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize("clip", [False, True])
def test_the_smoothers_gradient_holds_near_and_far_from_its_rows(n_columns, clip):
    units = np.array([1, 1e6, 1e-6])[:n_columns]
    points = rng.uniform(0, 9, (150, n_columns))
    smoother = vmse.KernelSmoother(0.4 * n_columns * units, 0.05, clip=clip)
    smoother.fit(points * units, 50 * np.sin(points).sum(axis=1) + 9 * points[:, 0])
    rows = pd.DataFrame(np.vstack([points, rng.uniform(-4, 13, (200, n_columns))]) * units)
    gradient = smoother.predict_gradient(rows)
    for j, step in enumerate(np.diag(1e-4 * units)):
        wanted = (smoother.predict(rows + step) - smoother.predict(rows - step)) / 2e-4
        assert_allclose(gradient[:, j] * units[j], wanted, 1e-4, 1e-3)


def test_a_smoother_counts_seconds_and_ignores_a_constant_column():
    rows = pd.DataFrame({"day": pd.date_range("2024", periods=90), "same": 1.0})
    smoother = vmse.KernelSmoother([dt.timedelta(days=5), 1], 0.1).fit(rows, np.arange(90.0))
    assert_allclose(smoother.predict_gradient(rows[40:45]), [[1 / 86_400, 0]] * 5, 1e-3)


def test_a_compiled_smoothers_gradient_is_that_of_its_networks():
    compiled = vmse.load(FIXTURES / "version-1" / "compiled.vmse")
    rows = np.linspace(-6, 6, 200)[:, None]
    wanted = (compiled.predict(rows + 1e-3) - compiled.predict(rows - 1e-3)) / 2e-3
    assert_mostly_close(compiled.predict_gradient(rows)[:, 0], wanted)
