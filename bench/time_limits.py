"""How closely a fit keeps to `max_time`, on tables of many shapes, and what the limit costs."""

import argparse
from functools import partial

import numpy as np
import pandas as pd
from results import write_results
from timing import timed

import vmse

N_TEST = 5000
# Rows, numeric columns, text columns, and the kind of target.
TABLES = {
    "a million rows": (1_000_000, 17, 3, "number"),
    "a million rows of text": (1_000_000, 4, 12, "2 classes"),
    "a million dated rows": (1_000_000, 5, 1, "dated"),
    "100,000 rows": (100_000, 17, 3, "2 classes"),
    "10,000 rows": (10_000, 10, 2, "number"),
    "10,000 dated rows": (10_000, 5, 1, "dated"),
    "2,000 exact points": (2000, 5, 0, "exact"),
    "1,000 columns": (20_000, 1000, 0, "number"),
    "100 classes": (50_000, 20, 0, "100 classes"),
    "20 outputs": (50_000, 20, 0, "outputs"),
    "skewed costs": (200_000, 10, 2, "skewed"),
}


def make(n_rows, n_numbers, n_texts, kind):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows + N_TEST, n_numbers))
    X, noise = pd.DataFrame(x).add_prefix("x"), rng.normal(size=len(x))
    y = np.sin(2 * x[:, 0]) * x[:, 1] + x[:, 2] ** 2 + np.abs(x[:, 3])
    words = np.array([f"level {k}" for k in range(40)], object)
    for column in range(n_texts):
        codes = rng.integers(len(words), size=len(x))
        X[f"text{column}"], y = words[codes], y + 0.3 * rng.normal(size=len(words))[codes]
    if kind == "dated":
        X["when"] = pd.date_range("2020", "2023", len(x))
        y = y + np.sin(X.when.dt.hour.to_numpy() / 4) + np.linspace(0, 2, len(x))
    if kind == "outputs":
        y = y[:, None] * rng.normal(size=20) + np.tanh(x)
        return X, y + rng.normal(size=y.shape) * np.geomspace(0.01, 3, 20)
    if kind == "skewed":
        return X, np.exp(np.tanh(y / 3) + 1.5 * noise)
    y = y if kind == "exact" else y + noise / 2
    if kind.endswith("classes"):
        labels = pd.qcut(y, int(kind.split()[0]), labels=False)
        return X, np.array([f"class {k}" for k in range(100)], object)[labels]
    return X, y


def measure(name, effort, limits, n_jobs):
    X, y = make(*TABLES[name])
    kind = vmse.VMSEClassifier if y.dtype == object else vmse.VMSERegressor
    for limit in limits:
        model = kind(effort, max_time=limit, n_jobs=n_jobs, random_state=0)
        seconds = timed(partial(model.fit, X[:-N_TEST], y[:-N_TEST]))[1]
        row = {"table": name, "effort": effort, "limit": limit, "fit": seconds}
        row["score"] = model.score(X[-N_TEST:], y[-N_TEST:])
        row["used"] = np.isfinite(model.oob_prediction_).mean()
        print(*(f"{v:.3f}" if isinstance(v, float) else v for v in row.values()), flush=True)
        yield row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--efforts", nargs="+", default=["standard"])
    parser.add_argument("--limits", nargs="+", type=float, default=[2, 8])
    parser.add_argument("--n-jobs", type=int, default=1)
    given = parser.parse_args()
    rows = [
        row
        for name in given.tables
        for effort in given.efforts
        for row in measure(name, effort, given.limits, given.n_jobs)
    ]
    write_results("time-limits", pd.DataFrame(rows))
