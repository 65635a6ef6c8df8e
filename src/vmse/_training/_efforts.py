"""The recipes that each effort trains, and how they are sized for a table."""

from bisect import bisect
from dataclasses import replace
from math import log2
from typing import NamedTuple

from vmse._training._network_learner import NetworkRecipe
from vmse._training._problem import Problem

BASE_WIDTH = 32
EVIDENCE_TO_DOUBLE = (8000, 20_000, 48_000)  # The first layer doubles in width at each.
OUTPUTS_TO_DOUBLE = (4, 8)  # So does an effort's limit on that width.
MAX_HAT_ROWS = 16_384  # Beyond this the first layer leaves the L2 cache.
LEAST_EPOCH_SHARE = 0.3  # Below this share of their epochs, fewer recipes do better than many.


SMOOTH = NetworkRecipe("smooth", hat_levels=0, max_epochs=96)
DEEP = NetworkRecipe("deep", (32, 32, 32), rare_boost=0.25)
FINE = NetworkRecipe(
    "fine", activation="relu", hat_gain=1.0, hat_decay=0.1, focus=0.7, screens=True, max_epochs=48
)
JITTERED = replace(FINE, name="jittered", sigma=0.05)
QUICK = replace(
    FINE, name="quick", hidden_layer_sizes=(32, 16), hat_gain=1.3, hat_decay=0.4,
    rare_boost=0.2, n_estimators=4, max_epochs=24, patience=2,
)  # fmt: skip

# Learns something about the blend's errors.
HELPER = replace(
    QUICK, name="helper", hidden_layer_sizes=(16,), max_epochs=12, learning_rate=0.01,
    hat_levels=2, rare_boost=0, shrinkage=0, focus=0,
)  # fmt: skip


class Effort(NamedTuple):
    recipes: list[NetworkRecipe]  # The first is the pilot for nu; the last are dropped first.
    budget: float  # Multiply-adds for 5,000 rows of 10 columns, if nothing stops early.
    widest: int
    few_rows: int  # Smaller tables get twice the members, and more patience.
    many_rows: int  # Larger tables get half the members.


EFFORTS = {
    "fast": Effort([QUICK], 1.1e9, 32, 0, 10**12),
    "standard": Effort([SMOOTH, DEEP, JITTERED], 3e10, 64, 500, 12_000),
    "thorough": Effort(
        [
            replace(SMOOTH, max_epochs=192),
            NetworkRecipe("long", (64, 64, 32), max_epochs=320, patience=4),
            replace(FINE, max_epochs=96),
            DEEP,
            NetworkRecipe("coarse", hat_levels=2),
            NetworkRecipe(
                "smooth and deep", (64, 32, 32), hat_levels=0, max_epochs=320, patience=4
            ),
            replace(JITTERED, hidden_layer_sizes=(64, 32), shrinkage=0.003, focus=0.3),
            NetworkRecipe("shallow", (16,), hat_levels=4, max_epochs=64),
            NetworkRecipe("blurred", (32, 32, 32), hat_levels=3, sigma=0.1, lam=0.3),
            replace(FINE, name="sparse", hat_decay=0.5, focus=1.5, max_epochs=128),
            NetworkRecipe("deeper", (48, 32, 32, 32), rare_boost=0.2, max_epochs=256, patience=4),
        ],
        3.5e11, 128, 800, 100_000,
    ),
}  # fmt: skip


def plan(effort_name: str, problem: Problem) -> list[NetworkRecipe]:
    """An effort's recipes: wider for more data, and shortened to fit its budget of work."""
    effort, n_rows = EFFORTS[effort_name], problem.training.n_rows
    n_columns = len(set(problem.layout.sources.tolist()))
    recipes = [_sized(recipe, effort, problem) for recipe in effort.recipes]
    # Work grows more slowly than the table, since a large one needs fewer epochs.
    budget = effort.budget * max(n_rows / 5000, 1) ** 0.55 * max(n_columns / 10, 1) ** 0.6
    budget *= max(problem.loss.n_outputs / 2, 1)
    works = [recipe.work(problem) for recipe in recipes]
    while len(works) > 2 and budget < LEAST_EPOCH_SHARE * sum(works):
        works.pop()
    share = min(budget / sum(works), 1)
    return [
        replace(recipe, max_epochs=max(2, round(share * recipe.max_epochs)))
        for recipe in recipes[: len(works)]
    ]


def _sized(recipe: NetworkRecipe, effort: Effort, problem: Problem) -> NetworkRecipe:
    n_rows = problem.training.n_rows
    # A row with more classes or outputs has more to teach.
    evidence = n_rows * (1 + log2(max(problem.loss.n_outputs / 2, 1)))
    width = BASE_WIDTH << bisect(EVIDENCE_TO_DOUBLE, evidence)
    width = min(width, effort.widest << bisect(OUTPUTS_TO_DOUBLE, problem.loss.n_outputs))
    first, *others = recipe.hidden_layer_sizes
    if recipe.hat_levels == 0:
        width = max(width // 2, BASE_WIDTH)
    least = min(16 * -(-problem.loss.n_outputs // 8), 128)
    sizes = (
        min(first * width // BASE_WIDTH, 256),
        *(n * min(max(width, 64), 128) // 64 for n in others),
    )
    is_small, is_large = n_rows < effort.few_rows, n_rows > effort.many_rows
    most_cells = min(n_rows / 8, MAX_HAT_ROWS / max(len(problem.layout.hat_levels), 1))
    return replace(
        recipe,
        hidden_layer_sizes=tuple(max(size, least) for size in sizes),
        hat_levels=min(recipe.hat_levels, int(log2(max(most_cells, 1)))),
        # On more rows the loss is less noisy, so a rise means more.
        patience=max(2, recipe.patience + 2 * is_small - (n_rows > 4000)),
        n_estimators=recipe.n_estimators << is_small >> is_large,
    )
