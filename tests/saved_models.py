"""A small model of each kind. Run this file to write the test files of a new format version."""

import datetime as dt
import json
import shutil
import zipfile
from decimal import Decimal
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import UUID

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

import vmse
from vmse._storage._schema import FORMAT_VERSION, RECORDS
from vmse._storage._values import VALUE_TYPES

FIXTURES = Path(__file__).parent / "data"
N = 60
X = np.column_stack([np.sin(np.arange(N)), np.cos(0.37 * np.arange(N))])
y = X[:, 0] + X[:, 1] ** 2
TABLE = pd.DataFrame(
    {
        "size": np.where(np.arange(N) % 9, 100 * X[:, 0], np.nan),
        "colour": np.array(["red", "grün", None])[np.arange(N) % 3],
        "day": [dt.date(2020, 1, 1) + dt.timedelta(days=i) for i in range(N)],
    }
)
SMALL = {"hidden_layer_sizes": (5, 3), "n_estimators": 2, "max_epochs": 8, "random_state": 0}
MAKERS = {
    "bag": lambda: vmse.train_bag(X, y, output="identity", **SMALL),
    "regressor": lambda: vmse.VMSERegressor(**SMALL).set_params(n_estimators=4).fit(TABLE, y),
    "classifier": lambda: vmse.VMSEClassifier(**SMALL).fit(TABLE, np.where(y > 0.5, "up", "down")),
    "smoother": lambda: vmse.KernelSmoother(1.0, 0.5).fit(X[:, :1], y),
    "surface": lambda: vmse.KernelSmoother(1.0, 0.5).fit(X[:15], y[:15]),
    "compiled": lambda: vmse.KernelSmoother(1.0, 1.0).fit(X[:, :1], y).compile(0, tolerance=0.5),
}


def noise(n_rows, n_columns):
    """Uniform on (0, 1), from a stream that NumPy keeps fixed."""
    return np.random.RandomState(0).random_sample((n_rows, n_columns))


