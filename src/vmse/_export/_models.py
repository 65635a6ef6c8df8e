"""The inputs and outputs of each public model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vmse import __version__
from vmse._bag import Bag
from vmse._estimators import VMSEClassifier, VMSERegressor
from vmse._export._columns import declare_inputs, encode, read_numbers
from vmse._export._graph import TEXT, Graph, Value, concatenate
from vmse._export._idioms import in_blocks, refusing
from vmse._export._members import cells_a_row, pooled_outputs
from vmse._export._outputs import predict
from vmse._losses import LabelCalibration
from vmse._networks import Networks
from vmse._smoother import CompiledSmoother
from vmse._smoother._units import FARTHEST

Outputs = dict[str, tuple[Value, list[int]]]


def convert(model: VMSERegressor | VMSEClassifier | CompiledSmoother | Bag) -> Any:
    graph = Graph()
    if isinstance(model, Bag):
        outputs = _bag(graph, model)
    elif isinstance(model, CompiledSmoother):
        outputs = _curve(graph, model)
    else:
        outputs = _table(graph, model)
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


def _bag(graph: Graph, bag: Bag) -> Outputs:
    own, shape = bag.networks.architecture, list(bag.oob_prediction.shape[1:])
    columns = [graph.input(f"x{j}", np.float64, 1, "A number.") for j in range(own.n_dense)]
    rows = _finite(concatenate(columns, 1).astype(np.float32), "The bag")
    found = _average(rows, bag.networks)
    return {"prediction": (found if shape else found.reshape(-1), shape)}


def _finite(numbers: Value, subject: str) -> Value:
    is_bad = ~(numbers.op("Abs") < np.inf)
    return refusing(numbers, is_bad, f"{subject} needs a finite value in every cell")


def _average(rows: Value, networks: Networks) -> Value:
    n_outputs = networks.architecture.n_outputs
    return in_blocks(rows, lambda x: pooled_outputs(x, networks), cells_a_row(networks), n_outputs)


def _curve(graph: Graph, model: CompiledSmoother) -> Outputs:
    units, own = model._units, model._input_map
    inputs = declare_inputs(graph, units.names, units.reader)
    numbers = _finite(read_numbers(inputs, units.reader.missing_words), "The smoother")
    kept = np.flatnonzero(units.columns)
    points = (numbers.take(kept, 1) - units.x_center[kept]) / units.x_scale[kept]
    points = points.clip(-FARTHEST, FARTHEST).at_least(own.low).at_most(own.high)
    rows = ((_arcsinh(points / own.knee) * own.knee - own.center) / own.scale).astype(np.float32)
    y = _average(rows, model._networks).reshape(-1) * units.y_scale + units.y_center
    return {"prediction": (y.clip(units.y_min, units.y_max) if model._clip else y, [])}


def _arcsinh(values: Value) -> Value:
    """onnxruntime has none in float64."""
    sizes = values.op("Abs")
    logs = (sizes + (sizes * sizes + 1).op("Sqrt")).op("Log") * values.op("Sign")
    return logs.where(sizes > 1e-5, values)
