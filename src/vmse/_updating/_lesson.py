"""What networks train on in a step: the batch, and stand-ins for the rows before it."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import vstack

from vmse._networks import Examples, Floats
from vmse._training._deadline import Deadline
from vmse._training._problem import Problem
from vmse._updating._neighbours import draw_stand_ins
from vmse._updating._step import Step

REHEARSED_ROWS = 8  # Fewer rows take steps so short that they need no stand-ins.
STAND_INS_A_ROW, MOST_STAND_INS, RECRUITS_STAND_INS = 3, 30_000, 3000
LARGEST_PULL = 4.0  # Of all stand-ins together, beside the batch.


class Lesson(NamedTuple):
    problem: Problem  # Its training rows are the batch, and then the stand-ins.
    batch: Examples
    stride: float  # The share of the way that the weights go, for want of more stand-ins.
    is_judged: bool  # Whether each member leaves out a fold of the batch, to know when to stop.
    deadline: Deadline

    @classmethod
    def plan(
        cls, step: Step, problem: Problem, relevance: Floats, trust: float, has_recruits: bool
    ) -> Self:
        """`trust` is what an earlier row weighs, beside a new one, now that it is only recalled."""
        batch, n_earlier = problem.training, step.stream.n_rows
        wanted = trust * n_earlier / step.weights.sum()
        if n_earlier and (batch.n_rows >= REHEARSED_ROWS or has_recruits):
            n_rows = min(STAND_INS_A_ROW * batch.n_rows, max(MOST_STAND_INS, batch.n_rows))
            n_rows = max(min(n_rows, 8 * n_earlier), RECRUITS_STAND_INS * has_recruits)
            pull = min(wanted, LARGEST_PULL)
            problem = replace(problem, training=_join(batch, _draw(step, relevance, n_rows), pull))
        # As in SGD, whose steps shorten with the root of their number, and lengthen with weight.
        stride = ((1 + LARGEST_PULL) / (1 + wanted) * step.weights.mean()) ** 0.5
        return cls(problem, batch, min(stride, 1.0), step.is_judged, step.settings.deadline)

    @property
    def stand_ins(self) -> NDArray[np.int32]:
        return np.arange(self.batch.n_rows, self.problem.training.n_rows, dtype=np.int32)


def _draw(step: Step, relevance: Floats, n_rows: int) -> Examples:
    pools = [step.past, step.examples] if step.is_usual else [step.past]
    n_each = -(-n_rows // len(pools))
    parts = [draw_stand_ins(own.inputs, step.layout, relevance, n_each, step.rng) for own in pools]
    return step.with_entries(Examples.of(np.vstack(parts)))


def _join(batch: Examples, stand_ins: Examples, pull: float) -> Examples:
    """Without targets, since each member has its own."""
    each = pull * batch.row_weights.sum() / stand_ins.n_rows
    weights = np.append(batch.row_weights, np.full(stand_ins.n_rows, each))
    sparse = None if batch.sparse is None else vstack([batch.sparse, stand_ins.sparse], "csr")
    inputs = np.vstack([batch.inputs, stand_ins.inputs])
    return Examples.of(inputs, None, weights / weights.max(), sparse)
