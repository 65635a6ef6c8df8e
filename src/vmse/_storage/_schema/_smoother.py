"""The smoother and its compiled form."""

from typing import Any

from vmse._networks import Networks
from vmse._smoother import CompiledSmoother, KernelSmoother
from vmse._smoother._compiled import Inputs
from vmse._smoother._curve import Curve
from vmse._smoother._features import GridFeatures, PivotFeatures
from vmse._smoother._units import Units
from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import (
    FLAGS,
    FLOATS,
    NONE,
    Array,
    EstimatorRecord,
    Record,
    estimator_fields,
)

_FITTED = {
    "sigma": [float, FLOATS],
    **dict.fromkeys(["lam", "df", "df_variance", "mse", "loo_mse", "noise_std"], float),
    "leverages": FLOATS,
    "curve": Curve,
    "units": Units,
}
_CURVE_ARRAYS = [
    "points", "weights", "means", "density", "nodes", "charges", "mass", "solution", "gram",
    "roots", "spreads",
]  # fmt: skip

RECORDS = {
    "smoother": EstimatorRecord(KernelSmoother, _FITTED, {key: f"{key}_" for key in _FITTED}),
    "curve": Record(
        Curve,
        {
            "lam": float,
            "features": [GridFeatures, PivotFeatures],
            **dict.fromkeys(_CURVE_ARRAYS, FLOATS),
        },
    ),
    "grid features": Record(GridFeatures, {"segments": FLOATS, "block": int}),
    "pivot features": Record(
        PivotFeatures, {"pivots": FLOATS, "factor": FLOATS, "residual": float}
    ),
    "units": Record(
        Units,
        {
            "x_center": FLOATS,
            "x_scale": FLOATS,
            "columns": FLAGS,
            **dict.fromkeys(["y_center", "y_scale", "y_min", "y_max"], float),
        },
    ),
    "compiled smoother": Record(
        CompiledSmoother,
        {
            "networks": Networks,
            "inputs": Inputs,
            "units": Units,
            "clip": bool,
            "error_": float,
            "trained_on_": str,
            "feature_names_in_": [Array(object), NONE],
        },
    ),
    "input map": Record(Inputs, dict.fromkeys(["low", "high", "center", "scale", "knee"], FLOATS)),
}


def _smoother_from_1(old: dict[str, Any]) -> Node:
    keys = [
        "sigma", "lam", "df", "df_variance", "mse", "loo_mse", "noise_std", "leverages", "curve",
        "units",
    ]  # fmt: skip
    return node("smoother", **estimator_fields(old), **{key: old[f"{key}_"] for key in keys})


FROM_1 = {
    "KernelSmoother": _smoother_from_1,
    "Curve": lambda old: node("curve", **old),
    "GridFeatures": lambda old: node("grid features", **old),
    "PivotFeatures": lambda old: node("pivot features", **old),
    "Units": lambda old: node("units", **old),
    "CompiledSmoother": lambda old: node("compiled smoother", **old),
    "Inputs": lambda old: node("input map", **old),
}
