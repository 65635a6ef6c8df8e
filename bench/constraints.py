"""Monotone constraints against LightGBM's, and what importances cost and find.

`python bench/constraints.py`. Times are CPU seconds on one thread.
"""

import cProfile
import pstats
from itertools import product

import numpy as np
import pandas as pd
from numpy import exp, sin, tanh
from results import write_results
from rivals import make_lightgbm, make_vmse
from scipy.special import expit
from tables import load_tables
from threadpoolctl import threadpool_limits

# Directions that anyone who knows the subject would accept.
KNOWN = {
    "computers": {"speed": 1, "hd": 1, "ram": 1, "screen": 1, "trend": -1},
    "concrete": {"cement": 1, "age": 1, "water": -1},
    "saratoga": {"livingArea": 1, "landValue": 1, "bathrooms": 1},
    "college": {"Accept": 1, "Enroll": 1},
    "credit_scoring": {"Seniority": 1, "Income": 1, "Assets": 1, "Amount": -1},
    "churn": {"number_customer_service_calls": 1},
}
# Each rises with a and falls with b. Three further columns are noise.
FUNCTIONS = {
    "smooth": lambda a, b, c: exp(a) * (1.5 + sin(4 * c)) - b**3,
    "steps": lambda a, b, c: np.floor(2.5 * a) / 2 - (b > 0.3) * (1 + (c > 0)),
    "saturating": lambda a, b, c: tanh(6 * (a - c)) + np.minimum(a, -b) + np.abs(c),
}


def cases():
    """A name, whether y has classes, the constraints, and X_train, X_test, y_train, y_test."""
    for table in load_tables(suites=["tune"], names=KNOWN):
        for seed in range(3):
            yield table.name, table.has_classes, KNOWN[table.name], table.split(seed)
    for (name, function), n, has_classes in product(FUNCTIONS.items(), (500, 10_000), (0, 1)):
        rng = np.random.default_rng(n)
        X = pd.DataFrame(rng.uniform(-1, 1, (n + 5000, 6)), columns=list("abcdef"))
        truth = function(X.a, X.b, X.c).to_numpy()
        truth = (truth - truth.mean()) / truth.std()
        y = truth + 0.3 * rng.normal(size=len(X))
        if has_classes:
            y = (rng.random(len(X)) < expit(3 * truth)).astype(int)
        yield name, has_classes, {"a": 1, "b": -1}, (X[:n], X[n:], y[:n], y[n:])


def constrained():
    for name, has_classes, signs, (X, X_test, y, y_test) in cases():
        listed = [signs.get(column, 0) for column in X]
        models = {
            "vmse fast": make_vmse(has_classes, X, 0, effort="fast", monotonic_cst=signs),
            "vmse standard": make_vmse(has_classes, X, 0, monotonic_cst=signs),
            "vmse standard, free": make_vmse(has_classes, X, 0),
            "LightGBM": make_lightgbm(has_classes, X, 0).set_params(
                monotone_constraints=listed, monotone_constraints_method="advanced"
            ),
        }
        for label, model in models.items():
            model.fit(X, y)
            found = model.predict_proba(X_test)[:, 1] if has_classes else model.predict(X_test)
            yield {"table": name, "model": label, "error": np.mean((found - y_test) ** 2) ** 0.5}


def importances():
    """Five columns matter: one alone, and the others only in pairs."""
    shapes = [(500, 10), (3000, 30), (20_000, 10), (20_000, 100)]
    for effort, (n_rows, n_columns) in product(["fast", "standard"], shapes):
        rng = np.random.default_rng(n_rows)
        X = rng.normal(size=(n_rows, n_columns))
        y = X[:, 0] + X[:, 1] * X[:, 2] + np.sign(X[:, 3] * X[:, 4]) + rng.normal(size=n_rows) / 2
        with cProfile.Profile() as profile:
            shares = make_vmse(False, X, 0, effort=effort).fit(X, y).feature_importances_
        stats = pstats.Stats(profile)
        spent = max(row[3] for key, row in stats.stats.items() if key[2] == "importances")
        yield {
            "effort": effort, "rows": n_rows, "columns": n_columns,
            "true first": int((np.argsort(-shares)[:5] < 5).sum()),
            "noise": shares[5:].max(), "time": spent / stats.total_tt,
        }  # fmt: skip


if __name__ == "__main__":
    with threadpool_limits(1):
        write_results("constraints", list(constrained()))
        write_results("importances", list(importances()))
