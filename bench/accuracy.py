"""Error, fit time, prediction time and coverage on real tables, side by side on one thread."""

import argparse
import warnings
from time import perf_counter
from timeit import repeat

import numpy as np
from functions import FUNCTIONS, sample
from mapie.regression import CrossConformalRegressor
from results import write_results
from rivals import ABLATIONS, MODELS, make_lightgbm, make_vmse, one_hot, text_columns
from tables import load_tables
from threadpoolctl import threadpool_limits

COVERAGE = 0.9


def timed(task):
    start = perf_counter()
    return task(), perf_counter() - start


def error_of(predictions, y):
    """RMSE, or the root of the Brier score."""
    if predictions.ndim == 1:
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
    return float(np.sqrt(np.mean(((predictions - np.eye(predictions.shape[1])[y]) ** 2).sum(1))))


def interval_figures(bounds, y):
    low, high = bounds.reshape(len(y), 2).T
    return {"coverage": np.mean((low <= y) & (y <= high)), "width": np.mean(high - low)}


def measure(name, entry, table, seed):
    X, X_test, y, y_test = table.split(seed, entry.prepare(table.X))
    model = entry.make(table.has_classes, X, seed)
    figures = {"fit": timed(lambda: model.fit(X, y))[1]}
    predict = model.predict_proba if table.has_classes else model.predict
    figures["error"] = error_of(predict(X_test), y_test)
    if name in ("vmse standard", "LightGBM"):
        row = X_test.iloc[:1]
        figures["batch"] = min(repeat(lambda: predict(X_test), number=1, repeat=5))
        figures["row"] = min(repeat(lambda: predict(row), number=20, repeat=5)) / 20
    if name.startswith("vmse") and table.has_classes:
        sets = model.predict_set(X_test, COVERAGE)
        figures |= {
            "coverage": sets[np.arange(len(sets)), y_test].mean(),
            "width": sets.sum(1).mean(),
        }
    elif name.startswith("vmse"):
        bounds, figures["intervals"] = timed(lambda: model.predict_interval(X_test, COVERAGE))
        figures |= interval_figures(bounds, y_test)
    return figures


def measure_mapie(table, seed):
    X, X_test, y, y_test = table.split(seed, one_hot(table.X))
    model = CrossConformalRegressor(make_lightgbm(False, X, seed), COVERAGE, random_state=seed)
    fit_time = timed(lambda: model.fit_conformalize(X, y))[1]
    (middle, bounds), seconds = timed(lambda: model.predict_interval(X_test))
    figures = {"fit": fit_time, "error": error_of(middle, y_test), "intervals": seconds}
    return figures | interval_figures(bounds, y_test)


def count_splits(table):
    """More where few rows are held out, and so each split is noisy."""
    return 5 if len(table.X) < 500 else 2 if len(table.X) <= 10_000 else 1


def measure_tables(tables, entries):
    for table in tables:
        about = {"table": table.name, "suite": table.suite, "classes": table.has_classes}
        about |= {"rows": len(table.X), "columns": table.X.shape[1]}
        for seed in range(count_splits(table)):
            done = {}
            for name, entry in entries.items():
                if name.endswith("native categories") and not text_columns(table.X):
                    done[name] = done["CatBoost"]  # The very same fit.
                elif name not in ABLATIONS or table.suite == "tune":
                    done[name] = measure(name, entry, table, seed)
            if "LightGBM" in done and not table.has_classes:
                done["MAPIE"] = measure_mapie(table, seed)
            yield from ({**about, "split": seed, "model": k, **v} for k, v in done.items())
        print(table.name, flush=True)


def measure_surrogates(n_seeds):
    entries = {name: MODELS[name] for name in ("vmse standard", "CatBoost")}
    for function in FUNCTIONS:
        for seed in range(n_seeds):
            # Seeds that played no part in choosing the defaults.
            X, y = sample(function, 2000, 1000 + seed)
            X_test, y_test = sample(function, 5000, 2000 + seed)
            models = {name: entry.make(False, X, seed) for name, entry in entries.items()}
            for name, model in {**models, "nu=0": make_vmse(False, X, seed, nu=0)}.items():
                errors = (model.fit(X, y).predict(X_test) - y_test) / y_test.std()
                yield {
                    "function": function.__name__, "seed": seed, "model": name,
                    "rmse": np.sqrt(np.mean(errors**2)), "max": np.abs(errors).max(),
                    "vse": np.var(errors**2), "nu": getattr(model, "nu_", 0),
                }  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tables", "surrogates"])
    parser.add_argument("--credit", help="a copy of crx.data; without it, OpenML is asked")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        if options.part == "tables":
            rows = measure_tables(load_tables(options.credit), MODELS | ABLATIONS)
        else:
            rows = measure_surrogates(n_seeds=3)
        write_results(options.part, list(rows))


if __name__ == "__main__":
    main()
