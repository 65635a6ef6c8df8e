"""The manual's table of Elo on TabArena, and its plot against fit time."""

import pandas as pd
from matplotlib.figure import Figure
from pages import IMAGES, duration
from report_accuracy import by_table, geometric_mean, ratios

EFFORTS = ["vmse fast", "vmse standard", "vmse thorough"]

LABEL_GAP = 0.045  # The least distance between two lines' labels, as a share of the plot's height.


def ranked(elos):
    return elos.set_index("model").sort_values("all", ascending=False)


def label(model):
    return model if model in EFFORTS else f"{model} (one default model)"


def headline(results, elos):
    counts = results.groupby("suite").table.nunique()
    elos = ranked(elos)
    parts = {"all": f"all {counts.sum()} tables"}
    parts |= {suite: f"{counts[suite]} {suite}" for suite in results.suite.unique()}
    table = pd.DataFrame({f"Elo, {title}": elos[part] for part, title in parts.items()})
    table = table.map("{:.0f}".format, na_action="ignore")
    table["Fit time"] = geometric_mean(by_table(results, "fit")).map(duration)
    if "CatBoost" in elos.index:
        table["Fit time / CatBoost's"] = geometric_mean(ratios(results, "fit", "CatBoost"))
    table.index = [f"{m}, published" if p else label(m) for m, p in elos.published.items()]
    return table.rename_axis("Model")


def draw_elo_against_time(results, elos):
    elos = ranked(elos).dropna(subset="all")
    seconds = geometric_mean(by_table(results, "fit"))
    measured, published = elos["all"][elos.index.isin(seconds.index)], elos["all"][elos.published]
    figure = Figure(figsize=(9, 5), layout="constrained")
    ax = figure.subplots()
    efforts = [model for model in EFFORTS if model in measured]
    ax.plot(seconds[efforts], measured[efforts], color="C0")
    for model, elo in measured.items():
        colour = "C0" if model in EFFORTS else "C1"
        ax.scatter(seconds[model], elo, s=60, color=colour, zorder=3)
        ax.annotate(
            label(model), (seconds[model], elo), (0, 9 if model in EFFORTS else -16),
            textcoords="offset points", ha="center", color=colour, weight="bold", size=9,
            bbox={"color": "white", "pad": 0.5},
        )  # fmt: skip
    ax.set(xscale="log", xlabel="Fit time on one thread (s, geometric mean)", ylabel="Elo")
    ax.set_title(f"TabArena, {results.table.nunique()} tables. Lines are published results.")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.margins(x=0.25, y=0.08)
    for elo in published:
        ax.axhline(elo, color="0.7", linewidth=0.8, zorder=0)
    low, high = ax.get_ylim()
    height = high
    for method, elo in published.items():
        height = min(elo, height - LABEL_GAP * (high - low))
        ax.annotate(
            method, (1, elo), (1.04, height), ax.get_yaxis_transform(), va="center", size=9,
            color="0.3", arrowprops={"arrowstyle": "-", "color": "0.7", "relpos": (0, 0.5)},
        )  # fmt: skip
    figure.savefig(IMAGES / "elo-against-time.png", dpi=100)
