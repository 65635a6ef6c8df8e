"""Contributions against exact values and shap, gradients against differences, and `minimize`.

`python bench/explaining.py [part ...]`. Times are CPU seconds on one thread.
"""

import sys
from functools import cache
from itertools import product
from math import comb
from time import process_time
from timeit import repeat
from unittest.mock import patch

import numpy as np
import pandas as pd
import shap
from results import write_results
from scipy.optimize import minimize
from sklearn.datasets import make_friedman1
from tables import SOURCES
from threadpoolctl import threadpool_limits

import vmse
from vmse._inspect import _shapley

NARROW = ["airfoil", "concrete", "insurance", "hpc_jobs", "phoneme", "pima"]
WIDE = ["friedman", "college", "compactiv", "churn", "segment", "vehicle"]
N_BACKGROUND = 100
SHAP_SAMPLES = 4000


@cache
def fit(name, effort):
    """A model and its rows. Text becomes codes, so that shap's arrays need no converting."""
    if name == "friedman":
        X, y = make_friedman1(2000, 20, noise=1.0, random_state=0)
        return vmse.VMSERegressor(effort, n_jobs=1, random_state=0).fit(X, y), X
    has_classes = name in SOURCES["tune", True]
    frame = SOURCES["tune", has_classes][name]().sample(frac=1, random_state=0)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    texts = X.select_dtypes(exclude="number")
    marks = X.columns.isin(texts.columns)
    X = X.assign(**{name: pd.factorize(X[name])[0] for name in texts}).to_numpy(float)
    estimator = vmse.VMSEClassifier if has_classes else vmse.VMSERegressor
    model = estimator(effort, categorical_features=marks, n_jobs=1, random_state=0)
    return model.fit(X, y), X


def predictor(model):
    return getattr(model, "predict_proba", model.predict)


def timed(task, *arguments, **options):
    start = process_time()
    return task(*arguments, **options), process_time() - start


def errors(values, reference):
    """In relative norm: over all the rows, and for the worst."""
    misses, sizes = (
        np.square(a).reshape(len(a), -1).sum(1) for a in (values - reference, reference)
    )
    return np.sqrt(misses.sum() / sizes.sum()), np.sqrt(np.max(misses / sizes))


def exact_values(predict, row, background):
    n = len(row)
    subsets = np.array(list(product([False, True], repeat=n)))
    predictions = predict(np.where(subsets[:, None], row, background).reshape(-1, n))
    worth = predictions.reshape(len(subsets), len(background), *predictions.shape[1:]).mean(axis=1)
    weights = np.array([1 / (n * comb(n - 1, min(size, n - 1))) for size in subsets.sum(axis=1)])
    return [weights[~has] @ (worth[has] - worth[~has]) for has in subsets.T]


def exactness():
    for name in NARROW:
        model, X = fit(name, "standard")
        background, rows = X[:N_BACKGROUND], X[-25:]
        found, seconds = timed(model.explain, rows, background)
        exact = np.array([exact_values(predictor(model), row, background) for row in rows])
        error, worst = errors(found.values, exact)
        yield {
            "table": name, "columns": X.shape[1], "error": error, "worst": worst,
            "seconds": seconds / len(rows),
        }  # fmt: skip


def against_shap():
    for name in WIDE:
        model, X = fit(name, "standard")
        background, rows = X[:N_BACKGROUND], X[-6:]
        # Exact values are out of reach. These coalitions are other ones, and many times as many.
        with patch.multiple(_shapley, TOLERANCE=1e-6, MOST_MIXTURES=2**19):
            reference = model.explain(rows, background[::-1]).values
        found, seconds = timed(model.explain, rows, background)
        error = errors(found.values, reference)[0]
        explainer = shap.KernelExplainer(predictor(model), background)
        np.random.seed(0)  # noqa: NPY002
        options = {"nsamples": SHAP_SAMPLES, "l1_reg": False, "silent": True}
        values, spent = timed(explainer.shap_values, rows, **options)
        yield {
            "table": name, "columns": X.shape[1], "error": error, "seconds": seconds / len(rows),
            "shap_error": errors(values, reference)[0], "shap_seconds": spent / len(rows),
        }  # fmt: skip


def least_time(task, X):
    number = 1 + 200 // len(X)
    return min(repeat(lambda: task(X), timer=process_time, number=number, repeat=5))


def gradient_row(name, kind, model, X):
    predict, rows = predictor(model), X[:200]
    gradient, misses = model.predict_gradient(rows), []
    for j, step in enumerate(np.diag(1e-3 * X.std(axis=0))):
        if step.any() and np.nan_to_num(gradient[..., j]).any():
            differences = (predict(rows + step) - predict(rows - step)) / (2 * step[j])
            size = np.sqrt(np.mean(differences**2))
            misses.append(np.median(np.abs(differences - gradient[..., j])) / size)
    batch = np.resize(X, (5000, X.shape[1]))
    costs = {
        size: least_time(model.predict_gradient, own) / least_time(predict, own)
        for size, own in [("row", X[:1]), ("batch", batch)]
    }
    outputs = predict(rows)[0].size
    return {"table": name, "model": kind, "outputs": outputs, "miss": max(misses), **costs}


def gradients():
    names = ["friedman", "concrete", "churn", "vehicle", "segment"]
    for name, effort in product(names, ["fast", "standard"]):
        yield gradient_row(name, effort, *fit(name, effort))
    X, y = make_friedman1(500, 5, random_state=0)
    yield gradient_row("surrogate", "standard", vmse.VMSERegressor(n_jobs=1).fit(X, y), X)
    yield gradient_row("surrogate", "KernelSmoother", vmse.KernelSmoother().fit(X, y), X)
    X, y = vmse.datasets.load_motorcycle()
    yield gradient_row("motorcycle", "KernelSmoother", vmse.KernelSmoother().fit(X, y), X)


def bowl(noise, seed):
    """How far above the true least value each search ends."""
    rng = np.random.default_rng(seed)
    X, centre = rng.uniform(-1, 1, (500, 5)), rng.uniform(-0.4, 0.4, 5)
    y = np.sum((X - centre) ** 2, axis=1) + noise * rng.normal(size=500)
    model = vmse.VMSERegressor(n_jobs=1, random_state=seed).fit(X, y)
    slopes = {"differences": None, "gradient": lambda x: model.predict_gradient([x])[0]}
    for start, (name, jac) in product(rng.uniform(-1, 1, (3, 5)), slopes.items()):
        for bounds in (None, [(-1, 1)] * 5):
            found = minimize(lambda x: model.predict([x])[0], start, jac=jac, bounds=bounds)
            yield {"noise": noise, "slopes": name, "excess": np.sum((found.x - centre) ** 2)}


def bowls():
    for noise, seed in product([0, 0.01, 0.05], range(10)):
        yield from bowl(noise, seed)


PARTS = {"exactness": exactness, "shap": against_shap, "gradients": gradients, "bowls": bowls}


def main():
    with threadpool_limits(1):
        for name in sys.argv[1:] or PARTS:
            write_results(f"explaining-{name}", list(PARTS[name]()))


if __name__ == "__main__":
    main()
