"""Every public call of the estimators beside its fastest peer, on tables made for timing only."""

import subprocess
import sys
import tracemalloc
from functools import cache, partial

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from mapie.classification import SplitConformalClassifier
from mapie.regression import SplitConformalRegressor
from rivals import make_catboost, make_lightgbm, make_stopped_lightgbm, make_vmse
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neural_network import MLPRegressor

import vmse

pytestmark = pytest.mark.filterwarnings("ignore")
MAKERS = {
    "vmse": make_vmse,
    "vmse fast": partial(make_vmse, effort="fast"),
    "LightGBM": make_lightgbm,
    "CatBoost": make_catboost,
}
QUANTILES = (0.05, 0.5, 0.95)
LIBRARIES = {"NumPy": np.asarray, "pandas": pd.DataFrame, "Polars": pl.DataFrame}


def make_table(n_rows, n_columns, n_classes=0, library="NumPy", seed=0):
    """X, and a target that depends on its first five columns."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    if n_classes:
        centres = np.random.default_rng(9).normal(size=(5, n_classes))
        y = (3 * X[:, :5] @ centres + rng.gumbel(size=(n_rows, n_classes))).argmax(axis=1)
        y[:n_classes] = np.arange(n_classes)[:n_rows]
    else:
        y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + (X[:, 4] > 0.5)
        y += 0.5 * rng.normal(size=n_rows)
    if library != "NumPy":
        X = LIBRARIES[library]({f"x{j}": column for j, column in enumerate(X.T)})
    return X, y


def describe(n_rows, n_columns, n_classes, library="NumPy", n_jobs=1):
    parts = [f"{n_rows:,} × {n_columns:,}", f"{n_classes} classes" if n_classes else "regression"]
    return ", ".join([*parts, library] + ["2 threads"] * (n_jobs == 2))


def run(benchmark, group, model, task, rounds):
    benchmark.group, benchmark.extra_info["model"] = group, model
    return benchmark.pedantic(task, rounds=rounds)


def make(model, n_classes, n_jobs):
    maker = make_stopped_lightgbm if model == "LightGBM" and n_classes >= 100 else MAKERS[model]
    return maker(n_classes > 0, None, 0, n_jobs=n_jobs)


def skip_slow_fits(model, n_rows, n_columns, n_classes):
    if model == "CatBoost" and (n_rows >= 1_000_000 or n_columns >= 100 or n_classes >= 20):
        pytest.skip("takes minutes")
    if model == "LightGBM" and n_classes > 100:
        pytest.skip("takes minutes")


@cache
def fitted(model, n_columns, n_classes, library="NumPy", n_jobs=1):
    skip_slow_fits(model, 3000, n_columns, n_classes)
    X, y = make_table(3000, n_columns, n_classes, library)
    estimator = make(model, n_classes, n_jobs).fit(X, y)
    assert score(estimator, n_columns, n_classes, library) > 0.3 or model == "LightGBM"
    return estimator


def score(model, n_columns, n_classes, library):
    return model.score(*make_table(3000, n_columns, n_classes, library, seed=1))


@pytest.mark.parametrize(
    ("model", "statement"),
    [
        ("vmse", "from vmse import VMSERegressor"),
        ("LightGBM", "from lightgbm import LGBMRegressor"),
    ],
)
def test_import(benchmark, model, statement):
    task = partial(subprocess.run, [sys.executable, "-c", statement], check=True)
    run(benchmark, "import a regressor", model, task, 3)


@pytest.mark.parametrize("model", MAKERS)
@pytest.mark.parametrize(
    "shape",
    [
        (100, 5, 0, "NumPy", 1),
        (3000, 20, 0, "pandas", 1),
        (3000, 20, 0, "pandas", 2),
        (3000, 20, 2, "Polars", 1),
        (3000, 5, 100, "NumPy", 1),
        (6000, 5, 20, "NumPy", 1),
        (6000, 5, 600, "NumPy", 1),
        (1000, 1000, 0, "pandas", 1),
        (100_000, 20, 0, "NumPy", 1),
        (1_000_000, 20, 0, "NumPy", 1),
    ],
    ids=str,
)
def test_fit(benchmark, shape, model):
    n_rows, n_columns, n_classes, library, n_jobs = shape
    skip_slow_fits(model, n_rows, n_columns, n_classes)
    X, y = make_table(*shape[:4])
    estimator = make(model, n_classes, n_jobs)
    if model == "CatBoost" and library == "Polars":
        X = X.to_numpy()
    is_small = n_rows * n_columns * max(n_classes, 1) < 200_000
    traces = model == "vmse" and n_rows >= 100_000 and n_jobs == 1
    if traces:
        tracemalloc.start()
    run(benchmark, f"fit: {describe(*shape)}", model, lambda: estimator.fit(X, y), 1 + is_small)
    if traces:
        benchmark.extra_info["peak_tables"] = tracemalloc.get_traced_memory()[1] / X.nbytes
        tracemalloc.stop()
    benchmark.extra_info["score"] = score(estimator, n_columns, n_classes, library)
    assert benchmark.extra_info["score"] > 0 or not model.startswith("vmse")


@pytest.mark.parametrize("model", ["vmse", "LightGBM", "CatBoost"])
@pytest.mark.parametrize(
    "shape",
    [
        *[(n, 20, 0, library, 1) for n in (1, 1000) for library in LIBRARIES],
        *[(100_000, 20, 0, "NumPy", n_jobs) for n_jobs in (1, 2)],
        *[(n, 5, k, "NumPy", 1) for n in (1, 10_000) for k in (2, 100)],
        *[(n, 1000, 0, "pandas", 1) for n in (1, 10_000)],
    ],
    ids=str,
)
def test_predict(benchmark, shape, model):
    estimator, (X, _) = fitted(model, *shape[1:]), make_table(*shape[:4], seed=2)
    call = "predict_proba" if shape[2] else "predict"
    # CatBoost predicts on every core, whatever it was fitted with.
    options = {"thread_count": shape[4]} if model == "CatBoost" else {}
    task = partial(getattr(estimator, call), X, **options)
    rounds = int(np.clip(20_000 // shape[0], 2, 200))
    assert len(run(benchmark, f"{call}: {describe(*shape)}", model, task, rounds)) == shape[0]


@pytest.mark.parametrize("model", ["vmse", "MAPIE, split"])
@pytest.mark.parametrize("n_classes", [0, 10])
@pytest.mark.parametrize("n_rows", [1, 30_000])
def test_uncertainty(benchmark, n_rows, n_classes, model):
    call = "predict_set" if n_classes else "predict_interval"
    if model == "vmse":
        answer = getattr(fitted(model, 20, n_classes), call)
    else:
        kind = SplitConformalClassifier if n_classes else SplitConformalRegressor
        peer = kind(fitted("LightGBM", 20, n_classes), confidence_level=0.9, prefit=True)
        peer.conformalize(*make_table(1000, 20, n_classes, seed=3))

        def answer(X):
            return getattr(peer, call)(X)[1][..., 0]

    X, y = make_table(2000, 20, n_classes, seed=2)
    result = answer(X)
    hits = result[np.arange(2000), y] if n_classes else (result[:, 0] <= y) & (y <= result[:, 1])
    assert 0.86 < hits.mean() < 0.96
    task = partial(answer, make_table(n_rows, 20, n_classes, seed=2)[0])
    run(
        benchmark,
        f"{call}: {describe(n_rows, 20, n_classes)}",
        model,
        task,
        3 if n_rows > 1 else 99,
    )


SMALL_AND_LARGE = [(n, library) for n in (1, 10_000) for library in LIBRARIES]


@cache
def quantile_trees():
    X, y = make_table(3000, 20)
    makers = (make("LightGBM", 0, 1).set_params(objective="quantile", alpha=q) for q in QUANTILES)
    return [trees.fit(X, y) for trees in makers]


@pytest.mark.parametrize(("n_rows", "library"), SMALL_AND_LARGE)
@pytest.mark.parametrize(
    ("call", "model"),
    [
        ("predict_quantiles", "vmse"),
        ("predict_quantiles", "LightGBM, 3 of them"),
        ("explain", "vmse"),
        ("explain", "LightGBM"),
        ("predict_gradient", "vmse"),
    ],
)
def test_beyond_the_prediction(benchmark, call, model, n_rows, library):
    n_rows = min(n_rows, 300) if call == "explain" else n_rows
    X = make_table(n_rows, 20, 0, library, seed=2)[0]
    if model == "vmse":
        task = partial(getattr(fitted(model, 20, 0, library), call), X)
    elif call == "explain":
        task = partial(fitted(model, 20, 0, library).predict, X, pred_contrib=True)
    else:
        boosters = [trees.booster_ for trees in quantile_trees()]

        def task():
            return np.transpose([own.predict(np.asarray(X), num_threads=1) for own in boosters])

    group = f"{call}: {describe(n_rows, 20, 0, library)}"
    result = run(benchmark, group, model, task, 2 if n_rows > 1 else 20)
    assert len(getattr(result, "values", result)) == n_rows


@pytest.mark.parametrize("model", ["vmse", "LightGBM"])
@pytest.mark.parametrize("n_rows", [1, 10_000])
def test_requests(benchmark, n_rows, model):
    """Dicts with their keys in another order, which LightGBM needs a frame for."""
    estimator, X = fitted(model, 20, 0, "pandas"), make_table(n_rows, 20, 0, "pandas", seed=2)[0]
    rows = X.iloc[:, ::-1].to_dict("records")

    def task():
        return estimator.predict(rows if model == "vmse" else pd.DataFrame(rows, columns=X.columns))

    group = f"predict: {describe(n_rows, 20, 0, 'dicts')}"
    answers = run(benchmark, group, model, task, 3 if n_rows > 1 else 99)
    assert np.array_equal(answers, estimator.predict(X))


@pytest.mark.parametrize("model", ["vmse fast", "LightGBM"])
@pytest.mark.parametrize(
    ("n_rows", "library"), [(500, "NumPy"), (10_000, "pandas"), (100_000, "Polars")]
)
@pytest.mark.parametrize("kind", ["Poisson", "monotone", "10 labels", "dated"])
def test_other_fits(benchmark, kind, n_rows, library, model):
    X, y = make_table(n_rows + 3000, 20)
    estimator, is_vmse = make(model, kind == "10 labels", 1), model.startswith("vmse")
    rng, dates = np.random.default_rng(1), {}
    if kind == "Poisson":
        y = rng.poisson(np.exp(np.tanh(y / 2)))
        estimator.set_params(**{"loss" if is_vmse else "objective": "poisson"})
    elif kind == "monotone":
        name = "monotonic_cst" if is_vmse else "monotone_constraints"
        estimator.set_params(**{name: np.eye(20, dtype=int)[4].tolist()})
    elif kind == "10 labels":
        y = y[:, None] + X[:, 5:15] > 2
        estimator = estimator if is_vmse else MultiOutputClassifier(estimator)
    else:
        when = pd.date_range("2020", "2022", len(y)).round("s")[rng.permutation(len(y))]
        y = y + np.sin(when.hour.to_numpy() / 4)
        cycles = {"hour": when.hour, "weekday": when.weekday, "day": when.day_of_year}
        dates = {"when": when.as_unit("ms")} if is_vmse else cycles
        library = "pandas" if library == "NumPy" else library
    if library != "NumPy":
        columns = {f"x{j}": column for j, column in enumerate(X.T)} | dates
        X = LIBRARIES[library]({name: np.asarray(own) for name, own in columns.items()})
    task = partial(estimator.fit, X[:n_rows], y[:n_rows])
    run(benchmark, f"fit: {n_rows:,} × 20, {kind}, {library}", model, task, 1 + (n_rows < 10**5))
    benchmark.extra_info["score"] = estimator.score(X[n_rows:], y[n_rows:])
    assert benchmark.extra_info["score"] > 0 or not is_vmse


@pytest.mark.parametrize("model", ["vmse", "scikit-learn MLP, 15 of them"])
@pytest.mark.parametrize("n_rows", [1, 100_000])
def test_bag_predict(benchmark, n_rows, model):
    X, y = make_table(2000, 15)
    if model == "vmse":
        predict = vmse.train_bag(X, y, output="identity", max_epochs=50, n_jobs=1).predict
    else:
        network = MLPRegressor(
            hidden_layer_sizes=(6,), activation="logistic", learning_rate_init=0.02
        )
        network.fit(X, y)

        def predict(X):
            return np.mean([network.predict(X) for _ in range(15)], axis=0)

    assert np.corrcoef(predict(X), y)[0, 1] > 0.5
    task = partial(predict, make_table(n_rows, 15)[0])
    run(benchmark, f"Bag.predict: {describe(n_rows, 15, 0)}", model, task, 5 if n_rows > 1 else 99)


@pytest.mark.parametrize("model", ["vmse", "LightGBM"])
@pytest.mark.parametrize("call", ["save", "load"])
def test_storage(benchmark, tmp_path, call, model):
    save, load = (vmse.save, vmse.load) if model == "vmse" else (joblib.dump, joblib.load)
    estimator, path, X = fitted(model, 20, 0), tmp_path / "model", make_table(99, 20)[0]
    save(estimator, path)
    assert np.array_equal(load(path).predict(X), estimator.predict(X))
    task = partial(save, estimator, path) if call == "save" else partial(load, path)
    run(benchmark, f"{call}: {describe(3000, 20, 0)}", model, task, 10)
