"""The manual's tables of the robust smoother beside lowess."""

import numpy as np
from pages import duration


def errors(results):
    logs = np.log(results.robust / results.lowess)
    table = logs.groupby([results.curve, results.rows], sort=False).mean().unstack(sort=False)
    clean = np.log(results["clean robust"] / results["clean plain"])
    table.loc["All curves"] = table.mean()
    table.loc["No spikes, over `robust=False`"] = clean.groupby(results.rows).mean()
    table = np.exp(table).map("{:.2f}".format).rename(columns="{:,} rows".format)
    return table.rename_axis(index="Error over lowess's", columns=None)


def times(results):
    names = {"self-tuned": "Self-tuned", "given": "`sigma` and `lam` given", "lowess": "Lowess"}
    rows = results.set_index(results.rows.map("{:,}, ".format) + results.container)
    return rows[list(names)].map(duration).rename(columns=names).rename_axis("Rows")
