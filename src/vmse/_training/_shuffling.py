"""What shuffling a column does to trained networks: to their outputs, and to their loss."""

import numpy as np

from vmse._networks import Examples, Floats, Networks
from vmse._sgd import Counts
from vmse._training._problem import Problem
from vmse._training._sparse import shuffle_sparse

MOST_MEMBERS = 8
LEAST_ROWS, MOST_ROWS = 24, 600  # For each member.
MOST_CELLS = 16_000_000


def sensitivities(problem: Problem, networks: Networks, columns: list[int], n_rows: int) -> Floats:
    """How far shuffling each of these columns moves the outputs, as a root mean square."""
    training = problem.training
    rows = np.random.default_rng(0).choice(training.n_rows, n_rows)
    own, partners = training.take(rows), training.take(np.roll(rows, 1))
    outputs = _shuffled_outputs(problem, networks, own, partners, columns)
    moves = problem.loss.whiten(outputs[0], outputs[1:] - outputs[0])
    return np.sqrt(np.mean(moves**2, axis=(1, 2)))


def importances(
    problem: Problem, networks: Networks, counts: Counts, columns: list[int], n_passes: float
) -> Floats:
    """The loss that shuffling each column adds on unseen rows, for about `n_passes` predictions."""
    judged, rng = problem.judged, np.random.default_rng(0)
    unseen = problem.unseen(counts[:MOST_MEMBERS])
    n_passes = min(n_passes, MOST_CELLS / (judged.table.shape[1] + 8 * problem.loss.n_outputs))
    size = int(np.clip(n_passes / len(columns) / len(unseen), LEAST_ROWS, MOST_ROWS))
    outputs, chosen = [], []
    for member, own in enumerate(unseen):
        if not len(candidates := np.flatnonzero(own)):
            continue
        # Few rows are used again, with other partners.
        rows = np.resize(rng.permutation(candidates), size)
        partners = problem.training.take(rng.integers(problem.training.n_rows, size=size))
        outputs.append(
            _shuffled_outputs(
                problem, networks.member(member), judged.take(rows), partners, columns
            )
        )
        chosen.append(rows)
    rows, trials = np.concatenate(chosen), np.hstack(outputs)
    targets = np.tile(judged.targets[rows], (len(trials), 1))
    losses = problem.loss.row_losses(trials.reshape(len(targets), -1), targets)
    totals = losses.reshape(len(trials), -1) @ judged.row_weights[rows]
    return np.maximum(totals[1:] - totals[0], 0)


def _shuffled_outputs(
    problem: Problem, networks: Networks, own: Examples, partners: Examples, columns: list[int]
) -> Floats:
    """As the rows are, and then with each column from their partners: (trials, rows, outputs)."""
    sources, inputs = problem.layout.sources, own.inputs
    examples = Examples.zeros((1 + len(columns)) * len(inputs), len(sources))
    examples = shuffle_sparse(examples, own, partners, columns)
    trials = examples.table.reshape(1 + len(columns), *inputs.shape)
    trials[:] = inputs
    trial, place = np.nonzero(np.array(columns)[:, None] == sources)
    trials[1 + trial, :, place] = partners.inputs[:, place].T
    outputs = networks.predict(examples, np.arange(examples.n_rows, dtype=np.int32))
    return problem.loss.unlink(outputs).reshape(len(trials), len(inputs), -1)
