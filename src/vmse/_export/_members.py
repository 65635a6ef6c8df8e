"""Each kind of member, from encoded rows to (rows, outputs) in float64."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from vmse._export._graph import Value, concatenate
from vmse._export._idioms import in_blocks, places_of, with_rows, zeros
from vmse._losses._tweedie import LARGEST_LOG
from vmse._networks import Floats, Networks
from vmse._training._features import Metric, Smoother, Tree
from vmse._training._pooled import LogPooled


def _smooth_relu(sums: Value) -> Value:
    if sums.dtype == np.float32:
        gate = sums.op("HardSigmoid", alpha=0.5, beta=0.5)
    else:  # onnxruntime has that operator only in float32.
        gate = (sums * 0.5 + 0.5).clip(0, 1)
    return sums.at_least(gate * gate)


def logistic(sums: Value) -> Value:
    """onnxruntime's Sigmoid is a rational approximation, and loses small probabilities."""
    return (sums.op("Neg").op("Exp") + 1).op("Reciprocal")


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "logistic": logistic,
    "tanh": lambda sums: sums.op("Tanh"),
    "relu": lambda sums: sums.op("Relu"),
    "smooth_relu": _smooth_relu,
    "cosine": lambda sums: ((sums + 0.25) * (2 * np.pi)).op("Sin"),
}
LINKS: dict[str, Callable[[Value], Value]] = {
    "logistic": logistic,
    "identity": lambda sums: sums,
    "softmax": lambda sums: sums.op("Softmax", axis=-1),
    "exp": lambda sums: sums.clip(-LARGEST_LOG, LARGEST_LOG).op("Exp"),
}


def cells_a_row(predictor: Networks | LogPooled) -> int:
    """The width of the widest tensor in `member_outputs`."""
    networks = predictor if isinstance(predictor, Networks) else predictor.networks
    own = networks.architecture
    n_looked_up = 2 * max(own.hat_columns, default=0) + own.n_categorical
    return len(networks) * max(n_looked_up * own.layer_sizes[0], *own.layer_sizes)


def member_outputs(rows: Value, networks: Networks) -> Value:
    """(members, rows, outputs)"""
    own = networks.architecture
    # As in the kernel, only the identity link follows float64 inputs.
    rows = rows if own.output == "identity" else rows.astype(np.float32)
    sums = _first_layer(rows, networks).reshape(0, len(networks), own.layer_sizes[0])
    sums = sums.op("Transpose", perm=[1, 0, 2])
    for matrix, bias in zip(networks.coefs[1:], networks.intercepts[1:], strict=True):
        sums = ACTIVATIONS[own.activation](sums) @ matrix + bias[:, None]
    return LINKS[own.output](sums).astype(np.float64)


def _first_layer(rows: Value, networks: Networks) -> Value:
    """All members side by side: (rows, members * units)."""
    own = networks.architecture
    matrix = networks.coefs[0].swapaxes(0, 1).reshape(own.n_input_rows, -1).astype(np.float64)
    dense, hats, levels = np.split(matrix, [own.n_dense, len(matrix) - own.n_category_rows])
    sums = rows.like(networks.intercepts[0].ravel())
    if own.n_dense:
        sums += rows.take(range(own.n_dense), 1) @ dense
    lines = _broken_lines(hats, own.hat_columns)
    starts = np.cumsum([0, *map(len, lines)])
    places, weights = [], []
    if lines:
        n_cells = np.diff(starts) - 1
        along = (rows.take(range(len(lines)), 1) + 0.5).clip(0, 1) * n_cells
        cell = along.op("Floor").at_most(n_cells - 1)
        below, rise = cell.astype(np.int64) + starts[:-1], along - cell
        places, weights = [below, below + 1], [rise.like(1) - rise, rise]
    if own.n_categorical:
        codes = rows.take(own.n_dense + np.arange(own.n_categorical), 1)
        places.append(codes.astype(np.int64) + starts[-1])
        weights.append(codes * 0 + 1)
    if not places:
        return sums
    looked_up = rows.like(np.vstack([*lines, levels]))[concatenate(places, 1)]
    return sums + (concatenate(weights, 1).expand_dims(1) @ looked_up).reshape(0, -1)


