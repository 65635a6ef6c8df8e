"""Turns a tree into a JSON document and a list of arrays, and back."""

from math import isfinite
from typing import Any

import numpy as np

from vmse._storage._nodes import Node, node
from vmse._storage._palette import Coded, decode, encode
from vmse._storage._values import VALUE_TYPES, type_name


def to_json(value: Any, arrays: list[np.ndarray]) -> Any:
    """A JSON scalar, or a list of a tag and its parts. Arrays are appended to `arrays`."""
    kind = type(value)
    if value is None or kind in (bool, int, str) or (kind is float and isfinite(value)):
        return value
    if kind is Node:
        return [value.tag, {key: to_json(field, arrays) for key, field in value.fields.items()}]
    if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
        return ["objects", *(to_json(item, arrays) for item in value.tolist())]
    if isinstance(value, np.ndarray) and (coded := encode(value)):
        arrays += coded.codes, coded.palette
        plain = [["array", len(arrays) - 2], ["array", len(arrays) - 1]]
        return ["coded", to_json(coded.shape, arrays), *plain, to_json(coded.others, arrays)]
    if isinstance(value, np.ndarray | np.generic):
        arrays.append(np.asarray(value))
        return ["array" if isinstance(value, np.ndarray) else "scalar", len(arrays) - 1]
    name = type_name(value)
    if name not in VALUE_TYPES:
        raise TypeError(f"Cannot save {value!r}: a model file has no form for a {name}.")
    return [name, *(to_json(part, arrays) for part in VALUE_TYPES[name][0](value))]


def from_json(item: Any, arrays: dict[int, np.ndarray]) -> Any:
    """Each array is taken from `arrays` once, so a small file cannot expand into a large model."""
    if not isinstance(item, list | dict):
        return item
    tag, *parts = item
    if tag in ("array", "scalar"):
        array = arrays.pop(parts[0])
        return array if tag == "array" else array.reshape(())[()]
    if tag == "coded":
        return decode(Coded(*(from_json(part, arrays) for part in parts)))
    if tag == "objects":
        return np.fromiter((from_json(part, arrays) for part in parts), object, len(parts))
    if tag in VALUE_TYPES:
        return VALUE_TYPES[tag][1](*(from_json(part, arrays) for part in parts))
    # Format 1 also has nodes with two sets of fields, and with unnamed ones.
    fields: dict[str, Any] = {}
    for place, part in enumerate(parts):
        fields |= part if isinstance(part, dict) else {str(place): part}
    return node(tag, **{key: from_json(part, arrays) for key, part in fields.items()})
