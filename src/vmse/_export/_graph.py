"""Writes an ONNX graph as arithmetic on values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSETS = {"": 20, "ai.onnx.ml": 4}
MOST_BYTES = 2**31 - 2**26  # Protocol Buffers hold 2 GiB.
TEXT = np.dtype(object)
COMPARISONS = {"Equal", "Less", "Greater", "IsNaN", "IsInf", "RegexFullMatch"}
COUNTS = {"Shape", "Size", "NonZero", "ArgMax"}


class Graph:
    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[Any, onnx.TensorProto] = {}
        self._names: set[str] = set()
        self._numbers = count()

    def name(self, wanted: str = "") -> str:
        """One that no other value has."""
        name = wanted or f"vmse/{next(self._numbers)}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name

    def input(self, name: str, dtype: Any, width: int | str, description: str) -> "Value":
        value = Value(self, self.name(name), np.dtype(dtype))
        self._inputs.append(value.describe(["rows", width], description))
        return value

    def constant(self, values: Any, dtype: Any = None) -> "Value":
        """Equal constants are stored once."""
        array = np.asarray(values, dtype)
        array = array.astype(TEXT) if array.dtype.kind == "U" else array
        content = repr(array.tolist()).encode() if array.dtype == TEXT else array.tobytes()
        key = array.dtype, array.shape, sha256(content).digest()
        if key not in self._constants:
            self._constants[key] = numpy_helper.from_array(array, self.name())
        return Value(self, self._constants[key].name, array.dtype)

    def node(
        self, operator: str, inputs: Sequence["Value"], dtypes: Sequence[Any], **attributes: Any
    ) -> list["Value"]:
        outputs = [Value(self, self.name(), np.dtype(dtype)) for dtype in dtypes]
        read, written = ([value.name for value in values] for values in (inputs, outputs))
        self._nodes.append(helper.make_node(operator, read, written, **attributes))
        return outputs

    def body(self, compute: Callable[..., Sequence["Value"]], *kinds: tuple[Any, int]) -> Any:
        """A branch or a loop's body, with inputs of these types and ranks. It sees outer values."""
        outer, self._nodes = self._nodes, []
        inputs = [Value(self, self.name(), np.dtype(dtype)) for dtype, _ in kinds]
        outputs = [value.op("Identity") for value in compute(*inputs)]
        nodes, self._nodes = self._nodes, outer
        read = [x.describe([None] * rank) for x, (_, rank) in zip(inputs, kinds, strict=True)]
        return helper.make_graph(nodes, self.name(), read, [value.describe() for value in outputs])

    def finish(self, outputs: dict[str, tuple["Value", list[Any]]], **fields: Any) -> Any:
        """The model with these outputs, each with its shape after the rows."""
        described = []
        for name, (value, shape) in outputs.items():
            named = Value(self, self.name(name), value.dtype)
            self._nodes.append(helper.make_node("Identity", [value.name], [named.name]))
            described.append(named.describe(["rows", *shape]))
        constants = list(self._constants.values())
        if sum(len(constant.raw_data) for constant in constants) > MOST_BYTES:
            raise ValueError("This model's weights exceed the 2 GiB that an ONNX file can hold.")
        graph = helper.make_graph(self._nodes, "vmse", self._inputs, described, constants)
        opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
        return helper.make_model_gen_version(graph, opset_imports=opsets, **fields)


def _binary(operator: str) -> Callable[["Value", Any], "Value"]:
    return lambda value, other: value.op(operator, value.like(other))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. Write it first in arithmetic with NumPy's arrays."""

    graph: Graph
    name: str
    dtype: np.dtype[Any]

    __add__, __sub__, __mul__ = _binary("Add"), _binary("Sub"), _binary("Mul")
    __truediv__, __mod__, __matmul__ = _binary("Div"), _binary("Mod"), _binary("MatMul")
    __lt__, __gt__, equals = _binary("Less"), _binary("Greater"), _binary("Equal")
    __and__, __or__ = _binary("And"), _binary("Or")
    at_least, at_most, followed_by = _binary("Max"), _binary("Min"), _binary("StringConcat")

    def __invert__(self) -> "Value":
        return self.op("Not")

    def __getitem__(self, rows: Any) -> "Value":
        return self.take(rows, 0)

    def describe(self, shape: Any = None, description: str = "") -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(self.dtype)
        return helper.make_tensor_value_info(self.name, kind, shape, description)

    def like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def op(self, operator: str, *others: Any, dtype: Any = None, **attributes: Any) -> "Value":
        """Any other input that is not a value is a shape, axes or indices."""
        inputs = [x if isinstance(x, Value) else self.graph.constant(x, np.int64) for x in others]
        usual = bool if operator in COMPARISONS else np.int64 if operator in COUNTS else self.dtype
        dtypes = [usual if dtype is None else dtype]
        return self.graph.node(operator, [self, *inputs], dtypes, **attributes)[0]

    def astype(self, dtype: Any) -> "Value":
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self if self.dtype == dtype else self.op("Cast", dtype=dtype, to=kind)

    def take(self, indices: Any, axis: int) -> "Value":
        return self.op("Gather", indices, axis=axis)

    def reshape(self, *shape: int) -> "Value":
        return self.op("Reshape", shape)

    def expand_dims(self, axis: int) -> "Value":
        return self.op("Unsqueeze", [axis])

    def clip(self, low: float, high: float) -> "Value":
        return self.op("Clip", self.like(low), self.like(high))

    def sum(self, axis: int) -> "Value":
        return self.op("ReduceSum", [axis], keepdims=0)

    def mean(self, axis: int) -> "Value":
        return self.op("ReduceMean", [axis], keepdims=0)

    def where(self, condition: "Value", other: Any) -> "Value":
        """Itself where the condition holds, and elsewhere the other."""
        return condition.op("Where", self, self.like(other), dtype=self.dtype)

    @property
    def n_rows(self) -> "Value":
        """Of shape (1,)."""
        return self.op("Shape", end=1)


def concatenate(values: Sequence[Value], axis: int) -> Value:
    return values[0].op("Concat", *values[1:], axis=axis) if values[1:] else values[0]