def _broken_lines(hats: Floats, hat_columns: tuple[int, ...]) -> list[Floats]:
    """For each rank, the sum of its hats at evenly spaced knots."""
    lines = [np.zeros((2, hats.shape[1]))] * max(hat_columns, default=0)
    for level, n_ranks in enumerate(hat_columns):
        own, hats = np.split(hats, [n_ranks << level])
        for rank, peaks in enumerate(np.split(own, n_ranks)):
            coarse, lines[rank] = lines[rank], lines[rank].repeat(2, axis=0)[:-1]
            lines[rank][1::2] = (coarse[:-1] + coarse[1:]) / 2 + peaks
    return lines


def pooled_outputs(rows: Value, predictor: Networks | LogPooled) -> Value:
    if isinstance(predictor, Networks):
        return member_outputs(rows, predictor).mean(0)
    floor = predictor.floor
    means = member_outputs(rows, predictor.networks).mean(0) + floor
    if predictor.gives_odds:
        means /= (means.like(1 + 2 * floor) - means).at_least(floor)
    return means.op("Log")


def smoother_outputs(rows: Value, smoother: Smoother) -> Value:
    """The rows of each leaf go together, so that each meets only its own head."""
    graph, frequencies = rows.graph, smoother.waves.frequencies
    n_outputs = len(smoother.offsets)
    if not smoother.metric.n_coordinates:
        return zeros(rows, n_outputs) + (
            smoother.heads[0] @ np.cos(2 * np.pi * frequencies[-1]) + smoother.offsets
        )
    points = _points(rows.astype(np.float64), smoother.metric)
    rounded = points.astype(frequencies.dtype)
    radians = 2 * np.pi * frequencies.astype(np.float64)
    slopes, phases = rounded.like(radians[:-1]), rounded.like(radians[-1] + np.pi / 2)

    def in_leaf(own: Value, head: Value) -> Value:
        def compute(block: Value) -> Value:
            waves = block.op("Gemm", slopes, phases).op("Sin")
            return waves.op("Gemm", head, transB=1).astype(np.float64)

        return in_blocks(own, compute, len(smoother.waves), n_outputs)

    if smoother.tree.n_leaves == 1:
        return in_leaf(rounded, rounded.like(smoother.heads[0])) + smoother.offsets
    leaves = _leaves(points, smoother.tree)
    present = leaves.op("Unique")

    def visit(step: Value, goes_on: Value, outputs: Value) -> list[Value]:
        leaf = present[step]
        places = places_of(leaves.equals(leaf))
        found = in_leaf(rounded[places], rounded.like(smoother.heads)[leaf])
        return [goes_on, with_rows(outputs, places, found)]

    body = graph.body(visit, (np.int64, 0), (bool, 0), (np.float64, 2))
    inputs = [present.op("Size"), graph.constant(True), zeros(rows, n_outputs)]
    return graph.node("Loop", inputs, [np.float64], body=body)[0] + smoother.offsets


def _points(rows: Value, metric: Metric) -> Value:
    parts = []
    if metric.places.size:
        terms = (rows.take(p, 1) * g for p, g in zip(metric.places, metric.gains, strict=True))
        parts.append(reduce(Value.__add__, terms))
    if len(metric.code_places):
        coded = rows.like(metric.levels)[rows.take(metric.code_places, 1).astype(np.int64)]
        parts.append(coded.reshape(-1, len(metric.code_places) * metric.levels.shape[1]))
    return concatenate(parts, 1)


def _leaves(points: Value, tree: Tree) -> Value:
    directions, thresholds = points.like(tree.cuts[:, :-1]), points.like(tree.cuts[:, -1])
    nodes = points.graph.constant([0], np.int64)
    for _ in range(tree.n_leaves.bit_length() - 1):
        is_right = (points * directions[nodes]).sum(1) > thresholds[nodes]
        nodes = nodes * 2 + 1 + is_right.astype(np.int64)
    return nodes - len(tree.cuts)
