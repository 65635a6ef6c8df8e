"""Wall-clock times of fits and predictions."""

from time import perf_counter
from timeit import repeat

PREDICTION_TIMED = ("vmse standard", "LightGBM")


def timed(task):
    start = perf_counter()
    return task(), perf_counter() - start


def fit_and_predict(name, model, has_classes, X, y, X_test):
    """The held-out predictions or probabilities, and the times in seconds."""
    times = {"fit": timed(lambda: model.fit(X, y))[1]}
    predict = model.predict_proba if has_classes else model.predict
    predictions = predict(X_test)
    if name in PREDICTION_TIMED:
        row = X_test.iloc[:1]
        times["batch"] = min(repeat(lambda: predict(X_test), number=1, repeat=3))
        times["row"] = min(repeat(lambda: predict(row), number=10, repeat=3)) / 10
    return predictions, times
