"""One round of training for some of a recipe's members, as it runs on a worker."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vmse._estimators._problem import Problem, row_losses
from vmse._estimators._recipes import Recipe
from vmse._estimators._relevance import Terms
from vmse._members import Counts, Members, Rule, train_round
from vmse._networks import Examples, Floats, Networks, Singles
from vmse._workers import carry_on, rows_per_block

DIVERGED_WEIGHT = 1e3  # On standardised data, healthy weights stay near 1.
BRACKET_RANGE = (0.1, 30.0)  # No row is dropped, and no outlier takes over.
Poll = Callable[[], None]
Guess = tuple[NDArray[np.int32], Singles]  # Some rows, and one member's outputs for them.


class Part(NamedTuple):
    members: Members
    priors: Floats  # (members, columns), from screening.
    brackets: Singles | None = None  # (members, rows), once VMSE has errors to go by.


class Progress(NamedTuple):
    part: Part
    averaged: Singles
    guesses: list[Guess]
    training_loss: Floats  # For each member.


def advance(
    problem: Problem,
    poll: Poll,
    part: Part,
    rule: Rule,
    rates: Floats,
    terms: Terms,
    recipe: Recipe,
) -> Progress | None:
    """Trains for an epoch at each of `rates`. None if the members diverge."""
    training = problem.training
    members, averaged, mse, _ = train_round(
        training, poll, part.members, rule, rates, average=True, emphasis=part.brackets
    )
    if not -DIVERGED_WEIGHT < averaged.min() <= averaged.max() < DIVERGED_WEIGHT:
        return None
    if recipe.focus or recipe.shrinkage:
        pull = recipe.shrinkage * rates.sum() * max(training.n_rows, 1000) ** 0.5
        members = terms.refocus(members, averaged, part.priors, recipe.focus, pull)
    networks = Networks(members.architecture, averaged)
    brackets = None
    if recipe.nu:
        brackets = vmse_brackets(networks, training, members.counts, recipe.nu, poll)
        if part.brackets is not None:
            brackets = (brackets + part.brackets) / 2
    seen = members.counts
    if problem.validation:
        seen = np.zeros((len(members), problem.validation.n_rows), np.uint8)
    guesses = guess_unseen(networks, problem.judged, seen, poll)
    return Progress(Part(members, part.priors, brackets), averaged, guesses, mse[:, -1].sum(axis=1))


def vmse_brackets(
    networks: Networks, examples: Examples, counts: Counts, nu: float, poll: Poll
) -> Singles:
    """1 + 2 nu (e**2 / MSE - 1) for each member's own rows, to sample them by.

    Sampling gives the same expected step as multiplying by the bracket, and cannot overshoot at
    the high learning rates used here. Taking e from averaged weights keeps their jitter out of it.
    """
    squares = np.zeros(counts.shape, np.float32)
    for member, own in enumerate(counts):
        for rows, outputs in _guess(networks.member(member), examples, own > 0, poll):
            squares[member, rows] = row_losses(examples, outputs, rows)
        weights = own if examples.weights is None else own * examples.weights
        squares[member] /= np.average(squares[member], weights=weights) + 1e-20
    return np.clip(1 + np.float32(min(2 * nu, 1e9)) * (squares - 1), *BRACKET_RANGE)


def guess_unseen(
    networks: Networks, examples: Examples, counts: Counts, poll: Poll = carry_on
) -> list[Guess]:
    """Each member's outputs for the rows that it has not seen."""
    return [
        guess
        for member, own in enumerate(counts)
        for guess in _guess(networks.member(member), examples, own == 0, poll)
    ]


def _guess(
    member: Networks, examples: Examples, wanted: NDArray[np.bool_], poll: Poll
) -> Iterator[Guess]:
    rows = np.flatnonzero(wanted).astype(np.int32)
    size = rows_per_block(member.cost)
    for start in range(0, len(rows), size):
        poll()
        block = rows[start : start + size]
        yield block, member.predict(examples, block).astype(np.float32)


def pool(guesses: list[Guess], n_rows: int) -> Singles:
    """Each row's mean guess, or NaN if it has none."""
    total = np.zeros((n_rows, guesses[0][1].shape[1]), np.float32)
    n_guesses = np.zeros(n_rows, np.float32)
    for rows, outputs in guesses:
        total[rows] += outputs
        n_guesses[rows] += 1
    with np.errstate(invalid="ignore"):
        total /= n_guesses[:, None]
    return total
