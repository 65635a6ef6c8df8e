import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from vmse import VMSERegressor
from vmse._losses import RegressionLoss

rng = np.random.default_rng(0)
X = rng.normal(size=(12_000, 3))
MEAN, EXPOSURE = np.exp(0.8 * X[:, 0] - 0.4 * X[:, 1]), rng.uniform(0.05, 1, 12_000)
COUNTS = rng.poisson(MEAN * EXPOSURE)
CASES = {  # The power, targets and weights.
    "poisson": (1, COUNTS / EXPOSURE, EXPOSURE),
    "gamma": (2, rng.gamma(2, 500 * MEAN), np.ones(12_000)),
    "tweedie": (1.5, rng.gamma(COUNTS, 1000 * MEAN**0.3) / EXPOSURE, EXPOSURE),
}
train, new = slice(4000), slice(4000, None)


@pytest.mark.parametrize("loss", CASES)
@pytest.mark.parametrize("effort", ["fast", "standard"])
def test_a_log_link_matches_the_right_glm_and_keeps_the_total(loss, effort):
    power, y, weights = CASES[loss]
    model = VMSERegressor(effort, loss=loss, random_state=0).fit(X[train], y[train], weights[train])
    glm = TweedieRegressor(power=power, link="log", alpha=0).fit(X[train], y[train], weights[train])
    own, best = (
        mean_tweedie_deviance(y[new], m.predict(X[new]), sample_weight=weights[new], power=power)
        for m in (model, glm)
    )
    assert own < 1.025 * best
    total = weights[train] @ model.predict(X[train])
    assert total == pytest.approx(weights[train] @ y[train], 0.005)
    mean, spread = model.predict(5 * X[:99], return_std=True)
    assert min(mean.min(), spread.min(), model.predict_members(X[:99]).min()) > 0
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_quantiles(X[:99]), model.predict_quantiles(X[:99]))


@pytest.mark.parametrize("loss", [*CASES, "absolute_error"])
def test_the_residual_is_the_slope_of_the_row_loss(loss):
    power, y, weights = CASES.get(loss, CASES["gamma"])
    own = RegressionLoss(loss, 1.5).set_up(y[:, None], weights)
    targets, outputs = own.targets(y[:99, None]), X[:99, 2:]
    rise = own.row_losses(outputs + 1e-6, targets) - own.row_losses(outputs - 1e-6, targets)
    slopes = 2 * own.cost_of_variance * own.residuals(outputs, targets)[:, 0]
    assert_allclose(rise / 2e-6, slopes, 1e-4, 1e-6)
    if loss in CASES:
        wanted = mean_tweedie_deviance(targets[:, 0], np.exp(outputs[:, 0]), power=power)
        assert own.row_losses(outputs, targets).mean() == pytest.approx(wanted)


@pytest.mark.parametrize("loss", ["gamma", "absolute_error"])
def test_every_kind_of_member_learns_by_the_loss(loss):
    rng = np.random.default_rng(0)
    y = rng.gamma(50, np.exp(np.sin(2 * X[:1000, 0]) + 0.5 * np.tanh(X[:1000, 1])))
    model = VMSERegressor(loss=loss, random_state=0).fit(X[:1000], y)
    losses = [recipe.oob_loss.min() for recipe in model.recipes_]
    assert any(not recipe.best_epoch for recipe in model.recipes_)
    assert max(losses) < 2 * min(losses)
    assert model.oob_score_ > 0.9


def test_the_absolute_error_learns_each_outputs_median():
    noise = np.random.default_rng(0).lognormal(0, 1.5, (12_000, 2))
    Y = [1, -1000] * (X[:, :1] + noise * (1 + (X[:, 1:2] > 0)))
    model = VMSERegressor("fast", loss="absolute_error", random_state=0).fit(X[train], Y[train])
    medians = X[new, :1] + 1 + (X[new, 1:2] > 0)
    assert abs(model.predict(X[new]) / [1, -1000] - medians).mean() < 0.25


def test_counts_take_several_outputs_groups_and_a_validation_set():
    Y = np.random.default_rng(0).poisson(np.column_stack([MEAN, 1000 / MEAN]))
    model = VMSERegressor("fast", loss="poisson", random_state=0)
    model.fit(X[train], Y[train], groups=np.arange(4000) // 9, X_val=X[new], y_val=Y[new])
    ratios = model.predict(X) / np.column_stack([MEAN, 1000 / MEAN])
    assert np.median(abs(ratios - 1), axis=0).max() < 0.15


def test_rare_amounts_keep_their_groups_means_and_a_mistyped_one_does_not_count():
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=30_000)
    y = np.choose(group, [0, rng.gamma(9, 8, 30_000), 1e4 * (rng.random(30_000) < 0.02)])
    wanted = [y[group == k].mean() for k in range(3)]
    y[group.argmax()] = 1e9
    model = VMSERegressor("fast", loss="tweedie", random_state=0).fit(group[:, None], y)
    assert_allclose(model.predict([[0], [1], [2]]), wanted, 0.15, 1)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -2, 3], "'poisson' needs every target to be at least 0.* -2"),
        ({"loss": "gamma"}, [1, 0, 3], "above 0, but y holds 0.*tweedie"),
        ({"loss": "tweedie", "power": 2}, [1, 0, 3], "above 0"),
        ({"loss": "tweedie"}, [0, 0, 0], "y is 0 in every row"),
        ({"loss": "tweedie", "power": 0.5}, [1, 2, 3], "power must lie between 1 and 2"),
        ({"loss": "tweedie", "power": "auto"}, [1, 2, 3], "power must be a finite number"),
        ({"loss": "huber"}, [1, 2, 3], "loss must be one of"),
    ],
)
def test_a_target_outside_the_losses_range_is_refused(options, y, message):
    with pytest.raises(ValueError, match=message):
        VMSERegressor("fast", **options).fit(X[:3], y)


def test_only_rows_with_weight_need_be_in_range():
    model = VMSERegressor("fast", loss="gamma")
    assert_allclose(model.fit(X[:4], [5, 5, 5, 0], [1, 1, 1, 0]).predict(X[:4]), 5, 0.01)
    with pytest.raises(ValueError, match="y_val holds -1"):
        model.fit(X[:3], [1, 2, 3], X_val=X[:2], y_val=[1, -1])
