"""Solves one leaf of a smoother in closed form, as it runs on a worker."""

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
    tunes: bool,
) -> Solution:
    """If it `tunes`, it goes from `ridge` to the one with the least leave-one-out error."""
    with one_blas_thread():
        features = waves.at(leaf.points)
        features *= amplitudes.astype(features.dtype)
        gram = features @ features.T
        found = {0: _solve(gram, leaf, ridge)}
        best, low = 0, LEAST_RIDGE if waves.is_precise else LEAST_SINGLE_RIDGE
        for step in (1, -1) * tunes:
            while low <= (trial := ridge * RIDGE_STEP ** (best + step)) <= MOST_RIDGE:
                poll()
                if best + step not in found:
                    found[best + step] = _solve(gram, leaf, trial)
                if found[best + step].error > found[best].error or (
                    step < 0 and found[best + step].error == np.inf
                ):
                    break
                best += step
        solution = found[best]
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
