"""A blend's outputs for rows that its members never saw."""

from collections.abc import Sequence

import numpy as np
from sklearn.utils import gen_batches

from vmse._networks import Singles
from vmse._out_of_bag import Guess, average, known_rows
from vmse._training._blend import Blend
from vmse._training._problem import JUDGED_CELLS, Problem
from vmse._training._protocols import Learner

SOFTNESS_CELLS = 1000


def unseen_outputs(
    problem: Problem, blend: Blend, learners: Sequence[Learner]
) -> tuple[Singles, Singles]:
    """For the training rows, and for the judged ones. NaN for a row that is in every bag."""
    oob = judged = _mix(blend, [learner.outputs for learner in learners])
    if problem.judged is not problem.training:
        oob = np.empty((problem.training.n_rows, blend.n_outputs), np.float32)
        for rows in gen_batches(len(oob), 1 + JUDGED_CELLS // blend.n_outputs):
            oob[rows] = _mix(blend, [learner.oob_outputs(rows) for learner in learners])
    if problem.loss.floor is not None:
        softness = _softness(problem, blend)
        oob *= np.float32(softness)
        oob += (1 - softness) * problem.loss.baseline
    return oob, judged if problem.validation else oob[problem.judged_rows]


def _mix(blend: Blend, outputs: Sequence[Singles]) -> Singles:
    """The blend of each row's outputs, over the recipes that have one for it."""
    guesses = (
        Guess((rows := known_rows(own)), own[rows], share)
        for own, share in zip(outputs, blend.shares, strict=True)
    )
    return average(guesses, (len(outputs[0]), blend.n_outputs), np.float32)


def _softness(problem: Problem, blend: Blend) -> float:
    """How much less bold the log of a bag's mean is than a member's log, which unseen rows get."""
    judged, baseline = problem.judged, problem.loss.baseline
    stride = 1 + judged.n_rows * len(baseline) // SOFTNESS_CELLS
    rows = np.arange(0, judged.n_rows, stride, dtype=np.int32)
    of_bag = blend.predict(judged, rows) - baseline
    of_one = np.tensordot(blend.member_shares, blend.predict_members(judged, rows), 1) - baseline
    return float(np.clip(np.vdot(of_bag, of_one) / (np.vdot(of_one, of_one) + 1e-30), 0.5, 1))
