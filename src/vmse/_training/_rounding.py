"""Rounds a blend's weights to a few distinct values, which a file then holds in a few bits each.

How coarsely is measured: rounding may move the outputs by only a small share of what leaving a row
out moves them. So a fit to noise-free data keeps the digits that it needs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._networks import Examples, Floats, Networks, Singles, aligned_copy
from vmse._out_of_bag import known_rows
from vmse._training._blend import Blend
from vmse._training._features import Smoother
from vmse._training._pooled import LogPooled
from vmse._training._problem import Problem
from vmse._training._protocols import Predictor

Places = Sequence[int]  # In an encoded row.

TOLERANCE = 0.01
N_ROWS = 192
LEAST_WEIGHTS = 2048  # Fewer are not worth a trial.
TRIAL_STEP, WIDEST_STEP, FINEST_STEP = 0.25, 2.0, 1e-3  # In the weights' root mean square.
SLACK, N_ATTEMPTS = 2.0, 3


class Group(NamedTuple):
    """Rows of one matrix that share a step, in every member or leaf."""

    layer: int
    rows: slice | NDArray[np.intp]
    n_weights: int
    size: float


def round_blend(blend: Blend, problem: Problem, oob_outputs: Singles) -> Blend:
    rows = _some(known_rows(oob_outputs))
    predictors = _round_all(
        blend.predictors, blend.shares, blend.n_outputs, problem.training, rows,
        constrained_places(problem), lambda outputs: outputs - oob_outputs[rows],
    )  # fmt: skip
    return replace(blend, predictors=tuple(predictors))


def round_helper(networks: Networks, examples: Examples, constrained: Places = ()) -> Networks:
    """For networks outside the blend, whose measure is how far their outputs vary between rows."""
    rows, n_outputs = _some(np.arange(examples.n_rows)), networks.architecture.n_outputs
    return _round_all(
        [networks], [1.0], n_outputs, examples, rows, constrained, lambda x: x - x.mean(axis=0)
    )[0]


def constrained_places(problem: Problem) -> Places:
    return np.flatnonzero(np.isin(problem.layout.sources, list(problem.directions))).tolist()


def _some(rows: NDArray[np.intp]) -> NDArray[np.int32]:
    return rows[:: 1 + len(rows) // N_ROWS].astype(np.int32)


def _round_all(
    predictors: Sequence[Predictor],
    shares: Iterable[float],
    n_outputs: int,
    examples: Examples,
    rows: NDArray[np.int32],
    constrained: Places,
    measure: Callable[[Floats], Floats],
) -> list[Any]:
    """`measure` turns the blended outputs into the differences beside which rounding is small."""
    groups = [_groups(predictor, constrained) for predictor in predictors]
    n_weights = sum(group.n_weights for own in groups for group in own)
    if not (n_weights and len(rows)):
        return list(predictors)

    def outputs(predictor: Predictor, share: float) -> Floats:
        out = np.zeros((1, len(rows), n_outputs))
        predictor.add_outputs(examples, rows, share / len(predictor), out)
        return out[0]

    exact = list(map(outputs, predictors, shares))
    # Independent errors add as squares, and the fewest bits give each weight an equal part.
    each = TOLERANCE * abs(measure(np.sum(exact, axis=0))).mean() / n_weights**0.5

    def round_one(predictor: Predictor, share: float, own: list[Group], before: Floats) -> Any:
        def shift(changed: Predictor) -> float:
            return float(abs(outputs(changed, share) - before).mean()) + 1e-300

        trials = [shift(_rounded(predictor, [group], [TRIAL_STEP])) for group in own]
        counts = np.array([group.n_weights for group in own])
        steps = TRIAL_STEP * np.minimum(each * counts**0.5 / trials, WIDEST_STEP / TRIAL_STEP)
        for attempt in range(N_ATTEMPTS * bool(own)):
            changed = _rounded(predictor, own, steps / SLACK**attempt)
            if shift(changed) <= SLACK * each * counts.sum() ** 0.5:
                return changed
        return predictor

    return list(map(round_one, predictors, shares, groups, exact))


def _groups(predictor: Predictor, constrained: Places) -> list[Group]:
    parts: list[tuple[int, slice | NDArray[np.intp]]]
    if isinstance(predictor, LogPooled):
        return _groups(predictor.networks, constrained)
    if isinstance(predictor, Networks):
        matrices, architecture = predictor.coefs, predictor.architecture
        places, n_dense = architecture.row_places, architecture.n_dense
        dense, hats = slice(n_dense), slice(n_dense, len(places))
        parts = [(0, dense), (0, hats)]
        if constrained:
            # Rounding keeps signs, but a constrained column's hats must also balance each other.
            is_free = ~np.isin(places, constrained)
            parts = [(0, np.arange(len(places))[rows][is_free[rows]]) for rows in (dense, hats)]
        parts += [(0, slice(len(places), None))]
        parts += [(layer, slice(None)) for layer in range(1, len(matrices))]
    elif isinstance(predictor, Smoother) and not predictor.waves.is_precise:
        matrices, parts = [predictor.heads], [(0, slice(None))]
    else:
        return []
    found = ((layer, rows, matrices[layer][:, rows]) for layer, rows in parts)
    return [
        Group(layer, rows, own.size, float(np.einsum("mru,mru->", own, own) / own.size) ** 0.5)
        for layer, rows, own in found
        if own.size >= LEAST_WEIGHTS and own.any()
    ]


def _rounded(predictor: Any, groups: Sequence[Group], steps: Sequence[float] | Floats) -> Any:
    if isinstance(predictor, LogPooled):
        return replace(predictor, networks=_rounded(predictor.networks, groups, steps))
    if isinstance(predictor, Networks):
        copy: Any = replace(predictor, weights=aligned_copy(predictor.weights))
        matrices = copy.coefs
    else:
        copy = replace(predictor, heads=predictor.heads.copy())
        matrices = [copy.heads]
    for group, share in zip(groups, steps, strict=True):
        if share >= FINEST_STEP and (step := np.float32(share * group.size)):
            whole = np.rint(matrices[group.layer][:, group.rows] / step)
            whole += 0  # Leaves one kind of zero.
            matrices[group.layer][:, group.rows] = whole * step
    return copy
