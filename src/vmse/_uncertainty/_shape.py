"""Small networks that say, for each row, how likely its error is to fall in each of some bins."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from vmse._networks import Architecture, Examples, Floats, Networks, Singles
from vmse._out_of_bag import guess
from vmse._parallel import Workers
from vmse._sgd import Members, Rule, Schedule, Seeds, fan_in_limits
from vmse._table._layout import RowLayout
from vmse._training._folds import draw_folds
from vmse._training._rounding import round_helper
from vmse._training._sparse import SparseSettings
from vmse._uncertainty._line import effective_rows

# The bins, by the levels of all rows' errors. One more outcome may follow: the target's mass.
N_BINS = 15
EDGES = np.concatenate([[0], ndtr(np.linspace(-2.2, 2.2, N_BINS - 1)), [1]])
RATE, CATEGORY_DROPOUT = 0.025, 0.1
BOLDER = 1.2  # A bag bears out more than the one member that has not seen a row.
DEGREE = 4
PREDICTION_HATS = 3
SPARSE = SparseSettings(gain=20, rare_boost=-0.25, most_weights=2**14)


class Size(NamedTuple):
    n_members: int
    n_units: int
    hat_levels: int
    most_rows: int
    n_steps: int  # For each member, unless that would take more epochs than the next.
    most_epochs: int
    calibration_rows: int


SIZES = {
    "fast": Size(2, 16, 3, 10_000, 16_000, 12, 1200),
    "standard": Size(4, 32, 4, 100_000, 50_000, 20, 4000),
    "thorough": Size(8, 32, 4, 200_000, 80_000, 24, 8000),
}


def with_prediction(layout: RowLayout) -> RowLayout:
    """The layout of `examples_of`."""
    return RowLayout(
        np.append(layout.sources.max() + 1, layout.sources),
        np.append(0, layout.noise_scales),
        np.append(layout.hat_levels.max(initial=PREDICTION_HATS), layout.hat_levels),
        layout.category_rows,
        np.append(-1, layout.numbers),
        layout.n_sparse,
    )


def examples_of(inputs: Singles, n_targets: int = 0) -> Examples:
    """A place for the rank of each row's prediction, and then its inputs."""
    examples = Examples.zeros(len(inputs), 1 + inputs.shape[1], n_targets)
    examples.inputs[:, 1:] = inputs
    return examples


