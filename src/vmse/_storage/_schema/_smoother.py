"""The smoother and its compiled form, with the checks that their arrays belong together."""

import datetime as dt
from typing import Any

import numpy as np

from vmse._networks import Networks
from vmse._smoother import CompiledSmoother, KernelSmoother
from vmse._smoother._compiled import InputMap
from vmse._smoother._curve import Curve
from vmse._smoother._features import EXACT_BLOCK, GridFeatures, PivotFeatures
from vmse._smoother._units import Units
from vmse._smoother._windows import full_size
from vmse._storage._nodes import Node, node
from vmse._storage._schema._record import (
    FLAGS,
    FLOATS,
    NONE,
    Array,
    EstimatorRecord,
    Many,
    Record,
    estimator_fields,
)
from vmse._table._numeric import NumberReader


def _require(part: Any, names: str, shape: tuple[int, ...] = (), above: float = -np.inf) -> None:
    for name in names.split():
        values = np.asarray(getattr(part, name), float)
        if values.shape != shape or not values.size:
            raise ValueError(f"its smoother's {name} has the wrong shape.")
        if not (values.min() > above and values.max() < np.inf):
            raise ValueError(f"its smoother's {name} is out of range.")


def _build_curve(**fields: Any) -> Curve:
    curve = Curve(**fields)
    features, n_points = curve.features, len(curve.points)
    _require(curve, "lam", above=0)
    _require(curve, "points", (n_points, features.n_columns))
    _require(curve, "weights", (n_points,), above=0)
    _require(curve, "means" if curve.coefficients is None else "means coefficients", (n_points,))
    _require(curve, "mass solution", (full_size(features.n_windows, features.width),))
    if (np.diff(curve.points[:, 0]) < 0).any():
        raise ValueError("its smoother's points are out of order.")
    return curve


def _build_grid(**fields: Any) -> GridFeatures:
    grid = GridFeatures(**fields)
    _require(grid, "segments", (len(grid.segments),))
    _require(grid, "length", above=0)
    if (np.diff(grid.segments) < 1).any() or not 1 <= grid.block <= EXACT_BLOCK:
        raise ValueError("its smoother's segments or block are out of range.")
    return grid


def _build_pivots(**fields: Any) -> PivotFeatures:
    features = PivotFeatures(**fields)
    _require(features, "pivots", (features.width, features.n_columns))
    _require(features, "factor", (features.width,) * 2)
    _require(features, "shortfall", above=0)
    if (np.diag(features.factor) <= 0).any():
        raise ValueError("its smoother's factor is singular.")
    return features


def _build_units(**fields: Any) -> Units:
    units = Units(**fields)
    per_column = (len(units.reader.columns),)
    _require(units, "x_center columns", per_column)
    _require(units, "x_scale", per_column, above=0)
    _require(units, "y_center y_min y_max")
    _require(units, "y_scale", above=0)
    if units.y_max < units.y_min or any(kind.n_numbers != 1 for kind in units.reader.columns):
        raise ValueError("its smoother's units are inconsistent.")
    return units


def _build_input_map(**fields: Any) -> InputMap:
    input_map = InputMap(**fields)
    _require(input_map, "low high center", (len(input_map.low),))
    _require(input_map, "scale knee", (len(input_map.low),), above=0)
    return input_map


_REPORTS = {
    "sigma": [float, dt.timedelta, np.timedelta64, FLOATS, Array(object)],
    **dict.fromkeys(["lam", "df", "df_variance", "mse", "loo_mse", "noise_std"], float),
    "leverages": FLOATS,
    "robust_weights": [FLOATS, NONE],
}
_COMPILED_PARTS = {"networks": Networks, "input_map": InputMap, "units": Units, "clip": bool}

RECORDS = {
    "smoother": EstimatorRecord(
        KernelSmoother,
        {**_REPORTS, "curve": Curve, "units": Units},
        {key: f"{key}_" for key in _REPORTS} | {"curve": "_curve", "units": "_units"},
    ),
    "curve": Record(
        Curve,
        {
            "lam": float,
            "features": [GridFeatures, PivotFeatures],
            "coefficients": [FLOATS, NONE],
            **dict.fromkeys(["points", "weights", "means", "mass", "solution"], FLOATS),
        },
        build=_build_curve,
    ),
    "grid features": Record(
        GridFeatures, {"segments": FLOATS, "block": int, "length": float}, build=_build_grid
    ),
    "pivot features": Record(
        PivotFeatures, {"pivots": FLOATS, "factor": FLOATS, "shortfall": float}, build=_build_pivots
    ),
    "units": Record(
        Units,
        {
            "names": [Many(object), NONE],
            "reader": NumberReader,
            "x_center": FLOATS,
            "x_scale": FLOATS,
            "columns": FLAGS,
            **dict.fromkeys(["y_center", "y_scale", "y_min", "y_max"], float),
        },
        build=_build_units,
    ),
    "compiled smoother": EstimatorRecord(
        CompiledSmoother,
        {**_COMPILED_PARTS, "error": float, "trained_on": str},
        {key: f"_{key}" for key in _COMPILED_PARTS}
        | {"error": "error_", "trained_on": "trained_on_"},
    ),
    "input map": Record(
        InputMap,
        dict.fromkeys(["low", "high", "center", "scale", "knee"], FLOATS),
        build=_build_input_map,
    ),
}


def _units_from_1(old: dict[str, Any], names: Any) -> Node:
    """Format 1 took dates as counts of an unrecorded unit, so its columns now take only numbers."""
    column = node("number column", unit="", decimal=".", thousands="", origin=0)
    columns = (column,) * len(old["columns"])
    reader = node("number reader", columns=columns, sparse_bits=None, missing_words=())
    return node("units", **old, reader=reader, names=None if names is None else tuple(names))


def _smoother_from_1(old: dict[str, Any]) -> Node:
    keys = "sigma", "lam", "df", "df_variance", "mse", "loo_mse", "noise_std", "leverages", "curve"
    units = _units_from_1(old["units_"].fields, old.get("feature_names_in_"))
    fitted = {key: old[f"{key}_"] for key in keys}
    return node("smoother", **estimator_fields(old), **fitted, robust_weights=None, units=units)


def _curve_from_1(old: dict[str, Any]) -> Node:
    """With one column, the charges sat on other nodes than the points."""
    coefficients = None if old["points"].shape[1] == 1 else old["charges"][1] / old["weights"]
    keys = "lam", "features", "points", "weights", "means", "mass", "solution"
    return node("curve", coefficients=coefficients, **{key: old[key] for key in keys})


def _compiled_from_1(old: dict[str, Any]) -> Node:
    return node(
        "compiled smoother",
        parameters={},
        n_columns=len(old["units"].fields["columns"]),
        feature_names=old["feature_names_in_"],
        networks=old["networks"],
        input_map=old["inputs"],
        units=_units_from_1(old["units"].fields, old["feature_names_in_"]),
        clip=old["clip"],
        error=old["error_"],
        trained_on=old["trained_on_"],
    )


FROM_1 = {
    "KernelSmoother": _smoother_from_1,
    "Curve": _curve_from_1,
    "GridFeatures": lambda old: node("grid features", **old, length=2.06 * old["block"] ** 0.5),
    "PivotFeatures": lambda old: node(
        "pivot features", pivots=old["pivots"], factor=old["factor"], shortfall=old["residual"]
    ),
    "CompiledSmoother": _compiled_from_1,
    "Inputs": lambda old: node("input map", **old),
}
