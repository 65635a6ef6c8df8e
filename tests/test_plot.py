import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibrationDisplay, calibration_curve
from sklearn.inspection import PartialDependenceDisplay, permutation_importance

import vmse

plt.switch_backend("agg")
rng = np.random.default_rng(0)
X = pd.DataFrame({"x": rng.uniform(-1, 1, 300), "kind": rng.choice(["a", "b"], 300)})
y = 2 * X.x + 0.3 * rng.normal(size=300)
labels = np.where(y > 0, "up", "down")


@pytest.fixture
def ax():
    figure, ax = plt.subplots()
    yield ax
    figure.canvas.draw()
    plt.close("all")


@pytest.fixture(scope="module")
def regressor():
    return vmse.VMSERegressor(random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def classifier():
    return vmse.VMSEClassifier("fast", random_state=0).fit(X, labels)


def test_learning_curves_show_the_recorded_losses(ax, regressor):
    assert vmse.plot.learning_curves(regressor, ax) is ax
    for line, recipe in zip(ax.get_legend_handles_labels()[0], regressor.recipes_, strict=True):
        assert_array_equal(np.unique(line.get_ydata()), np.unique(recipe.oob_loss))
    bag = vmse.train_bag(X[["x"]], 1 * (y > 0), max_epochs=9)
    assert_allclose(vmse.plot.learning_curves(bag).lines[0].get_ydata(), bag.mse.mean(axis=0))


def test_the_score_of_all_members_is_the_models(ax, regressor, classifier):
    vmse.plot.score_by_members(regressor, X, y, ax)
    vmse.plot.score_by_members(classifier, X, labels, ax)
    assert len(ax.lines[0].get_ydata()) == regressor.n_estimators_
    assert ax.lines[0].get_ydata()[-1] == pytest.approx(regressor.score(X, y))
    assert ax.lines[1].get_ydata()[-1] == classifier.score(X, labels)


def test_error_distributions_are_labelled_with_their_moments(ax, regressor, classifier):
    vmse.plot.error_distribution({"_cost $^$": regressor}, X, y, ax)
    mse = np.mean((y - regressor.predict(X)) ** 2)
    assert ax.get_legend().texts[0].get_text().startswith(rf"_cost \$^\$: MSE {mse:.3g}")
    other = vmse.plot.error_distribution({"classes": classifier}, X, labels)
    mse = np.mean((classifier.predict_proba(X)[:, 1] - (y > 0)) ** 2)
    assert f"MSE {mse:.3g}" in other.get_legend().texts[0].get_text()


def test_intervals_mark_the_rows_outside(ax, regressor):
    vmse.plot.intervals(regressor, X, y, 0.8, ax)
    low, high = regressor.predict_interval(X, 0.8).T
    assert_array_equal(ax.lines[0].get_ydata(), np.sort(regressor.predict(X)))
    assert len(ax.collections[-1].get_offsets()) == ((y < low) | (y > high)).sum()
    with pytest.raises(ValueError, match="y has shape"):
        vmse.plot.intervals(regressor, X, y[:5])


def test_quantile_bands_are_drawn_along_a_column_or_the_prediction(ax, regressor):
    vmse.plot.quantiles(regressor, X, y, "x", [0.5, 0.9], ax)
    wanted = regressor.predict_quantiles(X.sort_values("x"), [0.05, 0.5, 0.75])
    assert_array_equal(ax.lines[0].get_data(), [np.sort(X.x), wanted[:, 1]])
    wide, narrow = (band.get_paths()[0].vertices[:, 1] for band in ax.collections[:2])
    assert_allclose([wide.min(), narrow.max()], [wanted[:, 0].min(), wanted[:, 2].max()])
    assert len(vmse.plot.quantiles(regressor, X).lines[0].get_xdata()) == 300
    with pytest.raises(ValueError, match="holds categories"):
        vmse.plot.quantiles(regressor, X, column="kind")
    days = pd.DataFrame({"day": pd.date_range("2024-03-01", periods=300, tz="Asia/Tokyo")})
    model = vmse.VMSERegressor("fast").fit(days[:200], y[:200])
    line = vmse.plot.quantiles(model, days[::-1], column="day").lines[0]
    assert line.get_xdata()[0] == days.day[0].to_datetime64()


def test_calibration_sets_what_happened_against_what_was_said(ax, regressor, classifier):
    levels, shares = vmse.plot.calibration(regressor, X, y, ax=ax).lines[0].get_data()
    assert_allclose(
        shares, (y.to_numpy()[:, None] <= regressor.predict_quantiles(X, levels)).mean(0)
    )
    said, happened = vmse.plot.calibration(classifier, X, labels).lines[0].get_data()
    wanted = calibration_curve(
        labels == "up", classifier.predict_proba(X)[:, 1], n_bins=10, strategy="quantile"
    )
    assert_allclose([happened, said], wanted)
    tenths = (y.rank() // 31).astype(int)
    many = vmse.plot.calibration(vmse.VMSEClassifier("fast").fit(X, tenths), X, tenths, X.x > 0)
    assert many.lines[0].get_label() == "The predicted class"


def test_a_smoother_is_drawn_with_its_band(ax):
    model = vmse.KernelSmoother().fit(X[["x"]], y)
    vmse.plot.smoother(model, X[["x"]], y, ax=ax)
    grid, curve = ax.lines[0].get_data()
    wanted, std = model.predict(pd.DataFrame({"x": grid}), return_std=True)
    assert_allclose(curve, wanted)
    band = ax.collections[-1].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx((wanted + 1.96 * std).max(), abs=1e-4)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_smoother_of_dates_is_drawn_against_dates(ax, zone):
    days = pd.DataFrame({"day": pd.date_range("2024-03-01", periods=300, tz=zone, unit="s")})
    vmse.plot.smoother(vmse.KernelSmoother(pd.Timedelta("7D"), 1).fit(days, y), days, y, ax=ax)
    assert ax.lines[0].get_xdata()[0] == days.day[0].to_datetime64()
    assert ax.lines[0].get_label() == "σ = 7 days, λ = 1"
    ax.figure.canvas.draw()
    assert "Jun" in [label.get_text() for label in ax.get_xticklabels()]


def test_a_smoother_of_durations_is_drawn_in_a_unit_that_suits_them(ax):
    waits = pd.DataFrame({"wait": pd.to_timedelta(np.arange(300), unit="min")})
    vmse.plot.smoother(vmse.KernelSmoother().fit(waits, y), waits, ax=ax)
    assert ax.get_xlabel() == "wait (hours)"
    assert ax.lines[0].get_xdata()[-1] == pytest.approx(299 / 60)


def test_scikit_learns_inspection_tools_work(ax, regressor, classifier):
    for model, target in (regressor, y), (classifier, labels):
        importance = permutation_importance(model, X, target, random_state=0).importances_mean
        assert importance[0] > 0.3 > 10 * abs(importance[1])
    display = PartialDependenceDisplay.from_estimator(
        regressor, X, ["x", "kind"], categorical_features=["kind"], grid_resolution=9, ax=ax
    )
    slope = display.pd_results[0]
    assert_allclose(slope.average[0], 2 * slope.grid_values[0], atol=0.2)
    curve = CalibrationDisplay.from_estimator(classifier, X, labels, n_bins=2, pos_label="up")
    assert_allclose(curve.prob_true, curve.prob_pred, atol=0.05)
