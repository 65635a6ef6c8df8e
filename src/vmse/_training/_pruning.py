"""Drops the columns of a wide table that its networks do as well without."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Architecture, Examples, Floats, Networks
from vmse._sgd import Counts
from vmse._table._layout import RowLayout
from vmse._training._left_out import left_out_outputs
from vmse._training._problem import Problem

WIDE = 40  # Narrower tables keep every column.
VERY_WIDE = 200
FEWEST = 4
TOLERANCE = 0.003  # Of the loss.


def choose_columns(
    problem: Problem, networks: Networks, counts: Counts, loss: float, relevance: dict[int, float]
) -> list[int] | None:
    """The fewest of the most relevant columns that lose nothing out of bag; None for all."""
    ranked = sorted(relevance, key=relevance.__getitem__, reverse=True)
    losses, size = {len(ranked): loss}, FEWEST
    while len(ranked) >= max(WIDE, 2 * size):
        narrow = narrow_examples(problem.judged, problem.layout, ranked[:size])
        own, unseen = narrow_networks(networks, problem, ranked[:size]), problem.unseen(counts)
        losses[size] = problem.judge(left_out_outputs(own, problem.loss, narrow, unseen))
        size *= 2
    # The more idle columns there are, the more of them help a little by luck.
    tolerance = TOLERANCE * max(len(ranked) / VERY_WIDE, 1)
    size = min(n for n in losses if losses[n] <= (1 + tolerance) * min(losses.values()))
    return ranked[:size] if size < len(ranked) else None


def narrow_problem(problem: Problem, columns: list[int]) -> Problem:
    training = narrow_examples(problem.training, problem.layout, columns)
    validation = problem.validation and narrow_examples(problem.validation, problem.layout, columns)
    return replace(
        problem, layout=problem.layout.only(columns), training=training, validation=validation
    )


def narrow_examples(examples: Examples, layout: RowLayout, columns: list[int]) -> Examples:
    is_kept = np.isin(layout.sources, columns)
    narrow = Examples.of(examples.inputs[:, is_kept], examples.targets, examples.weights)
    keeps_codes = is_kept[layout.n_dense :]
    rows_dropped = np.cumsum(layout.category_rows * ~keeps_codes)[keeps_codes]
    narrow.inputs[:, is_kept[: layout.n_dense].sum() :] -= rows_dropped
    return narrow


def narrow_networks(networks: Networks, problem: Problem, columns: list[int]) -> Networks:
    """What the other columns added on average goes into the first layer's bias."""
    architecture, layout = networks.architecture, problem.layout.only(columns)
    sources, means = _first_layer_rows(problem, architecture)
    is_kept = np.isin(sources, columns)
    (first, *coefs), (bias, *intercepts) = networks.coefs, networks.intercepts
    narrow = replace(
        architecture,
        n_dense=layout.n_dense,
        hat_columns=layout.hat_columns(len(architecture.hat_columns)),
        n_categorical=len(layout.category_rows),
        n_category_rows=int(layout.category_rows.sum()),
    )
    bias = bias + (means * ~is_kept).astype(np.float32) @ first
    return Networks.from_layers(narrow, [first[:, is_kept], *coefs], [bias, *intercepts])


def _first_layer_rows(
    problem: Problem, architecture: Architecture
) -> tuple[NDArray[np.intp], Floats]:
    """For each weight row, its column of X and the mean of its input."""
    layout = problem.layout
    sample = problem.training.inputs[:: 1 + problem.training.n_rows // 2000]
    dense, codes = np.split(sample, [layout.n_dense], axis=1)
    of_hats = [  # Ranks are about uniform.
        np.full(n << level, 0.5 / 2**level) for level, n in enumerate(architecture.hat_columns)
    ]
    owners = layout.sources[layout.n_dense :].repeat(layout.category_rows)
    of_levels = np.bincount(codes.ravel().astype(np.intp), minlength=len(owners)) / len(sample)
    sources = np.append(layout.sources[architecture.row_places], owners)
    return sources, np.concatenate([dense.mean(axis=0), *of_hats, of_levels])
