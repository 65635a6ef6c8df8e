"""The manual's tables of quantiles, sets, counts and costs, and forecasts."""

import pandas as pd
from report_accuracy import EFFORTS, by_table, geometric_mean


def quantiles(results):
    pinball, width, below, above, cost = (
        by_table(results, measure, "mean")
        for measure in ("pinball", "width", "below", "above", "cost")
    )
    pinball = pinball.div(pinball["Quantile LightGBM"], axis=0)
    columns = {
        "Pinball loss, median": pinball.median(),
        "Pinball loss, median of check": pinball.loc["check"].median(),
        "Pinball loss, worst table": pinball.max(),
        "Below (%)": 100 * below.mean(),
        "Above (%)": 100 * above.mean(),
        "Lowest coverage (%)": 100 * (1 - below - above).min(),
        "Width": width.div(width["MAPIE"], axis=0).median(),
        "Time, median": cost.median(),
    }
    return pd.DataFrame(columns).loc[[*EFFORTS, "Quantile LightGBM", "MAPIE"]].rename_axis("Model")


def sets(results):
    coverage, rarest, size = (by_table(results, m, "mean") for m in ("coverage", "rarest", "size"))
    columns = {
        "Coverage, tune (%)": 100 * coverage.loc["tune"].mean(),
        "Coverage, check (%)": 100 * coverage.loc["check"].mean(),
        "Lowest table (%)": 100 * coverage.min(),
        "Of the rarest class (%)": 100 * rarest.mean(),
        "Classes in a set": size.mean(),
    }
    return pd.DataFrame(columns).rename_axis("Asked for 90%")


def amounts(results):
    deviances = results.pivot_table("deviance", ["table", "loss", "rows"], "model")
    for peer in "GLM", "LightGBM":
        deviances[peer] = deviances.filter(like=f"{peer}, ").min(axis=1)
    best = deviances[["GLM", "LightGBM"]].min(axis=1)
    table = deviances[[*EFFORTS, "GLM", "LightGBM", "The mean"]].div(best, axis=0)
    table = table.map("{:.4f}".format)
    own = results[results.model.isin(EFFORTS)]
    misses = (own.total - 1).abs().groupby(own.table).max()
    table["vmse's total is within"] = misses.map("{:.1%}".format).to_numpy()
    table.index = [f"{name}, {rows:,} rows, {loss}" for name, loss, rows in table.index]
    return table.rename_axis("Deviance")


def series(results):
    rmse, score, coverage = (
        results.pivot_table(measure, ["table", "days"], "model")
        for measure in ("rmse", "score", "coverage")
    )
    rmse, score = (table.div(table["LightGBM"], axis=0) for table in (rmse, score))
    for table in rmse, score, coverage:
        table.index = [f"{name}, {days:,} days" for name, days in table.index]
        table.loc["Mean"] = table.mean() if table is coverage else geometric_mean(table)
    cells = rmse.map("{:.2f} / ".format) + score.map("{:.2f} / ".format)
    cells += coverage.map("{:.0%}".format)
    models = [*EFFORTS, "LightGBM", "LightGBM with the timestamp"]
    return cells[models].rename_axis("RMSE / interval score / coverage")
