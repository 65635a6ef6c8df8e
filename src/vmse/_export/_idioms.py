"""What ONNX has no single operator for: loops over rows, searches, look-ups and errors."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from vmse._export._graph import TEXT, Value, concatenate

BLOCK_CELLS = 2**19  # A block's widest tensor stays in the cache.
BLOCK_ROWS = (16, 1024)
NOT_FOUND = -1


def zeros(like: Value, width: int) -> Value:
    """(rows, width) in float64, with as many rows as `like`."""
    shape = concatenate([like.n_rows, like.graph.constant([width], np.int64)], 0)
    return like.graph.constant(0.0).op("Expand", shape)


def in_blocks(rows: Value, compute: Callable[[Value], Value], cells: int, width: int) -> Value:
    """`compute`, which needs so many `cells` a row, in bounded memory: (rows, width), float64."""
    graph, n_rows = rows.graph, rows.n_rows
    most = int(np.clip(BLOCK_CELLS // cells, *BLOCK_ROWS))
    n_blocks = (n_rows - 1).at_least(0) / most + 1
    size = (n_rows - 1).at_least(0) / n_blocks + 1
    padding = (n_blocks * size - n_rows) * [0, 0, 1, 0]
    shape = concatenate([n_blocks, size, n_rows.like([-1])], 0)
    body = graph.body(lambda block: [compute(block)], (rows.dtype, 2))
    blocks = rows.op("Pad", padding).op("Reshape", shape)
    found = blocks.op("Scan", dtype=np.float64, body=body, num_scan_inputs=1)
    return found.reshape(-1, width).op("Slice", [0], n_rows)


def places_of(is_chosen: Value) -> Value:
    return is_chosen.op("NonZero").reshape(-1)


def with_rows(values: Value, places: Value, new: Value) -> Value:
    return values.op("ScatterND", places.expand_dims(1), new)


def amend(values: Value, is_chosen: Value, compute: Callable[[Value], Value]) -> Value:
    """With the chosen rows computed from their places. Without any, that costs nothing."""
    graph, places = values.graph, places_of(is_chosen)
    amended = graph.body(lambda: [with_rows(values, places, compute(places))])
    return (places.n_rows > 0).op(
        "If", dtype=values.dtype, then_branch=amended, else_branch=graph.body(lambda: [values])
    )


def pick(table: NDArray[Any], places: Value) -> Value:
    """From each column of the table, the rows in that column of `places`."""
    return places.graph.constant(table).op("GatherElements", places, axis=0)


def count_below(table: NDArray[np.float64], values: Value) -> Value:
    """A binary search in each increasing column of the table, for that column of the values."""
    depth = len(table).bit_length()
    padded = np.pad(table, [(1, 2**depth - 1 - len(table)), (0, 0)], constant_values=np.inf)
    jumps = [2**level for level in reversed(range(depth))]
    counts = (values > padded[jumps[0]]).astype(np.int64) * jumps[0]
    for jump in jumps[1:]:
        counts += (values > pick(padded, counts + jump)).astype(np.int64) * jump
    return counts


def look_up(keys: Value, table: Mapping[Any, int], default: int = NOT_FOUND) -> Value:
    """Of text or of numbers."""
    attributes: dict[str, Any] = {"values_int64s": list(table.values()), "default_int64": default}
    if keys.dtype == TEXT:
        attributes["keys_strings"] = list(table)
    else:
        attributes["keys_tensor"] = numpy_helper.from_array(np.array(list(table), keys.dtype))
    return keys.op("LabelEncoder", dtype=np.int64, domain="ai.onnx.ml", **attributes)


def refusing(numbers: Value, is_bad: Value, message: str) -> Value:
    """The numbers, unless any is bad. An index out of range then fails, in a node of that name."""
    graph = numbers.graph
    one = numbers.like([1]).op("Gather", is_bad.astype(np.int64), name=graph.name(message))
    return numbers * one
