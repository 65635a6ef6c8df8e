"""A smoother goes on by adding one that is fitted to its errors, on the same features."""

from dataclasses import replace
from functools import partial

import numpy as np

from vmse._losses import Loss
from vmse._networks import Examples, Floats
from vmse._parallel import Workers
from vmse._training._features import Smoother
from vmse._training._leaf import Leaf, solve_leaf

LEAF_ROWS = (8, 600)  # A leaf with fewer is left as it is, and any more are only predicted.
FIRST_RIDGE = 1.0


def amend(
    smoother: Smoother, loss: Loss, batch: Examples, outputs: Floats, workers: Workers
) -> tuple[Smoother, Floats]:
    """`outputs` are its own for the batch. Also returns the new ones, with each row left out."""
    errors = -loss.residuals(outputs, batch.targets) / loss.curvatures(outputs).mean()
    points, weights = smoother.metric.points(batch.inputs), batch.row_weights
    leaves, (least, most) = smoother.tree.leaves(points), LEAF_ROWS
    parts = {k: np.flatnonzero(leaves == k) for k in np.flatnonzero(np.bincount(leaves) >= least)}
    parts = {k: rows[:: 1 + len(rows) // most] for k, rows in parts.items()}
    amplitudes = np.full(len(smoother.waves), (2 / len(smoother.waves)) ** 0.5)
    job = partial(
        solve_leaf, waves=smoother.waves, amplitudes=amplitudes, ridge=FIRST_RIDGE, boldness=0
    )
    solutions = workers.map(
        partial(job, leaf=Leaf(points[rows], errors[rows], weights[rows] / weights.mean(), None))
        for rows in parts.values()
    )
    heads, left_out = smoother.heads.copy(), outputs.copy()
    for (k, rows), solution in zip(parts.items(), solutions, strict=True):
        heads[k] += solution.head
        left_out[rows] += solution.left_out
    return replace(smoother, heads=heads), left_out
