"""Pinball loss, and the coverage of intervals and sets, on the benchmark's tables."""

import argparse
import warnings
from time import process_time
from timeit import repeat

import numpy as np
from accuracy import count_splits, describe
from mapie.regression import CrossConformalRegressor
from results import write_results
from rivals import make_lightgbm, make_vmse, one_hot
from tables import load_tables
from threadpoolctl import threadpool_limits

COVERAGE = 0.9
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
EFFORTS = ["fast", "standard"]


def interval_figures(low, high, y):
    return {"below": np.mean(y < low), "above": np.mean(y > high), "width": np.mean(high - low)}


def quantile_figures(found, y):
    errors = y[:, None] - found
    pinball = np.maximum(LEVELS * errors, (LEVELS - 1) * errors).mean()
    return {"pinball": pinball} | interval_figures(found[:, 0], found[:, -1], y)


def seconds(task, *arguments):
    return min(repeat(lambda: task(*arguments), timer=process_time, number=3, repeat=5))


def measure_quantiles(table, seed):
    X, X_test, y, y_test = table.split(seed)
    for effort in EFFORTS:
        model = make_vmse(False, X, seed, effort=effort).fit(X, y)
        cost = seconds(model.predict_quantiles, X_test, LEVELS) / seconds(model.predict, X_test)
        found = model.predict_quantiles(X_test, LEVELS)
        yield f"vmse {effort}", quantile_figures(found, y_test) | {"cost": cost}
    trees = [
        make_lightgbm(False, X, seed).set_params(objective="quantile", alpha=a) for a in LEVELS
    ]
    found = np.sort(np.transpose([model.fit(X, y).predict(X_test) for model in trees]))
    yield "Quantile LightGBM", quantile_figures(found, y_test)
    X, X_test, y, y_test = table.split(seed, one_hot(table.X))
    mapie = CrossConformalRegressor(make_lightgbm(False, X, seed), COVERAGE, random_state=seed)
    bounds = mapie.fit_conformalize(X, y).predict_interval(X_test)[1]
    yield "MAPIE", interval_figures(*bounds.reshape(-1, 2).T, y_test)


def measure_sets(table, seed):
    X, X_test, y, y_test = table.split(seed)
    is_rarest = y_test == np.bincount(y).argmin()
    for effort in EFFORTS:
        model = make_vmse(True, X, seed, effort=effort).fit(X, y)
        for label, is_plain in ("", False), (", over all rows and may be empty", True):
            sets = model.predict_set(X_test, COVERAGE, allow_empty=is_plain, per_class=not is_plain)
            hits = sets[np.arange(len(sets)), y_test]
            figures = {"coverage": hits.mean(), "rarest": hits[is_rarest].mean()}
            yield f"vmse {effort}{label}", figures | {"size": sets.sum(axis=1).mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["quantiles", "sets"])
    parser.add_argument("--credit", help="a copy of crx.data; without it, OpenML is asked")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    has_classes = options.part == "sets"
    measure = measure_sets if has_classes else measure_quantiles
    with threadpool_limits(1):
        rows = [
            {**describe(table), "split": seed, "model": name, **figures}
            for table in load_tables(options.credit)
            if table.has_classes == has_classes
            for seed in range(count_splits(table))
            for name, figures in measure(table, seed)
        ]
    write_results(options.part, rows)


if __name__ == "__main__":
    main()
