"""The robust smoother's error and time beside statsmodels' lowess, with 3% spikes.

`python bench/robust.py [draws]`. Times are CPU seconds on one thread.
"""

import sys
from itertools import product
from time import process_time
from timeit import repeat

import numpy as np
import pandas as pd
import polars as pl
from results import write_results
from statsmodels.nonparametric.smoothers_lowess import lowess
from threadpoolctl import threadpool_limits

from vmse import KernelSmoother

CURVES = {
    "Smooth": lambda x: np.cos(5 * x) + x,
    "Wiggly": lambda x: np.sin(20 * x) * (1 + x) / 2,
    "Peaked": lambda x: 2 / (1 + ((x - 0.4) / 0.06) ** 2),
    "Kinked": lambda x: 4 * np.maximum(x - 0.45, 0) - x,
    "Nearly straight": lambda x: 1.5 * x + 0.1 * np.sin(3 * x),
}
DRAWS = {50: 24, 300: 12, 3000: 6, 100_000: 1}  # By the number of rows.
CONTAINERS = {"NumPy": np.asarray, "pandas": pd.Series, "Polars": pl.Series}


def draw(curve, n_rows, seed):
    """Sorted x, the true curve, y, and y with spikes. Draws take turns at each kind of data."""
    rng = np.random.default_rng([seed, n_rows])
    x = np.sort(rng.beta(2, 3, n_rows) if seed % 3 == 1 else rng.uniform(size=n_rows))
    truth, noise = CURVES[curve](x), rng.choice([0.1, 0.3])
    clean = truth + noise * rng.normal(size=n_rows) * (0.4 + 1.2 * x if seed % 4 == 3 else 1)
    spikes = noise * rng.uniform(5, 20, n_rows) * (rng.choice([-1, 1], n_rows) if seed % 2 else 1)
    return x, truth, clean, clean + spikes * (rng.permutation(n_rows) < 0.03 * n_rows)


def rmse(values, truth):
    return np.sqrt(np.mean((values - truth) ** 2))


def fast_lowess(x, y, span):
    """Interpolating over a small share of the span saves most of the time, at no cost in error."""
    return lowess(y, x, span, delta=span / 15, return_sorted=False)


def best_lowess(x, y, truth):
    """The least error of any span, and that span."""
    trials = []
    for span in 0.75 ** np.arange(np.log(5 / len(x)) / np.log(0.75)):
        trials.append((rmse(fast_lowess(x, y, span), truth), span))
        if span < 0.2 and trials[-1][0] > 1.2 * min(trials)[0]:
            break
    return min(trials)


def smooth(x, y, **settings):
    return KernelSmoother(**settings).fit(x, y).predict(x)


def errors(most_draws):
    for curve, (n_rows, n_draws) in product(CURVES, DRAWS.items()):
        for seed in range(min(n_draws, most_draws)):
            x, truth, clean, y = draw(curve, n_rows, seed)
            yield {
                "curve": curve,
                "rows": n_rows,
                "robust": rmse(smooth(x, y, robust=True), truth),
                "lowess": best_lowess(x, y, truth)[0],
                "clean robust": rmse(smooth(x, clean, robust=True), truth),
                "clean plain": rmse(smooth(x, clean), truth),
            }


def time_calls(n_rows):
    x, truth, _, y = draw("Smooth", n_rows, 0)
    span, model = best_lowess(x, y, truth)[1], KernelSmoother(robust=True).fit(x, y)
    order = np.random.default_rng(0).permutation(n_rows)
    calls = {
        "self-tuned": lambda x, y: smooth(x, y, robust=True),
        "given": lambda x, y: smooth(x, y, sigma=model.sigma_, lam=model.lam_, robust=True),
        "lowess": lambda x, y: fast_lowess(x, y, span),
    }
    for name, form in CONTAINERS.items():
        data = form(x[order]), form(y[order])
        yield {"rows": n_rows, "container": name} | {
            label: least_time(call, data) for label, call in calls.items()
        }


def least_time(call, data):
    return min(repeat(lambda: call(*data), timer=process_time, number=1, repeat=2))


def main():
    with threadpool_limits(1):
        write_results("robust-errors", list(errors(int(sys.argv[1]) if sys.argv[1:] else 99)))
        write_results("robust-times", [row for n in (300, 100_000) for row in time_calls(n)])


if __name__ == "__main__":
    main()
