"""The manual's tables of the kernel's speed, and of each call's."""

import pandas as pd
from pages import duration, number
from report_accuracy import geometric_mean

# Multiply-adds a nanosecond: two vectors a cycle, at about 3.5 GHz.
LIMITS = {"avx512": 112, "avx2": 56, "baseline": 28}
LEVEL_NAMES = {"avx512": "AVX-512", "avx2": "AVX2", "baseline": "128-bit vectors"}


def timed_as(results, column):
    return results.dropna(subset=column).set_index("group")


def speeds(levels, column):
    """Each level's times, with their shares of its limit. `levels` has each level's results."""
    table = {}
    for level, results in levels.items():
        timed = timed_as(results, column)
        cells = timed[column].map(number) + " ns, "
        if column == "vmse_ns":
            cells += (timed.fann_ns / timed.vmse_ns).map("{:.1f}×, ".format)
        shares = timed.multiply_adds_per_ns / LIMITS[level]
        table[f"vmse {level}"] = cells + shares.map("{:.0%} of the limit".format)
    return pd.DataFrame(table).rename_axis("Network")


def kernel(levels):
    timed = timed_as(next(iter(levels.values())), "vmse_ns")
    peers = pd.DataFrame({"FANN (ns)": timed.fann_ns, "scikit-learn MLP (ns)": timed.mlp_ns})
    return peers.join(speeds(levels, "vmse_ns")).rename_axis("Network")


def threads(levels):
    table = {level: timed_as(results, "speed_up").speed_up for level, results in levels.items()}
    return pd.DataFrame(table).rename_axis("Network")


def against_fann(levels):
    usual, large = [], []
    for level, results in levels.items():
        timed = timed_as(results, "vmse_ns")
        ratios, is_large = timed.fann_ns / timed.vmse_ns, timed.index.str.endswith("64 members")
        for phrases, part in (usual, ratios[~is_large]), (large, ratios[is_large]):
            phrases.append(f"{geometric_mean(part):.0f}× with {LEVEL_NAMES[level]}")
    return (
        f"On one thread, a bag of 16 networks learns faster than FANN by {', '.join(usual)}.\n"
        f"A bag of 64 small ones does so by {', '.join(large)}."
    )


def calls(results):
    rows = {}
    for group, runs in results.groupby("group", sort=False):
        cells = {True: [], False: []}
        for run in runs.to_dict("records"):
            notes = [
                layout.format(run[key] / unit)
                for key, unit, layout in [
                    ("score", 1, "score {:.3f}"),
                    ("rmse", 1, "RMSE {:.2g}"),
                    ("peak_tables", 1, "peak {:.1f} tables"),
                    ("peak_bytes", 1e9, "peak {:.1f} GB"),
                ]
                if pd.notna(run.get(key))
            ]
            label = (
                ""
                if run["model"] == "vmse"
                else f"{run['model'].removeprefix('vmse').strip(', ')}: "
            )
            text = label + duration(run["seconds"]) + f" ({', '.join(notes)})" * bool(notes)
            cells[run["model"].startswith("vmse")].append(text)
        rows[group] = {"vmse": "<br>".join(cells[True]), "Peers": "<br>".join(cells[False])}
    return pd.DataFrame(rows).T.rename_axis("Call")


def time_limits(results):
    used = results.used.map(lambda share: f", {share:.0%}" if share < 0.995 else "")
    cells = results.fit.map(duration) + " (" + results.score.map("{:.3f}".format) + used + ")"
    columns = results.effort + ", " + results.limit.map("{:g} s".format)
    table = pd.DataFrame({"Table": results.table, "column": columns, "cell": cells})
    return table.pivot(index="Table", columns="column", values="cell").loc[results.table.unique()]
