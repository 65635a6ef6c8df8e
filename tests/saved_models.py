"""A small model of each kind. Run this file to write fixtures for a new format version."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pandas as pd

import vmse
from vmse._storage._schema import FORMAT_VERSION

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


def answers(kind, model):
    """All that a model can say about some rows, as one vector."""
    if kind == "regressor":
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


if __name__ == "__main__":
    folder = FIXTURES / f"version-{FORMAT_VERSION}"
    folder.mkdir()  # Fails if it exists: a released version's files never change.
    models = {kind: make() for kind, make in MAKERS.items()}
    for kind, model in models.items():
        vmse.save(model, folder / f"{kind}.vmse")
    recorded = {kind: answers(kind, model).tolist() for kind, model in models.items()}
    (folder / "answers.json").write_text(json.dumps(recorded) + "\n")
