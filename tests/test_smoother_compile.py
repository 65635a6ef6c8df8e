"""Networks compiled from a smoother, against its closed form."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.inspection import partial_dependence
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from vmse import KernelSmoother
from vmse._smoother import _compile
from vmse.datasets import load_motorcycle


@pytest.fixture
def short_training(monkeypatch):
    for name in ("_ONE_COLUMN_PLANS", "_FEW_COLUMN_PLANS", "_MANY_COLUMN_PLANS"):
        monkeypatch.setattr(_compile, name, (getattr(_compile, name)[0]._replace(steps=2**16),))


def distance(compiled, smoother, X, y):
    return np.sqrt(np.mean((compiled.predict(X) - smoother.predict(X)) ** 2)) / y.std()


@pytest.mark.parametrize(("sigma", "lam"), [(3, 0.1), (0.8, 10)])
def test_the_perturbed_input_rule_reaches_the_closed_form(sigma, lam):
    X, y = load_motorcycle()
    smoother = KernelSmoother(sigma, lam).fit(X, y)
    compiled = smoother.compile(random_state=0)
    assert compiled.trained_on_ == "data"
    assert distance(compiled, smoother, np.linspace(X.min(0), X.max(0), 500), y) < 0.04
    assert distance(compiled, smoother, X, y) == pytest.approx(compiled.error_, abs=0.005)


@pytest.mark.usefixtures("short_training")
class TestWithShortTraining:
    def test_the_rule_follows_sample_weights(self):
        X = np.repeat(np.linspace(0, 1, 30), 2)[:, None]
        y = np.tile([0.0, 1.0], 30)
        compiled = KernelSmoother(0.3, 1).fit(X, y, 1 + 8 * y).compile(0, tolerance=0.2)
        assert compiled.trained_on_ == "data"
        np.testing.assert_allclose(compiled.predict(X), 0.9, atol=0.05)

    @pytest.mark.parametrize("n_columns", [1, 2, 4])
    def test_a_self_tuned_smoother_compiles_and_holds_on_new_rows(self, n_columns):
        rng = np.random.default_rng(0)
        X, new = rng.random((2, 200, n_columns)) * 1e5 + 1e9
        y = np.sin(X[:, 0] / 5e4) + X[:, -1] / 1e5 + 0.01 * rng.normal(size=200)
        smoother = KernelSmoother().fit(X, y)
        compiled = smoother.compile(0)
        assert compiled.trained_on_ == "curve"
        assert distance(compiled, smoother, new, y) < 0.04
        far = compiled.predict(new * [[1e200]])
        assert ((y.min() <= far) & (far <= y.max())).all()

    def test_size_does_not_depend_on_the_rows(self):
        sizes = set()
        for n in (50, 20_000):
            X = np.linspace(0, 1, n)[:, None]
            sizes.add(len(pickle.dumps(KernelSmoother(0.3, 1e-4).fit(X, X[:, 0] ** 2).compile(0))))
        assert len(sizes) == 1

    def test_threads_and_pickling_change_nothing(self):
        X, y = load_motorcycle()
        X = pd.DataFrame(X, columns=["time"])
        smoother = KernelSmoother().fit(X, y)
        one, two = (smoother.compile(3, n_jobs=n_jobs) for n_jobs in (1, 2))
        assert_array_equal(pickle.loads(pickle.dumps(two)).predict(X), one.predict(X))
        assert one.score(X, y) == pytest.approx(smoother.score(X, y), abs=0.01)
        with pytest.raises(ValueError, match="feature names"):
            one.predict(X.rename(columns={"time": "other"}))

    def test_it_ends_a_pipeline_and_can_be_inspected(self):
        X = np.random.default_rng(0).random((200, 2))
        y = 2 * X[:, 0] + X[:, 1]
        scaler = StandardScaler().fit(X)
        compiled = KernelSmoother().fit(scaler.transform(X), y).compile(0)
        wanted = compiled.predict(scaler.transform(X))
        pipeline = make_pipeline(scaler, compiled)
        assert_array_equal(pipeline.predict(X), wanted)
        assert_array_equal(clone(pipeline).fit(X, y).predict(X), wanted)
        slope = partial_dependence(pipeline, X, [0], grid_resolution=5)
        line = 2 * slope.grid_values[0] + X[:, 1].mean()
        np.testing.assert_allclose(slope.average[0], line, atol=0.05)
        assert partial_dependence(compiled, scaler.transform(X), [0]).average.shape == (1, 100)
        assert all(name in compiled.__doc__ for name in vars(compiled) if name[0] != "_")

    def test_it_reads_dates_in_any_unit(self):
        X = pd.DataFrame({"day": pd.date_range("2024", periods=100), "dose": np.arange(100) % 7})
        y = np.sin(np.arange(100) / 30) + X["dose"] / 7
        compiled = KernelSmoother().fit(X, y).compile(0)
        assert compiled.score(X.astype({"day": "datetime64[s]"}), y) > 0.99

    def test_a_miss_is_an_error(self):
        with pytest.raises(ValueError, match="misses tolerance"):
            KernelSmoother(0.25, 1e6).fit(*load_motorcycle()).compile(0, tolerance=1e-6)

    def test_one_row_compiles_to_its_target(self):
        assert KernelSmoother().fit([[1, 2]], [3]).compile(0).predict([[0, 0]]) == 3
