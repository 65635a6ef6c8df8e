"""`partial_fit`: its error beside one fit, its memory, and its time beside scikit-learn's MLP."""

import argparse
import pickle
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
from accuracy import error_of
from results import write_results
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tables import load_tables
from timing import timed

import vmse

TABLES = ["phoneme", "compactiv", "computers", "grid_stability"]  # All of over 5,000 rows.
TABLES += ["letter", "pen_digits", "cps_wages", "protein"]
N_BATCHES, MLP_PASSES = 10, 10
CALLS = {1: 20, 32: 10, 1000: 2, 20_000: 1}  # For each size of batch.
CONTAINERS = {
    "NumPy": np.asarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "Polars": lambda X: pl.DataFrame(X, orient="row"),
}


def predict(model, X):
    return model.predict_proba(X) if hasattr(model, "classes_") else model.predict(X)


def coverage(model, X, y):
    if hasattr(model, "classes_"):
        return model.predict_set(X, allow_empty=True)[np.arange(len(y)), y].mean()
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def stream_mlp(has_classes, X, y, X_test, batches):
    """Its scales and levels come from all the rows, which favours it."""
    coder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")),
        remainder=StandardScaler(),
        sparse_threshold=0,
    )
    X, X_test = coder.fit_transform(X), coder.transform(X_test)
    model = (MLPClassifier if has_classes else MLPRegressor)(
        hidden_layer_sizes=(128, 64), learning_rate_init=0.003, random_state=0
    )
    mean, deviation = (0, 1) if has_classes else (y.mean(), y.std())
    target = y if has_classes else (y - mean) / deviation
    classes = {"classes": np.unique(y)} if has_classes else {}
    for rows in batches:
        for _ in range(MLP_PASSES):
            model.partial_fit(X[rows], target[rows], **classes)
    return mean + deviation * predict(model, X_test)


def errors(names, effort, n_jobs):
    for table in load_tables(names=names):
        X, X_test, y, y_test = table.split(0)
        kind = vmse.VMSEClassifier if table.has_classes else vmse.VMSERegressor
        whole, model = (kind(effort, n_jobs=n_jobs, random_state=0) for _ in range(2))
        batches = np.array_split(np.arange(len(y)), N_BATCHES)
        classes = [np.unique(y)] if table.has_classes else []
        row = {"table": table.name, "suite": table.suite, "rows": len(y), "seconds": 0}
        row["fit seconds"] = timed(partial(whole.fit, X, y))[1]
        row["fit"] = error_of(predict(whole, X_test), y_test)
        for rows in batches:
            row["seconds"] += timed(partial(model.partial_fit, X.iloc[rows], y[rows], *classes))[1]
            if rows is batches[0]:
                row["first"] = error_of(predict(model, X_test), y_test)
        row["last"] = error_of(predict(model, X_test), y_test)
        row["coverage"] = coverage(model, X_test, y_test)
        row["MLP"] = error_of(stream_mlp(table.has_classes, X, y, X_test, batches), y_test)
        print(row, flush=True)
        yield row


def memory(n_batches):
    model = vmse.VMSERegressor("fast", n_jobs=1, random_state=0)
    for batch in range(1, n_batches + 1):
        X, y = make_friedman1(2000, noise=1.0, random_state=batch)
        if is_measured := batch in (n_batches // 16, n_batches // 4, n_batches):
            tracemalloc.start()
        model.partial_fit(X, y)
        if is_measured:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            yield {"batch": batch, "peak": peak, "pickle": len(pickle.dumps(model))}


def times(calls):
    X, y = make_friedman1(2000 + sum(size * n for size, n in calls.items()), random_state=0)
    for container, convert in CONTAINERS.items():
        models = {"scikit-learn's MLP": MLPRegressor(random_state=0)}
        models["vmse fast"] = vmse.VMSERegressor("fast", n_jobs=1, random_state=0)
        if container == "NumPy":
            models["vmse standard"] = vmse.VMSERegressor(n_jobs=1, random_state=0)
        for name, model in models.items():
            for start in 0, 1000:
                model.partial_fit(convert(X[start : start + 1000]), y[start : start + 1000])
            stop = 2000
            for size, n_calls in calls.items():
                seconds = []
                for _ in range(n_calls):
                    start, stop = stop, stop + size
                    batch = convert(X[start:stop]), y[start:stop]
                    seconds.append(timed(partial(model.partial_fit, *batch))[1])
                yield {"model": name, "X": container, "rows": size, "seconds": np.median(seconds)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["errors", "memory", "times"])
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--effort", default="standard")
    parser.add_argument("--n-jobs", type=int, default=-1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts = {
        "errors": errors(options.tables, options.effort, options.n_jobs),
        "memory": memory(64),
        "times": times(CALLS),
    }
    for part in options.parts:
        write_results(f"updating-{part}", list(parts[part]))


if __name__ == "__main__":
    main()
