"""Rewrites the figures of the README and the manual from bench/results.

A section whose results are absent is left as it is.
"""

import sys

import report_accuracy as accuracy
import report_arena as arena
import report_distributions as distributions
import report_explaining as explaining
import report_robust as robust
import report_shipping as shipping
import report_sparse as sparse
import report_speed as speed
import report_updating as updating
from pages import markdown, write_section
from results import has_results, read_results

README, BENCHMARKS, EXPLAINING = "../README.md", "benchmarks.md", "explaining.md"
UNCERTAINTY = "uncertainty.md"


def arena_sections(results):
    elos = read_results("arena-elo")[0]
    arena.draw_elo_against_time(results, elos)
    headline = arena.headline(results, elos)
    yield README, "headline", headline
    yield BENCHMARKS, "arena", headline
    if {"vmse standard", "LightGBM"} <= set(results.model):
        yield BENCHMARKS, "arena prediction", accuracy.prediction(results)


def table_sections(results):
    models = accuracy.EFFORTS + accuracy.RIVALS
    yield README, "tables", accuracy.overview(results)
    yield BENCHMARKS, "summary", accuracy.summary(results, models, "CatBoost")
    yield BENCHMARKS, "fast", accuracy.summary(results, ["vmse fast"], "LightGBM")
    yield BENCHMARKS, "each table", accuracy.each_table(results)
    yield BENCHMARKS, "prediction", accuracy.prediction(results)


def kernel_sections(levels):
    yield README, "kernel", speed.against_fann(levels)
    yield BENCHMARKS, "kernel", speed.kernel(levels)
    yield BENCHMARKS, "kernel training", speed.speeds(levels, "train_ns")
    yield BENCHMARKS, "kernel prediction", speed.speeds(levels, "predict_ns")
    yield BENCHMARKS, "threads", speed.threads(levels)


SECTIONS = {
    "arena": arena_sections,
    "tables": table_sections,
    "ablations": lambda results: [(BENCHMARKS, "ablation", accuracy.ablation(results))],
    "surrogates": lambda results: [("surrogates.md", "results", accuracy.surrogates(results))],
    "quantiles": lambda results: [(UNCERTAINTY, "quantiles", distributions.quantiles(results))],
    "sets": lambda results: [(UNCERTAINTY, "sets", distributions.sets(results))],
    "amounts": lambda results: [("counts-and-costs.md", "results", distributions.amounts(results))],
    "series": lambda results: [("forecasting.md", "results", distributions.series(results))],
    "calls": lambda results: [(BENCHMARKS, "calls", speed.calls(results))],
    "time-limits": lambda rows: [("tables.md", "time limits", speed.time_limits(rows))],
    "smoother": lambda results: [(BENCHMARKS, "smoother", speed.calls(results))],
    "explaining-exactness": lambda rows: [(EXPLAINING, "exactness", explaining.exactness(rows))],
    "explaining-shap": lambda rows: [(EXPLAINING, "shap", explaining.against_shap(rows))],
    "explaining-gradients": lambda rows: [(EXPLAINING, "gradients", explaining.gradients(rows))],
    "constraints": lambda rows: [(EXPLAINING, "constraints", explaining.constraints(rows))],
    "importances": lambda rows: [(EXPLAINING, "importances", explaining.importances(rows))],
    "robust-errors": lambda rows: [("smoother.md", "robust errors", robust.errors(rows))],
    "robust-times": lambda rows: [("smoother.md", "robust times", robust.times(rows))],
    "sparse": lambda rows: [("sparse.md", "results", sparse.against_logistic(rows))],
    "shipping": shipping.sections,
    "updating-errors": lambda rows: [("updating.md", "updating errors", updating.errors(rows))],
    "updating-memory": lambda rows: [("updating.md", "updating memory", updating.memory(rows))],
    "updating-times": lambda rows: [("updating.md", "updating times", updating.times(rows))],
    "explaining-bowls": lambda rows: [("surrogates.md", "bowls", explaining.bowls(rows))],
}


def describe(machine):
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['cpu']}, level `{machine['level']}`. {versions}."


def sections():
    """The page, name and content of each section that has results."""
    names = list(filter(has_results, SECTIONS))
    if names:
        yield BENCHMARKS, "machine", describe(read_results(names[0])[1])
    for name in names:
        yield from SECTIONS[name](read_results(name)[0])
    files = {level: f"kernel-{level}" for level in speed.LIMITS}
    if levels := {level: read_results(f)[0] for level, f in files.items() if has_results(f)}:
        yield from kernel_sections(levels)


def main():
    missing = []
    for page, name, content in sections():
        try:
            write_section(page, name, content if isinstance(content, str) else markdown(content))
        except LookupError as error:
            missing.append(str(error))
    if missing:
        sys.exit("\n".join(missing))


if __name__ == "__main__":
    main()
