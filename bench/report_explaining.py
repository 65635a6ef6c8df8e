"""The manual's tables of contributions, gradients and searches on a surrogate."""

import numpy as np
import pandas as pd
from pages import duration

percent = "{:.1%}".format
times = "{:,.1f}×".format


def exactness(results):
    rows = results.set_index("table").rename_axis("Table")
    return pd.DataFrame(
        {
            "Columns": rows["columns"].map(str),
            "Error": rows.error.map(percent),
            "Worst row": rows.worst.map(percent),
            "Time a row": rows.seconds.map(duration),
        }
    )


def against_shap(results):
    """shap's error falls as the root of its time, which carries its trial to equal error."""
    rows = results.set_index("table").rename_axis("Table")
    equal = rows.shap_seconds * (rows.shap_error / rows.error) ** 2
    return pd.DataFrame(
        {
            "Columns": rows["columns"].map(str),
            "vmse": rows.error.map(percent) + " in " + rows.seconds.map(duration),
            "KernelExplainer": rows.shap_error.map(percent)
            + " in "
            + rows.shap_seconds.map(duration),
            "Speed at equal error": (equal / rows.seconds).map("{:,.0f}×".format),
        }
    )


def gradients(results):
    rows = results.set_index(results.table + ", " + results.model).rename_axis("Model")
    return pd.DataFrame(
        {
            "Outputs": rows.outputs.map(str),
            "Difference": rows.miss.map("{:.0e}".format),
            "Cost, one row": rows.row.map(times),
            "Cost, 5,000 rows": rows.batch.map(times),
        }
    )


def bowls(results):
    table = results.groupby(["noise", "slopes"]).excess.agg(["median", "max"]).unstack()
    names = {"median": "median", "max": "worst"}
    table.columns = [f"{slopes.capitalize()}, {names[kind]}" for kind, slopes in table.columns]
    table = table.sort_index(axis=1).map("{:.0e}".format)
    return table.rename(index="{:g}".format).rename_axis("Noise")


def importances(results):
    labels = results.effort + ", " + results.rows.map("{:,}".format) + " × "
    rows = results.set_index(labels + results["columns"].map(str)).rename_axis("Fit")
    return pd.DataFrame(
        {
            "True columns among the first five": rows["true first"].map(str),
            "Largest noise column": rows.noise.map(percent),
            "Share of the fit's time": rows.time.map(percent),
        }
    )


def constraints(results):
    logs = np.log(results.error).groupby([results.table, results.model], sort=False).mean()
    logs = logs.unstack(sort=False).rename_axis(index="Error relative to LightGBM", columns=None)
    logs.loc["Geometric mean"] = logs.mean()
    return np.exp(logs.sub(logs.pop("LightGBM"), axis=0))