def every_column():
    """Each kind of column, and a level of each type that a file can hold."""
    steps = np.arange(N)
    levels = [
        *(np.inf, b"\xff", ("a", 1), Decimal("1.10"), UUID(int=1), np.datetime64("2001-01-01")),
        *(dt.date(2020, 1, 2), dt.time(3, 4), dt.datetime(2020, 1, 3, 4), dt.timedelta(1, 2)),
        *(pd.Timestamp("2020-01-01", tz="Asia/Tokyo"), pd.Timedelta(5), pd.Period("2020Q1")),
        *(pd.Interval(0, 1), "text"),
    ]
    return TABLE.assign(
        level=pd.Series(levels * (N // len(levels)), dtype=object),
        price=[f"${n * 321:,}" for n in steps],
        network=np.array(["3G", "4G", "5G", "6G"])[steps % 4],
        time=[dt.time(n % 24, n) for n in range(N)],
        wait=pd.to_timedelta(steps**2, "min"),
        serial=2**60 + steps**2,
        constant=1.0,
    )


def series():
    u, steps = noise(900, 2), np.arange(900)
    when = pd.date_range("2021-01-01", periods=900, freq="29h", tz="Europe/Paris")
    level = np.sin(steps / 40) + steps / 900
    sales = (when.hour > 11) + (when.weekday > 4) + level + 3 * u[:, 0] + u[:, 1]
    return pd.DataFrame({"when": when, "heat": u[:, 0]}), sales


def claims():
    """One output has rare large values, and the other is much easier."""
    u = noise(2000, 4)
    large = (u[:, 0] > 0.9) * (u[:, 2] < 0.3) * (100 + 100 * u[:, 3])
    return u[:, :2], np.column_stack([3 * u[:, 3] + large, u[:, 1]])


def with_leaves():
    """Its networks hardly learn, so that smoothers win."""
    model = vmse.VMSERegressor(**SMALL | {"max_epochs": 1}, learning_rate=0.001)
    return model.fit(POINTS[:, :2], np.sin(9 * POINTS[:, 0]) * POINTS[:, 1] + POINTS[:, 2])


def in_batches(model, X, y):
    for rows in np.array_split(np.arange(len(y)), 3):
        model.partial_fit(X.iloc[rows], y[rows])
    return model


def of_format_1(kind):
    return vmse.load(FIXTURES / "version-1" / f"{kind}.vmse")


regressor = partial(vmse.VMSERegressor, "fast", **SMALL | {"n_estimators": 4})
classifier = partial(vmse.VMSEClassifier, "fast", **SMALL | {"n_estimators": 4})
COLUMNS, (DATED, SALES), (RISKS, CLAIMS) = every_column(), series(), claims()
WORDS = csr_array(np.where(noise(N, 140) < 0.1, 1.0, 0))
POINTS = noise(2501, 3)
DAYS = TABLE[["day"]]

# Each has the rows that it is asked about, and its maker. With MAKERS, they use every tag.
VARIANTS = {
    "columns": (
        COLUMNS[:15],
        lambda: regressor(categorical_features=["level"]).fit(COLUMNS, y),
    ),
    **{
        loss: (TABLE[:9], lambda loss=loss: regressor(loss=loss).fit(TABLE, np.exp(y)))
        for loss in ("absolute_error", "poisson", "gamma", "tweedie")
    },
    "monotone": (
        TABLE[:9],
        lambda: regressor(monotonic_cst={"size": 1}, categorical_features={"colour"}).fit(TABLE, y),
    ),
    "forecast": (DATED[::75], lambda: regressor().fit(DATED[100:800], SALES[100:800])),
    "class_forecast": (DATED[::75], lambda: classifier().fit(DATED[100:800], SALES[100:800] > 3)),
    "outputs": (RISKS[:40], lambda: regressor(max_epochs=40).fit(RISKS, CLAIMS)),
    "labels": (X[:9], lambda: classifier().fit(X, np.column_stack([X > 0, y > 1]).astype(int))),
    "sparse": (WORDS[:9], lambda: regressor().fit(WORDS, WORDS @ np.sin(np.arange(140)))),
    "leaves": (POINTS[:9, :2], with_leaves),
    "surrogate": (X[:9] / 2, lambda: vmse.VMSERegressor(**SMALL).fit(X, y)),
    "updated": (TABLE[:9], lambda: in_batches(regressor(), TABLE, y)),
    "class_updated": (TABLE[:9], lambda: in_batches(classifier().fit(TABLE, y > 0), TABLE, y > 0)),
    "robust": (
        X[:9, :1],
        lambda: vmse.KernelSmoother(robust=True).fit(X[:, :1], y + 9 * (y < -0.9)),
    ),
    "dated_smoother": (DAYS[:9], lambda: vmse.KernelSmoother(dt.timedelta(9), 0.5).fit(DAYS, y)),
    "upgraded": (TABLE[:9], partial(of_format_1, "regressor")),
}


def answers(kind, model):
    """All that a model can say about some rows, as one vector."""
    if kind in VARIANTS:
        parts = _parts(model, VARIANTS[kind][0])
    elif kind == "regressor":
        parts = *model.predict(TABLE[:9], return_std=True), model.predict_interval(TABLE[:9], 0.8)
    elif kind == "classifier":
        parts = model.predict_proba(TABLE[:9]), model.predict_set(TABLE[:9], 0.8, allow_empty=True)
        parts += (model.predict(TABLE[:9]) == "up",)
    elif kind == "bag":
        parts = model.predict(X[:9]), model.oob_prediction[:9], model.mse
    elif kind == "compiled":
        parts = (model.predict(X[:9, :1]),)
    else:
        parts = model.predict(1.5 * X[:9, : model.n_features_in_], return_std=True)
    return np.concatenate([np.ravel(part) for part in parts]).astype(float)


def _parts(model, rows):
    if isinstance(model, vmse.VMSERegressor):
        return model.predict(rows), model.predict_quantiles(rows, [0.1, 0.5, 0.9])
    if isinstance(model, vmse.KernelSmoother):
        return model.predict(rows, return_std=True)
    labels = model.predict(rows)
    return model.predict_proba(rows), labels if labels.ndim > 1 else model.predict_set(rows, 0.8)


def unused_tags(folder):
    """Those of the format that no file in the folder has."""

    def tags(item):
        if isinstance(item, list):
            yield item[0]
        if isinstance(item, list | dict):
            for part in item[1:] if isinstance(item, list) else item.values():
                yield from tags(part)

    unused = {"array", "scalar", "coded", "objects", *VALUE_TYPES, *RECORDS}
    for path in folder.glob("*.vmse"):
        with zipfile.ZipFile(path) as archive:
            unused -= set(tags(json.loads(archive.read("model.json"))))
    return unused


def write_files(folder):
    recorded = {}
    for kind, make in (MAKERS | {kind: make for kind, (_, make) in VARIANTS.items()}).items():
        model = make()
        vmse.save(model, folder / f"{kind}.vmse")
        recorded[kind] = answers(kind, model).tolist()
    (folder / "answers.json").write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    with TemporaryDirectory() as draft:
        write_files(Path(draft))
        if unused := unused_tags(Path(draft)):
            raise SystemExit(f"Add a model to VARIANTS that uses each of {sorted(unused)}.")
        # Fails if it exists: a released version's files never change.
        shutil.copytree(draft, FIXTURES / f"version-{FORMAT_VERSION}")
