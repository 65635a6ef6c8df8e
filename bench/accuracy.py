"""Error, fit time and prediction time on real tables, side by side on one thread."""

import argparse
import warnings

import numpy as np
from ablations import ABLATIONS, fit_ablated
from functions import FUNCTIONS, sample
from results import write_results
from rivals import MODELS, SURROGATES
from tables import load_tables
from threadpoolctl import threadpool_limits
from timing import fit_and_predict

SURROGATE_SEEDS = {50: 2, 200: 2, 1000: 1}  # For each number of points.


def error_of(predictions, y):
    """RMSE, or the root of the Brier score."""
    if predictions.ndim == 1:
        return float(np.sqrt(np.mean((predictions - y) ** 2)))
    return float(np.sqrt(np.mean(((predictions - np.eye(predictions.shape[1])[y]) ** 2).sum(1))))


def measure(name, entry, table, seed):
    X, X_test, y, y_test = table.split(seed, entry.prepare(table.X))
    model = entry.make(table.has_classes, X, seed)
    predictions, figures = fit_and_predict(name, model, table.has_classes, X, y, X_test)
    figures["error"] = error_of(predictions, y_test)
    return figures


def count_splits(table):
    """More where few rows are held out, and so each split is noisy."""
    return 5 if len(table.X) < 500 else 2 if len(table.X) <= 10_000 else 1


def describe(table):
    about = {"table": table.name, "suite": table.suite, "classes": table.has_classes}
    return about | {"rows": len(table.X), "columns": table.X.shape[1]}


def measure_models(table):
    for seed in range(count_splits(table)):
        # Thorough would take longer than all the rest together.
        names = [name for name in MODELS if name != "vmse thorough"]
        done = {name: measure(name, MODELS[name], table, seed) for name in names}
        yield from ({**describe(table), "split": seed, "model": k, **v} for k, v in done.items())


def measure_ablations(table):
    for seed in range(2 if len(table.X) < 2000 else 1):
        X, X_test, y, y_test = table.split(seed)
        for name in ABLATIONS:
            model = fit_ablated(name, table.has_classes, X, y, seed)
            predict = model.predict_proba if table.has_classes else model.predict
            error = error_of(predict(X_test), y_test)
            yield {**describe(table), "split": seed, "model": name, "error": error}


def measure_surrogates(function):
    for n_points, n_seeds in SURROGATE_SEEDS.items():
        for seed in range(n_seeds):
            # Seeds that played no part in choosing the defaults.
            X, y = sample(function, n_points, 1000 + seed)
            X_test, y_test = sample(function, 5000, 2000 + seed)
            for name, make in SURROGATES.items():
                model = make(False, X, seed).fit(X, y)
                errors = (model.predict(X_test) - y_test) / y_test.std()
                yield {
                    "function": function.__name__, "points": n_points, "seed": seed, "model": name,
                    "rmse": np.sqrt(np.mean(errors**2)),
                    "max": np.abs(errors).max(), "nu": getattr(model, "nu_", 0),
                }  # fmt: skip


def steps(part, credit):
    """The name of each table or function, with its measurements still to be made."""
    if part == "surrogates":
        return ((function.__name__, measure_surrogates(function)) for function in FUNCTIONS)
    if part == "ablations":
        return ((table.name, measure_ablations(table)) for table in load_tables(credit, ["tune"]))
    return ((table.name, measure_models(table)) for table in load_tables(credit))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["tables", "ablations", "surrogates"])
    parser.add_argument("--credit", help="a copy of crx.data; without it, OpenML is asked")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = []
    with threadpool_limits(1):
        for name, measurements in steps(options.part, options.credit):
            print(name, flush=True)
            rows += measurements
            write_results(options.part, rows)


if __name__ == "__main__":
    main()
