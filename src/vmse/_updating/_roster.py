"""Which networks go on, by which recipes, and how they grow with the rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vmse._networks import Architecture, Floats, Networks
from vmse._sgd import Members, draw_seeds
from vmse._training._efforts import plan
from vmse._training._focus import Terms
from vmse._training._network_learner import NetworkRecipe, starting_limits
from vmse._training._problem import Problem
from vmse._training._search import Settings
from vmse._updating._moving import Move, within
from vmse._updating._team import Member

OUTGROWN = 1.5  # Times the rows that were planned for.
AHEAD, LEAST_PLAN = 5, 4000
N_CORE = 4  # The first so many of an effort's recipes with hidden layers always take part.


def plan_ahead(planned_rows: int, n_rows: int) -> int:
    return max(AHEAD * n_rows, LEAST_PLAN) if n_rows > OUTGROWN * planned_rows else planned_rows


class Roster:
    """The effort's recipes, as a fit would size them for the planned rows."""

    def __init__(
        self, problem: Problem, settings: Settings, planned_rows: int, is_sparse: bool
    ) -> None:
        self._problem = problem
        self._is_sparse = is_sparse  # Even if no sparse column has earned weights yet.
        layout = replace(problem.layout, n_sparse=max(problem.layout.n_sparse, int(is_sparse)))
        imagined = Problem(layout, problem.loss, replace(problem.training, n_rows=planned_rows))
        self._recipes = plan(settings.effort, imagined, settings.given).networks

    def recipe(self, member: Member) -> NetworkRecipe:
        """By its name, or else one with hidden layers if it has any, and otherwise without."""
        depth = len(member.networks.architecture.hidden_layer_sizes)
        return max(
            self._recipes,
            key=lambda own: (
                bool(own.hidden_layer_sizes) == bool(depth),
                own.name == _name(member),
            ),
        )

    def grown(self, member: Member, move: Move, widens: bool, rng: np.random.Generator) -> Networks:
        """With as many hats, sparse inputs and units as are planned, and no more members."""
        recipe, old = self.recipe(member), member.networks.architecture
        hat_levels = recipe.hat_levels if recipe.name == _name(member) else 0
        n_sparse = recipe.sparse.count_inputs(move.new, old.layer_sizes[0])
        networks = move.networks(member.networks, hat_levels, n_sparse)
        sizes = old.hidden_layer_sizes
        if not widens:
            return networks
        if len(sizes) == len(recipe.hidden_layer_sizes):
            sizes = tuple(map(max, sizes, recipe.hidden_layer_sizes))
        architecture = replace(networks.architecture, hidden_layer_sizes=sizes)
        fresh = self._fresh(architecture, recipe, min(len(networks), recipe.n_estimators), rng)
        return within(networks, fresh)

    def recruits(self, members: Sequence[Member], rng: np.random.Generator) -> list[Member]:
        """Untrained networks for core recipes that fewer rows did not favour."""
        core = [own for own in self._recipes if own.hidden_layer_sizes or self._is_sparse]
        core, names = core[:N_CORE] or self._recipes[:1], set(map(_name, members))
        factor = 0.0 if members else 1 / len(core)
        return [
            Member(
                own.name,
                self._fresh(own.architecture(self._problem), own, own.n_estimators, rng),
                factor,
            )
            for own in core
            if own.name not in names
        ]

    def _fresh(
        self, architecture: Architecture, recipe: NetworkRecipe, n: int, rng: np.random.Generator
    ) -> Networks:
        problem = self._problem
        terms = Terms.of(problem, architecture, recipe)
        limits = starting_limits(architecture, terms, problem.loss.output_size)
        weights = Members.start(
            architecture, draw_seeds(rng, n), np.ones((n, 1), "u1"), limits
        ).weights
        architecture.intercepts(weights)[-1][:] = problem.loss.baseline
        return Networks(architecture, weights)

    def relevance(self, members: Sequence[Member]) -> Floats:
        """For each column that has inputs, how much the leading networks make of it."""
        leader = max((m for m in members if isinstance(m.parts, Networks)), key=lambda m: m.factor)
        terms = Terms.of(self._problem, leader.networks.architecture, self.recipe(leader))
        return terms.relevance(leader.networks.coefs[0]).mean(axis=0)


def _name(member: Member) -> str:
    return member.name.removesuffix(" with nu")
