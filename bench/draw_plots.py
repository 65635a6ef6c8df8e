"""Draws the pictures of `vmse.plot` for the manual."""

from pages import IMAGES
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

import vmse


def main():
    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    classifier = vmse.VMSEClassifier(random_state=0).fit(X, y)
    pictures = {"learning-curves": vmse.plot.learning_curves(classifier)}
    pictures["score-by-members"] = vmse.plot.score_by_members(classifier, X_new, y_new)
    X, X_new, y, y_new = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    regressor = vmse.VMSERegressor(random_state=0).fit(X, y)
    pictures["intervals"] = vmse.plot.intervals(regressor, X_new, y_new)
    pictures["calibration"] = vmse.plot.calibration(regressor, X_new, y_new)
    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    regressor = vmse.VMSERegressor(random_state=0).fit(X, y)
    pictures["contributions"] = vmse.plot.contributions(regressor.explain(X[:1]))
    pictures["importances"] = vmse.plot.importances(regressor)
    X, y = vmse.datasets.load_motorcycle()
    pictures["smoother"] = vmse.plot.smoother(vmse.KernelSmoother().fit(X, y), X, y)
    regressor = vmse.VMSERegressor(random_state=0).fit(X, y)
    pictures["quantiles"] = vmse.plot.quantiles(regressor, X, y, column=0)
    pictures["quantiles"].set(xlabel="Milliseconds", ylabel="g")
    for name, ax in pictures.items():
        ax.figure.savefig(IMAGES / f"plot-{name}.png", dpi=90)


if __name__ == "__main__":
    main()
