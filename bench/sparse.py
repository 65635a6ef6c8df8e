"""Fits on 20,000 rows of 50,000 sparse columns, against logistic regression.

`python bench/sparse.py`. Times are CPU seconds on one thread.
"""

import argparse
from time import process_time

import numpy as np
from results import write_results
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sparse_tables import TABLES
from threadpoolctl import threadpool_limits

import vmse


def measure(name, n_rows):
    X, y = TABLES[name](np.random.default_rng(0), 2 * n_rows)
    (X, X_test), (y, y_test) = (X[:n_rows], X[n_rows:]), np.split(y, 2)
    models = {
        "vmse fast": [vmse.VMSEClassifier("fast", n_jobs=1, random_state=0)],
        "vmse standard": [vmse.VMSEClassifier(n_jobs=1, random_state=0)],
        "Logistic regression": [LogisticRegression(max_iter=1000)],
        "Its best C": [LogisticRegression(C=C, max_iter=1000) for C in (0.01, 0.03, 0.1, 0.3, 3)],
    }
    best = 0.0
    for label, candidates in models.items():
        start = process_time()
        fitted = [model.fit(X, y) for model in candidates]
        seconds = process_time() - start
        auc = max(roc_auc_score(y_test, model.predict_proba(X_test)[:, 1]) for model in fitted)
        if not label.startswith("vmse"):
            auc = best = max(auc, best)
        print(f"{name}, {label}: AUC {auc:.3f} in {seconds:.2f} s", flush=True)
        yield {"table": name, "model": label, "auc": auc, "fit": seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--rows", type=int, default=20_000)
    given = parser.parse_args()
    with threadpool_limits(1):
        write_results("sparse", [row for name in given.tables for row in measure(name, given.rows)])
