"""Rewrites the manual's tables and its plot of error against time from bench/results."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from results import FOLDER, read_results

DOCS = Path(__file__).parents[1] / "docs"
IMAGES = DOCS / "img"
EFFORTS = ["vmse fast", "vmse standard", "vmse thorough"]
RIVALS = [
    "CatBoost",
    "CatBoost, native categories",
    "LightGBM",
    "Random forest",
    "scikit-learn MLP",
]
SUITES = ["tune", "check"]
LANES = {"baseline": 4, "avx2": 8, "avx512": 16}


def number(value):
    """Three significant digits."""
    if isinstance(value, str) or pd.isna(value):
        return value if isinstance(value, str) else ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def duration(seconds):
    unit, size = next((u, s) for u, s in [("s", 1), ("ms", 1e-3), ("µs", 0)] if seconds >= s)
    return f"{number(seconds / (size or 1e-6))} {unit}"


def markdown(table):
    table = table.reset_index()
    lines = [list(table.columns), ["---"] * table.shape[1], *table.map(number).to_numpy()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def write_section(page, name, text):
    """Replaces what lies between <!-- name --> and <!-- end --> on a page."""
    pattern = re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    old_page = (DOCS / page).read_text("utf-8")
    new_page, n_found = pattern.subn(lambda _: f"{text}\n", old_page, count=1)
    assert n_found == 1, f"{page} has no section {name!r}"
    (DOCS / page).write_text(new_page, "utf-8")


def geometric_mean(values):
    return np.exp(np.log(values).mean())


def by_table(results, measure, mean=geometric_mean):
    """A row for each suite and table, and a column for each model."""
    return results.pivot_table(measure, ["suite", "table"], "model", aggfunc=mean)


def ratios(results, measure, to):
    table = by_table(results, measure)
    return table.div(table[to], axis=0)


def summary(results, models, to):
    errors, times = (ratios(results, measure, to)[models] for measure in ("error", "fit"))
    columns = {}
    for suite in errors.dropna().index.unique("suite")[::-1]:
        columns[f"Error, {suite}"] = geometric_mean(errors.loc[suite])
        columns[f"Worst table, {suite}"] = errors.loc[suite].max()
        columns[f"Fit time, {suite}"] = geometric_mean(times.loc[suite])
    return pd.DataFrame(columns).rename_axis(f"Relative to {to}")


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


def coverage(results):
    rows = {}
    for has_classes, label in (False, "Intervals"), (True, "Sets"):
        part = results[results.classes == has_classes]
        shares = 100 * by_table(part, "coverage", "mean")
        for model in EFFORTS + ["MAPIE"] * (not has_classes):
            row = {f"Coverage, {suite} (%)": shares.loc[suite, model].mean() for suite in SUITES}
            row["Lowest table (%)"] = shares[model].min()
            if not has_classes:
                row["Width / MAPIE's"] = ratios(part, "width", "MAPIE")[model].mean()
                for name, measure in ("Fit", "fit"), ("Intervals", "intervals"):
                    row[f"{name} time"] = duration(geometric_mean(by_table(part, measure)[model]))
            rows[f"{label}, {model}"] = row
    return pd.DataFrame(rows).T.rename_axis("Asked for 90%")


def draw_error_against_time(results):
    errors, times = (ratios(results, measure, "CatBoost") for measure in ("error", "fit"))
    figure, axes = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
    for ax, suite in zip(axes, SUITES, strict=True):
        x, y = geometric_mean(times.loc[suite]), geometric_mean(errors.loc[suite])
        ax.plot(x[EFFORTS], y[EFFORTS], color="0.8", zorder=0)
        for model, marker in zip(EFFORTS + RIVALS, "ooosDv^P", strict=True):
            ax.scatter(x[model], y[model], s=60, marker=marker, label=model)
        title = f"{len(errors.loc[suite])} {suite} tables"
        ax.set(xscale="log", xlabel="Fit time / CatBoost's", title=title)
        ax.set_ylabel("Held-out error / CatBoost's")
        ax.grid(alpha=0.3)
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(IMAGES / "error-against-time.png", dpi=90)


def kernel():
    """The table of speeds, and that of two threads against one."""
    speeds, threads = {}, {}
    for level in reversed(LANES):
        if (FOLDER / f"kernel-{level}.csv").exists():
            results = read_results(f"kernel-{level}")[0].set_index("group")
            timed = results.dropna(subset="vmse_ns")
            if not speeds:
                speeds = {"FANN (ns)": timed.fann_ns, "scikit-learn MLP (ns)": timed.mlp_ns}
                speeds[f"Multiply-adds a ns, {level}"] = timed.multiply_adds / timed.vmse_ns
            ratio = (timed.fann_ns / timed.vmse_ns).map("{:.1f}×".format)
            speeds[f"vmse {level}"] = timed.vmse_ns.map(number) + " ns, " + ratio
            threads[level] = results.speed_up.dropna()
    return (pd.DataFrame(table).rename_axis("Network") for table in (speeds, threads))


def calls(name):
    rows = {}
    for group, runs in read_results(name)[0].groupby("group", sort=False):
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


def surrogates():
    results = read_results("surrogates")[0]
    table = {}
    for label, measure in ("Largest error", "max"), ("RMSE", "rmse"):
        values = results.pivot_table(measure, "function", "model", aggfunc=geometric_mean)
        values.loc["Geometric mean"] = geometric_mean(values)
        table[label] = values["vmse standard"]
        for other in "nu=0", "CatBoost":
            table[f"{label} / {other}"] = values["vmse standard"] / values[other]
    return pd.DataFrame(table).rename_axis("Function")


def main():
    results, machine = read_results("tables")
    ablations = [model for model in results.model.unique() if "=" in model]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    speeds, threads = kernel()
    sections = {
        "machine": f"{machine['cpu']}, level `{machine['level']}`. {versions}.",
        "summary": markdown(summary(results, EFFORTS + RIVALS, "CatBoost")),
        "fast": markdown(summary(results, EFFORTS[:1], "LightGBM")),
        "each table": markdown(each_table(results)),
        "ablation": markdown(summary(results, ablations, "vmse standard")),
        "prediction": markdown(prediction(results)),
        "kernel": markdown(speeds),
        "threads": markdown(threads),
        "calls": markdown(calls("calls")),
        "smoother": markdown(calls("smoother")),
    }
    for name, text in sections.items():
        write_section("benchmarks.md", name, text)
    write_section("uncertainty.md", "coverage", markdown(coverage(results)))
    write_section("surrogates.md", "results", markdown(surrogates()))
    draw_error_against_time(results)


if __name__ == "__main__":
    main()