def learn_shapes(
    examples: Examples,
    layout: RowLayout,
    groups: NDArray[np.intp] | None,
    prior: Floats,
    size: Size,
    seeds: Seeds,
    n_jobs: int | None,
) -> tuple[Networks, Floats]:
    """The networks, and each row's probabilities from members that never saw it."""
    labels, n_rows = examples.targets[:, 0].astype(np.intp), examples.n_rows
    architecture = Architecture(
        layout.n_dense, (size.n_units,), len(prior), "relu", "softmax",
        layout.hat_columns(size.hat_levels), len(layout.category_rows),
        int(layout.category_rows.sum()), n_sparse=SPARSE.count_inputs(layout, size.n_units),
    )  # fmt: skip
    counts = draw_folds(seeds, labels.astype(np.int16), groups)
    members = _starting_members(architecture, layout, seeds, counts, prior)
    SPARSE.set_rates(members, examples)
    n_epochs = int(np.clip(round(size.n_steps / n_rows), 2, size.most_epochs))
    rounds = [(np.full(n, RATE), late) for n, late in _halves(n_epochs)]
    snapshot_steps = max(32, min(n_rows // 16, 512), 8 * architecture.n_stored // architecture.cost)
    rule = Rule(
        damping=1.0, snapshot_steps=snapshot_steps, category_dropout=CATEGORY_DROPOUT,
        sparse_limit=SPARSE.limit,
    )  # fmt: skip
    with Workers(n_jobs, examples, local=True) as workers:
        schedule = Schedule(members, rule, rounds, workers.count)
        workers.train([schedule])

    linear = Networks(replace(architecture, output="identity"), schedule.trained.averaged)
    logits = np.empty((n_rows, len(prior)), np.float32)
    for own in guess(linear, examples, counts == 0):
        logits[own.rows] = own.outputs
    rows = slice(None, None, 1 + n_rows // size.calibration_rows)
    weights = examples.row_weights[rows]
    matrix, offsets, middle = _calibrate(logits[rows], labels[rows], weights, prior)
    shifts = (offsets - middle @ matrix)[:, None].astype(np.float32)
    unseen = _softmax(matrix.T.astype(np.float32) @ logits.T + shifts).T
    matrix *= BOLDER
    last, last_bias = linear.coefs[-1], linear.intercepts[-1]
    last[:], last_bias[:] = last @ matrix, (last_bias - middle) @ matrix + offsets
    return round_helper(Networks(architecture, linear.weights), examples), unseen


def _halves(n_epochs: int) -> list[tuple[int, bool]]:
    """Epochs, and whether the weights are averaged over them."""
    return [(n_epochs // 2, False), (n_epochs - n_epochs // 2, True)]


def _starting_members(
    architecture: Architecture,
    layout: RowLayout,
    seeds: Seeds,
    counts: NDArray[np.uint8],
    prior: Floats,
) -> Members:
    n_columns = len(np.unique(layout.sources))
    limits = fan_in_limits(architecture)
    first = architecture.coefs(limits)[0]
    first[: layout.n_dense], first[layout.n_dense :] = 0.5 / n_columns**0.5, 0
    architecture.intercepts(limits)[0][:] = 0.5
    members = Members.start(architecture, seeds, counts, limits)
    architecture.intercepts(members.weights)[-1][:] = np.log(prior)
    # Ranks vary less than scores, and so learn faster. So do categories.
    rates = np.ones(architecture.n_terms)
    rates[: len(layout.hat_levels)] = 8
    rates[len(rates) - architecture.n_categorical :] = 4
    members.term_rates[:] = rates * 10 / max(n_columns, 4)
    return members


@cache
def _directions(n_outcomes: int) -> tuple[Floats, Floats]:
    """A few smooth changes of the logits, as rows, and the matrix that measures each in them."""
    roots = np.sqrt(np.diff(EDGES))[:, None]
    waves = np.linalg.qr(roots * np.vander(np.linspace(-1, 1, N_BINS), DEGREE + 1, True))[0]
    directions, measures = (waves / roots).T[1:], (waves * roots)[:, 1:]
    if n_outcomes == N_BINS:
        return directions, measures
    directions, measures = np.pad(directions, (0, 1)), np.pad(measures, (0, 1))
    directions[-1, -1], measures[:, -1] = 1, np.append(-np.diff(EDGES), 1)
    return directions, measures


def _calibrate(
    logits: Singles, labels: NDArray[np.intp], weights: Floats, prior: Floats
) -> tuple[Floats, Floats, Floats]:
    """For (logits - middle) @ matrix + offsets, which keeps what unseen rows bear out."""
    directions, measures = _directions(len(prior))
    weights = weights * (effective_rows(weights) / weights.sum())
    middle = weights @ logits / weights.sum()
    amounts = measures.T @ (logits - middle).T
    n, wanted = len(directions), directions[:, labels]
    pairs = (directions[:, None] * directions).reshape(n * n, -1)

    # A factor and an offset for each direction, by Newton's method in steps of limited length.
    factors, offsets = np.full(n, 0.6), np.zeros(n)
    for _ in range(3):
        moves = factors[:, None] * amounts + offsets[:, None]
        p = _softmax(np.log(prior)[:, None] + directions.T @ moves)
        expected = directions @ p
        misses = (wanted - expected) * weights
        spread = ((pairs @ p).reshape(n, n, -1) - expected[:, None] * expected) * weights
        mixed = np.einsum("ijr,ir->ij", spread, amounts)
        own = np.einsum("ijr,ir,jr->ij", spread, amounts, amounts)
        curvature = np.block([[own, mixed], [mixed.T, spread.sum(axis=2)]]) + np.eye(2 * n)
        slopes = np.append((misses * amounts).sum(axis=1) - factors, misses.sum(axis=1) - offsets)
        doubts = np.linalg.inv(curvature)
        step = doubts @ slopes
        step /= max(abs(step).max() / 0.5, 1)
        factors, offsets = np.maximum(factors + step[:n], 0), offsets + step[n:]
    factors *= np.maximum(1 - doubts.diagonal()[:n] / (factors**2 + 1e-300), 0)
    return measures * factors @ directions, np.log(prior) + offsets @ directions, middle


def _softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Over the first axis."""
    values = np.exp(logits - logits.max(axis=0))
    return values / values.sum(axis=0)
