"""The manual's tables of error and time on real tables and test functions."""

import numpy as np
import pandas as pd
from pages import duration, number

EFFORTS = ["vmse fast", "vmse standard"]
RIVALS = ["CatBoost", "LightGBM"]
SUITE_LABELS = {"tune": "tuned-on tables", "check": "other tables"}


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def by_table(results, measure, mean=geometric_mean):
    """A row for each suite and table, and a column for each model."""
    return results.pivot_table(measure, ["suite", "table"], "model", aggfunc=mean)


def ratios(results, measure, to):
    table = by_table(results, measure)
    return table.div(table[to], axis=0)


def summary(
    results,
    models,
    to,
):
    errors = ratios(results, "error", to)[models]
    columns = {}
    for suite in results.suite.unique():
        columns[f"Error, {suite}"] = geometric_mean(errors.loc[suite])
        columns[f"Worst table, {suite}"] = errors.loc[suite].max()
        if "fit" in results:
            times = ratios(results, "fit", to)[models]
            columns[f"Fit time, {suite}"] = geometric_mean(times.loc[suite])
    return pd.DataFrame(columns).rename_axis(f"Relative to {to}")


def overview(results):
    columns = {}
    for label, measure in ("Error", "error"), ("Fit time", "fit"):
        values = ratios(results, measure, "CatBoost")[EFFORTS + RIVALS]
        for suite in results.suite.unique():
            part = values.loc[suite]
            columns[f"{label}, {len(part)} {SUITE_LABELS[suite]}"] = geometric_mean(part)
    return pd.DataFrame(columns).rename_axis("Relative to CatBoost")


def ablation(results):
    baseline, *others = results.model.unique()
    return summary(results, others, baseline)


def each_table(results):
    errors, times = ratios(results, "error", "CatBoost"), by_table(results, "fit")
    models = EFFORTS + RIVALS
    cells = errors[models].map("{:.2f}".format) + " (" + times[models].map(duration) + ")"
    shapes = results.groupby(["suite", "table"])[["rows", "columns"]].first()
    cells.index = [f"{t} ({s}), {r:,} × {c}" for (s, t), (r, c) in shapes.iterrows()]
    return cells.rename_axis("Table")


def prediction(results):
    columns = {}
    for label, measure in ("The held-out batch", "batch"), ("One row", "row"):
        ratio = ratios(results, measure, "LightGBM")["vmse standard"].groupby("suite")
        columns |= {label: ratio.agg(geometric_mean), f"{label}, worst table": ratio.max()}
    return pd.DataFrame(columns).rename_axis("Time relative to LightGBM")


def surrogate_ratios(results, measure, to):
    """Standard's figure over another model's, for each number of points and function."""
    values = results.pivot_table(measure, ["points", "function"], "model", aggfunc=geometric_mean)
    return values["vmse standard"] / values[to]


def surrogates(results):
    rows = {}
    for peer in results.model.unique()[1:]:
        rmse, largest = (surrogate_ratios(results, m, peer) for m in ("rmse", "max"))
        for n_points in results.points.unique():
            ratio = rmse.loc[n_points]
            rows[f"{peer}, {n_points:,} points"] = {
                "RMSE, geometric mean": geometric_mean(ratio),
                "RMSE, median": ratio.median(),
                "RMSE, worst function": f"{number(ratio.max())} ({ratio.idxmax()})",
                "Largest error": geometric_mean(largest.loc[n_points]),
            }
    return pd.DataFrame(rows).T.rename_axis("Standard, relative to")
