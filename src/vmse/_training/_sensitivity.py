"""How much a trained bag uses each column."""

import numpy as np

from vmse._networks import Examples, Floats, Networks
from vmse._training._problem import Problem

N_ROWS = 256


def sensitivities(problem: Problem, networks: Networks, columns: list[int]) -> Floats:
    """How far shuffling each of these columns moves the outputs, as a root mean square."""
    training, sources = problem.training, problem.layout.sources
    inputs = training.inputs[np.random.default_rng(0).permutation(training.n_rows)[:N_ROWS]]
    is_shuffled = (np.array([-1, *columns])[:, None] == sources)[:, None]
    trials = np.where(is_shuffled, np.roll(inputs, 1, axis=0), inputs).reshape(-1, len(sources))
    outputs = networks.predict(Examples.of(trials), np.arange(len(trials), dtype=np.int32))
    outputs = problem.loss.unlink(outputs).reshape(1 + len(columns), len(inputs), -1)
    moves = problem.loss.whiten(outputs[0], outputs[1:] - outputs[0])
    return np.sqrt(np.mean(moves**2, axis=(1, 2)))
