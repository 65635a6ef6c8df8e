"""The manual's tables of `partial_fit`'s error, memory and time."""

import pandas as pd
from pages import duration


def errors(results):
    results = results.set_index(results.table + results.suite.map({"tune": "", "check": " *"}))
    columns = {
        "Rows": results.rows,
        "First batch": results["first"] / results.fit,
        "Ten batches": results["last"] / results.fit,
        "scikit-learn's MLP": results.MLP / results.fit,
        "Coverage (%)": 100 * results.coverage,
        "Time": results.seconds / results["fit seconds"],
    }
    return pd.DataFrame(columns).rename_axis("Relative to one fit")


def memory(results):
    results = results.set_index(results.batch.map(str).rename("Batch"))
    return pd.DataFrame({"Peak, MB": results.peak / 1e6, "Pickle, MB": results["pickle"] / 1e6})


def times(results):
    results = results.assign(call=results.model + ", " + results.X)
    table = results.pivot(index="call", columns="rows", values="seconds").map(duration)
    return table.rename(columns="{:,}".format).rename_axis(index="Rows in a call", columns=None)
