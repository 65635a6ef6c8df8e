"""Solves one leaf of a smoother in closed form, as it runs on a worker."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import get_lapack_funcs

from vmse._networks import Floats, Singles
from vmse._parallel import Poll, one_blas_thread
from vmse._training._features import Waves

RIDGE_STEP = 3.0
LEAST_SINGLE_RIDGE = 1e-4  # Below this, float32 would decide the answer.
LEAST_RIDGE, MOST_RIDGE = 1e-14, 100.0


class Leaf(NamedTuple):
    points: Floats
    targets: Floats  # (rows, outputs)
    weights: Floats  # Of mean 1 over all leaves.
    groups: NDArray[np.intp] | None


class Solution(NamedTuple):
    head: Singles | Floats  # (outputs, features)
    left_out: Floats  # Each row's output, had it and its group been absent.
    error: float  # Their weighted sum of squared errors.
    ridge: float


def solve_leaf(
    _shared: object,
    poll: Poll,
    leaf: Leaf,
    waves: Waves,
    amplitudes: Floats,
    ridge: float,
    boldness: int | None,
) -> Solution:
    """With any `boldness`, it seeks the best ridge by leave-one-out, and goes that many lower."""
    with one_blas_thread():
        features = waves.at(leaf.points)
        features *= amplitudes.astype(features.dtype)
        gram = features @ features.T
        low = LEAST_RIDGE if waves.is_precise else LEAST_SINGLE_RIDGE

        @cache
        def at(step: int) -> Solution:
            poll()
            return _solve(gram, leaf, ridge * RIDGE_STEP**step)

        def is_allowed(step: int) -> bool:
            return low <= ridge * RIDGE_STEP**step <= MOST_RIDGE

        best = 0
        if boldness is not None:
            while is_allowed(best + 1) and at(best + 1).error <= at(best).error:
                best += 1
            while is_allowed(best - 1) and at(best - 1).error < at(best).error:
                best -= 1
            best -= boldness * is_allowed(best - boldness)
        solution = at(best)
        while solution.error == np.inf:
            solution = _solve(gram, leaf, solution.ridge * RIDGE_STEP**2)
        head = solution.head @ features * amplitudes.astype(features.dtype)
    return solution._replace(head=head)


def _solve(gram: Singles | Floats, leaf: Leaf, ridge: float) -> Solution:
    """With a weight for each row in place of the head. Its error is infinite if rounding wins."""
    factorise, invert = get_lapack_funcs(("potrf", "trtri"), (gram,))
    matrix = gram.T.copy(order="F")
    np.einsum("ii->i", matrix)[:] += np.minimum(ridge / leaf.weights, 1e12)
    factor, failed = factorise(matrix, lower=True, overwrite_a=True)
    if failed:
        return Solution(leaf.targets, leaf.targets, np.inf, ridge)
    root = invert(factor, lower=True, overwrite_c=True)[0]
    solved = root.T @ (root @ leaf.targets.astype(gram.dtype))
    misses = solved / np.einsum("ij,ij->j", root, root)[:, None]
    if leaf.groups is not None:
        for group in np.flatnonzero(np.bincount(leaf.groups) > 1):
            own = leaf.groups == group
            part = root[:, own].astype(np.float64)
            misses[own] = np.linalg.solve(part.T @ part, solved[own])
    error = float(leaf.weights @ np.square(misses).sum(axis=1))
    return Solution(solved.T, leaf.targets - misses, error, ridge)
