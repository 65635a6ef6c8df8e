"""How the schema describes a class: literal keys, each with the type that a file may hold."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Array(NamedTuple):
    dtype: Any = None  # None allows any.


class Many(NamedTuple):
    """A tuple."""

    item: Any


FLOATS, SINGLES, FLAGS = Array(np.float64), Array(np.float32), Array(np.bool_)
NONE = type(None)


def conforms(value: Any, wanted: Any) -> bool:
    """`wanted` is a class, an `Array`, a `Many`, or a list of such options."""
    if isinstance(wanted, list):
        return any(conforms(value, option) for option in wanted)
    if isinstance(wanted, Many):
        return isinstance(value, tuple) and all(conforms(item, wanted.item) for item in value)
    if isinstance(wanted, Array):
        return isinstance(value, np.ndarray) and (not wanted.dtype or value.dtype == wanted.dtype)
    return isinstance(value, wanted)


@dataclass(frozen=True)
class Record:
    """A dataclass, whose constructor checks that its fields belong together."""

    kind: type
    fields: Mapping[str, Any]
    # A key never changes. Where its attribute has another name, that is given here.
    renamed: Mapping[str, str] = field(default_factory=dict)
    # For a class that is not stored as its attributes.
    split: Callable[[Any], dict[str, Any]] | None = None
    build: Callable[..., Any] | None = None
    # For a record that stands for more than it holds: how many numbers its fields give rise to.
    generates: Callable[[dict[str, Any]], int] | None = None

    @property
    def attributes(self) -> dict[str, str]:
        return {key: self.renamed.get(key, key) for key in self.fields}

    def take_apart(self, value: Any) -> dict[str, Any]:
        if self.split is not None:
            return self.split(value)
        return {key: getattr(value, name) for key, name in self.attributes.items()}

    def put_together(self, fields: dict[str, Any]) -> Any:
        named = {name: fields[key] for key, name in self.attributes.items()}
        return (self.build or self.kind)(**named)


class EstimatorRecord(Record):
    """A fitted estimator, with a `_check_state` method. Its `parameters` are filled in later."""

    def __init__(self, kind: type, fields: Mapping[str, Any], renamed: Mapping[str, str]) -> None:
        shared = {"parameters": dict, "n_columns": int, "feature_names": [Array(object), NONE]}
        names = {"n_columns": "n_features_in_", "feature_names": "feature_names_in_"}
        super().__init__(kind, {**shared, **fields}, {**names, **renamed})

    @property
    def attributes(self) -> dict[str, str]:
        return {key: name for key, name in super().attributes.items() if key != "parameters"}

    def take_apart(self, value: Any) -> dict[str, Any]:
        fitted = {"feature_names_in_": None, **vars(value)}
        return {"parameters": {}} | {key: fitted[name] for key, name in self.attributes.items()}

    def put_together(self, fields: dict[str, Any]) -> Any:
        model = self.kind(**fields["parameters"])
        vars(model).update({name: fields[key] for key, name in self.attributes.items()})
        if fields["feature_names"] is None:
            del model.feature_names_in_
        elif fields["feature_names"].shape != (fields["n_columns"],):
            raise ValueError("its column names do not match its number of columns.")
        model._check_state()
        return model


def estimator_fields(old: dict[str, Any]) -> dict[str, Any]:
    """What every estimator of format 1 has, under format 2's keys."""
    return {
        "parameters": {name: value for name, value in old.items() if not name.endswith("_")},
        "n_columns": old["n_features_in_"],
        "feature_names": old.get("feature_names_in_"),
    }
