"""Errors and intervals on the last fifth of tables in time order, against LightGBM.

The folder has a gzipped CSV file for each table, with a timestamp in `when`, and `target` last.
docs/forecasting.md says where the data comes from.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from folders import read_table
from results import write_results
from rivals import make_lightgbm, make_vmse
from threadpoolctl import threadpool_limits

COVERAGE, TRAINED = 0.9, 0.8


def with_calendar(X, keeps_time):
    when = X.when.dt
    X = X.assign(hour=when.hour + when.minute / 60, weekday=when.weekday, day=when.dayofyear)
    return X.assign(when=X.when.astype("int64")) if keeps_time else X.drop(columns="when")


def by_lightgbm(X, y, n_trained):
    """Its band is a quantile of the errors that an earlier fit made on the latest training rows."""

    def forecast(start, stop):
        return make_lightgbm(False, X, 0).fit(X[:start], y[:start]).predict(X[start:stop])

    cut, predictions = int(TRAINED * n_trained), forecast(n_trained, None)
    reach = np.quantile(abs(y[cut:n_trained] - forecast(cut, n_trained)), COVERAGE)
    return predictions, predictions - reach, predictions + reach


def forecasts(X, y, n_trained):
    for effort in "fast", "standard":
        model = make_vmse(False, X, 0, effort=effort).fit(X[:n_trained], y[:n_trained])
        later = X[n_trained:]
        yield f"vmse {effort}", (model.predict(later), *model.predict_interval(later, COVERAGE).T)
    for name, keeps_time in ("LightGBM", False), ("LightGBM with the timestamp", True):
        yield name, by_lightgbm(with_calendar(X, keeps_time), y, n_trained)


def measure(path):
    X, y = read_table(path, parse_dates=["when"])
    n_trained = int(TRAINED * len(y))
    truth = y[n_trained:]
    for name, (predictions, low, high) in forecasts(X, y, n_trained):
        misses = abs(truth - truth.clip(low, high))
        yield {
            "table": path.name.partition(".")[0],
            "rows": len(y),
            "days": (X.when.iloc[n_trained] - X.when.iloc[0]) // pd.Timedelta(days=1),
            "model": name,
            "rmse": np.sqrt(np.mean((predictions - truth) ** 2)),
            "coverage": np.mean(misses == 0),
            "score": np.mean(high - low + 2 / (1 - COVERAGE) * misses),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    paths = sorted(parser.parse_args().folder.glob("*.csv.gz"))
    with threadpool_limits(1):
        write_results("series", [row for path in paths for row in measure(path)])


if __name__ == "__main__":
    main()
