"""Turns a model into a tree of nodes by the schema, and such a tree of any version into a model."""

from collections.abc import Collection, Mapping
from functools import partial
from math import inf
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from vmse._storage._nodes import Node, map_nodes, node
from vmse._storage._schema import FORMAT_VERSION, RECORDS, UPGRADES
from vmse._storage._schema._record import Record, conforms
from vmse._storage._values import VALUE_TYPES, type_name

_TAGS = {record.kind: tag for tag, record in RECORDS.items()}
_PICKLED = "vmse format"  # No attribute can have this name.


def pack(value: Any) -> Any:
    if type(value) in _TAGS:
        return _pack_as(_TAGS[type(value)], value)
    if type(value) is tuple and value and type(value[0]) in _TAGS:
        return tuple(map(pack, value))
    return value


def _pack_as(tag: str, value: Any) -> Node:
    return node(tag, **{key: pack(x) for key, x in RECORDS[tag].take_apart(value).items()})


def pack_model(model: Any) -> Node:
    """For a file. A pickle keeps an estimator's parameters as they are."""
    tree: Node = pack(model)
    if "parameters" in tree.fields:
        tree.fields["parameters"] = {name: _plain(x) for name, x in model.get_params().items()}
    return tree


def _plain(parameter: Any) -> Any:
    """A parameter without its container's class. A generator's state is not part of a model."""
    if isinstance(parameter, np.random.RandomState | np.random.Generator):
        return None
    if isinstance(parameter, Mapping):
        return dict(parameter)
    if isinstance(parameter, Collection) and not isinstance(parameter, str | np.ndarray):
        return parameter if type_name(parameter) in VALUE_TYPES else list(parameter)
    return parameter


def unpack(version: Any, tree: Any, most_generated: float = inf) -> Any:
    """Refuses a tree whose seeds stand for more than `most_generated` numbers."""
    if type(version) is not int or not 1 <= version <= FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version!r}, and this vmse reads versions 1 to "
            f"{FORMAT_VERSION}. A newer model needs a newer vmse."
        )
    for older in range(version, FORMAT_VERSION):
        tree = map_nodes(partial(_upgrade, older), tree)

    def build(stored: Node) -> Any:
        nonlocal most_generated
        record = _checked_record(stored)
        most_generated -= record.generates(stored.fields) if record.generates else 0
        if most_generated < 0:
            raise ValueError("it asks for more random features than a file of its size can use.")
        return record.put_together(stored.fields)

    return map_nodes(build, tree)


def _upgrade(version: int, old: Node) -> Any:
    upgrade = UPGRADES[version].get(old.tag)
    return old if upgrade is None else upgrade(old.fields)


def _checked_record(stored: Node) -> Record:
    if stored.tag not in RECORDS:
        raise ValueError(f"it names an unknown type, {stored.tag!r}.")
    record = RECORDS[stored.tag]
    if stored.fields.keys() != record.fields.keys():
        raise ValueError(f"its {stored.tag} has the wrong fields.")
    for key, value in stored.fields.items():
        if not conforms(value, record.fields[key]):
            raise ValueError(f"its {stored.tag}.{key} has the wrong type.")
    return record


def pickled_state(model: Any) -> dict[str, Any]:
    """The fitted part as a tree, beside the parameters and whatever else was set on the model."""
    if isinstance(model, BaseEstimator) and not hasattr(model, "n_features_in_"):
        return dict(vars(model))
    tag = next(_TAGS[kind] for kind in type(model).__mro__ if kind in _TAGS)
    stored = RECORDS[tag].attributes.values()
    others = {name: value for name, value in vars(model).items() if name not in stored}
    return {**others, _PICKLED: (FORMAT_VERSION, _pack_as(tag, model))}


def unpickled_attributes(state: dict[str, Any]) -> dict[str, Any]:
    others = dict(state)
    if _PICKLED not in others:
        return others
    try:
        model = unpack(*others.pop(_PICKLED))
    except ValueError as error:
        raise ValueError(f"Cannot unpickle this vmse model: {error}") from error
    return vars(model) | others
