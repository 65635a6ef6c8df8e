"""Error, times and Elo on TabArena's first split, side by side on one thread.

The folder holds:
  tune/NAME.csv.gz, check/NAME.csv.gz  the tables, each with a column `target`
  folds/NAME.csv.gz                    each row's test fold in the first repeat, as `r0`
  sources.csv                          `name` and `problem_type`: regression, binary or multiclass
  published.csv                        `table`, `method` and `error`, on the first split
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from elo import rate
from results import has_results, read_results, write_results
from rivals import MODELS
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from tables import SUITES
from threadpoolctl import threadpool_limits
from timing import fit_and_predict

TREES = ["CatBoost", "LightGBM", "XGBoost"]
PUBLISHED = [
    "TabPFN-3 (default)",  # The best of the pretrained GPU models.
    "RealMLP (tuned + ensemble)",
    *(f"{name} ({form})" for form in ("tuned + ensemble", "default") for name in TREES),
]
MANY_CATEGORICAL = 50  # With several classes, a default CatBoost can then take many minutes.
METRICS = {
    "regression": root_mean_squared_error,
    "binary": lambda y, p: 1 - roc_auc_score(y, p[:, 1]),
    "multiclass": lambda y, p: log_loss(y, p, labels=np.arange(p.shape[1])),
}


def list_tables(folder):
    """The suite and kind of each table in the folder, by name."""
    suites = {
        path.name.removesuffix(".csv.gz"): suite
        for suite in SUITES
        for path in sorted((folder / suite).glob("*.csv.gz"))
    }
    kinds = pd.read_csv(folder / "sources.csv", index_col="name").problem_type
    return pd.DataFrame({"suite": suites, "kind": kinds}, index=list(suites))


def load(folder, name, suite, has_classes):
    """X, y, and which rows are held out."""
    frame = pd.read_csv(folder / suite / f"{name}.csv.gz")
    X, y = frame.drop(columns="target"), frame.target
    X.columns = [f"x{j}" for j in range(X.shape[1])]  # LightGBM refuses some punctuation.
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude=["number", "bool"]), "category"))
    y = pd.factorize(y, sort=True)[0] if has_classes else y.to_numpy(float)
    return X, y, pd.read_csv(folder / "folds" / f"{name}.csv.gz").r0.to_numpy() == 0


def measure(folder, table, suite, kind, models):
    has_classes = kind != "regression"
    X, y, is_test = load(folder, table, suite, has_classes)
    about = {"table": table, "suite": suite, "rows": len(X), "columns": X.shape[1]}
    is_slow = kind == "multiclass" and X.select_dtypes("category").shape[1] >= MANY_CATEGORICAL
    for name in (name for name in models if not (is_slow and name == "CatBoost")):
        prepared = MODELS[name].prepare(X)
        model = MODELS[name].make(has_classes, prepared, 0)
        predictions, times = fit_and_predict(
            name, model, has_classes, prepared[~is_test], y[~is_test], prepared[is_test]
        )
        error = METRICS[kind](y[is_test], predictions)
        print(f"  {name:16}error {error:<12.5g}{times['fit']:8.2f} s", flush=True)
        yield {**about, "model": name, "error": error, **times}


def ratings(measured, published):
    """Each model is rated alone among the published methods, so none moves another's Elo."""
    boards = {name: rate(published.join(errors)) for name, errors in measured.items()}
    # An entrant shifts the others by a few points, so they are shown as standard meets them.
    others = boards["vmse standard"] if "vmse standard" in boards else rate(published)
    return {name: board[name] for name, board in boards.items()} | dict(others[PUBLISHED])


def elo_table(results, tables, published):
    """A model has an Elo on a part only once it has an error on each of that part's tables."""
    errors = results.pivot(index="table", columns="model", values="error")
    parts = {"all": tables, **dict(list(tables.groupby("suite", sort=False)))}
    columns = {
        name: ratings(errors.reindex(part.index).dropna(axis=1), published.loc[part.index])
        for name, part in parts.items()
    }
    table = pd.DataFrame(columns).reindex(
        index=[*(name for name in MODELS if name in errors), *PUBLISHED], columns=["all", *SUITES]
    )
    return table.assign(published=table.index.isin(PUBLISHED)).reset_index(names="model")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, default=list(MODELS),
        help="measure only these, and keep the others' results",
    )  # fmt: skip
    options = parser.parse_args()
    tables = list_tables(options.folder)
    if tables.empty:
        parser.error(f"{options.folder} has no tables in tune/ or check/")
    published = pd.read_csv(options.folder / "published.csv")
    published = published.pivot(index="table", columns="method", values="error")
    rows = read_results("arena")[0].to_dict("records") if has_results("arena") else []
    rows = [row for row in rows if row["model"] not in options.models]
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for count, (table, suite, kind) in enumerate(tables.itertuples(), 1):
            print(f"{count}/{len(tables)} {table} ({suite})", flush=True)
            rows += measure(options.folder, table, suite, kind, options.models)
            # Rounded errors could tie with published ones when they are rated again.
            write_results("arena", rows, float_format=None)
            elos = elo_table(pd.DataFrame(rows), tables, published)
            write_results("arena-elo", elos)
    print(elos.round().to_string(index=False))


if __name__ == "__main__":
    main()
