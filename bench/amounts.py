"""Held-out deviance on tables of counts and costs, against GLMs and LightGBM with small trees.

The folder has a gzipped CSV file for each table, with the columns `target` and `weight`.
docs/counts-and-costs.md says where the data comes from.
"""

import argparse
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from folders import read_table
from results import write_results
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

import vmse

LOSSES = {
    "car_frequency": "poisson",
    "car_severity": "gamma",
    "doctor_visits": "poisson",
    "motorcycle_premium": "tweedie",
}
POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}
N_SPLITS = 3
FEW_VALUES = 10


def design(X, with_levels):
    """One-hot categories and standardised numbers. A number with few values may count as levels."""
    if with_levels:
        X = X.astype({name: "category" for name in X if X[name].nunique() < FEW_VALUES})
    numbers = X.select_dtypes("number")
    return pd.get_dummies(X.assign(**(numbers - numbers.mean()) / numbers.std()), dtype=float)


def models(loss, X, mean, seed):
    """Each with its own form of X. The report takes the better of the two forms of each peer."""
    power = POWERS[loss]
    for effort in "fast", "standard":
        yield (
            f"vmse {effort}",
            vmse.VMSERegressor(effort, loss=loss, n_jobs=1, random_state=seed),
            X,
        )
    for form, alpha in ("numbers", 1e-4), ("levels", 1e-3 * mean ** (2 - power)):
        glm = TweedieRegressor(power=power, link="log", alpha=alpha, solver="newton-cholesky")
        yield f"GLM, {form}", glm, design(X, form == "levels")
    for n_leaves, rate, n_trees in (4, 0.05, 150), (8, 0.03, 100):
        trees = lightgbm.LGBMRegressor(
            objective=loss, num_leaves=n_leaves, learning_rate=rate, n_estimators=n_trees,
            min_child_samples=100, n_jobs=1, verbose=-1,
        )  # fmt: skip
        yield f"LightGBM, {n_leaves} leaves", trees, X


def measure(folder, name, loss):
    X, y = read_table(folder / f"{name}.csv.gz")
    weights = X.pop("weight").to_numpy()
    for seed in range(N_SPLITS):
        train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=seed)
        mean = np.average(y[train], weights=weights[train])
        found = {"The mean": np.full(len(y), mean)}
        for label, model, own in models(loss, X, mean, seed):
            model.fit(own.iloc[train], y[train], sample_weight=weights[train])
            found[label] = model.predict(own)
        for label, predictions in found.items():
            deviance = mean_tweedie_deviance(
                y[test], predictions[test], sample_weight=weights[test], power=POWERS[loss]
            )
            total = np.average(predictions[train], weights=weights[train]) / mean
            about = {"table": name, "loss": loss, "rows": len(y), "split": seed, "model": label}
            yield about | {"deviance": deviance, "total": total}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    with threadpool_limits(1):
        rows = [row for name, loss in LOSSES.items() for row in measure(folder, name, loss)]
    write_results("amounts", rows, "%.7g")


if __name__ == "__main__":
    main()
