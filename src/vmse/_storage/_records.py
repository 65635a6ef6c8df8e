"""Turns a model into a JSON tree and a list of arrays, and back through a fixed list of types."""

import dataclasses
from collections.abc import Collection, Mapping
from functools import cache
from math import isfinite
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from vmse._bag import Bag
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._estimators._calibration import ClassCalibration, TargetScale
from vmse._estimators._conformal import NoiseModel, Scores
from vmse._estimators._encoding import CategoricalColumn, Encoder, NumericColumns
from vmse._estimators._ensemble import Ensemble
from vmse._estimators._run import RecipeReport
from vmse._networks import Architecture, Networks
from vmse._smoother import CompiledSmoother, KernelSmoother
from vmse._smoother._compiled import Inputs
from vmse._smoother._curve import Curve
from vmse._smoother._features import GridFeatures, PivotFeatures
from vmse._smoother._units import Units
from vmse._storage._values import VALUE_TYPES, type_name

# These names, and those of the records' fields, are part of the file format.
ESTIMATORS: dict[str, Any] = {
    kind.__name__: kind for kind in (VMSERegressor, VMSEClassifier, KernelSmoother)
}
RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Bag, Architecture, Encoder, NumericColumns, CategoricalColumn, Ensemble, RecipeReport,
        TargetScale, ClassCalibration, NoiseModel, Scores,
        CompiledSmoother, Inputs, Units, Curve, GridFeatures, PivotFeatures,
    )
}  # fmt: skip
OPTIONAL = "feature_names_in_"


def is_model(value: Any) -> bool:
    return type(value) in (*ESTIMATORS.values(), Bag, CompiledSmoother)


@cache
def _hints(kind: type) -> dict[str, Any]:
    """A record's fields, or an estimator's fitted attributes, with their types."""
    if dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        return {field.name: hints[field.name] for field in dataclasses.fields(kind)}
    own = (get_type_hints(base) for base in kind.__mro__ if base.__module__.startswith("vmse."))
    return {name: hint for hints in own for name, hint in hints.items() if name.endswith("_")}


class Writer:
    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []

    def write(self, value: Any) -> Any:
        """A JSON scalar, or a list of a type's name and its parts."""
        kind: Any = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
            return value
        if isinstance(value, np.ndarray | np.generic):
            return self._write_array(value)
        if kind is Networks:
            return ["Networks", self.write(value.architecture), self.write(value.unpadded())]
        if kind in RECORDS.values():
            return [kind.__name__, self._write_fields(value, _hints(kind))]
        if kind in ESTIMATORS.values():
            check_is_fitted(value)
            parameters = {name: self.write(_plain(x)) for name, x in value.get_params().items()}
            names = [name for name in _hints(kind) if name != OPTIONAL or hasattr(value, name)]
            return [kind.__name__, parameters, self._write_fields(value, names)]
        name = type_name(value)
        if name not in VALUE_TYPES:
            raise TypeError(f"Cannot save {value!r}: a model file has no form for a {name}.")
        return [name, *map(self.write, VALUE_TYPES[name][0](value))]

    def _write_fields(self, value: Any, names: Collection[str]) -> dict[str, Any]:
        return {name: self.write(getattr(value, name)) for name in names}

    def _write_array(self, value: np.ndarray | np.generic) -> list[Any]:
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return ["objects", *map(self.write, value.tolist())]
        self.arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(self.arrays) - 1]


def _plain(parameter: Any) -> Any:
    """A parameter without its container's class. A generator's state is not part of a model."""
    if isinstance(parameter, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(parameter, Mapping):
        return dict(parameter)
    if isinstance(parameter, Collection) and not isinstance(parameter, str | np.ndarray):
        return parameter if type_name(parameter) in VALUE_TYPES else list(parameter)
    return parameter


class Reader:
    def __init__(self, arrays: list[np.ndarray]) -> None:
        # Each array is handed out once, so a small file cannot expand into a large model.
        self._arrays = dict(enumerate(arrays))

    def read(self, node: Any) -> Any:
        if not isinstance(node, list | dict):
            return node
        name, *parts = node
        if name in ("array", "scalar"):
            array = self._arrays.pop(parts[0])
            return array if name == "array" else array.reshape(())[()]
        if name in RECORDS:
            return RECORDS[name](**self._read_fields(RECORDS[name], *parts))
        if name in ESTIMATORS:
            return self._read_estimator(ESTIMATORS[name], *parts)
        parts = [self.read(part) for part in parts]
        if name == "objects":
            return np.fromiter(parts, object, len(parts))
        if name == "Networks":
            return Networks.from_unpadded(*parts)
        if name not in VALUE_TYPES:
            raise ValueError(f"it names an unknown type, {name!r}.")
        return VALUE_TYPES[name][1](*parts)

    def _read_fields(self, kind: type, nodes: dict[str, Any]) -> dict[str, Any]:
        hints = _hints(kind)
        if nodes.keys() - hints.keys() or hints.keys() - nodes.keys() - {OPTIONAL}:
            raise ValueError(f"its {kind.__name__} has the wrong fields.")
        fields = {name: self.read(node) for name, node in nodes.items()}
        for name, value in fields.items():
            if not _conforms(value, hints[name]):
                raise ValueError(f"its {kind.__name__}.{name} has the wrong type.")
        return fields

    def _read_estimator(
        self, kind: Any, parameters: dict[str, Any], fitted: dict[str, Any]
    ) -> BaseEstimator:
        model = kind(**{name: self.read(node) for name, node in parameters.items()})
        vars(model).update(self._read_fields(kind, fitted))
        if len(getattr(model, OPTIONAL, range(model.n_features_in_))) != model.n_features_in_:
            raise ValueError("its column names do not match its number of columns.")
        model._check_state()
        return model


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a value has the type that its field is annotated with."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return True
    if origin in (Union, UnionType):
        return any(_conforms(value, option) for option in arguments)
    if origin is tuple:
        return isinstance(value, tuple) and all(_conforms(item, arguments[0]) for item in value)
    # Newer NumPy keeps the alias NDArray[T]; older spells it out as ndarray[shape, dtype[T]].
    if origin in (NDArray, np.ndarray):
        (scalar,) = get_args(arguments[-1]) or arguments
        return isinstance(value, np.ndarray) and (scalar is Any or value.dtype == scalar)
    return isinstance(value, hint)
