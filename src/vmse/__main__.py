"""A demonstration on real tables that ship with scikit-learn: `python -m vmse`."""

from time import perf_counter

from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import train_test_split

import vmse


def main() -> None:
    print(f"vmse {vmse.__version__}, CPU level {vmse.simd_level()}")

    X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
    start = perf_counter()
    classifier = vmse.VMSEClassifier(random_state=0).fit(X, y)
    print(f"digits: {len(X)} rows, {X.shape[1]} columns, fitted in {perf_counter() - start:.2f} s")
    print(f"  held-out accuracy {classifier.score(X_new, y_new):.1%}")

    X, X_new, y, y_new = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
    start = perf_counter()
    regressor = vmse.VMSERegressor(random_state=0).fit(X, y)
    print(
        f"diabetes: {len(X)} rows, {X.shape[1]} columns, fitted in {perf_counter() - start:.2f} s"
    )
    low, high = regressor.predict_interval(X_new, coverage=0.9).T
    covered = ((low <= y_new) & (y_new <= high)).mean()
    print(f"  held-out R2 {regressor.score(X_new, y_new):.3f}; 90% intervals cover {covered:.1%}")


if __name__ == "__main__":
    main()
