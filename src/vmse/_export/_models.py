"""The inputs and outputs of each public model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse import __version__
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._export._columns import declare_inputs, encode, read_numbers
from vmse._export._graph import TEXT, Graph, Value
from vmse._export._idioms import in_blocks, refusing
from vmse._export._members import cells_a_row, pooled_outputs
from vmse._export._outputs import predict
from vmse._losses import LabelCalibration
from vmse._smoother import CompiledSmoother
from vmse._smoother._units import _FARTHEST

Outputs = dict[str, tuple[Value, list[int]]]


def convert(model: VMSERegressor | VMSEClassifier | CompiledSmoother) -> Any:
    graph = Graph()
    outputs = _curve(graph, model) if isinstance(model, CompiledSmoother) else _table(graph, model)
    return graph.finish(outputs, producer_name="vmse", producer_version=__version__)


def _table(graph: Graph, estimator: VMSERegressor | VMSEClassifier) -> Outputs:
    model = estimator._fitted
    model.encoder.refuse_sparse("to_onnx")
    inputs = declare_inputs(graph, model.encoder.names, model.encoder.reader)
    rows = encode(inputs, model.encoder, np.float64 if model.ensemble.is_precise else np.float32)
    found, shape = predict(rows, model), list(estimator.oob_prediction_.shape[1:])
    if isinstance(estimator, VMSERegressor):
        return {"prediction": (found if shape else found.reshape(-1), shape)}
    if isinstance(model.calibration, LabelCalibration):
        return {"label": ((found > 0.5).astype(np.int64), shape), "probabilities": (found, shape)}
    labels = graph.constant(_labels(estimator.classes_))[found.op("ArgMax", axis=1, keepdims=0)]
    return {"label": (labels, []), "probabilities": (found, shape)}


def _labels(classes: NDArray[Any]) -> NDArray[Any]:
    """Numbers and truth values as they are, and anything else as text."""
    if classes.dtype == object and len(set(map(type, classes))) == 1:
        plain = np.array(classes.tolist())
        classes = plain if plain.dtype.kind in "biuf" and plain.ndim == 1 else classes
    if classes.dtype.kind in "biuf":
        return classes
    texts = [label.decode() if isinstance(label, bytes) else str(label) for label in classes]
    return np.array(texts, TEXT)


def _curve(graph: Graph, model: CompiledSmoother) -> Outputs:
    units, own, networks = model._units, model._input_map, model._networks
    inputs = declare_inputs(graph, units.names, units.reader)
    numbers = read_numbers(inputs, units.reader.missing_words)
    is_bad = ~(numbers.op("Abs") < np.inf)
    numbers = refusing(numbers, is_bad, "The smoother needs a finite value in every cell")
    kept = np.flatnonzero(units.columns)
    points = (numbers.take(kept, 1) - units.x_center[kept]) / units.x_scale[kept]
    points = points.clip(-_FARTHEST, _FARTHEST).at_least(own.low).at_most(own.high)
    rows = ((_arcsinh(points / own.knee) * own.knee - own.center) / own.scale).astype(np.float32)
    values = in_blocks(rows, lambda x: pooled_outputs(x, networks), cells_a_row(networks), 1)
    y = values.reshape(-1) * units.y_scale + units.y_center
    return {"prediction": (y.clip(units.y_min, units.y_max) if model._clip else y, [])}


def _arcsinh(values: Value) -> Value:
    """onnxruntime has none in float64."""
    sizes = values.op("Abs")
    logs = (sizes + (sizes * sizes + 1).op("Sqrt")).op("Log") * values.op("Sign")
    return logs.where(sizes > 1e-5, values)
