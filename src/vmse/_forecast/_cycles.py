"""Finds the cycles of dates that the target does not follow. They would only be noise."""

import numpy as np

from vmse._networks import Examples, Floats
from vmse._parallel import one_blas_thread
from vmse._sgd import draw_seeds
from vmse._table._encoder import Cycle, Encoder
from vmse._training._efforts import plan
from vmse._training._left_out import left_out_outputs
from vmse._training._problem import Problem

MOST_ROWS = 20_000  # A larger table learns to ignore them, and may have uses too faint for a trial.
N_SHUFFLES = 3
LEAST_EVIDENCE = 2.0  # In standard errors.


def idle_cycles(encoder: Encoder, problem: Problem, seed: int) -> set[Cycle]:
    """Those that a fast bag's unseen rows do as well without."""
    training, loss, rng = problem.training, problem.loss, np.random.default_rng(seed)
    if not encoder.cycles or training.n_rows > MOST_ROWS:
        return set()
    with one_blas_thread():
        learner = plan("fast", problem, {}).networks[0].train_alone(problem, draw_seeds(rng, 4))

    def losses(examples: Examples) -> Floats:
        outputs = left_out_outputs(learner.networks, loss, examples, learner.counts == 0)
        return loss.row_losses(outputs, training.targets)

    def rises(numbers: list[int]) -> Floats:
        places = np.flatnonzero(np.isin(encoder.layout.numbers, numbers))
        shuffled = Examples.of(training.inputs, sparse=training.sparse)
        shuffled.inputs[:, places] = rng.permutation(training.inputs[:, places])
        return training.row_weights * (losses(shuffled) - usual)

    usual, idle = losses(training), set()
    for cycle, numbers in encoder.cycles.items():
        rise = np.mean([rises(numbers) for _ in range(N_SHUFFLES)], axis=0)
        if not rise.mean() > LEAST_EVIDENCE * rise.std() / len(rise) ** 0.5:
            idle.add(cycle)
    return idle
