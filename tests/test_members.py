"""The blend's kernel smoothers."""

import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import make_friedman1
from sklearn.linear_model import Ridge

from vmse import VMSEClassifier, VMSERegressor
from vmse._parallel import carry_on
from vmse._training import _kernels
from vmse._training._features import Tree, Waves
from vmse._training._kernels import draw_spectrum, mean_distance
from vmse._training._leaf import Leaf, solve_leaf

rng = np.random.default_rng(0)
POINTS = rng.uniform(size=(60, 3))


def share_of(model, name):
    return sum(recipe.share for recipe in model.recipes_ if recipe.name == name)


def sparse_kernel(points):
    """The mean of exp(-distance) in the columns drawn, over every way to draw them."""
    gaps = np.abs(points[:, None] - points) * _kernels.SPARSE_FREQUENCY / points.std(axis=0)
    chances, total = points.var(axis=0) / points.var(axis=0).sum(), 0
    options = [list(enumerate([*(p * chances), 1 - p])) for p in _kernels.COLUMN_CHANCES]
    for draws in product(*options):
        columns, probabilities = zip(*draws, strict=True)
        total += np.prod(probabilities) * np.exp(-gaps[..., list(set(columns) - {3})].sum(axis=2))
    return total


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("kernel", "ridge", "exact", "slack"),
    [
        ("gaussian", 0.1, lambda p: np.exp(-cdist(p, p, "sqeuclidean") / 2), 0.03),
        ("gaussian", 1e-12, lambda p: np.exp(-cdist(p, p, "sqeuclidean") / 2), 0.06),
        ("euclidean", 0.1, lambda p: np.exp(-cdist(p, p) / mean_distance(p)), 0.06),
        ("sparse", 0.1, sparse_kernel, 0.05),
    ],
)
def test_random_features_reproduce_their_kernel(kernel, ridge, exact, slack, dtype):
    own = np.random.default_rng(1)
    spectrum, amplitudes = draw_spectrum(kernel, POINTS, 0.2, ridge, 30_000, own)
    features = Waves.of(spectrum, dtype == "f8").at(POINTS) * amplitudes
    assert_allclose(features @ features.T, exact(POINTS), atol=slack)


@pytest.mark.parametrize("groups", [np.arange(60), np.arange(60) // 4])
def test_a_leaf_is_weighted_ridge_regression_and_truly_leaves_groups_out(groups):
    spectrum, amplitudes = draw_spectrum("gaussian", POINTS, 1, 0.1, 200, rng)
    waves = Waves.of(spectrum, is_precise=True)
    targets, weights = rng.normal(size=(60, 2)), rng.uniform(1, 2, 60)
    leaf = Leaf(POINTS, targets, weights, groups)
    solution = solve_leaf(None, carry_on, leaf, waves, amplitudes, 0.1, boldness=None)
    features = waves.at(POINTS) * amplitudes

    def ridge(rows):
        model = Ridge(0.1, fit_intercept=False).fit(features[rows], targets[rows], weights[rows])
        return model.predict(features)

    assert_allclose(waves.at(POINTS) @ solution.head.T, ridge(slice(None)), atol=1e-8)
    for group in 0, 7:
        own = groups == group
        assert_allclose(solution.left_out[own], ridge(~own)[own], atol=1e-8)


def test_a_tree_halves_the_rows_at_each_level():
    points = rng.normal(size=(800, 5))
    assert_array_equal(np.bincount(Tree.fit(points, 3, rng).leaves(points)), [100] * 8)


def test_a_smooth_function_is_learned_to_many_digits():
    X, y = make_friedman1(1300, n_features=7, random_state=0)
    model = VMSERegressor(random_state=0).fit(X[:300], y[:300])
    assert share_of(model, "gaussian") > 0.9
    assert np.sqrt(np.mean((model.predict(X[300:]) - y[300:]) ** 2)) < 1e-3 * y.std()
    assert_array_equal(model.predict(X[:1]), model.predict(X)[:1])
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize("kind", [VMSERegressor, VMSEClassifier])
def test_a_rough_surface_gets_a_smoother_whatever_the_threads_and_batch(kind):
    own = np.random.default_rng(1)
    points, centres = own.uniform(size=(4000, 3)), own.uniform(size=(150, 3))
    y = own.normal(size=150)[cdist(points, centres).argmin(axis=1)] + own.normal(0, 0.3, 4000)
    y = y if kind is VMSERegressor else y > 0
    X = pd.DataFrame(points).add_prefix("x").assign(side=np.where(points[:, 0] > 0.5, "a", "b"))
    one, two = (
        kind(n_jobs=n, max_epochs=10, random_state=0).fit(X[:2500], y[:2500]) for n in (1, 2)
    )
    assert share_of(one, "euclidean") + share_of(one, "ranked") > 0.4
    assert -0.08 < one.oob_score_ - one.score(X[2500:], y[2500:]) < 0.03
    method = "predict" if kind is VMSERegressor else "predict_proba"
    wanted = getattr(one, method)(X)
    assert_array_equal(getattr(pickle.loads(pickle.dumps(two)), method)(X), wanted)
    alone = np.concatenate([getattr(one, method)(X[i : i + 1]) for i in range(20)])
    assert_array_equal(alone, wanted[:20])


def test_a_smoother_takes_nothing_from_a_rows_own_group():
    own = np.random.default_rng(2)
    groups = np.repeat(np.arange(150), 6)
    X = own.normal(size=(150, 4))[groups] + 1e-2 * own.normal(size=(900, 4))
    y = X[:, 0] + own.normal(size=150)[groups]
    model = VMSERegressor(random_state=0)
    assert model.fit(X, y).oob_score_ > 0.9
    assert model.fit(X, y, groups=groups).oob_score_ < 0.62


@pytest.mark.parametrize("shape", [(100, 30), (300, 200)])
def test_a_learned_metric_finds_nothing_in_noise(shape):
    own = np.random.default_rng(3)
    model = VMSERegressor(random_state=0).fit(own.normal(size=shape), own.normal(size=shape[0]))
    assert model.oob_score_ < 0.12
    assert model.predict(own.normal(size=shape)).std() < 0.35
