"""The manual's table of fits on sparse columns."""

from pages import duration


def against_logistic(results):
    auc, fit = (
        results.pivot_table(column, "table", "model", sort=False) for column in ("auc", "fit")
    )
    table = auc.map("{:.3f}".format) + " in " + fit.map(duration)
    table["Its best C"] = auc["Its best C"].map("{:.3f}".format)
    ratios = fit["vmse standard"] / fit["Logistic regression"]
    table["Standard's time over the regression's"] = ratios.map("{:.0f}×".format)
    return table.rename_axis("Table")
