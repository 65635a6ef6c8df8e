"""The manual's tables of file sizes, of onnxruntime's agreement, and of the times of serving."""

import numpy as np
import pandas as pd
from pages import duration

TIMES = {"save": "Save or export", "load": "Load", "row": "One row", "batch": "1,000 rows"}


def sizes(results):
    by_table = results.pivot(index="table", columns="model")
    megabytes = by_table["bytes"] / 1e6
    table = pd.DataFrame(
        {
            "vmse, MB": megabytes["vmse"],
            "Relative to CatBoost": megabytes["vmse"] / megabytes["CatBoost"],
            "Relative to LightGBM": megabytes["vmse"] / megabytes["LightGBM"],
            "ONNX, MB": megabytes["vmse in ONNX"],
        }
    )
    table.loc["Mean"] = table.mean()
    misses = by_table["miss"]["vmse in ONNX"].map("{:.0e}".format)
    return table.assign(**{"ONNX's difference": misses}).rename_axis("Table")


def times(results):
    logs = np.log(results[list(TIMES)]).groupby(results.model, sort=False).mean()
    return np.exp(logs).map(duration).rename(columns=TIMES).rename_axis("Model")


def sections(results):
    yield "deploying.md", "sizes", sizes(results)
    yield "deploying.md", "times", times(results)
