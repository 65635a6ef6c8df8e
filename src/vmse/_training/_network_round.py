"""One round of training for some of a recipe's networks, as it runs on a worker."""

from typing import NamedTuple

import numpy as np

from vmse._networks import Floats, Networks, Singles
from vmse._out_of_bag import Guess, guess
from vmse._parallel import Poll
from vmse._sgd import Counts, Members, Rule, train_round
from vmse._training._basis import rebase
from vmse._training._focus import Terms
from vmse._training._network_recipe import NetworkSettings
from vmse._training._problem import Problem

DIVERGED_WEIGHT = 1e3  # On standardised data, healthy weights stay near 1.
BRACKET_RANGE = (0.1, 30.0)  # No row is dropped, and no outlier takes over.


class Part(NamedTuple):
    """One worker's share of the members."""

    members: Members
    priors: Floats  # (members, columns), from screening.
    brackets: Singles | None = None  # (members, rows), once VMSE has errors to go by.


class Checkpoint(NamedTuple):
    part: Part
    averaged: Singles
    guesses: list[Guess]  # For the judged rows.


def advance(
    problem: Problem,
    poll: Poll,
    part: Part,
    rule: Rule,
    rates: Floats,
    terms: Terms,
    recipe: NetworkSettings,
) -> Checkpoint | None:
    """Trains for an epoch at each of `rates`. None if the members diverge."""
    _, problem = rebase(problem, recipe.basis)
    training = problem.training
    members, averaged, _, _ = train_round(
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
        brackets = vmse_brackets(problem, networks, members.counts, recipe.nu, poll)
        if part.brackets is not None:
            brackets = (brackets + part.brackets) / 2
    guesses = list(guess(networks, problem.judged, problem.unseen(members.counts), poll))
    return Checkpoint(Part(members, part.priors, brackets), averaged, guesses)


def vmse_brackets(
    problem: Problem, networks: Networks, counts: Counts, nu: float, poll: Poll
) -> Singles:
    """1 + 2 nu (e**2 / MSE - 1) for each member's own rows, to sample them by.

    Sampling gives the same expected step as multiplying by the bracket, and cannot overshoot at
    the high learning rates used here. Taking e from averaged weights keeps their jitter out of it.
    """
    examples = problem.training
    squares = np.zeros(counts.shape, np.float32)
    for member, own in enumerate(counts):
        for rows, outputs, _ in guess(networks.member(member), examples, own[None] > 0, poll):
            errors = problem.loss.residuals(problem.loss.unlink(outputs), examples.targets[rows])
            squares[member, rows] = np.square(errors).sum(axis=1)
        weights = own * examples.row_weights
        squares[member] /= np.average(squares[member], weights=weights) + 1e-20
    return np.clip(1 + np.float32(min(2 * nu, 1e9)) * (squares - 1), *BRACKET_RANGE)
